#pragma once

// One file of --models: a map, a bead list, or any number of atomic models.

#include <memory>
#include <string>
#include <vector>

#include "absl/status/statusor.h"
#include "worker/io/beads.h"
#include "worker/io/structure.h"
#include "worker/io/trajectory.h"
#include "worker/physics/volume.h"
#include "worker/stages/inputs.h"
#include "worker/stages/pack.h"

namespace thaw::models {

enum class ModelKind { kMap, kAtoms, kResidues, kBeads };

// The options that bear on atomic models. One that was not given is empty.
struct AtomReading {
  std::string topology, atoms, fit_atoms, assembly;
  int stride = 1;
  // Where the fitted atoms of every model go. Empty until the first model has been read.
  std::vector<io::Position> reference;
};
THAW_FIELDS(AtomReading, topology, atoms, fit_atoms, assembly, stride, reference)

// Thread-safe.
class ModelFile {
 public:
  static absl::StatusOr<ModelFile> Read(const Inputs& inputs, const std::string& name,
                                        const AtomReading& reading);

  int64_t count() const;
  // The file's, with "#3" for the third model of several.
  std::string NameOf(int index) const;

  // Whole, selected and, if they are a trajectory's or a fit was asked for, superposed.
  absl::StatusOr<std::vector<io::Atom>> Atoms(int index) const;
  // For AtomReading::reference. Empty if these models are not superposed.
  absl::StatusOr<std::vector<io::Position>> Reference() const;

  // It holds the member that `kind` says. That of atomic models is kAtoms.
  ModelKind kind = ModelKind::kMap;
  Volume map;  // Less its solvent level.
  std::vector<io::Bead> beads;
  std::string note;  // About its assembly.

 private:
  absl::Status ReadTopology(const Inputs& inputs);
  absl::StatusOr<std::vector<io::Atom>> Unfitted(int index) const;
  absl::StatusOr<std::vector<io::Position>> FittedPositions(std::span<const io::Atom> atoms) const;

  std::string name_;
  AtomReading reading_;
  io::Structure structure_;
  std::shared_ptr<const io::Trajectory> trajectory_;
};

}  // namespace thaw::models
