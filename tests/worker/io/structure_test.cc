#include "worker/io/structure.h"

#include <map>

#include "gmock/gmock.h"
#include "tests/support/files.h"
#include "worker/io/beads.h"
#include "worker/io/number_table.h"
#include "worker/io/selection.h"

namespace thaw::io {
namespace {

using testing::ElementsAre;
using testing::HasSubstr;
using testing::Pair;

constexpr const char* kPdb =
    R"(ATOM      1 N    HSD     1      -1.000   2.000   3.000  1.00  0.00      PROA
ATOM      2 CA   HSD     1       4.000-105.000   6.000
ATOM      3 HG1  HSD     1       4.500   5.000   6.000  1.00  0.00
ATOM      4  CA ASER A   2       7.000   8.000   9.000  0.40  0.00           C
ATOM      5  CA BTHR A   2       7.500   8.000   9.000  0.60  0.00           C
HETATM    6 CA    CA A   3       1.000   1.000   1.000  1.00  0.00
ATOM      7  OH2 TIP3W   4      50.000  50.000  50.000  1.00  0.00
ATOM      8  MW  SOL     5      50.000  50.000  50.000  1.00  0.00
END
)";

constexpr const char* kMmcif = R"(data_x
loop_
_atom_site.type_symbol
_atom_site.label_atom_id
_atom_site.label_comp_id
_atom_site.label_seq_id
_atom_site.Cartn_x
_atom_site.Cartn_y
_atom_site.Cartn_z
_atom_site.pdbx_PDB_model_num
C CA GLY 1 1 2 3 1
O "O5'" DA 2 4 5 6 1
O O HOH . 7 8 9 1
C CA GLY 1 1.5 2 3 2
)";

TEST(Pdb, KeepsOneOfEachAtomAndGuessesElements) {
  const std::vector<Atom> atoms = Must(ParsePdb("m", kPdb)).models.at(0);
  std::vector<std::pair<int, char>> kinds;
  kinds.reserve(atoms.size());
  for (const Atom& atom : atoms) kinds.emplace_back(atom.atomic_number, atom.amino_acid);
  ASSERT_THAT(kinds,
              ElementsAre(Pair(7, 'H'), Pair(6, 'H'), Pair(1, 'H'), Pair(6, 'T'), Pair(20, 0)));
  EXPECT_THAT(atoms[1].position_angstrom, ElementsAre(4, -105, 6));
  EXPECT_EQ(atoms[3].position_angstrom[0], 7.5);
  EXPECT_TRUE(atoms[3].is_whole_residue);
  EXPECT_FALSE(atoms[4].is_alpha_carbon);
}

TEST(Pdb, FramesSeparatedOnlyByEndAreModels) {
  EXPECT_EQ(Must(ParsePdb("m", absl::StrCat(kPdb, kPdb, kPdb))).models.size(), 3);
}

TEST(Pdb, DamageIsNeverReadAsZero) {
  const auto refusal = [](const char* from, const char* to) {
    return Refusal(ParsePdb("m", Replaced(kPdb, from, to)));
  };
  EXPECT_THAT(refusal("  -1.000", "********"), HasSubstr("m: line 1: columns 31 to 38"));
  EXPECT_THAT(refusal("  -1.000", "-1.000"), HasSubstr("line 1"));
  EXPECT_THAT(refusal("-105.000   6.000", "-105.000   6."), HasSubstr("line 2"));
  EXPECT_THAT(refusal("HG1", "QQ1"), HasSubstr("line 3: the element of atom 'QQ1'"));
  EXPECT_THAT(refusal("ATOM      4", "\x1B[0mATOM      4"), HasSubstr("line 4: a stray character"));
  const std::string cut = absl::StrCat("MODEL 1\n", kPdb, "MODEL 2\n", Replaced(kPdb, "END\n", ""));
  EXPECT_THAT(Refusal(ParsePdb("m", cut)), HasSubstr("model 2 has no ENDMDL"));
}

