#include "worker/stages/models/model_set.h"

#include <algorithm>
#include <cmath>
#include <memory>
#include <mutex>
#include <numeric>
#include <set>
#include <utility>

#include "absl/strings/str_format.h"
#include "proto/models.pb.h"
#include "proto/status_macros.h"
#include "worker/compute/parallel.h"
#include "worker/imaging/membrane.h"
#include "worker/io/file_kind.h"
#include "worker/io/name_order.h"
#include "worker/stages/models/model_order.h"
#include "worker/stages/models/model_scale.h"
#include "worker/stages/models/scatterers.h"

namespace thaw::models {
namespace {

constexpr int kMostFilesAtOnce = 4;  // Each thread holds a whole map.
constexpr int kMostModels = 10000;
constexpr int kLongestCheckedPath = 1000;
constexpr int kScaleBlocksPerBox = 12;

AtomReading ReadingOf(const ModelOptions& options) {
  return {options.topology(), options.atoms(), options.fit_atoms(), options.assembly(),
          options.stride()};
}

absl::Status TooManyModels(const std::string& file) {
  return io::BadInput(file, "brings the models to over ", kMostModels,
                      "; take fewer, as with --stride");
}

double BlockAngstrom(const Target& target) {
  return target.box_pixels * target.pixel_angstrom / kScaleBlocksPerBox;
}

// What the survey keeps of one model.
struct Measured {
  ModelEntry entry;
  ModelKind kind = ModelKind::kMap;
  DensityScale scale;  // Of a map or bead list.
  Outline outline;     // Of coordinates.
  bool voxel_assumed = false;
  bool is_trace = false;
  bool has_hydrogens = false;
  std::string note;
};

absl::StatusOr<std::vector<Measured>> Measure(const Inputs& inputs, const std::string& file,
                                              const AtomReading& reading, const Target& target) {
  THAW_ASSIGN_OR_RETURN(ModelFile content, ModelFile::Read(inputs, file, reading));
  if (content.count() > kMostModels) return TooManyModels(file);
  const double box_angstrom = target.box_pixels * target.pixel_angstrom;
  const double block_angstrom = BlockAngstrom(target);
  std::vector<Measured> models(content.count());
  for (int i = 0; i < content.count(); ++i) {
    Measured& model = models[i];
    const std::string name = content.NameOf(i);
    model.entry = {.name = name,
                   .file = file,
                   .index_in_file = i,
                   .count_in_file = static_cast<int>(content.count())};
    model.kind = content.kind;
    if (content.kind == ModelKind::kMap) {
      double& voxel = content.map.voxel_angstrom;
      // Programs that do not know the voxel size write 0 or 1.
      model.voxel_assumed = voxel < 0.01 || (voxel == 1 && content.map.size == target.box_pixels &&
                                             target.pixel_angstrom != 1);
      if (model.voxel_assumed) voxel = target.pixel_angstrom;
      model.entry.voxel_angstrom = voxel;
      model.scale = ScaleOf(content.map, block_angstrom);
    } else if (content.kind == ModelKind::kBeads) {
      const ScattererModel beads = BeadScatterers(content.beads);
      model.outline = OutlineOf(beads);
      model.scale = ScaleOf(beads, block_angstrom);
    } else {
      THAW_ASSIGN_OR_RETURN(const std::vector<io::Atom> atoms, content.Atoms(i));
      model.outline = OutlineOf(AtomScatterers(atoms, /*with_hydrogens=*/false));
      model.is_trace = IsBackboneTrace(atoms);
      // With only its polar hydrogens, a protein has under a quarter; with all, about half.
      model.has_hydrogens = 3 * (std::ssize(atoms) - model.outline.count) > std::ssize(atoms);
      model.note = content.note;
    }
    if (model.scale.norm == 0 && model.outline.count == 0)
      return io::BadInput(name, "has no density");
    // Calibrate judges the close cases. This spares building an absurdly large grid first.
    if (model.outline.outer_radius > 0.75 * box_angstrom) {
      return io::BadInput(name, absl::StrFormat("is larger than the box: it reaches %.0f A from "
                                                "its centre, but the particles' box is %.0f A wide",
                                                model.outline.outer_radius, box_angstrom));
    }
  }
  return models;
}

// Adds one note for all the models that `applies` to, naming the first. Returns whether any.
template <typename Predicate>
bool Note(const std::vector<Measured>& models, Predicate applies, const std::string& text,
          std::vector<std::string>& notes) {
  const auto count = std::ranges::count_if(models, applies);
  if (count == 0) return false;
  notes.push_back(absl::StrCat(std::ranges::find_if(models, applies)->entry.name,
                               count > 1 ? absl::StrCat(" and ", count - 1, " more") : "", ": ",
                               text));
  return true;
}

void ChooseRepresentation(const std::vector<Measured>& models, bool as_residues, ModelSet& set,
                          std::vector<std::string>& notes) {
  std::set<std::string> texts;
  for (const Measured& model : models) {
    if (!model.note.empty()) texts.insert(model.note);
  }
  for (const std::string& text : texts)
    Note(models, [&](const Measured& model) { return model.note == text; }, text, notes);
  const double first_count = models[0].outline.count;
  const auto other_size = [&](const Measured& model) {
    return std::abs(model.outline.count / first_count - 1) > 0.01;
  };
  Note(models, other_size,
       "the number of atoms is not the first model's, so the images judge composition as well as "
       "shape",
       notes);
  if (as_residues ||
      Note(models, &Measured::is_trace,
           "residues have one atom, so all models get one sphere per residue", notes)) {
    set.kind = ModelKind::kResidues;
    return;
  }
  set.with_hydrogens = std::ranges::all_of(models, &Measured::has_hydrogens);
  if (!set.with_hydrogens) {
    Note(models, &Measured::has_hydrogens, "hydrogens are left out, as other models lack them",
         notes);
  }
}

void PutOnOneScale(std::vector<Measured>& models, std::vector<std::string>& notes) {
  std::vector<DensityScale> scales(models.size());
  std::ranges::transform(models, scales.begin(), &Measured::scale);
  const std::vector<double> factors = CommonScaleFactors(scales);
  for (size_t i = 0; i < models.size(); ++i) models[i].entry.factor = factors[i];
  Note(
      models, [](const Measured& model) { return model.entry.factor < 0; },
      "the density is inverted, and was negated", notes);
  Note(
      models, [](const Measured& model) { return std::abs(model.entry.factor) != 1; },
      "the density is normalised differently from the other models', and was rescaled to match",
      notes);
}

void PutInOneFrame(std::vector<Measured>& models, const Target& target, bool known_superposed,
                   std::vector<std::string>& notes) {
  std::vector<Outline> outlines(models.size());
  std::ranges::transform(models, outlines.begin(), &Measured::outline);
  const Frame frame = CommonFrame(outlines, /*may_turn=*/!target.is_symmetric, known_superposed);
  for (size_t i = 0; i < models.size(); ++i) models[i].entry.placement = frame.placements[i];
  if (frame.centred_singly) {
    notes.push_back(absl::StrCat("the models are not superposed, so each was centred on its own",
                                 frame.turned ? " and turned into the frame of the first" : ""));
  }
}

class Loader {
 public:
  Loader(Inputs inputs, ModelSet set) : inputs_(std::move(inputs)), set_(std::move(set)) {}

