#include "worker/stages/particles/intake.h"

#include <algorithm>
#include <map>
#include <numeric>
#include <set>

#include "proto/particles.pb.h"
#include "worker/compute/parallel.h"
#include "worker/io/cs_to_star.h"
#include "worker/io/file_kind.h"
#include "worker/stages/particles/cryodrgn.h"

namespace thaw::particles {
namespace {

constexpr int kSmallestBoxPixels = 16;
constexpr int kLargestBoxPixels = 1024;

std::optional<double> IfGiven(bool given, double value) {
  return given ? std::optional(value) : std::nullopt;
}

io::SuppliedOptics SuppliedBy(const ParticleOptions& options) {
  constexpr std::array kFilters = {io::CtfFilter::kNone, io::CtfFilter::kPhaseFlipped,
                                   io::CtfFilter::kPremultiplied};
  return {IfGiven(options.has_pixel_angstrom(), options.pixel_angstrom()),
          IfGiven(options.has_voltage_kv(), options.voltage_kv()),
          IfGiven(options.has_spherical_aberration_mm(), options.spherical_aberration_mm()),
          IfGiven(options.has_amplitude_contrast(), options.amplitude_contrast()),
          options.has_ctf_filter() ? kFilters[options.ctf_filter()] : io::CtfFilter::kNone};
}

absl::StatusOr<std::vector<io::NamedStack>> OpenAll(const Inputs& inputs,
                                                    const std::string& table_file,
                                                    bool is_bare_stack,
                                                    std::span<const Reference> references) {
  std::vector<io::NamedStack> stacks(references.size());
  THAW_RETURN_IF_ERROR(ParallelFor(stacks.size(), [&](int i) {
    THAW_ASSIGN_OR_RETURN(const io::FileHandle file,
                          OpenStack(inputs, table_file, is_bare_stack, references[i].name));
    const auto images = io::OpenImages(file);
    if (images.ok()) stacks[i] = {references[i].name, (*images)->shape()};
    if (images.ok() || is_bare_stack) return images.status();
    return absl::Status(images.status().code(), absl::StrCat(table_file, ": ", references[i].where,
                                                             ": ", images.status().message()));
  }));
  return stacks;
}

// What a list of stacks names. Empty for any other file.
absl::StatusOr<std::vector<Reference>> ListedStacks(const io::FileHandle& file) {
  THAW_ASSIGN_OR_RETURN(const std::vector<std::string> names, io::ReadStackList(file));
  std::vector<Reference> references(names.size());
  for (size_t i = 0; i < names.size(); ++i)
    references[i] = {names[i], absl::StrCat("stack ", i + 1)};
  return references;
}

absl::StatusOr<io::ParticleTable> ReadWithoutPoses(const ParticleOptions& options,
                                                   const Inputs& inputs, const io::NpyArray* ctf,
                                                   io::SuppliedOptics& supplied) {
  const std::string& name = options.particles();
  THAW_ASSIGN_OR_RETURN(const io::FileHandle file, inputs.Open(name));
  THAW_ASSIGN_OR_RETURN(const io::FileKind kind, io::KindOf(file));
  std::vector<io::FileHandle> passthroughs;
  for (const std::string& passthrough : options.passthrough()) {
    if (kind != io::FileKind::kCryosparc)
      return io::WrongKind(name, kind, "a cryoSPARC table, so --passthrough does not apply");
    THAW_ASSIGN_OR_RETURN(passthroughs.emplace_back(), inputs.Open(passthrough));
  }
  const bool is_stack = kind == io::FileKind::kMrc || kind == io::FileKind::kTiff;
  THAW_ASSIGN_OR_RETURN(std::vector<Reference> listed, ListedStacks(file));
  if (is_stack) listed = {{name}};
  if (!listed.empty()) {
    THAW_ASSIGN_OR_RETURN(const auto stacks, OpenAll(inputs, name, is_stack, listed));
    return io::ListImages(name, stacks, supplied, ctf);
  }
  const auto read = [&](const io::SuppliedOptics& optics) -> absl::StatusOr<io::ParticleTable> {
    if (passthroughs.empty()) return io::ReadParticleTable(file, optics);
    THAW_ASSIGN_OR_RETURN(io::CsTable cs, io::ReadJoinedCs(file, passthroughs));
    return io::ParticlesOf(std::move(cs), optics);
  };
  return ctf == nullptr ? read(supplied) : WithCtfArray(read, *ctf, supplied);
}

// A group's images as stored: the box and the pixel size.
using Sampling = std::pair<int, double>;

// Checks that every row's image exists, and has the box that its group states. A group that states
// none is given its images'.
absl::StatusOr<std::set<Sampling>> CheckStacks(const std::string& table_file,
                                               io::ParticleTable& table, TaskContext& context) {
  std::vector<Reference> references;  // Stacks are numbered in order of first use.
  for (size_t row = 0; row < table.rows.size(); ++row) {
    if (table.rows[row].stack != references.size()) continue;
    references.push_back({table.stacks[references.size()], absl::StrCat("row ", row + 1)});
  }
  if (!table.is_bare_stack) THAW_RETURN_IF_ERROR(context.RequireReferenced(table_file, references));
  THAW_ASSIGN_OR_RETURN(const auto stacks,
                        OpenAll(context.inputs(), table_file, table.is_bare_stack, references));

  std::vector<int> boxes(table.groups.size());
  for (size_t number = 0; number < table.rows.size(); ++number) {
    const io::ParticleRow& row = table.rows[number];
    const io::OpticsGroup& group = table.groups[row.group];
    const std::string& stack = stacks[row.stack].name;
    const io::ImageShape& shape = stacks[row.stack].shape;
    const auto fault = [&](const auto&... cause) {
      return io::BadInput(table.is_bare_stack ? table_file : table.Locate(number), cause...);
    };
    int& box = boxes[row.group];
    if (box == 0) box = group.box_pixels > 0 ? group.box_pixels : shape.width;
    if (shape.width != box || shape.height != box) {
      // Without optics groups, one pixel size for two boxes is more often stale than true.
      return fault("the images of ", stack, " are ", shape.width, " x ", shape.height,
                   " pixels, but ",
                   shape.width != shape.height ? "particles must be square"
                   : group.box_pixels > 0
                       ? absl::StrCat("rlnImageSize is ", box,
                                      "; if they were rescaled, correct it and rlnImagePixelSize")
                       : absl::StrCat("row ", group.first_row + 1, " has a box of ", box,
                                      "; give each box its optics group"));
    }
    if (box < kSmallestBoxPixels || box > kLargestBoxPixels) {
      return fault("the box is ", box, " pixels, outside ", kSmallestBoxPixels, " to ",
                   kLargestBoxPixels);
    }
    if (row.section >= shape.count) {
      return fault("image ", row.section + 1, " is past the end of ", stack, ", which holds ",
                   shape.count);
    }
  }
  std::set<Sampling> samplings;
  for (size_t i = 0; i < boxes.size(); ++i) {
    table.groups[i].box_pixels = boxes[i];
    samplings.emplace(boxes[i], table.groups[i].pixel_angstrom);
  }
  return samplings;
}

bool IsQuickToTransform(int size) {
  if (size % 2 != 0) return false;
  for (const int prime : {2, 3, 5, 7}) {
    while (size % prime == 0) size /= prime;
  }
  return size == 1;
}

// The coarsest pixel and the narrowest view, so that every image has all of the common grid. A
// sliver of padding is allowed, to keep a box that the user chose.
absl::Status ChooseGrid(const std::set<Sampling>& samplings, ParticleSet& set) {
  constexpr double kMostPadding = 1.02;
  set.pixel_angstrom = set.table.pixel_angstrom;
  double widest = kLargestBoxPixels;
  for (const auto& [box, pixel] : samplings)
    widest = std::min(widest, kMostPadding * box * pixel / set.pixel_angstrom);
  const auto is_coarsest = [&](const Sampling& one) {
    return io::Agree(set.pixel_angstrom, one.second);
  };
  set.box_pixels = std::ranges::find_if(samplings, is_coarsest)->first;
  if (set.box_pixels > widest) {
    if (widest < kSmallestBoxPixels * kMostPadding) {
      return io::BadInput(set.file, "the optics groups have under ", kSmallestBoxPixels,
                          " of their coarsest pixels in common");
    }
    for (set.box_pixels = widest / kMostPadding + 1e-6; !IsQuickToTransform(set.box_pixels);)
      --set.box_pixels;
  }
  if (!std::ranges::all_of(samplings, [&](const Sampling& one) {
        return is_coarsest(one) && one.first == set.box_pixels;
      })) {
    set.notes.push_back(absl::StrCat(
        set.file,
        ": the optics groups differ in box or pixel size, so all images were resampled to ",
        set.box_pixels, " pixels of ", set.pixel_angstrom, " A"));
  }
  return absl::OkStatus();
}

// The index in `own` of all[index], which is added on first use.
template <typename T>
int Renumber(int index, const std::vector<T>& all, std::vector<T>& own, std::map<int, int>& known) {
  const auto [entry, added] = known.try_emplace(index, own.size());
  if (added) own.push_back(all[index]);
  return entry->second;
}

}  // namespace

absl::StatusOr<io::ParticleTable> ReadTable(const ParticleOptions& options, const Inputs& inputs,
                                            const Needs& needs) {
  const std::string& name = options.particles();
  std::optional<io::NpyArray> ctf_array;
  if (options.has_ctf()) {
    THAW_ASSIGN_OR_RETURN(const io::FileHandle file, inputs.Open(options.ctf()));
    THAW_ASSIGN_OR_RETURN(ctf_array, io::ReadCtfArray(file));
  }
  const io::NpyArray* ctf = ctf_array ? &*ctf_array : nullptr;
  io::SuppliedOptics supplied = SuppliedBy(options);
  THAW_ASSIGN_OR_RETURN(io::ParticleTable table, ReadWithoutPoses(options, inputs, ctf, supplied));
  if (options.has_poses()) {
    THAW_ASSIGN_OR_RETURN(const io::FileHandle file, inputs.Open(options.poses()));
    THAW_ASSIGN_OR_RETURN(table, WithPoses(table, file, ctf, supplied));
  }

  if (options.has_half()) THAW_RETURN_IF_ERROR(io::KeepHalf(options.half() - 1, table));

  if (!needs.poses_for.empty() && table.first_row_without_angles) {
    if (table.cs != nullptr)
      return io::LacksField(name,
                            "3D poses (alignments3D/pose), which " + needs.poses_for + " needs");
    if (table.is_bare_stack)
      return io::BadInput(name, needs.poses_for, " needs poses; give a table instead, or --poses");
    return io::BadInput(
        table.Locate(*table.first_row_without_angles), needs.poses_for,
        " needs rlnAngleRot, rlnAngleTilt and rlnAnglePsi, but one is missing or unset");
  }
  if (needs.defocus && !table.has_defocus) {
    if (table.cs != nullptr) return io::LacksField(name, "defocus (ctf/df1_A)");
    return io::BadInput(name,
                        "has no defocus (rlnDefocusU and rlnDefocusV are missing); estimate the "
                        "CTF, or give --ctf");
  }
  return table;
}

absl::StatusOr<ParticleSet> Intake(const ParticleOptions& options, TaskContext& context,
                                   const Needs& needs) {
  ParticleSet set{.file = options.particles()};
  THAW_RETURN_IF_ERROR(RequireListedStacks(options, context));
  THAW_ASSIGN_OR_RETURN(set.table, ReadTable(options, context.inputs(), needs));
  set.notes = set.table.notes;
  THAW_ASSIGN_OR_RETURN(const std::set<Sampling> samplings,
                        CheckStacks(set.file, set.table, context));
  THAW_RETURN_IF_ERROR(ChooseGrid(samplings, set));
  set.uncropped_box_pixels = set.box_pixels;
  return set;
}

void Crop(int box_pixels, ParticleSet& set) {
  if (box_pixels >= set.box_pixels) return;
  set.pixel_angstrom *= 1.0 * set.box_pixels / box_pixels;
  set.box_pixels = box_pixels;
}

absl::Status RequireListedStacks(const ParticleOptions& options, TaskContext& context) {
  THAW_ASSIGN_OR_RETURN(const io::FileHandle file, context.inputs().Open(options.particles()));
  THAW_ASSIGN_OR_RETURN(const std::vector<Reference> listed, ListedStacks(file));
  return context.RequireReferenced(options.particles(), listed);
}

std::vector<int64_t> AllRows(const io::ParticleTable& table) {
  std::vector<int64_t> rows(table.rows.size());
  std::iota(rows.begin(), rows.end(), 0);
  std::erase_if(rows, [&](int64_t row) { return !table.Keeps(row); });
  return rows;
}

std::vector<int64_t> DistinctRows(const io::ParticleTable& table) {
  const auto image = [&](int64_t number) {
    const io::ParticleRow& row = table.rows[number];
    return std::pair(row.stack, row.section);
  };
  std::vector<int64_t> rows = AllRows(table);
  std::ranges::stable_sort(rows, {}, image);
  rows.erase(std::ranges::unique(rows, {}, image).begin(), rows.end());
  std::ranges::sort(rows);
  return rows;
}

// Written out because std::sample's draws differ between standard libraries.
std::vector<int64_t> Draw(std::vector<int64_t> rows, size_t count, std::mt19937_64& random) {
  count = std::min(count, rows.size());
  for (size_t i = 0; i < count; ++i) std::swap(rows[i], rows[i + random() % (rows.size() - i)]);
  rows.resize(count);
  std::ranges::sort(rows);
  return rows;
}

Batch MakeBatch(const ParticleSet& set, std::span<const int64_t> rows) {
  const io::ParticleTable& table = set.table;
  Batch batch{.box_pixels = set.box_pixels,
              .pixel_angstrom = set.pixel_angstrom,
              .row_numbers = {rows.begin(), rows.end()},
              .table = set.file,
              .is_bare_stack = table.is_bare_stack,
              .uncropped_box_pixels = set.uncropped_box_pixels};
  std::map<int, int> stacks;
  std::map<int, int> groups;
  for (const int64_t number : rows) {
    io::ParticleRow& row = batch.rows.emplace_back(table.rows[number]);
    row.stack = Renumber(row.stack, table.stacks, batch.stacks, stacks);
    row.group = Renumber(row.group, table.groups, batch.groups, groups);
  }
  return batch;
}

std::vector<Batch> Shards(const ParticleSet& set, std::span<const int64_t> rows, int64_t largest) {
  const int64_t total = rows.size();
  const int64_t count = (total + largest - 1) / largest;
  std::vector<Batch> shards(count);
  for (int64_t i = 0; i < count; ++i) {
    shards[i] =
        MakeBatch(set, {rows.begin() + total * i / count, rows.begin() + total * (i + 1) / count});
  }
  return shards;
}

}  // namespace thaw::particles
