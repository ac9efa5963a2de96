#include "worker/stages/path/conformations.h"

#include <algorithm>
#include <map>
#include <tuple>

#include "absl/strings/str_format.h"
#include "proto/status_macros.h"
#include "worker/io/file_kind.h"

namespace thaw::path {
namespace {

// Of the amino acids that correspond by number. Point mutations stay far below it.
constexpr double kMostDifferentShare = 0.2;

using io::ShortName;

std::vector<ShortName> ChainsOf(std::span<const io::Atom> atoms) {
  std::vector<ShortName> chains;
  for (const io::Atom& atom : atoms) {
    if (std::ranges::find(chains, atom.chain) == chains.end()) chains.push_back(atom.chain);
  }
  return chains;
}

// A chain's place in a list, a residue's number, how often that has come before, and a name.
using AtomKey = std::tuple<int, int, int, ShortName>;

std::vector<AtomKey> KeysOf(std::span<const io::Atom> atoms, std::span<const ShortName> chains) {
  const std::vector<int> starts = ResidueStarts(atoms);
  std::map<std::pair<int, int>, int> seen;
  std::vector<AtomKey> keys(atoms.size());
  for (size_t residue = 0; residue + 1 < starts.size(); ++residue) {
    const io::Atom& first = atoms[starts[residue]];
    const int chain = std::ranges::find(chains, first.chain) - chains.begin();
    const int repeat = seen[{chain, first.residue}]++;
    for (int i = starts[residue]; i < starts[residue + 1]; ++i) {
      keys[i] = {chain, first.residue, repeat, atoms[i].name};
    }
  }
  return keys;
}

// Force fields rename amino acids and nucleotides, and a mutant keeps its backbone.
bool Correspond(const io::Atom& a, const io::Atom& b) {
  if (a.amino_acid == 0 || b.amino_acid == 0) {
    return a.residue_name == b.residue_name || (a.in_nucleotide && b.in_nucleotide);
  }
  const std::string_view name = io::ViewOf(a.name);
  return a.amino_acid == b.amino_acid || name == "N" || name == "CA" || name == "C" || name == "O";
}

}  // namespace

absl::StatusOr<std::vector<int>> MatchAtoms(std::span<const io::Atom> wanted,
                                            std::span<const io::Atom> others,
                                            const std::string& name) {
  const std::vector<ShortName> chains = ChainsOf(wanted);
  const std::vector<ShortName> other_chains = ChainsOf(others);
  const bool by_name = std::ranges::find_first_of(chains, other_chains) != chains.end();
  const std::vector<AtomKey> other_keys = KeysOf(others, by_name ? chains : other_chains);
  std::map<AtomKey, int> places;
  for (size_t i = 0; i < others.size(); ++i) places.emplace(other_keys[i], i);

  const std::vector<AtomKey> keys = KeysOf(wanted, chains);
  std::vector<int> matches(wanted.size(), -1);
  int residues = 0;
  std::vector<int> different;
  for (size_t i = 0; i < wanted.size(); ++i) {
    const auto found = places.find(keys[i]);
    if (found == places.end() || !Correspond(wanted[i], others[found->second])) continue;
    matches[i] = found->second;
    if (!wanted[i].is_alpha_carbon) continue;
    ++residues;
    if (wanted[i].amino_acid != others[found->second].amino_acid) different.push_back(i);
  }
  if (different.size() > kMostDifferentShare * residues) {
    const io::Atom& other = others[matches[different[0]]];
    return io::BadInput(name, different.size(), " of ", residues,
                        " residues differ from the first structure's of the same chain and number: "
                        "residue ",
                        other.residue, " is ", std::string(io::ViewOf(other.residue_name)),
                        ", not ", std::string(io::ViewOf(wanted[different[0]].residue_name)),
                        ". Name the chains and number the residues alike");
  }
  if (std::ssize(matches) - std::ranges::count(matches, -1) < 3) {
    return io::BadInput(name,
                        "has under three atoms whose chain, residue number and name are "
                        "those of an atom in the first structure");
  }
  return matches;
}

absl::StatusOr<Conformations> Conformations::Read(const Inputs& inputs,
                                                  const std::vector<std::string>& files,
                                                  const models::AtomReading& reading) {
  Conformations all;
  for (const std::string& name : files) THAW_RETURN_IF_ERROR(all.AddFile(inputs, name, reading));
  THAW_RETURN_IF_ERROR(all.KeepSharedAtoms());
  return all;
}

absl::Status Conformations::AddFile(const Inputs& inputs, const std::string& name,
                                    models::AtomReading reading) {
  THAW_ASSIGN_OR_RETURN(const io::FileHandle handle, inputs.Open(name));
  THAW_ASSIGN_OR_RETURN(const io::FileKind kind, io::KindOf(handle));
  const bool is_trajectory = kind == io::FileKind::kDcd || kind == io::FileKind::kXtc;
  has_trajectory_ |= is_trajectory;
  (is_trajectory ? reading.assembly : reading.topology).clear();
  THAW_ASSIGN_OR_RETURN(files_.emplace_back(), models::ModelFile::Read(inputs, name, reading));
  const models::ModelFile& file = files_.back();
  if (file.kind != models::ModelKind::kAtoms) {
    return io::BadInput(name,
                        "has no atoms; a path is built from PDB or mmCIF files or trajectories");
  }
  if (count() + file.count() > kMostCount) {
    return io::BadInput(name, "brings the structures to over ", kMostCount,
                        "; take fewer, as with --stride");
  }
  if (!file.note.empty()) notes_.push_back(absl::StrCat(name, ": ", file.note));
  for (int index = 0; index < file.count(); ++index) {
    if (index == 0 || !is_trajectory) {
      THAW_ASSIGN_OR_RETURN(const std::vector<io::Atom> own, file.Atoms(index));
      if (atoms_.empty()) atoms_ = own;
      most_atoms_ = std::max(most_atoms_, own.size());
      THAW_ASSIGN_OR_RETURN(std::vector<int> layout, MatchAtoms(atoms_, own, file.NameOf(index)));
      if (layouts_.empty() || layout != layouts_.back()) layouts_.push_back(std::move(layout));
    }
    entries_.push_back(
        {static_cast<int>(files_.size() - 1), index, static_cast<int>(layouts_.size() - 1)});
  }
  return absl::OkStatus();
}

absl::Status Conformations::KeepSharedAtoms() {
  size_t kept = 0;
  for (size_t i = 0; i < atoms_.size(); ++i) {
    if (std::ranges::any_of(layouts_, [&](const auto& layout) { return layout[i] < 0; })) continue;
    for (std::vector<int>& layout : layouts_) layout[kept] = layout[i];
    atoms_[kept++] = atoms_[i];
  }
  if (kept < 3) return absl::InvalidArgumentError("under three atoms are in all the structures");
  atoms_.resize(kept);
  for (std::vector<int>& layout : layouts_) layout.resize(kept);
  const std::vector<int> starts = ResidueStarts(atoms_);
  for (size_t residue = 0; residue + 1 < starts.size(); ++residue) {
    atoms_[starts[residue]].is_whole_residue = starts[residue + 1] == starts[residue] + 1;
  }
  if (kept < most_atoms_) {
    notes_.push_back(absl::StrFormat(
        "only the %d atoms that all the structures share are kept; the largest has %d", kept,
        most_atoms_));
  }
  return absl::OkStatus();
}

std::string Conformations::NameOf(int index) const {
  return files_[entries_[index].file].NameOf(entries_[index].index_in_file);
}

absl::StatusOr<Shape> Conformations::Load(int index) const {
  const Entry& entry = entries_[index];
  THAW_ASSIGN_OR_RETURN(const auto own, files_[entry.file].Atoms(entry.index_in_file));
  return Part(ShapeOf(own), layouts_[entry.layout]);
}

}  // namespace thaw::path
