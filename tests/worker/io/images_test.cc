#include <tiffio.h>
#include <zlib.h>

#include <algorithm>
#include <numeric>
#include <random>

#include "gmock/gmock.h"
#include "tests/support/files.h"
#include "tests/support/scratch.h"
#include "worker/io/gzip.h"
#include "worker/io/image_file.h"
#include "worker/io/mrc.h"

namespace thaw::io {
namespace {

using testing::HasSubstr;

std::string Zipped(std::string plain) {
  z_stream stream{};
  deflateInit2(&stream, 1, Z_DEFLATED, 16 + MAX_WBITS, 8, Z_DEFAULT_STRATEGY);
  std::string zipped(deflateBound(&stream, plain.size()), '\0');
  stream.next_in = reinterpret_cast<Bytef*>(plain.data());
  stream.avail_in = plain.size();
  stream.next_out = reinterpret_cast<Bytef*>(zipped.data());
  stream.avail_out = zipped.size();
  deflate(&stream, Z_FINISH);
  zipped.resize(stream.total_out);
  deflateEnd(&stream);
  return zipped;
}

std::vector<float> ImageOf(const ImageFile& images, int index) {
  std::vector<float> image(images.shape().width * images.shape().height);
  EXPECT_EQ(images.Read(index, image), absl::OkStatus());
  return image;
}

TEST(Images, AGzippedStackReadsInAnyOrder) {
  std::mt19937 random(1);
  std::vector<float> values(40 * 64 * 64);
  for (float& value : values) value = random();
  const std::string plain = EncodeMrcStack(values, 64, 2);
  const auto images =
      Must(OpenImages(InMemory(Zipped(plain.substr(0, 5000)) + Zipped(plain.substr(5000)))));
  EXPECT_EQ(images->shape().pixel_angstrom, 2);
  for (const int index : {3, 39, 0, 20, 20}) {
    EXPECT_TRUE(std::ranges::equal(ImageOf(*images, index),
                                   std::span(values).subspan(index * 64 * 64, 64 * 64)));
  }
  const auto cut = Must(OpenImages(InMemory(Zipped(plain.substr(0, 20000)))));
  EXPECT_THAT(cut->Read(1, std::span(values).first(64 * 64)).ToString(), HasSubstr("cut short"));
}

TEST(Gzip, WhatSwellsGreatlyStillReadsBack) {
  const std::string plain(3 << 20, 'a');
  EXPECT_TRUE(Must(Must(Unzipped(InMemory(Zipped(plain))))->ReadAll()) == plain);
}

// Two pages of 20 × 18 bytes, in tiles of 16. Stored row y of page p holds gain × (p + y % 4).
FileHandle TiledTiff(const Scratch& scratch, int gain, int compression = COMPRESSION_LZW) {
  const std::string path = scratch.path() / "a.tif";
  TIFF* tiff = TIFFOpen(path.c_str(), "wb");
  for (int page = 0; page < 2; ++page) {
    for (const auto& [tag, value] : {std::pair(TIFFTAG_IMAGEWIDTH, 20),
                                     {TIFFTAG_IMAGELENGTH, 18},
                                     {TIFFTAG_BITSPERSAMPLE, 8},
                                     {TIFFTAG_TILEWIDTH, 16},
                                     {TIFFTAG_TILELENGTH, 16},
                                     {TIFFTAG_COMPRESSION, compression}}) {
      TIFFSetField(tiff, tag, value);
    }
    const auto write = compression == COMPRESSION_LZW ? TIFFWriteEncodedTile : TIFFWriteRawTile;
    std::array<uint8_t, 256> tile;
    for (int i = 0; i < 256; ++i) tile[i] = gain * (page + i / 16 % 4);
    for (int number = 0; number < 4; ++number) write(tiff, number, tile.data(), tile.size());
    TIFFWriteDirectory(tiff);
  }
  TIFFClose(tiff);
  return InMemory(Must(Must(OpenFile(path))->ReadAll()));
}

TEST(Images, TiffRowsAreReversedAndRawMoviesRefused) {
  const Scratch scratch;
  const std::vector<float> second = ImageOf(*Must(OpenMicrograph(TiledTiff(scratch, 32))), 1);
  ASSERT_EQ(second.size(), 20 * 18);
  for (int i = 0; i < 20 * 18; ++i) ASSERT_EQ(second[i], 32 * (1 + (17 - i / 20) % 4));
  EXPECT_THAT(Refusal(OpenMicrograph(TiledTiff(scratch, 1))), HasSubstr("without gain correction"));
  EXPECT_THAT(Refusal(OpenImages(TiledTiff(scratch, 1, 65001))), HasSubstr("raw EER"));
}

TEST(Images, ARectangleReadsBack) {
  const std::vector<float> values = {1, 2, 3, 4, 5, 6};
  const auto images = Must(OpenMicrograph(InMemory(EncodeMrcImage(values, 3, 2, 1.5))));
  EXPECT_EQ(images->shape().width, 3);
  EXPECT_EQ(images->shape().pixel_angstrom, 1.5);
  EXPECT_EQ(ImageOf(*images, 0), values);
}

using RealImages = WithSharedData;

TEST_F(RealImages, RelionsTiffEqualsItsSource) {
  const auto tiff = Must(OpenImages(Open("formats/derived/movie_lzw.tif")));
  const auto mrc = Must(OpenImages(Open("formats/mrc/Custom_movie.mrc")));
  ASSERT_EQ(tiff->shape().count, 30);
  for (const int index : {29, 0, 7}) EXPECT_EQ(ImageOf(*tiff, index), ImageOf(*mrc, index));
}

}  // namespace
}  // namespace thaw::io
