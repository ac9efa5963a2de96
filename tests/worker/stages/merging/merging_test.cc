#include <algorithm>
#include <cmath>
#include <random>

#include "gmock/gmock.h"
#include "proto/micrographs.pb.h"
#include "tests/support/devices.h"
#include "tests/support/files.h"
#include "tests/support/local_job.h"
#include "tests/support/vesicle_scene.h"
#include "worker/compute/exposure_sum.h"
#include "worker/compute/plane_fft.h"
#include "worker/imaging/plane_tools.h"
#include "worker/io/particle_table.h"
#include "worker/physics/merged_ctf.h"
#include "worker/stages/merging/job.h"
#include "worker/stages/subtraction/job/job.h"

namespace thaw::merging {
namespace {

using testing::ElementsAre;
using testing::HasSubstr;

constexpr int kWidth = 420, kHeight = 371;
constexpr double kPixel = 4;
constexpr float kSignal = 0.005F;  // Per V·Å and √(e/Å²), beside noise of variance 1.
constexpr AffineMap kSecondMap = {1.043, -0.008, 0.011, 1.037, -12.4, -5.7};

Ctf At(double defocus) { return {.defocus_u_angstrom = defocus, .defocus_v_angstrom = defocus}; }

// The paper's signal of an exposure from dose `from` to `to`, by numerical integration.
double Surviving(double from, double to, double frequency) {
  const double critical = 5 + 80 / (std::pow(frequency / 0.014, 2) + 1);
  double sum = 0;
  for (int i = 0; i < 16; ++i)
    sum += std::exp(-(from + (to - from) * (i + 0.5) / 16) / (2 * critical)) / 16;
  return sum * std::sqrt(to - from);
}

// The specimen as an exposure with this map shows it.
Plane Specimen(const AffineMap& map, uint32_t seed = 1) {
  std::mt19937 generator(seed);
  std::uniform_real_distribution<double> unit(0, 1);
  std::vector<SceneLump> lumps(900);
  for (SceneLump& lump : lumps) {
    lump = {kWidth * kPixel * unit(generator), kHeight * kPixel * unit(generator),
            10 + 25 * unit(generator), 2};
  }
  return ProjectLumps({kWidth, kHeight, kPixel, map.Inverse()}, lumps);
}

// A field this small needs more contrast than a micrograph does to fix its corners.
Plane Strong(const Plane& specimen) { return Sum(specimen, specimen, 2); }

Plane Expose(const Plane& specimen, double defocus, double from, double to) {
  const CtfFunction ctf(At(defocus));
  return Filtered(specimen, kPixel, [&](float kx, float ky) {
    return -kSignal * ctf(kx, ky) * Surviving(from, to, std::hypot(kx, ky));
  });
}

Plane Noisy(const Plane& signal, uint32_t seed) {
  return Sum(signal, WhiteNoise(kWidth, kHeight, seed));
}

absl::StatusOr<LocalJobResult> Try(const google::protobuf::Message& options,
                                   const LocalJobSettings& settings,
                                   const std::string& kind = "merge") {
  Registry registry;
  RegisterMerging(registry);
  subtraction::RegisterSubtraction(registry);
  return RunLocalJob(registry, kind, options, settings);
}

double WorstCorner(const std::vector<std::string>& row, const AffineMap& truth) {
  const auto cell = [&](int column) { return std::stod(row[column]); };
  const AffineMap map = {cell(3), cell(4), cell(6), cell(7), cell(5), cell(8)};
  double worst = 0;
  for (const int x : {0, kWidth - 1}) {
    for (const int y : {0, kHeight - 1}) {
      worst = std::max(
          worst, std::hypot(map.MapX(x, y) - truth.MapX(x, y), map.MapY(x, y) - truth.MapY(x, y)));
    }
  }
  return worst;
}

// Away from the edges, which the second exposure may not cover.
Plane Middle(const Plane& plane) {
  Plane middle(320, 280);
  for (int y = 0; y < middle.height; ++y)
    std::copy_n(plane.row(y + 45) + 50, middle.width, middle.row(y));
  return middle;
}

// In bands of 0.0625 cycles per pixel.
std::vector<float> Power(const Plane& plane) {
  const auto spectrum = PlaneFft(plane.width, plane.height).Forward(plane);
  return RadialProduct(spectrum, spectrum, plane.width, plane.height, 0.0625F);
}

struct Pair {
  explicit Pair(const Plane& near = Specimen({}), const Plane& far = Specimen(kSecondMap))
      : first(Expose(near, 15000, 0, 20)), second(Expose(far, 70000, 20, 45)) {
    options.mutable_input()->add_micrographs("near.star");
    options.add_second("far.star");
    options.set_dose(20);
    options.set_second_dose(25);
    settings.files = {{"near.star", MicrographStar(kPixel, {"a.mrc 15000"})},
                      {"far.star", MicrographStar(kPixel, {"b.mrc 70000"})},
                      {"a.mrc", MrcOf({Noisy(first, 1)}, kPixel)},
                      // In other units, as after normalisation.
                      {"b.mrc", MrcOf({Sum(Plane(kWidth, kHeight), Noisy(second, 2), 7)}, kPixel)}};
  }

