#include "worker/stages/simulate/simulate.h"

#include <omp.h>

#include <array>
#include <cmath>
#include <complex>
#include <set>

#include "proto/simulate.pb.h"
#include "tests/support/files.h"
#include "tests/support/local_job.h"
#include "worker/compute/fft.h"
#include "worker/io/mrc.h"
#include "worker/io/star.h"
#include "worker/stages/simulate/truth.h"

namespace thaw::simulate {
namespace {

using Point = std::array<double, 3>;
using Row = std::map<std::string, std::string>;

constexpr double kBlobAngstrom = 4;
const std::vector<Point> blobs_of_model[] = {{{0, 0, 0}, {14, 2, -3}, {-5, 11, 4}, {3, -6, 15}},
                                             {{0, 0, 0}, {14, 2, -3}, {-5, 11, 4}, {-9, -10, 9}}};

std::string MapOf(const std::vector<Point>& blobs) {
  Volume map{32, 2.5};
  for (int i = 0; i < 32 * 32 * 32; ++i) {
    const int x = i % 32 - 16, y = i / 32 % 32 - 16, z = i / 1024 - 16;
    float& value = map.values.emplace_back();
    for (const Point& blob : blobs) {
      const double distance = std::hypot(2.5 * x - blob[0], 2.5 * y - blob[1], 2.5 * z - blob[2]);
      value += std::exp(-0.5 * std::pow(distance / kBlobAngstrom, 2));
    }
  }
  return io::EncodeMrcMap(map);
}

double Number(const Row& row, const std::string& label) { return std::stod(row.at(label)); }

class Simulate : public testing::Test {
 protected:
  Simulate() {
    RegisterSimulate(registry);
    options.mutable_models()->add_models("a.mrc");
    options.mutable_models()->add_models("b.mrc");
    options.set_box_pixels(32);
    options.set_pixel_angstrom(3);
    options.set_count(12);
  }

  absl::StatusOr<LocalJobResult> RunJob() {
    return RunLocalJob(registry, "simulate", options, settings);
  }

  static std::vector<Row> Rows(const LocalJobResult& result,
                               const std::string& name = "truth.star") {
    const io::StarFile star =
        Must(io::StarFile::Read(io::FileFromString(name, result.files.at(name))));
    const io::StarTable& table = star.tables().at(1);
    std::vector<Row> rows;
    std::vector<std::string_view> values;
    for (const std::string_view text : table.rows) {
      io::SplitStarRow(text, values);
      Row& row = rows.emplace_back();
      for (size_t i = 0; i < values.size(); ++i) row[table.labels[i]] = values[i];
    }
    return rows;
  }

  std::vector<float> Image(const LocalJobResult& result, const Row& row) const {
    const std::string& name = row.at("rlnImageName");
    const io::FileHandle file =
        io::FileFromString(name, result.files.at(name.substr(name.find('@') + 1)));
    std::vector<float> image(options.box_pixels() * options.box_pixels());
    EXPECT_TRUE(
        io::ReadMrcSections(*file, Must(io::ReadMrcHeader(*file)), std::stoi(name) - 1, image)
            .ok());
    return image;
  }

