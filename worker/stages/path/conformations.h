#pragma once

// Structures of one molecule from any number of files, cut down to the atoms that all of them have.
// Otherwise the images would tell the nodes apart by their mass, and that would pose as motion.

#include <memory>
#include <span>
#include <string>
#include <vector>

#include "absl/status/statusor.h"
#include "worker/stages/models/model_file.h"
#include "worker/stages/path/shape.h"

namespace thaw::path {

// For each of the `wanted` atoms, its index among the `others`, or −1. Atoms correspond by chain,
// residue number and name; where no chain's name is common to both, chains correspond in order.
// Refuses structures whose sequences then differ. `name` is that of the others.
absl::StatusOr<std::vector<int>> MatchAtoms(std::span<const io::Atom> wanted,
                                            std::span<const io::Atom> others,
                                            const std::string& name);

// Thread-safe.
class Conformations {
 public:
  static constexpr int kMostCount = 100'000;

  // The topology applies only to the files that are trajectories.
  static absl::StatusOr<Conformations> Read(const Inputs& inputs,
                                            const std::vector<std::string>& files,
                                            const models::AtomReading& reading);

  int count() const { return entries_.size(); }
  std::string NameOf(int index) const;
  // Placed as in the first structure.
  const std::vector<io::Atom>& atoms() const { return atoms_; }
  const std::vector<std::string>& notes() const { return notes_; }
  bool has_trajectory() const { return has_trajectory_; }

  // Of atoms(), where the file puts them.
  absl::StatusOr<Shape> Load(int index) const;

 private:
  struct Entry {
    int file, index_in_file;
    int layout;  // Into `layouts_`.
  };

  absl::Status AddFile(const Inputs& inputs, const std::string& name, models::AtomReading reading);
  absl::Status KeepSharedAtoms();

  std::vector<models::ModelFile> files_;
  std::vector<Entry> entries_;
  std::vector<std::vector<int>> layouts_;  // Where each of `atoms_` is in a structure.
  std::vector<io::Atom> atoms_;
  size_t most_atoms_ = 0;
  bool has_trajectory_ = false;
  std::vector<std::string> notes_;
};

}  // namespace thaw::path