  absl::StatusOr<Volume> Load(int index) {
    const ModelEntry& entry = set_.entries[index];
    Volume volume;
    if (set_.kind == ModelKind::kMap) {
      THAW_ASSIGN_OR_RETURN(ModelFile content, ModelFile::Read(inputs_, entry.file, set_.reading));
      volume = std::move(content.map);
      volume.voxel_angstrom = entry.voxel_angstrom;
    } else {
      THAW_ASSIGN_OR_RETURN(const ScattererModel model, Scatterers(entry));
      volume = ModelDensity(model, set_.resolution_angstrom);
    }
    if (entry.factor != 1) {
      for (float& value : volume.values) value *= entry.factor;
    }
    if (std::isnan(set_.membrane_z_angstrom)) return volume;
    const auto placed = [&](double z) {
      const Point r = entry.placement({0, 0, z});
      return Vector3(r[0], r[1], r[2]);
    };
    const Vector3 middle = placed(set_.membrane_z_angstrom);
    const Vector3 normal = placed(set_.membrane_z_angstrom + 1) - middle;
    return WithoutBilayer(volume, normal, Dot(normal, middle));
  }

  // In the common frame.
  absl::StatusOr<ScattererModel> Scatterers(const ModelEntry& entry) {
    THAW_ASSIGN_OR_RETURN(const auto content, FileOf(entry));
    if (content->count() != entry.count_in_file)
      return io::BadInput(entry.file, "has changed since the job began");
    ScattererModel model;
    if (set_.kind == ModelKind::kBeads) {
      model = BeadScatterers(content->beads);
    } else {
      THAW_ASSIGN_OR_RETURN(const std::vector<io::Atom> atoms, content->Atoms(entry.index_in_file));
      model = set_.kind == ModelKind::kResidues ? ResidueScatterers(atoms)
                                                : AtomScatterers(atoms, set_.with_hydrogens);
    }
    for (Scatterer& scatterer : model.scatterers) {
      auto& position = scatterer.position_angstrom;
      std::ranges::copy(entry.placement({position[0], position[1], position[2]}), position.begin());
    }
    return model;
  }