TEST(Mmcif, NeedsOnlyNamesAndCoordinates) {
  const Structure structure = Must(ParseMmcif("m", kMmcif));
  ASSERT_EQ(structure.models.size(), 2);
  ASSERT_EQ(structure.models[0].size(), 2);
  EXPECT_EQ(structure.models[0][0].amino_acid, 'G');
  EXPECT_THAT(structure.models[1][0].position_angstrom, ElementsAre(1.5, 2, 3));
  EXPECT_THAT(Refusal(ParseMmcif("m", Replaced(kMmcif, "4 5", "? 5"))),
              HasSubstr("row 2: a coordinate"));
  EXPECT_THAT(Refusal(ParseMmcif("m", Replaced(kMmcif, "3 2", "3"))), HasSubstr("not valid mmCIF"));
}

TEST(Mmcif, AddsTheCopiesThatItDefines) {
  std::string text = absl::StrCat(kMmcif, "loop_ _struct_ncs_oper.code\n");
  for (int i = 1; i <= 3; ++i) {
    for (int j = 1; j <= 3; ++j)
      absl::StrAppend(&text, "_struct_ncs_oper.matrix[", i, "][", j, "]\n");
    absl::StrAppend(&text, "_struct_ncs_oper.vector[", i, "]\n");
  }
  text += "given 1 0 0 9  0 1 0 0  0 0 1 0\ngenerate 0 -1 0 10  1 0 0 0  0 0 1 0\n";
  const std::vector<Atom> atoms = Must(ParseMmcif("m", text)).models.at(0);
  ASSERT_EQ(atoms.size(), 4);
  EXPECT_THAT(atoms[2].position_angstrom, ElementsAre(8, 1, 3));
}

TEST(Mmcif, BuildsAnAssemblyFromAProductOfOperators) {
  std::string text = Replaced(kMmcif, "label_seq_id", "label_asym_id") +
                     "_pdbx_struct_assembly_gen.assembly_id "
                     "1\n_pdbx_struct_assembly_gen.oper_expression '(X0)(1-2)'\n"
                     "_pdbx_struct_assembly_gen.asym_id_list 1\nloop_ _pdbx_struct_oper_list.id\n";
  for (int i = 1; i <= 3; ++i) {
    for (int j = 1; j <= 3; ++j)
      absl::StrAppend(&text, "_pdbx_struct_oper_list.matrix[", i, "][", j, "]\n");
    absl::StrAppend(&text, "_pdbx_struct_oper_list.vector[", i, "]\n");
  }
  text +=
      "1 1 0 0 0  0 1 0 0  0 0 1 0\n2 0 -1 0 0  1 0 0 0  0 0 1 0\nX0 1 0 0 10  0 1 0 0  0 0 1 0\n";
  const Structure structure = Must(ParseMmcif("m", text));
  const std::vector<Atom> atoms =
      Must(BuildAssembly("m", structure.assemblies.at(0), structure.models[0]));
  ASSERT_EQ(atoms.size(), 2);
  EXPECT_THAT(atoms[1].position_angstrom, ElementsAre(8, 1, 3));
}

TEST(Selection, FollowsPrecedenceAndNamesFaults) {
  const std::vector<Atom> atoms = Must(ParsePdb("m", kPdb)).models.at(0);
  const auto select = [&](const char* text) { return SelectAtoms("--atoms", text, atoms); };
  EXPECT_THAT(Must(select("protein and not hydrogen")), ElementsAre(0, 1, 3));
  EXPECT_THAT(Must(select("name N or name CA and chain A")), ElementsAre(0, 3, 4));
  EXPECT_THAT(Must(select("(name N or name C*) and resid 2 to 3")), ElementsAre(3, 4));
  EXPECT_THAT(Must(select("element Ca or resname HSD and backbone")), ElementsAre(0, 1, 4));
  EXPECT_EQ(Must(select("2–3,A")), Must(select("resid 2-3 or chain A")));
  EXPECT_THAT(Refusal(select("A,Z")), HasSubstr("no residue in chain 'Z'"));
  EXPECT_THAT(Refusal(select("protien")), HasSubstr("in place of 'protien'"));
  EXPECT_THAT(Refusal(select("(all")), HasSubstr("expected ')' at the end"));
  EXPECT_THAT(Refusal(select("resid 9-2")), HasSubstr("'9-2' is not"));
}

