// A libFuzzer target for each parser. docs/formats.md says how to run them.

#include <cstdio>
#include <cstdlib>
#include <map>
#include <string_view>

#include "worker/io/beads.h"
#include "worker/io/likelihood_matrix.h"
#include "worker/io/micrograph_table.h"
#include "worker/io/mrc.h"
#include "worker/io/particle_files.h"
#include "worker/io/pickle.h"
#include "worker/io/selection.h"
#include "worker/io/star_to_cs.h"
#include "worker/io/structure.h"
#include "worker/io/trajectory.h"

namespace thaw::io {
namespace {

// Any bytes are either read or refused as the user's fault.
template <typename T>
bool Accepted(const absl::StatusOr<T>& result) {
  if (!result.ok() && !absl::IsInvalidArgument(result.status())) std::abort();
  return result.ok();
}

FileHandle FileOf(const std::string& bytes) { return FileFromString("file", bytes); }

void FuzzTables(const std::string& bytes) {
  const SuppliedOptics optics =
      bytes.size() % 2 == 0 ? SuppliedOptics{} : SuppliedOptics{.amplitude_contrast = 0.1};
  Accepted(ReadMicrographTable(FileOf(bytes), optics));
  const auto table = ReadParticleTable(FileOf(bytes), optics);
  std::vector<std::string> notes;
  if (Accepted(table))
    Accepted(ParticlesToCs(*table, std::array{std::ssize(table->rows) - 1}, notes));
}

void FuzzStar(const std::string& bytes) {
  if (bytes.find('\0') == std::string::npos) FuzzTables(bytes);
  Accepted(ReadPicks(FileOf(bytes)));
  Accepted(ReadStackList(FileOf(bytes)));
}

void FuzzCs(const std::string& bytes) {
  const FileHandle file = FileOf(bytes);
  const auto table = ReadCs(file);
  if (!Accepted(table)) return;
  Accepted(ReadCs(FileOf(EncodeCs(*table))));
  Accepted(ReadJoinedCs(file, {&file, 1}));
  FuzzTables(bytes);
}

void FuzzPickle(const std::string& bytes) {
  Accepted(ReadPoseArrays(FileOf(bytes)));
  Accepted(ReadCtfArray(FileOf(bytes)));
}

void FuzzMatrix(const std::string& bytes) {
  Accepted(ReadLikelihoodMatrix(FileOf(bytes), std::nullopt));
}

// Lest the fuzzer spend its time on sound files of great size.
constexpr int64_t kMostFuzzedValues = 1 << 20;

void FuzzImages(const std::string& bytes) {
  Accepted(ReadMrcLabels(FileOf(bytes)));
  const auto images = OpenImages(FileOf(bytes));
  if (!Accepted(images)) return;
  const auto [width, height, count, pixel, has_integers] = (*images)->shape();
  if (count == 0 || int64_t{width} * height > kMostFuzzedValues) return;
  std::vector<float> image(width * height);
  (*images)->Read(count - 1, image).IgnoreError();
  Accepted(OpenMicrograph(FileOf(bytes)));
  if (std::max({width, height, count}) < 40) Accepted(ReadMrcMap(FileOf(bytes)));
}

template <auto Parse>
void FuzzStructure(const std::string& bytes) {
  const auto structure = Parse("file", bytes);
  if (!Accepted(structure) || structure->assemblies.empty()) return;
  Accepted(BuildAssembly("file", structure->assemblies[0], structure->models.at(0)));
}

void FuzzTopology(const std::string& bytes) {
  if (LooksLikeGro(bytes)) Accepted(ParseGro("file", bytes));
  Accepted(ParsePsf("file", bytes));
}

void FuzzBeads(const std::string& bytes) { Accepted(ParseBeads("file", bytes)); }

void FuzzTrajectory(const std::string& bytes) {
  const auto trajectory = OpenTrajectory(FileOf(bytes));
  if (Accepted(trajectory)) Accepted((*trajectory)->Read((*trajectory)->frame_count() - 1));
}

void FuzzSelection(const std::string& bytes) {
  Accepted(SelectAtoms("--atoms", bytes,
                       std::array{Atom{.amino_acid = 'A', .name = {'C', 'A'}}, Atom{}}));
}

// Formats that share an entry point are told apart by their first bytes, and so by their seeds.
const std::map<std::string_view, void (*)(const std::string&)> targets = {
    {"star", FuzzStar},
    {"cs", FuzzCs},
    {"pickle", FuzzPickle},
    {"npy", FuzzMatrix},
    {"csv", FuzzMatrix},
    {"bioem", FuzzMatrix},
    {"mrc", FuzzImages},
    {"tiff", FuzzImages},
    {"pdb", FuzzStructure<ParsePdb>},
    {"mmcif", FuzzStructure<ParseMmcif>},
    {"topology", FuzzTopology},
    {"beads", FuzzBeads},
    {"dcd", FuzzTrajectory},
    {"xtc", FuzzTrajectory},
    {"selection", FuzzSelection}};

void (*target)(const std::string&) = nullptr;

}  // namespace
}  // namespace thaw::io

// The first argument is --NAME, which libFuzzer leaves alone.
extern "C" int LLVMFuzzerInitialize(const int* count, char*** arguments) {
  const std::string_view first = *count > 1 ? (*arguments)[1] : "";
  for (const auto& [name, run] : thaw::io::targets) {
    if (first.starts_with("--") && first.substr(2) == name) thaw::io::target = run;
  }
  if (thaw::io::target != nullptr) return 0;
  for (const auto& [name, run] : thaw::io::targets)
    std::fprintf(stderr, "usage: fuzz --%s CORPUS\n", std::string(name).c_str());
  std::exit(2);
}

extern "C" int LLVMFuzzerTestOneInput(const char* data, size_t size) {
  thaw::io::target({data, size});
  return 0;
}