 private:
  absl::StatusOr<std::shared_ptr<const ModelFile>> FileOf(const ModelEntry& entry) {
    std::unique_lock lock(mutex_);
    if (held_name_ == entry.file) return held_;
    if (entry.count_in_file == 1) lock.unlock();
    THAW_ASSIGN_OR_RETURN(ModelFile content, ModelFile::Read(inputs_, entry.file, set_.reading));
    auto file = std::make_shared<const ModelFile>(std::move(content));
    if (lock.owns_lock()) std::tie(held_name_, held_) = std::pair(entry.file, file);
    return file;
  }

  const Inputs inputs_;
  const ModelSet set_;
  std::mutex mutex_;  // Guards the last file of several models, kept so that it is parsed once.
  std::string held_name_;
  std::shared_ptr<const ModelFile> held_;
};

// Compares coarse densities, which change smoothly along a path.
absl::StatusOr<std::string> DescribeDisorder(const Inputs& inputs, const ModelSet& set,
                                             const std::vector<Measured>& models,
                                             const Target& target) {
  Loader loader(inputs, set);
  std::vector<std::vector<float>> densities(models.size());
  const auto measure = [&](int i) {
    densities[i] = models[i].scale.blocks;
    if (set.kind != ModelKind::kMap) {
      THAW_ASSIGN_OR_RETURN(const ScattererModel model, loader.Scatterers(set.entries[i]));
      densities[i] = ScaleOf(model, BlockAngstrom(target)).blocks;
    }
    // To unit length, so that a difference in normalisation is none in shape.
    const double length =
        std::sqrt(std::inner_product(densities[i].begin(), densities[i].end(), densities[i].begin(),
                                     0.0, std::plus(), std::multiplies<double>()));
    for (float& value : densities[i])
      value = length > 0 ? value / std::copysign(length, set.entries[i].factor) : 0;
    return absl::OkStatus();
  };
  THAW_RETURN_IF_ERROR(ParallelFor(models.size(), measure, kMostFilesAtOnce));
  const std::vector<int> order = LikelierOrder(densities);
  if (order.empty()) return "";
  std::string text =
      "the models are not in the order of a path, as neighbours are not each other's nearest. The "
      "likely order is";
  for (const int index : order) absl::StrAppend(&text, " ", set.entries[index].name);
  return text + "\nGive them in that order, or keep yours with --keep-order";
}

}  // namespace

const char* Describe(ModelKind kind) {
  constexpr std::array kNames = {"maps", "atoms", "residue spheres", "beads"};
  return kNames[static_cast<int>(kind)];
}

absl::StatusOr<ModelSet> SurveyModels(const ModelOptions& options, const Inputs& inputs,
                                      const Target& target) {
  ModelSet set{.resolution_angstrom = 2 * target.pixel_angstrom};
  std::vector<std::string>& notes = set.notes;
  const std::vector<std::string> files(options.models().begin(), options.models().end());
  const std::vector<std::string> ordered = options.keep_order() ? files : io::PathOrder(files);
  if (ordered != files) notes.emplace_back("the models were put in the order of their numbers");
  set.reading = ReadingOf(options);
  if (options.has_membrane_z_angstrom()) set.membrane_z_angstrom = options.membrane_z_angstrom();
  if (options.has_topology() || options.has_fit_atoms()) {
    THAW_ASSIGN_OR_RETURN(const ModelFile first, ModelFile::Read(inputs, ordered[0], set.reading));
    THAW_ASSIGN_OR_RETURN(set.reading.reference, first.Reference());
  }
  std::vector<std::vector<Measured>> by_file(ordered.size());
  const auto measure = [&](int i) {
    THAW_ASSIGN_OR_RETURN(by_file[i], Measure(inputs, ordered[i], set.reading, target));
    return absl::OkStatus();
  };
  THAW_RETURN_IF_ERROR(ParallelFor(ordered.size(), measure, kMostFilesAtOnce));

  set.kind = by_file[0][0].kind;
  std::vector<Measured> models;
  for (const std::vector<Measured>& part : by_file) {
    if (part[0].kind != set.kind) {
      return io::BadInput(
          part[0].entry.file, "cannot be compared with ", ordered[0], ": the images would tell ",
          Describe(part[0].kind), " from ", Describe(set.kind),
          " rather than one conformation from another; give all models in one form");
    }
    models.insert(models.end(), part.begin(), part.end());
    if (models.size() > kMostModels) return TooManyModels(part[0].entry.file);
  }
  Note(models, &Measured::voxel_assumed,
       absl::StrCat("the header has no voxel size, so it was taken to be the particles' ",
                    target.pixel_angstrom, " A"),
       notes);
  if (set.kind != ModelKind::kMap)
    PutInOneFrame(models, target, !set.reading.reference.empty(), notes);
  if (set.kind == ModelKind::kAtoms) {
    ChooseRepresentation(models, options.representation() == ModelOptions::RESIDUES, set, notes);
  } else {
    PutOnOneScale(models, notes);
  }
  for (Measured& model : models) set.entries.push_back(std::move(model.entry));
  if (target.is_path && !options.keep_order() && models.size() > 2 &&
      models.size() <= kLongestCheckedPath) {
    THAW_ASSIGN_OR_RETURN(set.disorder, DescribeDisorder(inputs, set, models, target));
  }
  return set;
}

DensityLoader OpenModels(const Inputs& inputs, const ModelSet& set) {
  return
      [loader = std::make_shared<Loader>(inputs, set)](int index) { return loader->Load(index); };
}

absl::StatusOr<int64_t> CountModels(const ModelOptions& options, const Inputs& inputs) {
  int64_t count = 0;
  for (const std::string& file : options.models()) {
    THAW_ASSIGN_OR_RETURN(const io::FileHandle handle, inputs.Open(file));
    THAW_ASSIGN_OR_RETURN(const io::FileKind kind, io::KindOf(handle));
    if (kind == io::FileKind::kMrc) {
      ++count;
      continue;
    }
    THAW_ASSIGN_OR_RETURN(const ModelFile content,
                          ModelFile::Read(inputs, file, ReadingOf(options)));
    count += content.count();
  }
  return count;
}

}  // namespace thaw::models
