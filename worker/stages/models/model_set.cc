#include "worker/stages/models/model_set.h"

#include <algorithm>
#include <cmath>
#include <memory>
#include <mutex>
#include <utility>

#include "absl/strings/str_format.h"
#include "proto/models.pb.h"
#include "proto/status_macros.h"
#include "worker/compute/parallel.h"
#include "worker/io/file_kind.h"
#include "worker/io/gzip.h"
#include "worker/io/mrc.h"
#include "worker/io/text.h"
#include "worker/stages/models/model_order.h"
#include "worker/stages/models/model_scale.h"
#include "worker/stages/models/scatterers.h"

namespace thaw::models {
namespace {

constexpr int kMostFilesAtOnce = 4;  // Each thread holds a whole map.
constexpr int kMostModels = 10000;
constexpr int kScaleBlocksPerBox = 12;

// Holds the member that `kind` says; a structure's kind is kAtoms.
struct ModelFile {
  ModelKind kind = ModelKind::kMap;
  Volume map;  // Less its solvent level.
  io::Structure structure;
  std::vector<io::Bead> beads;

  int count() const { return std::max<int>(1, structure.models.size()); }
};

absl::StatusOr<ModelFile> ReadModelFile(const Inputs& inputs, const std::string& name) {
  THAW_ASSIGN_OR_RETURN(io::FileHandle file, inputs.Open(name));
  THAW_ASSIGN_OR_RETURN(file, io::Unzipped(file));
  THAW_ASSIGN_OR_RETURN(const io::FileKind kind, io::KindOf(file));
  ModelFile content;
  if (kind != io::FileKind::kText) {
    THAW_ASSIGN_OR_RETURN(content.map, io::ReadMrcMap(file));
    const int size = content.map.size;
    const float solvent = io::SolventLevel(content.map.values, {size, size, size});
    for (float& value : content.map.values) value -= solvent;
    return content;
  }
  THAW_ASSIGN_OR_RETURN(const std::string text, io::ReadText(file));
  const bool mmcif = io::LooksLikeMmcif(text);
  if (mmcif || io::LooksLikePdb(text)) {
    content.kind = ModelKind::kAtoms;
    THAW_ASSIGN_OR_RETURN(content.structure,
                          (mmcif ? io::ParseMmcif : io::ParsePdb)(file->name(), text));
  } else {
    content.kind = ModelKind::kBeads;
    THAW_ASSIGN_OR_RETURN(content.beads, io::ParseBeads(file->name(), text));
  }
  return content;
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
  bool describes_larger_assembly = false;
};

absl::StatusOr<std::vector<Measured>> Measure(const Inputs& inputs, const std::string& file,
                                              const Target& target) {
  THAW_ASSIGN_OR_RETURN(ModelFile content, ReadModelFile(inputs, file));
  const double box_angstrom = target.box_pixels * target.pixel_angstrom;
  const double block_angstrom = box_angstrom / kScaleBlocksPerBox;
  std::vector<Measured> models(content.count());
  for (int i = 0; i < content.count(); ++i) {
    Measured& model = models[i];
    const std::string name = content.count() == 1 ? file : absl::StrCat(file, "#", i + 1);
    model.entry = {
        .name = name, .file = file, .index_in_file = i, .count_in_file = content.count()};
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
      const std::vector<io::Atom>& atoms = content.structure.models[i];
      model.outline = OutlineOf(AtomScatterers(atoms, /*with_hydrogens=*/false));
      model.is_trace = IsBackboneTrace(atoms);
      // With only its polar hydrogens, a protein has under a quarter; with all, about half.
      model.has_hydrogens = 3 * (std::ssize(atoms) - model.outline.count) > std::ssize(atoms);
      model.describes_larger_assembly = content.structure.describes_larger_assembly;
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
  Note(models, &Measured::describes_larger_assembly,
       "the header describes a larger assembly, but only the listed atoms are used", notes);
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

void PutInOneFrame(std::vector<Measured>& models, const Target& target,
                   std::vector<std::string>& notes) {
  std::vector<Outline> outlines(models.size());
  std::ranges::transform(models, outlines.begin(), &Measured::outline);
  const Frame frame = CommonFrame(outlines, /*may_turn=*/!target.is_symmetric);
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
      THAW_ASSIGN_OR_RETURN(ModelFile content, ReadModelFile(inputs_, entry.file));
      volume = std::move(content.map);
      volume.voxel_angstrom = entry.voxel_angstrom;
    } else {
      THAW_ASSIGN_OR_RETURN(ScattererModel model, Scatterers(entry));
      for (Scatterer& scatterer : model.scatterers) {
        auto& position = scatterer.position_angstrom;
        std::ranges::copy(entry.placement({position[0], position[1], position[2]}),
                          position.begin());
      }
      volume = ModelDensity(model, set_.resolution_angstrom);
    }
    if (entry.factor != 1) {
      for (float& value : volume.values) value *= entry.factor;
    }
    return volume;
  }

 private:
  absl::StatusOr<ScattererModel> Scatterers(const ModelEntry& entry) {
    if (entry.count_in_file == 1) {
      THAW_ASSIGN_OR_RETURN(const ModelFile content, ReadModelFile(inputs_, entry.file));
      return Scatterers(entry, content);
    }
    const std::lock_guard lock(mutex_);
    if (held_name_ != entry.file) {
      THAW_ASSIGN_OR_RETURN(held_, ReadModelFile(inputs_, entry.file));
      held_name_ = entry.file;
    }
    return Scatterers(entry, held_);
  }

  absl::StatusOr<ScattererModel> Scatterers(const ModelEntry& entry,
                                            const ModelFile& content) const {
    if (set_.kind == ModelKind::kBeads) return BeadScatterers(content.beads);
    if (std::ssize(content.structure.models) != entry.count_in_file) {
      return io::BadInput(entry.file, "has changed since the job began");
    }
    const std::vector<io::Atom>& atoms = content.structure.models[entry.index_in_file];
    if (set_.kind == ModelKind::kResidues) return ResidueScatterers(atoms);
    return AtomScatterers(atoms, set_.with_hydrogens);
  }

  const Inputs inputs_;
  const ModelSet set_;
  std::mutex mutex_;  // Guards the last file of several models, kept so that it is parsed once.
  std::string held_name_;
  ModelFile held_;
};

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
  const std::vector<std::string> ordered = PathOrder(files);
  if (ordered != files) notes.emplace_back("the models were put in the order of their numbers");
  std::vector<std::vector<Measured>> by_file(ordered.size());
  const auto measure = [&](int i) {
    THAW_ASSIGN_OR_RETURN(by_file[i], Measure(inputs, ordered[i], target));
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
    if (models.size() > kMostModels) {
      return io::BadInput(part[0].entry.file, "brings the models to over ", kMostModels);
    }
  }
  Note(models, &Measured::voxel_assumed,
       absl::StrCat("the header has no voxel size, so it was taken to be the particles' ",
                    target.pixel_angstrom, " A"),
       notes);
  if (set.kind != ModelKind::kMap) PutInOneFrame(models, target, notes);
  if (set.kind == ModelKind::kAtoms) {
    ChooseRepresentation(models, options.representation() == ModelOptions::RESIDUES, set, notes);
  } else {
    PutOnOneScale(models, notes);
  }
  for (Measured& model : models) set.entries.push_back(std::move(model.entry));
  return set;
}

DensityLoader OpenModels(const Inputs& inputs, const ModelSet& set) {
  return
      [loader = std::make_shared<Loader>(inputs, set)](int index) { return loader->Load(index); };
}

absl::StatusOr<int> CountModels(const Inputs& inputs, const std::string& file) {
  THAW_ASSIGN_OR_RETURN(const io::FileHandle handle, inputs.Open(file));
  if (io::ReadMrcHeader(*handle).ok()) return 1;
  THAW_ASSIGN_OR_RETURN(const ModelFile content, ReadModelFile(inputs, file));
  return content.count();
}

}  // namespace thaw::models
