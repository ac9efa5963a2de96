#include "worker/io/structure_text.h"

#include <algorithm>

#include "absl/strings/ascii.h"
#include "absl/strings/str_format.h"
#include "gemmi/elem.hpp"

namespace thaw::io {
namespace {

std::string TextOf(const ShortName& name) { return std::string(ViewOf(name)); }

const char* RecordOf(const Atom& atom) {
  return atom.amino_acid != 0 || atom.in_nucleotide ? "ATOM" : "HETATM";
}

const char* SymbolOf(const Atom& atom) { return gemmi::Element(atom.atomic_number).uname(); }

std::string CifWord(const ShortName& name) {
  const std::string text = TextOf(name);
  if (text.empty()) return ".";
  return std::ranges::all_of(text, absl::ascii_isalnum) ? text : '"' + text + '"';
}

}  // namespace

bool FitsPdb(std::span<const Atom> atoms) {
  return atoms.size() < 100000 &&
         std::ranges::all_of(
             atoms,
             [](const Atom& atom) {
               const auto [least, most] = std::ranges::minmax(atom.position_angstrom);
               // A reader takes the segment for a chain that is blank.
               return (atom.chain[1] == 0 || atom.chain == atom.segment) && atom.residue > -1000 &&
                      atom.residue < 10000 && least > -999 && most < 9999;
             });
}

std::string PdbText(std::span<const Atom> atoms) {
  std::string text;
  int serial = 0;
  for (const Atom& atom : atoms) {
    const std::string name = TextOf(atom.name);
    const bool indented = name.size() < 4 && SymbolOf(atom)[1] == 0;
    const bool short_chain = atom.chain[0] != 0 && atom.chain[1] == 0;
    const auto [x, y, z] = atom.position_angstrom;
    absl::StrAppendFormat(
        &text, "%-6s%5d %-4s %-4s%c%4d    %8.3f%8.3f%8.3f  1.00  0.00      %-4s%2s\n",
        RecordOf(atom), ++serial, indented ? " " + name : name,
        absl::StrFormat("%3s", TextOf(atom.residue_name)), short_chain ? atom.chain[0] : ' ',
        atom.residue, x, y, z, TextOf(atom.segment), SymbolOf(atom));
  }
  return text + "END\n";
}

std::string MmcifText(std::span<const Atom> atoms) {
  std::string text = "data_model\nloop_\n";
  for (const char* column :
       {"group_PDB", "id", "type_symbol", "label_atom_id", "label_alt_id", "label_comp_id",
        "label_asym_id", "label_seq_id", "Cartn_x", "Cartn_y", "Cartn_z", "occupancy",
        "B_iso_or_equiv", "auth_seq_id", "auth_asym_id"}) {
    absl::StrAppendFormat(&text, "_atom_site.%s\n", column);
  }
  int serial = 0;
  for (const Atom& atom : atoms) {
    const auto [x, y, z] = atom.position_angstrom;
    absl::StrAppendFormat(&text, "%s %d %s %s . %s %s %d %.3f %.3f %.3f 1 0 %d %s\n",
                          RecordOf(atom), ++serial, SymbolOf(atom), CifWord(atom.name),
                          CifWord(atom.residue_name),
                          CifWord(atom.segment[0] != 0 ? atom.segment : atom.chain), atom.residue,
                          x, y, z, atom.residue, CifWord(atom.chain));
  }
  return text;
}

}  // namespace thaw::io
