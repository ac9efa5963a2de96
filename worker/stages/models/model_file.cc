#include "worker/stages/models/model_file.h"

#include <algorithm>
#include <cmath>
#include <set>
#include <utility>

#include "absl/strings/str_join.h"
#include "proto/status_macros.h"
#include "worker/io/file_kind.h"
#include "worker/io/limits.h"
#include "worker/io/mrc.h"
#include "worker/io/selection.h"
#include "worker/io/text.h"
#include "worker/stages/models/model_frame.h"
#include "worker/stages/models/periodic.h"

namespace thaw::models {
namespace {

// Whether the copies land on listed atoms, as when an expanded file has kept its header.
bool IsAlreadyBuilt(std::span<const io::Atom> listed, std::span<const io::Atom> built) {
  constexpr float kCellAngstrom = 3;
  const auto cells_of = [](std::span<const io::Atom> atoms) {
    std::vector<io::Position> cells(atoms.size());
    for (size_t i = 0; i < atoms.size(); ++i) {
      std::ranges::transform(atoms[i].position_angstrom, cells[i].begin(),
                             [](float x) { return std::floor(x / kCellAngstrom); });
    }
    std::ranges::sort(cells);
    return 1.0 * (std::ranges::unique(cells).begin() - cells.begin());
  };
  return cells_of(built) / built.size() < 0.75 * cells_of(listed) / listed.size();
}

std::set<io::ShortName> ChainsOf(const io::Assembly& assembly) {
  std::set<io::ShortName> named;
  for (const io::Assembly::Part& part : assembly.parts)
    named.insert(part.chains.begin(), part.chains.end());
  return named;
}

// As in a crystal's asymmetric unit: the assemblies name the file's chains, but none names all.
bool HoldsSeveralMolecules(const io::Structure& structure) {
  std::set<io::ShortName> named;
  for (const io::Assembly& assembly : structure.assemblies) {
    std::set<io::ShortName> own = ChainsOf(assembly);
    if (own == structure.chains) return false;
    named.merge(own);
  }
  return named == structure.chains;
}

// Unasked, the first assembly is built only if the file is plainly what the header describes.
absl::Status ChooseAssembly(const std::string& name, const AtomReading& reading,
                            io::Structure& structure, std::string& note) {
  const std::string& asked = reading.assembly;
  const std::vector<io::Assembly>& all = structure.assemblies;
  if (asked == "none" || (asked.empty() && all.empty())) return absl::OkStatus();
  const auto chosen =
      asked.empty() ? all.begin() : std::ranges::find(all, asked, &io::Assembly::id);
  if (chosen == all.end()) {
    return io::BadInput(name, "has no assembly ", io::Quoted(asked), all.empty() ? "" : "; it has ",
                        absl::StrJoin(all, ", ", [](std::string* text, const io::Assembly& one) {
                          *text += one.id;
                        }));
  }
  if (asked.empty()) {
    // A selection says for itself which molecule is meant.
    const bool one_of_several = reading.atoms.empty() && HoldsSeveralMolecules(structure);
    if (!(chosen->adds_copies() || one_of_several) || structure.has_added_copies)
      return absl::OkStatus();
    note =
        "the header describes a larger assembly that does not fit the listed atoms, so only those "
        "are used; see --assembly";
    if (!one_of_several && ChainsOf(*chosen) != structure.chains) return absl::OkStatus();
    THAW_ASSIGN_OR_RETURN(const auto built, io::BuildAssembly(name, *chosen, structure.models[0]));
    if (IsAlreadyBuilt(structure.models[0], built)) return absl::OkStatus();
    note = absl::StrCat(one_of_several ? "of the header's molecules, only the first is used"
                                       : "the biological assembly was built from the header",
                        "; --assembly none keeps the listed atoms");
  }
  int64_t total = 0;
  for (std::vector<io::Atom>& atoms : structure.models) {
    THAW_ASSIGN_OR_RETURN(atoms, io::BuildAssembly(name, *chosen, atoms));
    total += atoms.size();
    if (total > io::kMostAtoms)
      return io::BadInput(name, "its assemblies have over ", io::kMostAtoms, " atoms");
  }
  return absl::OkStatus();
}

absl::StatusOr<std::vector<io::Atom>> Chosen(const std::string& name, const char* flag,
                                             const std::string& selection,
                                             std::span<const io::Atom> atoms) {
  THAW_ASSIGN_OR_RETURN(const std::vector<int> indices, io::SelectAtoms(flag, selection, atoms));
  if (indices.empty())
    return io::BadInput(name, flag, " ", io::Quoted(selection), " matches no atom");
  std::vector<io::Atom> chosen(indices.size());
  std::ranges::transform(indices, chosen.begin(), [&](int index) { return atoms[index]; });
  return chosen;
}

}  // namespace

absl::StatusOr<ModelFile> ModelFile::Read(const Inputs& inputs, const std::string& name,
                                          const AtomReading& reading) {
  THAW_ASSIGN_OR_RETURN(const io::FileHandle file, inputs.Open(name));
  THAW_ASSIGN_OR_RETURN(const io::FileKind file_kind, io::KindOf(file));
  ModelFile content;
  content.name_ = name;
  content.reading_ = reading;
  content.kind = file_kind == io::FileKind::kMrc ? ModelKind::kMap : ModelKind::kAtoms;
  if (file_kind == io::FileKind::kDcd || file_kind == io::FileKind::kXtc) {
    THAW_ASSIGN_OR_RETURN(content.trajectory_, io::OpenTrajectory(file));
    THAW_RETURN_IF_ERROR(content.ReadTopology(inputs));
    return content;
  }
  if (file_kind != io::FileKind::kMrc && file_kind != io::FileKind::kText) {
    return io::WrongKind(name, file_kind, "a map, a model or a trajectory");
  }
  if (!reading.topology.empty())
    return io::BadInput(name, "is no trajectory, so --topology does not apply");
  if (content.kind == ModelKind::kMap) {
    THAW_ASSIGN_OR_RETURN(content.map, io::ReadMrcMap(file));
    const int size = content.map.size;
    const float solvent = io::SolventLevel(content.map.values, {size, size, size});
    for (float& value : content.map.values) value -= solvent;
  } else {
    THAW_ASSIGN_OR_RETURN(const std::string text, io::ReadText(file));
    THAW_ASSIGN_OR_RETURN(std::optional<io::Structure> structure, io::ParseStructure(name, text));
    if (structure) {
      if (!structure->has_coordinates)
        return io::BadInput(name,
                            "has no coordinates; give it with --topology, and a trajectory here");
      content.structure_ = *std::move(structure);
      THAW_RETURN_IF_ERROR(ChooseAssembly(name, reading, content.structure_, content.note));
      return content;
    }
    content.kind = ModelKind::kBeads;
    THAW_ASSIGN_OR_RETURN(content.beads, io::ParseBeads(name, text));
  }
  if (reading.atoms.empty() && reading.fit_atoms.empty() && reading.assembly.empty() &&
      reading.stride == 1)
    return content;
  return io::BadInput(
      name, "has no atoms, so --atoms, --fit-atoms, --assembly and --stride do not apply");
}

absl::Status ModelFile::ReadTopology(const Inputs& inputs) {
  const std::string& name = reading_.topology;
  if (name.empty())
    return io::BadInput(name_,
                        "is a trajectory; give its PDB, mmCIF, .gro or .psf file with --topology");
  if (!reading_.assembly.empty())
    return io::BadInput(name_, "is a trajectory, so --assembly does not apply");
  THAW_ASSIGN_OR_RETURN(const io::FileHandle file, inputs.Open(name));
  THAW_RETURN_IF_ERROR(io::KindOf(file).status());
  THAW_ASSIGN_OR_RETURN(const std::string text, io::ReadText(file));
  THAW_ASSIGN_OR_RETURN(std::optional<io::Structure> structure, io::ParseStructure(name, text));
  if (!structure) return io::BadInput(name, "is not a PDB, mmCIF, .gro or .psf file");
  structure_ = *std::move(structure);
  if (structure_.listed_atoms != trajectory_->atom_count()) {
    return io::BadInput(name_, "has ", trajectory_->atom_count(), " atoms, but its topology ", name,
                        " has ", structure_.listed_atoms);
  }
  std::vector<io::Atom>& atoms = structure_.models[0];
  // Copies that the header defines come last, and are not in the trajectory.
  atoms.erase(std::ranges::is_sorted_until(atoms, {}, &io::Atom::index), atoms.end());
  constexpr int kPhosphorus =
      15;  // Alone, it stands for a nucleotide. Any other lone atom is an ion.
  std::erase_if(atoms, [](const io::Atom& atom) {
    return atom.is_whole_residue && !atom.is_alpha_carbon && atom.atomic_number != kPhosphorus;
  });
  return atoms.empty() ? io::BadInput(name, "has no atoms besides water and ions")
                       : absl::OkStatus();
}

int64_t ModelFile::count() const {
  const int64_t all = trajectory_ != nullptr ? trajectory_->frame_count()
                                             : std::max<int64_t>(1, structure_.models.size());
  return (all + reading_.stride - 1) / reading_.stride;
}

std::string ModelFile::NameOf(int index) const {
  return count() == 1 ? name_ : absl::StrCat(name_, "#", int64_t{index} * reading_.stride + 1);
}

absl::StatusOr<std::vector<io::Atom>> ModelFile::Unfitted(int index) const {
  const int64_t number = int64_t{index} * reading_.stride;
  std::vector<io::Atom> atoms = structure_.models[trajectory_ != nullptr ? 0 : number];
  if (trajectory_ == nullptr) return atoms;
  THAW_ASSIGN_OR_RETURN(const io::TrajectoryFrame frame, trajectory_->Read(number));
  for (io::Atom& atom : atoms) atom.position_angstrom = frame.positions_angstrom[atom.index];
  MakeWhole(frame.cell_angstrom, atoms);
  return atoms;
}

absl::StatusOr<std::vector<io::Position>> ModelFile::FittedPositions(
    std::span<const io::Atom> atoms) const {
  std::vector<io::Atom> fitted(atoms.begin(), atoms.end());
  if (!reading_.fit_atoms.empty()) {
    THAW_ASSIGN_OR_RETURN(fitted, Chosen(name_, "--fit-atoms", reading_.fit_atoms, atoms));
  } else {
    if (!reading_.atoms.empty()) {
      THAW_ASSIGN_OR_RETURN(fitted, Chosen(name_, "--atoms", reading_.atoms, atoms));
    }
    // Lipids and ligands wander, so they count only where there is nothing else.
    const auto is_loose = [](const io::Atom& atom) {
      return atom.amino_acid == 0 && !atom.in_nucleotide;
    };
    if (!std::ranges::all_of(fitted, is_loose)) std::erase_if(fitted, is_loose);
  }
  if (fitted.size() < 3) return io::BadInput(name_, "under three atoms cannot be superposed");
  std::vector<io::Position> positions(fitted.size());
  std::ranges::transform(fitted, positions.begin(), &io::Atom::position_angstrom);
  return positions;
}

absl::StatusOr<std::vector<io::Position>> ModelFile::Reference() const {
  if (trajectory_ == nullptr && reading_.fit_atoms.empty()) return std::vector<io::Position>();
  // The topology's axes are those in which the user knows the molecule.
  if (structure_.has_coordinates) {
    THAW_ASSIGN_OR_RETURN(const std::vector<io::Position> known,
                          FittedPositions(structure_.models[0]));
    THAW_ASSIGN_OR_RETURN(const std::vector<io::Atom> first, Unfitted(0));
    THAW_ASSIGN_OR_RETURN(std::vector<io::Position> positions, FittedPositions(first));
    const RigidMotion motion = Superposition(known, positions);
    std::ranges::transform(positions, positions.begin(), motion);
    return positions;
  }
  THAW_ASSIGN_OR_RETURN(const std::vector<io::Atom> first, Unfitted(0));
  return FittedPositions(first);
}

absl::StatusOr<std::vector<io::Atom>> ModelFile::Atoms(int index) const {
  THAW_ASSIGN_OR_RETURN(std::vector<io::Atom> atoms, Unfitted(index));
  if (!reading_.reference.empty()) {
    THAW_ASSIGN_OR_RETURN(const std::vector<io::Position> own, FittedPositions(atoms));
    if (own.size() != reading_.reference.size()) {
      return io::BadInput(NameOf(index), "--fit-atoms matches ", own.size(), " atoms, but ",
                          reading_.reference.size(), " in the first model");
    }
    const RigidMotion motion = Superposition(reading_.reference, own);
    for (io::Atom& atom : atoms) atom.position_angstrom = motion(atom.position_angstrom);
  }
  if (reading_.atoms.empty()) return atoms;
  return Chosen(NameOf(index), "--atoms", reading_.atoms, atoms);
}

}  // namespace thaw::models