  Plane first, second;
  MergeOptions options;
  LocalJobSettings settings;
};

TEST(DoseSeries, FrameWeightsKeepTheNoiseAndGiveTheGain) {
  const DoseSeries series{12, 1.5, 4};
  for (const double frequency : {0.0, 0.02, 0.3}) {
    double noise = 0, signal = 0;
    for (int frame = 0; frame < 12; ++frame) {
      noise += std::pow(series.FrameWeight(frame, frequency), 2);
      signal += series.FrameWeight(frame, frequency) *
                Surviving(4 + 1.5 * frame, 5.5 + 1.5 * frame, frequency);
    }
    EXPECT_NEAR(noise, 1, 1e-9);
    EXPECT_NEAR(signal / series.Gain(frequency), 1, 1e-4);
  }
}

TEST(ExposureSum, MovesAWaveNearTheNyquistFrequencyExactly) {
  const auto wave = [](double x, double y) {
    return std::cos(2 * kPi * (27 * x / 64 - 9 * y / 48) + 1);
  };
  Plane image(64, 48);
  for (int y = 0; y < 48; ++y) {
    for (int x = 0; x < 64; ++x) image.row(y)[x] = wave(x, y);
  }
  for (const auto& [map, tolerance] :
       {std::pair(AffineMap{.x = 2.3, .y = -0.6}, 1e-4), std::pair(kSecondMap, 0.03)}) {
    const auto sum = Must(ExposureSums::OnCpu().Start(64, 48));
    ASSERT_TRUE(sum->Add(image, map, {{.values = {1, 1}}}).ok());
    const Plane moved = Must(sum->Take());
    for (int y = 0; y < 48; ++y) {
      for (int x = 0; x < 64; ++x)
        ASSERT_NEAR(moved.row(y)[x], wave(map.MapX(x, y), map.MapY(x, y)), tolerance);
    }
  }
}

TEST(Merge, APairGainsWhatTheorySaysAndKeepsWhiteNoise) {
  const Pair pair;
  const LocalJobResult result = Must(Try(pair.options, pair.settings));
  const std::vector<std::string> row = CsvRows(result.files.at("alignments.csv"))[1];
  EXPECT_LT(WorstCorner(row, kSecondMap), 3 * std::stod(row[9]));

  const double area = kSecondMap.Determinant();
  const CtfFunction near(At(15000)), far(At(70000 / area));
  const Plane theory = Middle(Filtered(Specimen({}), kPixel, [&](float kx, float ky) {
    const double k = std::hypot(kx, ky), first = near(kx, ky) * Surviving(0, 20, k);
    const double second =
        far.Phase(kx, ky) < kPi ? far(kx, ky) * Surviving(20, 45, k) * std::sqrt(area) : 0;
    return -kSignal * std::copysign(std::hypot(first, second), first);
  }));
  const Plane merged = Middle(PlaneOf(result.files.at("merged/a.mrc")));
  const std::vector<float> signal = Power(theory), noise = Power(Sum(merged, theory, -1));
  for (int band = 0; band < 8; ++band) EXPECT_NEAR(noise[band], 1, band == 0 ? 0.2 : 0.08) << band;
  EXPECT_NEAR(Power(merged)[1] - 1, signal[1], 0.08 * signal[1]);
  EXPECT_GT(signal[1], 2 * Power(Middle(pair.first))[1]);
}

TEST(Merge, RecoversAnAffineMap) {
  const Pair pair(Strong(Specimen({})), Strong(Specimen(kSecondMap)));
  const LocalJobResult result = Must(Try(pair.options, pair.settings));
  EXPECT_LT(WorstCorner(CsvRows(result.files.at("alignments.csv"))[1], kSecondMap), 0.2);
}

TEST(Merge, IsNotHeldAtZeroByTheDetectorsPattern) {
  constexpr AffineMap kNear = {1.002, 0, 0, 1.002, 1.4, -1.9};
  Pair pair(Strong(Specimen({})), Strong(Specimen(kNear)));
  const Plane pattern = WhiteNoise(kWidth, kHeight, 9);
  pair.settings.files["a.mrc"] = MrcOf({Sum(Noisy(pair.first, 1), pattern, 1.5F)}, kPixel);
  pair.settings.files["b.mrc"] = MrcOf({Sum(Noisy(pair.second, 2), pattern, 1.5F)}, kPixel);
  EXPECT_LT(
      WorstCorner(CsvRows(Must(Try(pair.options, pair.settings)).files.at("alignments.csv"))[1],
                  kNear),
      0.3);
}

TEST(Merge, FollowsAMovieThroughItsJumpInDefocus) {
  std::vector<AffineMap> maps;
  std::vector<Plane> frames;
  for (int frame = 0; frame < 7; ++frame) {
    const double settled = 1 - std::exp(-frame / 2.0);
    maps.push_back({1 + 0.006 * settled, 0, 0.002 * settled, 1, 9 * settled, -5 * settled});
    if (frame >= 5) maps.back() = kSecondMap.After(maps.back());
    frames.push_back(Noisy(
        Expose(Strong(Specimen(maps.back())), frame < 5 ? 25000 : 75000, 8 * frame, 8 * frame + 8),
        frame));
  }
  MergeOptions options;
  options.mutable_input()->add_micrographs("movie.mrcs");
  options.mutable_input()->set_voltage_kv(300);
  options.set_dose(8);
  options.set_jump_frame(6);
  options.set_defocus_angstrom(25000);
  options.set_jump_angstrom(50000);
  const LocalJobResult result = Must(Try(options, {{{"movie.mrcs", MrcOf(frames, kPixel)}}}));
  const auto rows = CsvRows(result.files.at("alignments.csv"));
  ASSERT_EQ(rows.size(), 7);
  for (int frame = 0; frame < 7; ++frame)
    EXPECT_LT(WorstCorner(rows[frame], maps[frame]), 0.3) << frame;
  EXPECT_THAT(result.files.at("micrographs.star"), HasSubstr("thawSecondDefocusU"));
}

TEST(Merge, SumsAMovieOfNoiseWithoutMovingIt) {
  std::vector<Plane> frames(6);
  for (int frame = 0; frame < 6; ++frame) frames[frame] = WhiteNoise(kWidth, kHeight, frame);
  MergeOptions options;
  options.mutable_input()->add_micrographs("movie.mrcs");
  options.set_dose(5);
  const LocalJobResult result = Must(Try(options, {{{"movie.mrcs", MrcOf(frames, kPixel)}}}));
  const std::vector<float> power = Power(Middle(PlaneOf(result.files.at("merged/movie.mrc"))));
  for (int band = 1; band < 8; ++band) EXPECT_NEAR(power[band], 6, 0.4) << band;
}

TEST(Merge, ItsCtfReachesSubtraction) {
  const std::vector<SceneVesicle> vesicles = {
      {400, 400, 200, 0.04}, {950, 420, 160}, {500, 1000, 240, 0.03}, {1150, 1000, 180}};
  const Pair pair(ProjectVesicles({kWidth, kHeight, kPixel}, vesicles),
                  ProjectVesicles({kWidth, kHeight, kPixel, kSecondMap.Inverse()}, vesicles));
  LocalJobSettings settings{Must(Try(pair.options, pair.settings)).files};
  SubtractOptions options;
  options.mutable_input()->add_micrographs("micrographs.star");
  const auto power_left = [&] {
    const LocalJobResult result = Must(Try(options, settings, "subtract"));
    EXPECT_EQ(CsvRows(result.files.at("vesicles.csv")).size(), 4);
    EXPECT_EQ(result.files.at("micrographs.star").find("thawFrames") != std::string::npos,
              settings.files["micrographs.star"].find("thawFrames") != std::string::npos);
    return Power(Middle(PlaneOf(result.files.at("subtracted/a.mrc"))))[0];
  };
  const float informed = power_left();
  EXPECT_NEAR(informed, 1, 0.2);
  settings.files["micrographs.star"] = MicrographStar(kPixel, {"merged/a.mrc 15000"});
  EXPECT_GT(power_left(), informed);
}

TEST(Merge, ItsCtfReachesParticles) {
  const auto table = Must(io::ReadParticleTable(
      io::FileFromString(
          "particles.star",
          "data_\nloop_\n_rlnImageName\n_rlnDefocusU\n_rlnDefocusV\n_rlnDefocusAngle\n_rlnVoltage\n"
          "_rlnSphericalAberration\n_rlnAmplitudeContrast\n_rlnImagePixelSize\n_thawFrames\n"
          "_thawFrameDose\n_thawSecondFrames\n_thawSecondFrameDose\n_thawSecondDefocusU\n"
          "_thawSecondDefocusV\n1@a.mrcs 20000 20000 0 300 2.7 0.1 2 17 1.6 13 1.6 80000 80000\n"),
      {}));
  const DoseSeries first{17, 1.6};
  const MergedCtf pair(At(20000), {first, {{first.Then(13, 1.6), 80000, 80000}}});
  const MergedCtf alone(At(20000), {first});
  const CtfFunction read(table.rows[0].ctf), plain(At(20000));
  for (const float k : {0.0F, 0.005F, 0.012F, 0.02F, 0.03F, 0.1F}) {
    EXPECT_NEAR(read(k, 0) / plain(k, 0), pair(k, 0) / alone(k, 0), 0.02) << k;
  }
  EXPECT_GT(read(0.012F, 0), 1.7 * plain(0.012F, 0));
}

TEST(Merge, GivesTheSameOnTheGpu) {
  Pair pair;
  for (const std::string name : {"a.mrc", "b.mrc"}) {
    pair.settings.files[name] =
        MrcOf({Resized(PlaneOf(pair.settings.files[name]), 130, 120)}, kPixel);
  }
  const Plane on_cpu = PlaneOf(Must(Try(pair.options, pair.settings)).files.at("merged/a.mrc"));
  pair.settings.device = &EmulatedGpu();
  const Plane difference =
      Sum(on_cpu, PlaneOf(Must(Try(pair.options, pair.settings)).files.at("merged/a.mrc")), -1);
  EXPECT_LT(Dot(difference, difference), 1e-4 * Dot(on_cpu, on_cpu));
}

TEST(Merge, NamesAWrongPartnerAndGoesOn) {
  Pair pair;
  auto& files = pair.settings.files;
  files["near.star"] = MicrographStar(kPixel, {"a.mrc 15000", "c.mrc 15000"});
  files["far.star"] = MicrographStar(kPixel, {"b.mrc 70000", "d.mrc 70000"});
  files["c.mrc"] = files["a.mrc"];
  files["d.mrc"] = MrcOf({Noisy(Expose(Specimen({}, 5), 70000, 20, 45), 3)}, kPixel);
  const LocalJobResult result = Must(Try(pair.options, pair.settings));
  EXPECT_THAT(result.warnings, ElementsAre(HasSubstr("c.mrc: could not be aligned with d.mrc")));
  EXPECT_TRUE(result.files.contains("merged/a.mrc") && !result.files.contains("merged/c.mrc"));
}

TEST(Merge, RefusesPairsThatMakeNoSense) {
  Pair pair;
  auto& files = pair.settings.files;
  const auto refusal = [&] { return Refusal(Try(pair.options, pair.settings)); };
  files["far.star"] = MicrographStar(kPixel, {"b.mrc 9000"});
  EXPECT_THAT(refusal(), HasSubstr("must have the higher defocus"));
  files["far.star"] = MicrographStar(kPixel, {"b.mrc 70000", "a.mrc 70000"});
  EXPECT_THAT(refusal(), HasSubstr("paired in order"));
  pair.options.set_second(0, "b.mrc");
  EXPECT_THAT(refusal(), HasSubstr("--defocus-jump"));
  pair.options.set_jump_angstrom(55000);
  files["b.mrc"] = MrcOf({WhiteNoise(100, 100, 1)}, kPixel);
  EXPECT_THAT(refusal(), HasSubstr("differs in size"));
  pair.options.set_jump_frame(3);
  EXPECT_THAT(refusal(), HasSubstr("not both"));
}

}  // namespace
}  // namespace thaw::merging
