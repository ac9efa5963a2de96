#include <algorithm>
#include <cmath>
#include <cstring>
#include <numeric>

#include "gmock/gmock.h"
#include "tests/support/files.h"
#include "worker/io/gzip.h"
#include "worker/io/likelihood_matrix.h"
#include "worker/io/mrc.h"
#include "worker/io/npy.h"

namespace thaw::io {
namespace {

using testing::ElementsAre;
using testing::HasSubstr;

template <typename T>
void SetWord(std::string& bytes, int word, T value) {
  std::memcpy(&bytes[4 * word], &value, 4);
}

// A header of zeros but for the size and mode, as the least careful programs write it.
template <typename T>
std::string BareMrc(std::array<int, 3> size, int mode, const std::vector<T>& values) {
  std::string bytes(1024, '\0');
  for (int i = 0; i < 3; ++i) SetWord(bytes, i, size[i]);
  SetWord(bytes, 3, mode);
  return bytes.append(reinterpret_cast<const char*>(values.data()), values.size() * sizeof(T));
}

std::string BigEndian(std::string bytes, int value_bytes) {
  for (auto at = bytes.begin(); at != bytes.end();) {
    const int width = at - bytes.begin() < 1024 ? 4 : value_bytes;
    std::reverse(at, at + width);
    at += width;
  }
  return bytes;
}

std::vector<float> AllValues(const FileHandle& file) {
  const MrcHeader header = Must(ReadMrcHeader(*file));
  std::vector<float> values(header.columns * header.rows * header.sections);
  EXPECT_EQ(ReadMrcSections(*file, header, 0, values), absl::OkStatus());
  return values;
}

FileHandle Named(std::string bytes) { return FileFromString("a.mrc", std::move(bytes)); }

template <typename T>
void ExpectMode(int mode, const std::vector<T>& stored, const std::vector<float>& expected) {
  const std::string bytes = BareMrc({2, 2, 1}, mode, stored);
  EXPECT_EQ(AllValues(Named(bytes)), expected) << mode;
  EXPECT_EQ(AllValues(Named(BigEndian(bytes, sizeof(T)))), expected) << mode;
}

TEST(Mrc, ReadsEveryModeInBothByteOrders) {
  ExpectMode<int8_t>(0, {-128, -1, 0, 127}, {-128, -1, 0, 127});
  ExpectMode<int16_t>(1, {-32768, -1, 258, 32767}, {-32768, -1, 258, 32767});
  ExpectMode<float>(2, {-1.5, 0, 1e-30, 3e30}, {-1.5, 0, 1e-30, 3e30});
  ExpectMode<uint16_t>(6, {0, 258, 40000, 65535}, {0, 258, 40000, 65535});
  ExpectMode<uint16_t>(12, {0x0001, 0xC000, 0x7BFF, 0x7C00}, {0x1p-24, -2, 65504, INFINITY});
}

TEST(Mrc, BytesAreUnsignedWhereTheHeaderShowsIt) {
  std::string bytes = BareMrc<uint8_t>({2, 1, 1}, 0, {3, 200});
  SetWord(bytes, 20, 200.0F);
  EXPECT_THAT(AllValues(Named(bytes)), ElementsAre(3, 200));
}

TEST(Mrc, WrittenFilesReadBack) {
  Volume volume{.size = 3, .voxel_angstrom = 1.25, .values = std::vector<float>(27)};
  std::iota(volume.values.begin(), volume.values.end(), -4);
  const Volume read = Must(ReadMrcMap(Named(EncodeMrcMap(volume))));
  EXPECT_EQ(read.values, volume.values);
  EXPECT_EQ(read.voxel_angstrom, 1.25);

  const FileHandle stack = Named(EncodeMrcStack(volume.values, 3, 2));
  std::vector<float> image(9);
  ASSERT_EQ(ReadMrcSections(*stack, Must(ReadMrcHeader(*stack)), 2, image), absl::OkStatus());
  EXPECT_THAT(image, ElementsAre(14, 15, 16, 17, 18, 19, 20, 21, 22));
}

TEST(Mrc, PermutesAxesAndPadsAboutTheCentreWithSolvent) {
  std::vector<float> values(3 * 4 * 6, 7);
  values[(4 * 4 + 1) * 3 + 1] = 9;  // From the centre: column 0, row −1, section +1.
  std::string bytes = BareMrc({3, 4, 6}, 2, values);
  for (const auto& [word, axis] : {std::pair(16, 3), {17, 1}, {18, 2}}) SetWord(bytes, word, axis);
  std::vector<float> expected(6 * 6 * 6, 7);
  expected[(3 * 6 + 4) * 6 + 2] = 9;  // z = 0, y = +1, x = −1.
  const Volume volume = Must(ReadMrcMap(Named(bytes)));
  EXPECT_EQ(volume.values, expected);
  EXPECT_EQ(volume.voxel_angstrom, 0);
}

TEST(Mrc, UnequalVoxelsBecomeCubes) {
  // Voxels of 1 × 1.5 × 2 Å, stored with z fastest.
  const auto blob = [](double x, double y, double z) {
    return std::exp(-(std::pow(x - 10, 2) + std::pow(y - 13, 2) + std::pow(z - 11, 2)) / 24);
  };
  std::vector<float> values;
  for (int y = 0; y < 16; ++y) {
    for (int x = 0; x < 24; ++x) {
      for (int z = 0; z < 12; ++z) values.push_back(blob(x, 1.5 * y, 2 * z));
    }
  }
  std::string bytes = BareMrc({12, 24, 16}, 2, values);
  for (const auto& [word, value] : {std::pair(7, 24), {8, 16}, {9, 12}, {16, 3}, {17, 1}, {18, 2}})
    SetWord(bytes, word, value);
  for (const int word : {10, 11, 12}) SetWord(bytes, word, 24.0F);
  const Volume volume = Must(ReadMrcMap(Named(bytes)));
  ASSERT_EQ(volume.size, 24);
  EXPECT_EQ(volume.voxel_angstrom, 1);
  for (int i = 0; i < 24 * 24 * 24; ++i) {
    const int y = i / 24 % 24, z = i / 24 / 24;
    ASSERT_NEAR(volume.values[i], blob(i % 24, y, z), 0.02) << i;
  }
  SetWord(bytes, 9, 1);
  EXPECT_THAT(Refusal(ReadMrcMap(Named(bytes))), HasSubstr("far from cubes"));
}

TEST(Mrc, NamesWhatIsWrong) {
  const auto refusal = [](std::string bytes) {
    return Refusal(ReadMrcMap(Named(std::move(bytes))));
  };
  const std::vector<float> values = {0, 0, 0, 0, 0, NAN, 0, 0};
  EXPECT_THAT(refusal(BareMrc({2, 2, 2}, 2, values)), HasSubstr("a.mrc: section 2 holds a NaN"));
  EXPECT_THAT(refusal(BareMrc({2, 2, 5}, 2, values)),
              HasSubstr("promises 5 images of 2 x 2, but it holds 2"));
  EXPECT_THAT(refusal(BareMrc({1 << 20, 1 << 20, 2000000000}, 2, values)), HasSubstr("cut short"));
  EXPECT_THAT(refusal(BareMrc({2, 2, 1}, 4, values)), HasSubstr("mode 4"));
  EXPECT_THAT(refusal(BareMrc({2, 4, 1}, 2, values)), HasSubstr("holds 2 x 4 x 1"));
  EXPECT_THAT(refusal(std::string(2000, 'x')), HasSubstr("not an MRC file"));
  EXPECT_THAT(refusal(""), HasSubstr("is empty"));
  EXPECT_THAT(refusal("\x1F\x8B\x08 and no more"), HasSubstr("gzip data are damaged"));
}

using RealMrc = WithSharedData;

TEST_F(RealMrc, ValuesMatchAnIndependentReader) {
  struct Case {
    std::string name;
    double first, mean;
  };
  for (const auto& [name, first, mean] :
       std::vector<Case>{{"particles/trpv1/batch_0_restacked.mrc", -7.55301, 0.168357},
                         {"particles/empiar10076/empiar_10076_7.mrc", 0.682213, -0.00343437},
                         {"particles/relion31/relion31.mrcs", 0.285425, 0.0107662},
                         {"mrc/EMD-3001.map", 0.0428345, 0.000532967},
                         {"mrc/emd_3197.map.gz", -1.80131, 0.783612},
                         {"mrc/TwoImages.mrc", 58221.5, 58851.4},
                         {"mrc/1pfe_asu.msk.gz", 1, 0.279775},
                         {"mrc/HAADFscan.mrc", 5715, 6066.2},
                         {"mrc/Custom_movie.mrc", 726, 1172.71},
                         {"derived/trpv1_bigendian.mrcs", -7.55301, 0.168357},
                         {"derived/trpv1_int16.mrcs", -755, 16.8322}}) {
    const std::vector<float> values = AllValues(Must(Unzipped(Open("formats/" + name))));
    EXPECT_NEAR(values[0] / first, 1, 1e-5) << name;
    EXPECT_NEAR(std::accumulate(values.begin(), values.end(), 0.0) / values.size() / mean, 1, 1e-4)
        << name;
  }
  EXPECT_EQ(AllValues(Open("formats/derived/trpv1_float16.mrcs"))[0], -7.5546875);
}

TEST_F(RealMrc, MapsAreCubesOrRefused) {
  EXPECT_NEAR(Must(ReadMrcMap(Open("formats/mrc/emd_3197.map.gz"))).voxel_angstrom, 11.4, 1e-5);
  EXPECT_EQ(Must(ReadMrcMap(Open("formats/mrc/50S-vol.mrc"))).size, 128);
  EXPECT_THAT(Refusal(ReadMrcMap(Open("formats/mrc/EMD-3001.map"))), HasSubstr("right angles"));
  EXPECT_THAT(Refusal(ReadMrcMap(Open("formats/derived/movie_lzw.tif"))), HasSubstr("TIFF"));
  EXPECT_THAT(Refusal(ReadMrcMap(Open("formats/trajectories/test.xtc"))), HasSubstr("trajectory"));
}

absl::StatusOr<NpyArray> Npy(std::string bytes) {
  return ReadNpy(*FileFromString("a.npy", std::move(bytes)));
}

TEST(Npy, WritesTheHeaderThatNumPyDoes) {
  const std::vector<double> values = {1, 2, 3, 4, 5, 6};
  const std::string bytes = EncodeNpy(values, {2, 3});
  EXPECT_EQ(bytes.size(), 128 + 48);
  EXPECT_EQ(bytes.substr(10, 59), "{'descr': '<f8', 'fortran_order': False, 'shape': (2, 3), }");
  EXPECT_THAT(EncodeNpy(values, {6}), HasSubstr("(6,)"));
  EXPECT_EQ(Must(Npy(bytes)).values, values);
  EXPECT_THAT(Must(Npy(bytes)).shape, ElementsAre(2, 3));
  EXPECT_THAT(Must(Npy(Replaced(bytes, "False", "True "))).values, ElementsAre(1, 3, 5, 2, 4, 6));

  EXPECT_THAT(Refusal(Npy(bytes.substr(0, 170))), HasSubstr("cut short"));
  EXPECT_THAT(Refusal(Npy(Replaced(bytes, "<f8", "<c8"))), HasSubstr("'<c8'"));
  EXPECT_THAT(Refusal(Npy("1 2 3 4 5 6 7 8")), HasSubstr("not a NumPy"));
}

TEST(Bioem, AFileForEachModelMakesAMatrix) {
  const auto output = [](const char* first, const char* second) {
    return InMemory(absl::StrCat(
        "*** HEADER\r\nNotation= RefMap:  MapNumber ; LogProb\r\n\r\nRefMap: 0 LogProb:  ", first,
        " Constant: 3\r\nRefMap: 0 Maximizing Param: -9 [A²]\r\nRefMap: 1 LogProb: ", second));
  };
  const auto read = [](const std::vector<FileHandle>& files) {
    return ReadLikelihoodMatrix(files, std::nullopt);
  };
  const FileHandle first = output("0.5", "0.25 Constant: 1");
  EXPECT_THAT(Must(read({first, output("0.75", "-inf Constant: 1")})).logs,
              ElementsAre(0.5, 0.75, 0.25, -INFINITY));
  EXPECT_THAT(Refusal(read({first, output("1", "-70")})), HasSubstr("line 6"));
  EXPECT_THAT(Refusal(read({first, InMemory("RefMap: 0 LogProb: 1 Constant: 1")})),
              HasSubstr("has 1 particles, but file has 2"));
}

TEST(Npy, ReadsBigEndianFloat32) {
  const std::string header = Replaced(EncodeNpy({}, {1}), "<f8", ">f4");
  EXPECT_THAT(Must(Npy(header + std::string("\xBF\xC0\0\0", 4))).values, ElementsAre(-1.5));
}

}  // namespace
}  // namespace thaw::io