  // From the table's own words, with none of the project's formulas: the blobs' exact transform at
  // 300 kV, summed wave by wave, and scaled to the stated variance within the disc.
  std::vector<double> Expected(const Row& row) const {
    const auto angle = [&](const char* label) { return Number(row, label) * M_PI / 180; };
    const auto turn = [](double& a, double& b, double radians) {
      const std::complex<double> turned = std::complex(a, b) * std::polar(1.0, -radians);
      a = turned.real();
      b = turned.imag();
    };
    std::vector<Point> blobs = blobs_of_model[std::stoi(row.at("rlnClassNumber")) - 1];
    for (auto& [x, y, z] : blobs) {
      turn(x, y, angle("rlnAngleRot"));
      turn(z, x, angle("rlnAngleTilt"));
      turn(x, y, angle("rlnAnglePsi"));
      x -= Number(row, "rlnOriginXAngst");
      y -= Number(row, "rlnOriginYAngst");
    }
    const int box = options.box_pixels(), half = box / 2;
    const double pixel = options.pixel_angstrom(), wavelength = 0.0196875;
    const double u = Number(row, "rlnDefocusU"), v = Number(row, "rlnDefocusV");
    std::vector<double> image(box * box);
    for (int j = -half; j <= half; ++j) {
      for (int i = 0; i <= half; ++i) {
        const double kx = i / (box * pixel), ky = j / (box * pixel), k2 = kx * kx + ky * ky;
        const double defocus =
            (u + v + (u - v) * std::cos(2 * (std::atan2(ky, kx) - angle("rlnDefocusAngle")))) / 2;
        const double phase =
            M_PI * wavelength * k2 * (defocus - 1.35e7 * wavelength * wavelength * k2);
        const double weight =
            (i == 0 ? 1 : 2) * std::sin(phase + angle("rlnPhaseShift") + std::asin(0.1)) *
            std::exp(-k2 *
                     (2 * std::pow(M_PI * kBlobAngstrom, 2) + options.b_factor_angstrom2() / 4));
        std::complex<double> sum;
        for (const auto& [x, y, z] : blobs) sum += std::polar(1.0, -2 * M_PI * (kx * x + ky * y));
        for (int at = 0; at < box * box; ++at) {
          const int turns = i * (at % box - half) + j * (at / box - half);
          image[at] += weight * (sum * std::polar(1.0, 2 * M_PI * turns / box)).real();
        }
      }
    }
    double count = 0, sum = 0, squares = 0;
    for (int at = 0; at < box * box; ++at) {
      const int x = at % box - half, y = at / box - half;
      if (std::hypot(x, y) >= 5.0 * box / 16) continue;
      count += 1;
      sum += image[at];
      squares += image[at] * image[at];
    }
    const double variance = squares / count - std::pow(sum / count, 2);
    for (double& value : image) value *= std::sqrt(Number(row, "thawSnr") / variance);
    return image;
  }

