#include "worker/stages/inspect/inspect.h"

#include <algorithm>
#include <cmath>
#include <map>
#include <set>

#include "gemmi/elem.hpp"
#include "nlohmann/json.hpp"
#include "proto/inspect.pb.h"
#include "worker/io/beads.h"
#include "worker/io/file_kind.h"
#include "worker/io/gzip.h"
#include "worker/io/likelihood_matrix.h"
#include "worker/io/mrc.h"
#include "worker/io/particle_files.h"
#include "worker/io/pickle.h"
#include "worker/io/structure.h"
#include "worker/io/text.h"
#include "worker/io/trajectory.h"
#include "worker/stages/inspect/tables.h"

namespace thaw::inspect {
namespace {

// Those of a large file come from its first sections, to keep the answer quick.
absl::StatusOr<Json> Statistics(const io::ImageFile& images) {
  constexpr int64_t kMostValues = 1 << 25;
  const io::ImageShape& shape = images.shape();
  std::vector<float> image(int64_t{shape.width} * shape.height);
  const int count = std::min<int64_t>(shape.count, 1 + kMostValues / image.size());
  Json json = {{"sections_read", count}};
  double sum = 0;
  float least = INFINITY;
  float most = -INFINITY;
  for (int section = 0; section < count; ++section) {
    THAW_RETURN_IF_ERROR(images.Read(section, image));
    if (section == 0) json["first"] = image[0];
    for (const float value : image) {
      sum += value;
      least = std::min(least, value);
      most = std::max(most, value);
    }
  }
  json.update({{"all_finite", std::isfinite(sum)},
               {"mean", sum / count / image.size()},
               {"min", least},
               {"max", most}});
  return json;
}

absl::StatusOr<Json> DescribeImages(const io::FileHandle& file, io::FileKind kind) {
  THAW_ASSIGN_OR_RETURN(const auto images, io::OpenImages(file));
  const auto [width, height, count, pixel, has_integers] = images->shape();
  Json json = {{"kind", count == 1 ? "image" : "stack"},
               {"count", count},
               {"format", kind == io::FileKind::kTiff ? "TIFF" : "MRC"},
               {"size", {width, height, count}},
               {"pixel_angstrom", pixel > 0 ? Json(pixel) : Json()}};
  if (kind == io::FileKind::kMrc) {
    THAW_ASSIGN_OR_RETURN(const std::string start, file->ReadStart(3));
    THAW_ASSIGN_OR_RETURN(
        const io::MrcHeader header,
        io::ReadMrcHeader(*(io::StartsLikeGzip(start) ? io::Unzipping(file) : file)));
    // Nothing in the file tells a map from a stack, and the commands take it for what they need.
    if (count > 1 && ((count == width && count == height) || !std::ranges::is_sorted(header.axes)))
      json["kind"] = "map";
    json.update({{"header_voxel_angstrom", header.voxel_angstrom},
                 {"mode", header.mode},
                 {"big_endian", header.big_endian},
                 {"axes", {header.axes[0] + 1, header.axes[1] + 1, header.axes[2] + 1}},
                 {"right_angles", header.right_angles},
                 {"extended_header_bytes", header.data_offset - 1024}});
  }
  THAW_ASSIGN_OR_RETURN(json["values"], Statistics(*images));
  return json;
}

Json DescribeStructure(const io::Structure& structure) {
  const std::vector<io::Atom>& atoms = structure.models[0];
  std::map<std::string, int64_t> elements;
  std::set<std::string_view> chains;
  for (const io::Atom& atom : atoms) {
    ++elements[gemmi::Element(atom.atomic_number).name()];
    chains.insert(io::ViewOf(atom.chain));
  }
  Json assemblies = Json::array();
  for (const io::Assembly& assembly : structure.assemblies)
    assemblies.push_back({{"id", assembly.id}, {"adds_copies", assembly.adds_copies()}});
  return {{"kind", structure.has_coordinates ? "models" : "topology"},
          {"count", structure.models.size()},
          {"listed_atoms", structure.listed_atoms},
          {"used_atoms", atoms.size()},
          {"amino_acids", std::ranges::count_if(atoms, &io::Atom::is_alpha_carbon)},
          {"chains", chains},
          {"elements", elements},
          {"assemblies", assemblies},
          {"first_position_angstrom",
           structure.has_coordinates ? Json(atoms[0].position_angstrom) : Json()}};
}

absl::StatusOr<Json> DescribeTrajectory(const io::FileHandle& file, io::FileKind kind) {
  THAW_ASSIGN_OR_RETURN(const auto trajectory, io::OpenTrajectory(file));
  THAW_ASSIGN_OR_RETURN(const io::TrajectoryFrame first, trajectory->Read(0));
  return Json{
      {"kind", "trajectory"},
      {"count", trajectory->frame_count()},
      {"format", kind == io::FileKind::kDcd ? "DCD" : "XTC"},
      {"atoms", trajectory->atom_count()},
      {"cell_angstrom", first.cell_angstrom == io::Cell() ? Json() : Json(first.cell_angstrom)},
      {"first_position_angstrom", first.positions_angstrom[0]}};
}

Json DescribeArray(const io::NpyArray& array) {
  constexpr size_t kMostShown = 20;
  const int64_t rows = array.shape.empty() ? 1 : array.shape[0];
  const size_t shown = rows == 0 ? 0 : std::min(kMostShown, array.values.size() / rows);
  return {{"kind", "array"},
          {"count", rows},
          {"shape", array.shape},
          {"first_row", std::span(array.values).first(shown)}};
}

absl::StatusOr<Json> DescribePickle(const io::FileHandle& file) {
  using Kind = io::PickleValue::Kind;
  THAW_ASSIGN_OR_RETURN(const io::Pickle pickle, io::ReadPickle(file));
  const io::PickleValue& root = pickle.root();
  Json json = root.kind == Kind::kArray
                  ? DescribeArray(root.array)
                  : Json{{"kind", "pickle"},
                         {"count", root.items.size() / (root.kind == Kind::kDictionary ? 2 : 1)}};
  for (size_t i = 0; i < std::min<size_t>(root.items.size(), 40); ++i) {
    if (root.kind == Kind::kDictionary && i % 2 == 0) json["keys"].push_back(root.items[i]->text);
    if (root.items[i]->kind == Kind::kArray)
      json["arrays"].push_back(DescribeArray(root.items[i]->array));
  }
  if (const auto poses = io::ReadPoseArrays(file); poses.ok()) {
    json.update({{"kind", "poses"}, {"count", poses->size()}});
  } else if (io::ReadCtfArray(file).ok()) {
    json["kind"] = "ctf";
  }
  json["format"] = "pickle";
  return json;
}

absl::StatusOr<Json> DescribeText(const io::FileHandle& file) {
  THAW_ASSIGN_OR_RETURN(const std::string start, io::ReadUnzippedStart(file, 1 << 16));
  if (start.find("_rln") != std::string::npos) return DescribeStar(file);
  THAW_ASSIGN_OR_RETURN(const std::string text, io::ReadText(file));
  THAW_ASSIGN_OR_RETURN(const std::optional<io::Structure> structure,
                        io::ParseStructure(file->name(), text));
  if (structure) return DescribeStructure(*structure);
  THAW_ASSIGN_OR_RETURN(const std::vector<std::string> stacks, io::ReadStackList(file));
  if (!stacks.empty())
    return Json{{"kind", "stacks"}, {"count", stacks.size()}, {"first", stacks[0]}};
  if (io::WithoutByteOrderMark(start).starts_with("data_") ||
      start.find("\ndata_") != std::string::npos)
    return DescribeStar(file);
  if (io::LooksLikeBioem(text)) {
    THAW_ASSIGN_OR_RETURN(const io::LikelihoodMatrix matrix,
                          io::ReadLikelihoodMatrix(file, std::nullopt));
    return Json{{"kind", "likelihoods"},
                {"count", matrix.particles() + matrix.rows_left_out},
                {"format", "BioEM"},
                {"first", matrix.logs[0]}};
  }
  // A matrix of five models may look the same.
  if (const auto beads = io::ParseBeads(file->name(), text); beads.ok()) {
    return Json{{"kind", "beads"},
                {"count", 1},
                {"beads", beads->size()},
                {"first_position_angstrom", beads->front().position_angstrom}};
  }
  THAW_ASSIGN_OR_RETURN(const io::NpyArray array, io::ReadArray(file));
  return DescribeArray(array);
}

absl::StatusOr<Json> Describe(const io::FileHandle& file,
                              std::span<const io::FileHandle> passthroughs) {
  using enum io::FileKind;
  THAW_ASSIGN_OR_RETURN(const io::FileKind kind, io::KindOf(file));
  if (kind == kCryosparc) return DescribeCs(file, passthroughs);
  if (!passthroughs.empty())
    return io::WrongKind(file->name(), kind, "a cryoSPARC table, so --passthrough does not apply");
  if (kind == kMrc || kind == kTiff) return DescribeImages(file, kind);
  if (kind == kDcd || kind == kXtc) return DescribeTrajectory(file, kind);
  if (kind == kPickle) return DescribePickle(file);
  if (kind == kText) return DescribeText(file);
  THAW_ASSIGN_OR_RETURN(const io::NpyArray array, io::ReadArray(file));
  return DescribeArray(array);
}

absl::Status Inspect(const InspectOptions& options, TaskContext& context) {
  THAW_ASSIGN_OR_RETURN(const io::FileHandle file, context.inputs().Open(options.file()));
  std::vector<io::FileHandle> passthroughs;
  for (const std::string& name : options.passthrough()) {
    THAW_ASSIGN_OR_RETURN(passthroughs.emplace_back(), context.inputs().Open(name));
  }
  THAW_ASSIGN_OR_RETURN(const Json json, Describe(file, passthroughs));
  context.Result("inspect.json",
                 Blob(json.dump(2, ' ', false, Json::error_handler_t::replace) + "\n"));
  return absl::OkStatus();
}

}  // namespace
}  // namespace thaw::inspect

namespace thaw {

void RegisterInspect(Registry& registry) {
  registry.Add({.name = "inspect", .stage = "Reading inputs", .intake = true}, inspect::Inspect);
}

}  // namespace thaw
