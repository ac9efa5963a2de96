// Half sets, crops, the image cache and the provenance of maps.

#include <zlib.h>

#include <cmath>
#include <random>

#include "gmock/gmock.h"
#include "proto/likelihood.pb.h"
#include "tests/support/files.h"
#include "tests/support/local_job.h"
#include "worker/io/mrc.h"
#include "worker/stages/particles/image_cache.h"
#include "worker/stages/particles/provenance.h"

namespace thaw::particles {
namespace {

using Use = std::function<absl::Status(ParticleSet&, const Inputs&)>;
Use use_of_set;

absl::Status UseSet(const LikelihoodOptions& options, TaskContext& context) {
  THAW_ASSIGN_OR_RETURN(ParticleSet set, Intake(options.particle_input(), context));
  return use_of_set(set, context.inputs());
}

// The table is "p" and its stack "s". The map "m" may be opened too.
absl::StatusOr<LocalJobResult> WithSet(const std::map<std::string, std::string>& files, int half,
                                       Use use) {
  LikelihoodOptions options;
  options.mutable_particle_input()->set_particles("p");
  options.mutable_model_input()->add_models(files.contains("m") ? "m" : "p");
  if (half > 0) options.mutable_particle_input()->set_half(half);
  use_of_set = std::move(use);
  Registry registry;
  registry.Add({.name = "use"}, UseSet);
  return RunLocalJob(registry, "use", options, {files});
}

// Every third row is in the first half set, if there are any.
std::string PlainTable(int rows, bool with_halves = false, int defocus = 9000) {
  std::string text =
      "data_\nloop_\n_rlnImageName\n_rlnImagePixelSize\n_rlnVoltage\n_rlnSphericalAberration\n"
      "_rlnAmplitudeContrast\n_rlnDefocusU\n_rlnDefocusV\n_rlnRandomSubset\n";
  for (int i = 0; i < rows; ++i) {
    const int subset = with_halves && i % 3 != 0 ? 2 : 1;
    absl::StrAppend(&text, i + 1, "@s 1 300 2.7 0.1 ", defocus + i, " ", defocus + i, " ", subset,
                    "\n");
  }
  return text;
}

std::string NoiseStack(int count, int box) {
  std::mt19937 random(1);
  std::vector<float> values(count * box * box);
  for (float& value : values) value = std::normal_distribution<float>()(random);
  return io::EncodeMrcStack(values, box, 1);
}

TEST(Halves, PartitionTheRowsAndAreSplitAgain) {
  for (const bool stated : {false, true}) {
    std::vector<int> uses(120);
    for (const int half : {1, 2}) {
      const Use count = [&](ParticleSet& set, const Inputs&) {
        const std::vector<int64_t> rows = AllRows(set.table);
        double second = 0;
        for (const int64_t row : rows) {
          ++uses[row];
          second += set.table.rows[row].half;
          EXPECT_TRUE(!stated || (row % 3 == 0) == (half == 1)) << row;
        }
        EXPECT_EQ(rows.size(), stated ? 40 * half : 60);
        EXPECT_NEAR(second / rows.size(), 0.5, 0.2);
        return absl::OkStatus();
      };
      Must(WithSet({{"p", PlainTable(120, stated)}, {"s", NoiseStack(120, 16)}}, half, count));
    }
    EXPECT_THAT(uses, testing::Each(1));
  }
}

TEST(Crops, KeepTheSignalAndAreReadOnce) {
  constexpr int kBox = 201;
  const auto blob = [](int box, int i) {
    const int x = i % box - box / 2, y = i / box - box / 2;
    const double pixel = 1.0 * kBox / box;
    return pixel * std::exp(-(std::pow(x * pixel - 20, 2) + std::pow(y * pixel + 9, 2)) / 200);
  };
  std::vector<float> image(kBox * kBox);
  for (int i = 0; i < kBox * kBox; ++i) image[i] = blob(kBox, i);
  const Use load = [&](ParticleSet& whole, const Inputs& inputs) {
    const int64_t before = ImageCache::OfProcess().hits();
    std::map<int, std::vector<float>> loaded;
    for (const int box : {48, 128, 75, 48}) {
      ParticleSet set = whole;
      Crop(box, set);
      const auto own = Must(LoadParticles(inputs, MakeBatch(set, AllRows(set.table))))[0].image;
      EXPECT_EQ(own, loaded.try_emplace(box, own).first->second);
      double worst = 0;
      for (int i = 0; i < box * box; ++i)
        worst = std::max(worst, std::abs(own.at(i) - own[0] - blob(box, i)));
      EXPECT_LT(worst, 1e-3) << box;
    }
    EXPECT_EQ(ImageCache::OfProcess().hits() - before, 3);
    return absl::OkStatus();
  };
  Must(WithSet({{"p", PlainTable(1)}, {"s", io::EncodeMrcStack(image, kBox, 1)}}, 0, load));
}

TEST(Crops, KeepTheVarianceOfNoiseAndNeverServeAnotherFile) {
  std::string stack = NoiseStack(1, 160);
  for (const double expected : {1, 0}) {
    const Use load = [&](ParticleSet& set, const Inputs& inputs) {
      Crop(64, set);
      const auto loaded = Must(LoadParticles(inputs, MakeBatch(set, AllRows(set.table))));
      double variance = 0;
      for (const float value : loaded[0].image) variance += value * value / (64 * 64);
      EXPECT_NEAR(variance, expected, 0.08);
      return absl::OkStatus();
    };
    Must(WithSet({{"p", PlainTable(1)}, {"s", stack}}, 0, load));
    std::fill(stack.begin() + 1024, stack.end(), 0);
  }
}

TEST(ImageCache, HoldsAGzippedStackAfterOneImageOfIt) {
  const std::string stack = NoiseStack(9, 16);
  // gzip is a header, the deflated data within zlib's wrapping, a checksum and the length.
  std::string deflated(2 * stack.size(), '\0');
  uLongf size = deflated.size();
  const auto* bytes = reinterpret_cast<const Bytef*>(stack.data());
  compress(reinterpret_cast<Bytef*>(deflated.data()), &size, bytes, stack.size());
  const uint32_t trailer[] = {static_cast<uint32_t>(crc32(0, bytes, stack.size())),
                              static_cast<uint32_t>(stack.size())};
  const std::string zipped = "\x1F\x8B\x08" + std::string(7, '\0') + deflated.substr(2, size - 6) +
                             std::string(reinterpret_cast<const char*>(trailer), 8);
  const Use load = [&](ParticleSet& set, const Inputs& inputs) {
    const int64_t before = ImageCache::OfProcess().hits();
    for (const int64_t row : {4, 8, 0}) {
      const auto own = Must(LoadParticles(inputs, MakeBatch(set, {&row, 1})))[0].image;
      EXPECT_EQ(io::EncodeMrcStack(own, 16, 1).substr(1024), stack.substr(1024 * (row + 1), 1024));
    }
    EXPECT_EQ(ImageCache::OfProcess().hits() - before, 3);
    return absl::OkStatus();
  };
  Must(WithSet({{"p", PlainTable(9)}, {"s", zipped}}, 0, load));
}

TEST(ImageCache, StaysWithinItsLimitAndDropsOtherTablesFirst) {
  std::vector<float> image = {1, 2};
  ImageCache cache(3 * 8);
  EXPECT_TRUE(cache.Store(*cache.ShelfFor("old"), {}, image));
  const auto shelf = cache.ShelfFor("new");
  for (int i = 0; i < 5; ++i)
    EXPECT_EQ(cache.Store(*shelf, {.section = i}, std::vector<float>(2, i)), i < 3);
  EXPECT_FALSE(cache.Fetch(*cache.ShelfFor("old"), {}, image));
  EXPECT_FALSE(cache.Fetch(*shelf, {.section = 3}, image));
  EXPECT_TRUE(cache.Fetch(*shelf, {.section = 2}, image));
  EXPECT_THAT(image, testing::ElementsAre(2, 2));
}

TEST(Provenance, MapsNeverScoreTheirOwnParticles) {
  std::map<std::string, std::string> files = {{"p", PlainTable(120)}, {"s", NoiseStack(120, 16)}};
  const Use make = [&](ParticleSet& set, const Inputs&) {
    files["m"] = io::EncodeMrcMap({2, 1, std::vector<float>(8)});
    io::SetMrcLabels(ProvenanceLabels(set.table, AllRows(set.table)), files["m"]);
    return absl::OkStatus();
  };
  std::vector<int64_t> rows;
  const Use score = [&](ParticleSet& set, const Inputs& inputs) {
    THAW_RETURN_IF_ERROR(KeepUnseen(std::array<std::string, 1>{"m"}, inputs, set));
    rows = AllRows(set.table);
    return absl::OkStatus();
  };
  Must(WithSet(files, 1, make));
  Must(WithSet(files, 2, score));
  const std::vector<int64_t> second = std::exchange(rows, {});
  Must(WithSet(files, 0, score));
  EXPECT_EQ(rows, second);
  EXPECT_EQ(rows.size(), 60);
  EXPECT_THAT(Refusal(WithSet(files, 1, score)), testing::HasSubstr("would match their noise"));

  Must(WithSet(files, 0, make));
  EXPECT_THAT(Refusal(WithSet(files, 0, score)), testing::HasSubstr("with --half 1"));
  files["p"] = PlainTable(120, false, 15000);  // Other particles, in a stack of the same name.
  Must(WithSet(files, 0, score));
  EXPECT_EQ(rows.size(), 120);
}

}  // namespace
}  // namespace thaw::particles