TEST(NumberTables, RowsOfOddlySpelledNumbersAreNoTitle) {
  EXPECT_EQ(Must(ReadNumberTable(InMemory("Run of,2.1.2027,\nz1,z2\n1.5,2\n3,4"))).values.size(),
            4);
  EXPECT_THAT(Refusal(ReadNumberTable(InMemory("z1,z2\n(1.5),(2.5)\n1.5,2\n3,4"))),
              HasSubstr("line 2, column 1: '(1.5)'"));
}

TEST(Beads, ReadTheSameHoweverTheyWereSaved) {
  for (const char* text :
       {"1 2 3 4 5\n-1.5 0 0 2.5 6e1", "# note\r\n 1\t2 3 4 5\r\n\r\n-1.5 0 0 2.5 60\r\n",
        "x,y,z,radius,weight\n1,2,3,4,5\n,,,,\n-1.5, 0, 0, 2.5, 60\n",
        "1;2;3;4;5\n\"-1.5\";0;0;2.5;60\n"}) {
    const std::vector<Bead> beads = Must(ParseBeads("b", text));
    ASSERT_EQ(beads.size(), 2);
    EXPECT_THAT(beads[1].position_angstrom, ElementsAre(-1.5, 0, 0));
    EXPECT_EQ(beads[1].radius_angstrom, 2.5);
    EXPECT_EQ(beads[1].weight, 60);
  }
  EXPECT_THAT(Refusal(ParseBeads("b", "1 2 3 4 5\n1,5 2 3 4")), HasSubstr("b: line 2"));
  EXPECT_THAT(Refusal(ParseBeads("b", "x y z weight radius\n1 2 3 4 5")), HasSubstr("line 1"));
  EXPECT_EQ(Must(ParseBeads("b", R"("1","2","3","4","5")")).at(0).weight, 5);
  EXPECT_THAT(Refusal(ParseBeads("b", "#DIV/0!,2,3,4,5\n1,2,3,4,5")),
              HasSubstr("'#DIV/0!' is not"));
  EXPECT_THAT(Refusal(ParseBeads("b", "1 2 3 -4 5")), HasSubstr("radius is -4"));
}

class RealStructure : public WithSharedData {
 protected:
  static Structure Read(const std::string& name) {
    const std::string text = Must(Open("formats/models/" + name)->ReadAll());
    return Must(LooksLikeMmcif(text) ? ParseMmcif(name, text) : ParsePdb(name, text));
  }
};

TEST_F(RealStructure, CountsMatchAnIndependentReader) {
  struct Case {
    std::string name;
    size_t models, atoms;
    float first_x;
  };
  for (const auto& [name, models, atoms, first_x] :
       std::vector<Case>{{"1uao.pdb", 18, 138, -6.778},
                         {"8zpm.cif", 1, 3222, 117.691},
                         {"1j8k.cif", 20, 1402, -8.207},
                         {"apoferritin_ca_apo_sym.pdb", 1, 4080, 106.449},
                         {"Model.pdb", 1, 6780, 61.299},
                         {"5cvz_final.pdb", 1, 20 * 1061, 30.937}}) {
    const Structure structure = Read(name);
    ASSERT_EQ(structure.models.size(), models) << name;
    EXPECT_EQ(structure.models.back().size(), atoms) << name;
    EXPECT_EQ(structure.models[0][0].position_angstrom[0], first_x) << name;
  }
}

TEST_F(RealStructure, AdenylateKinaseHasItsFormulaWithoutAnElementColumn) {
  const Structure structure = Read("adk_open.pdb");
  std::map<int, int> formula;
  int residues = 0;
  for (const Atom& atom : structure.models.at(0)) {
    ++formula[atom.atomic_number];
    residues += atom.is_alpha_carbon;
  }
  EXPECT_THAT(formula,
              ElementsAre(Pair(1, 1685), Pair(6, 1040), Pair(7, 289), Pair(8, 320), Pair(16, 7)));
  EXPECT_EQ(residues, 214);
}

}  // namespace
}  // namespace thaw::io