  Registry registry;
  SimulateOptions options;
  LocalJobSettings settings{
      .files = {{"a.mrc", MapOf(blobs_of_model[0])}, {"b.mrc", MapOf(blobs_of_model[1])}}};
};

TEST_F(Simulate, ImagesAreWhatTheTruthSays) {
  options.set_count(4);
  options.set_noise(SimulateOptions::NONE);
  options.set_shift_angstrom(5);
  options.set_astigmatism_angstrom(8000);
  options.set_phase_shift_degrees(20);
  options.set_b_factor_angstrom2(150);
  for (const int box : {32, 33}) {
    options.set_box_pixels(box);
    options.set_float16(box == 33);
    const LocalJobResult result = Must(RunJob());
    for (const Row& row : Rows(result)) {
      const std::vector<float> image = Image(result, row);
      const std::vector<double> expected = Expected(row);
      double error = 0, norm = 0;
      for (size_t i = 0; i < image.size(); ++i) {
        error += std::pow(image[i] - expected[i], 2);
        norm += std::pow(expected[i], 2);
      }
      EXPECT_LT(std::sqrt(error / norm), 0.01) << box << " " << row.at("rlnImageName");
    }
  }
}

TEST_F(Simulate, NoiseIsNormalWithUnitVarianceAndTheStatedSpectrum) {
  options.set_count(200);
  options.add_snr(1e-6);
  const ImageFft fft(32);
  for (const auto noise : {SimulateOptions::WHITE, SimulateOptions::ICE}) {
    options.set_noise(noise);
    const LocalJobResult result = Must(RunJob());
    double squares = 0, fourth = 0, low = 0, high = 0, with_last = 0;
    std::vector<float> last(1024);
    for (const Row& row : Rows(result)) {
      const std::vector<float> image = Image(result, row);
      for (int i = 0; i < 1024; ++i) {
        squares += std::pow(image[i], 2) / 204800;
        fourth += std::pow(image[i], 4) / 204800;
        with_last += image[i] * last[i] / 204800;
      }
      const HalfSpectrum spectrum = fft.Forward(image);
      for (const int sign : {-1, 1}) {
        low += std::norm(spectrum(1, 2 * sign)) + std::norm(spectrum(2, sign));
        high += std::norm(spectrum(9, 12 * sign)) + std::norm(spectrum(12, 9 * sign));
      }
      last = image;
    }
    EXPECT_NEAR(squares, 1, 0.015);
    EXPECT_NEAR(fourth, 3, 0.1);
    EXPECT_NEAR(with_last, 0, 0.01);
    // At √5 and 15 cycles in 96 Å, the power of ice is 3.50 and 1.14.
    EXPECT_NEAR(low / high / (noise == SimulateOptions::ICE ? 3.07 : 1), 1, 0.15);
  }
}

TEST_F(Simulate, DrawsFollowTheirDistributions) {
  options.set_count(20000);
  for (const double weight : {6, 0, 2}) options.add_populations(weight);
  options.set_junk_share(0.2);
  for (const double degrees : {40, 60}) options.add_preferred_views_degrees(degrees);
  const auto share = [&](const auto& applies) {
    return std::ranges::count_if(DrawTruth(options, 3), applies) / 20000.0;
  };
  EXPECT_NEAR(share([](const Truth& truth) { return truth.model == 0; }), 0.75, 0.01);
  EXPECT_EQ(share([](const Truth& truth) { return truth.model == 1; }), 0);
  EXPECT_NEAR(share([](const Truth& truth) { return truth.content == Content::kClump; }), 0.1,
              0.01);
  EXPECT_NEAR(share([](const Truth& truth) { return truth.snr > std::sqrt(1e-3); }), 0.45, 0.01);
  const auto near_view = [](const Truth& truth) {
    return Dot(RotationOf(truth.pose).z, RotationOf({40, 60}).z) > std::cos(Radians(15));
  };
  // A plane Gaussian holds 39% within one deviation, and that cap is 1.7% of the sphere.
  EXPECT_NEAR(share(near_view), 0.8 * 0.392 + 0.2 * 0.017, 0.01);
  options.clear_preferred_views_degrees();
  EXPECT_NEAR(share(near_view), 0.017, 0.003);
  EXPECT_NEAR(share([](const Truth& truth) { return truth.pose.tilt_degrees < 60; }), 0.25, 0.01);
}

TEST_F(Simulate, WithoutPopulationsEachFrameIsUsedEquallyInRandomOrder) {
  options.set_count(300);
  const std::vector<Truth> particles = DrawTruth(options, 100);
  for (int frame = 0; frame < 100; ++frame) {
    EXPECT_EQ(std::ranges::count(particles, frame, &Truth::model), 3);
  }
  EXPECT_FALSE(std::ranges::is_sorted(particles, {}, &Truth::model));
}

TEST_F(Simulate, JunkIsMarkedInTheTruthAndNotInTheTable) {
  options.set_count(30);
  options.set_junk_share(0.6);
  options.set_noise(SimulateOptions::NONE);
  const LocalJobResult result = Must(RunJob());
  std::set<std::string> contents;
  for (const Row& row : Rows(result)) {
    const std::string& content = *contents.insert(row.at("thawContent")).first;
    EXPECT_EQ(row.at("rlnClassNumber") == "0", content != "molecule");
    EXPECT_EQ(std::ranges::max(Image(result, row)) > 0, content != "nothing");
  }
  EXPECT_EQ(contents.size(), 3);
  EXPECT_EQ(Rows(result, "particles.star").at(0).size(), 6);
}

TEST_F(Simulate, StacksDoNotDependOnWorkersOrThreads) {
  // More models than one stack takes.
  settings.files["c.txt"] = "0 0 0 4 1\n6 0 0 3 1\n";
  options.clear_models();
  for (int i = 0; i < 600; ++i) options.mutable_models()->add_models("c.txt");
  options.set_count(6);
  const LocalJobResult first = Must(RunJob());
  EXPECT_TRUE(first.files.contains("stacks/0002.mrcs"));
  settings.keep_prepared = false;
  const int threads = omp_get_max_threads();
  omp_set_num_threads(threads == 1 ? 2 : 1);
  EXPECT_TRUE(Must(RunJob()).files == first.files);
  omp_set_num_threads(threads);
}

TEST_F(Simulate, RefusesOptionsThatDoNotFit) {
  const SimulateOptions good = options;
  const auto expect_refusal = [&](const std::string& words) {
    const std::string message = Refusal(RunJob());
    EXPECT_TRUE(message.find(words) != std::string::npos) << message;
    options = good;
  };
  options.add_populations(1);
  expect_refusal("--populations has 1 values, but there are 2 models");
  for (int i = 0; i < 2; ++i) options.add_populations(0);
  expect_refusal("all 0");
  for (int i = 0; i < 3; ++i) options.add_snr(1);
  expect_refusal("--snr takes one value");
  options.add_preferred_views_degrees(10);
  expect_refusal("rot and tilt");
  options.set_pixel_angstrom(1);
  expect_refusal("a.mrc: is larger than the box");
  // Under 1% of it sticks out.
  settings.files["tail.txt"] = "0 0 0 5 12\n55 0 0 5 1\n";
  options.clear_models();
  options.mutable_models()->add_models("tail.txt");
  expect_refusal("tail.txt: is larger than the box");
}

}  // namespace
}  // namespace thaw::simulate
