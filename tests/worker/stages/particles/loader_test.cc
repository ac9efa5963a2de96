#include <cmath>
#include <complex>
#include <functional>
#include <random>

#include "absl/strings/str_format.h"
#include "gmock/gmock.h"
#include "proto/particles.pb.h"
#include "tests/support/files.h"
#include "tests/support/local_job.h"
#include "worker/compute/fft.h"
#include "worker/io/mrc.h"
#include "worker/io/npy.h"
#include "worker/stages/particles/intake.h"
#include "worker/stages/particles/output_table.h"

namespace thaw::particles {
THAW_FIELDS(Particle, row, image, ctf, pose, half)

namespace {

using testing::HasSubstr;
using Files = std::map<std::string, std::string>;

struct Loaded {
  std::vector<Particle> particles;
  int box = 0;
  double pixel = 0;
  std::string star;  // With the loaded poses written back.
};
THAW_FIELDS(Loaded, particles, box, pixel, star)

absl::Status LoadTask(const ParticleOptions& options, TaskContext& context) {
  THAW_ASSIGN_OR_RETURN(const ParticleSet set, Intake(options, context));
  THAW_ASSIGN_OR_RETURN(const Batch batch,
                        Unpack<Batch>({{"b", Pack(MakeBatch(set, AllRows(set.table)))}}, "b"));
  Loaded loaded{.box = set.box_pixels, .pixel = set.pixel_angstrom};
  THAW_ASSIGN_OR_RETURN(loaded.particles, LoadParticles(context.inputs(), batch));
  loaded.star = EncodeStar(
      set.table, PoseColumns(set.table, [&](int64_t row) { return loaded.particles[row].pose; }));
  context.Result("loaded", Pack(loaded));
  return absl::OkStatus();
}

absl::StatusOr<Loaded> Load(const Files& files, ParticleOptions options = {}) {
  Registry registry;
  registry.Add({.name = "load"}, LoadTask);
  if (!options.has_particles()) options.set_particles("p.star");
  THAW_ASSIGN_OR_RETURN(const LocalJobResult result,
                        RunLocalJob(registry, "load", options, {files}));
  return Unpack<Loaded>({{"loaded", Blob(result.files.at("loaded"))}}, "loaded");
}

using Transform = std::function<std::complex<double>(double kx, double ky)>;

std::vector<float> Render(int box, double pixel, const Transform& transform) {
  HalfSpectrum spectrum(box);
  const double width = box * pixel;
  for (int y = -(box - 1) / 2; y <= box / 2; ++y) {
    for (int x = 0; x <= box / 2; ++x)
      spectrum(x, y) = transform(x / width, y / width) / (width * width);
  }
  return ImageFft(box).Inverse(std::move(spectrum));
}

// Three Gaussians, without a mean.
std::complex<double> Blobs3(double kx, double ky) {
  std::complex<double> sum;
  for (const auto& [x, y, weight] :
       {std::array{9.0, 2.0, 1.0}, {-6.0, 11.0, 2.0}, {-3.0, -8.0, -3.0}}) {
    sum += weight * std::polar(1.0, -2 * kPi * (kx * x + ky * y));
  }
  return sum * std::exp(-120 * (kx * kx + ky * ky));
}

constexpr Ctf kCtf = {6000, 5000, 30};
constexpr Pose kPose = {10, 20, 30, 6, -4};

std::complex<double> Shift(const Pose& pose, double kx, double ky) {
  return std::polar(1.0, 2 * kPi * (kx * pose.origin_x_angstrom + ky * pose.origin_y_angstrom));
}

// One particle for each row of optics, which starts with its box and pixel size.
std::string TableFor(const std::string& more_labels, const std::vector<std::string>& optics) {
  std::string text =
      "data_optics\nloop_\n_rlnOpticsGroup\n_rlnVoltage\n_rlnSphericalAberration\n_"
      "rlnAmplitudeContrast\n_rlnImageSize\n_rlnImagePixelSize\n" +
      more_labels;
  for (size_t i = 0; i < optics.size(); ++i)
    absl::StrAppend(&text, i + 1, " 300 2.7 0.1 ", optics[i], "\n");
  text +=
      "data_particles\nloop_\n_rlnImageName\n_rlnOpticsGroup\n_rlnDefocusU\n_rlnDefocusV\n_"
      "rlnDefocusAngle\n_rlnAngleRot\n_rlnAngleTilt\n_rlnAnglePsi\n_rlnOriginXAngst\n_"
      "rlnOriginYAngst\n";
  for (size_t i = 0; i < optics.size(); ++i)
    absl::StrAppend(&text, "1@s", i, " ", i + 1, " 6000 5000 30 10 20 30 6 -4\n");
  return text;
}

// Of the loaded image from what its own Ctf and pose predict, at the best gain.
double Misfit(const Loaded& loaded, int row) {
  const Particle& particle = loaded.particles.at(row);
  const std::vector<float> expected = Render(loaded.box, loaded.pixel, [&](double kx, double ky) {
    return 1.0 * CtfFunction(particle.ctf)(kx, ky) * Blobs3(kx, ky) * Shift(particle.pose, kx, ky);
  });
  double both = 0, own = 0, other = 0;
  for (size_t i = 0; i < expected.size(); ++i) {
    both += 1.0 * expected[i] * particle.image.at(i);
    own += 1.0 * particle.image[i] * particle.image[i];
    other += 1.0 * expected[i] * expected[i];
  }
  return std::sqrt(std::abs(2 - 2 * both / std::sqrt(own * other)));
}

std::string PlainStack(
    int box, double pixel,
    const std::function<double(double)>& filter = [](double c) { return c; }) {
  const Transform transform = [&](double kx, double ky) {
    return filter(CtfFunction(kCtf)(kx, ky)) * Blobs3(kx, ky) * Shift(kPose, kx, ky);
  };
  return io::EncodeMrcStack(Render(box, pixel, transform), box, pixel);
}

TEST(Loader, GroupsOfOtherSizesMeetOnOneGrid) {
  const Loaded loaded = Must(Load({{"p.star", TableFor("", {"96 1.3", "80 2", "75 1.9"})},
                                   {"s0", PlainStack(96, 1.3)},
                                   {"s1", PlainStack(80, 2)},
                                   {"s2", PlainStack(75, 1.9)}}));
  EXPECT_EQ(loaded.pixel, 2);
  EXPECT_EQ(loaded.box, 60);
  for (int row = 0; row < 3; ++row) EXPECT_LT(Misfit(loaded, row), 3e-3) << row;
}

TEST(Loader, UndoesPhaseFlipsAndPremultiplication) {
  const std::string labels = "_rlnCtfDataArePhaseFlipped\n_rlnCtfDataAreCtfPremultiplied\n";
  const auto flip = [](double c) { return std::abs(c); };
  const Loaded loaded =
      Must(Load({{"p.star", TableFor(labels, {"64 2 1 0", "64 2 0 1", "90 1.5 1 0", "64 2 0 0"})},
                 {"s0", PlainStack(64, 2, flip)},
                 {"s1", PlainStack(64, 2, [](double c) { return c * c; })},
                 {"s2", PlainStack(90, 1.5, flip)},
                 {"s3", PlainStack(64, 2, flip)}}));
  EXPECT_LT(Misfit(loaded, 0), 1e-4);
  EXPECT_LT(Misfit(loaded, 1), 0.03);
  EXPECT_LT(Misfit(loaded, 2), 3e-3);
  EXPECT_GT(Misfit(loaded, 3), 0.2);
}

TEST(Loader, OutputTablesRememberWhatTheFlagsSaid) {
  Files files = {{"p.star", Replaced(TableFor("", {"64 2"}), "_rlnVoltage", "_other")},
                 {"s0", PlainStack(64, 2, [](double c) { return std::abs(c); })}};
  ParticleOptions options;
  options.set_voltage_kv(300);
  options.set_ctf_filter(ParticleOptions::PHASE_FLIPPED);
  files["p.star"] = Must(Load(files, options)).star;
  EXPECT_LT(Misfit(Must(Load(files)), 0), 1e-4);
}

// The model is written out here from the paper's polynomials.
TEST(Loader, AppliesTiltZernikeTermsAndMagnification) {
  const Transform stored = [](double stated_x, double stated_y) {
    const double x = 1.02 * stated_x + 0.03 * stated_y;
    const double y = -0.01 * stated_x + 0.97 * stated_y;
    const double r = std::hypot(x, y);
    const double t = std::atan2(y, x);
    const double tilt =
        -2 * kPi * 2.7e7 * std::pow(WavelengthAngstrom(300), 2) * r * r * (9e-3 * x - 5e-3 * y);
    const double odd = 3 * y - 4 * x + 500 * std::pow(r, 3) * std::sin(3 * t) +
                       6 * (3 * r * r - 2) * y + 700 * std::pow(r, 3) * std::cos(3 * t);
    const double even =
        9970.3 + 9030 * r * r * std::sin(2 * t) + 14970.3 * (2 * r * r - 1) -
        6020 * r * r * std::cos(2 * t) +
        std::pow(r, 4) * (9000 * std::sin(4 * t) - 8000 * std::cos(4 * t)) +
        (4 * std::pow(r, 4) - 3 * r * r) * (3000 * std::sin(2 * t) - 2000 * std::cos(2 * t)) +
        5000 * (6 * std::pow(r, 4) - 6 * r * r + 1);
    return std::sin(CtfFunction(kCtf).Phase(x, y) - even) * std::polar(1.0, odd + tilt) *
           Blobs3(x, y) * Shift(kPose, stated_x, stated_y);
  };
  const std::string labels =
      "_rlnBeamTiltX\n_rlnBeamTiltY\n_rlnOddZernike\n_rlnEvenZernike\n_rlnMagMat00\n_rlnMagMat01\n_"
      "rlnMagMat10\n_rlnMagMat11\n";
  const std::string stack = io::EncodeMrcStack(Render(192, 2, stored), 192, 2);
  const Loaded loaded = Must(Load(
      {{"p.star",
        TableFor(labels,
                 {"192 2 9 -5 [3,-4,500,6,0,700] "
                  "[9970.3,9030,14970.3,-6020,9000,3000,5000,-2000,-8000] 1.02 0.03 -0.01 0.97",
                  "192 2 0 0 [] [] 1 0 0 1"})},
       {"s0", stack},
       {"s1", stack}}));
  EXPECT_LT(Misfit(loaded, 0), 0.01);  // The finest detail is spread beyond the box, and wraps.
  EXPECT_GT(Misfit(loaded, 1), 0.5);
  EXPECT_THAT(loaded.star, HasSubstr("1@s0 1 6000 5000 30 10.0000 20.0000 30.0000 6.0000 -4.0000"));
}

TEST(Loader, WhiteNoiseKeepsItsVariance) {
  std::mt19937 random(1);
  std::normal_distribution<float> normal;
  const auto noise = [&](int box) {
    std::vector<float> image(box * box);
    for (float& value : image) value = normal(random);
    return image;
  };
  // Premultiplied in a box of twice the size, then cropped and normalised.
  const ImageFft fft(256);
  HalfSpectrum spectrum = fft.Forward(noise(256));
  const CtfFunction far({30000, 30000});
  for (int y = -127; y <= 128; ++y) {
    for (int x = 0; x <= 128; ++x)
      spectrum(x, y) *= far(x / 512.0, y / 512.0) * std::sqrt(2.0F) / (256 * 256);
  }
  const std::vector<float> whole = fft.Inverse(std::move(spectrum));
  std::vector<float> cropped;
  for (int y = 0; y < 128; ++y)
    cropped.insert(cropped.end(), &whole[256 * y], &whole[256 * y + 128]);
  const std::string table =
      Replaced(TableFor("_rlnCtfDataAreCtfPremultiplied\n", {"128 2 1", "240 1.1 0"}),
               "1 6000 5000", "1 30000 30000");
  const Loaded loaded = Must(Load({{"p.star", table},
                                   {"s0", io::EncodeMrcStack(cropped, 128, 2)},
                                   {"s1", io::EncodeMrcStack(noise(240), 240, 1.1)}}));
  for (const auto& [row, tolerance] : {std::pair(0, 0.25), {1, 0.04}}) {
    double variance = 0;
    for (const float value : loaded.particles[row].image) variance += value * value / (128 * 128);
    EXPECT_NEAR(variance, 1, tolerance) << row;
  }
}

// Protocol 3's pickle of a tuple of float64 arrays.
std::string PickleOf(const std::vector<io::NpyArray>& arrays) {
  std::string bytes = "\x80\x03(";
  for (const auto& [shape, values] : arrays) {
    bytes += "cnumpy.core.multiarray\n_reconstruct\nNNN\x87R(N(";
    for (const int64_t length : shape) bytes += {'K', static_cast<char>(length)};
    bytes +=
        "tcnumpy\ndtype\nU\x02"
        "f8NN\x87R\x89"
        "C";
    bytes += static_cast<char>(8 * values.size());
    bytes.append(reinterpret_cast<const char*>(values.data()), 8 * values.size()).append("tb");
  }
  return bytes + "t.";
}

TEST(Loader, CryoDrgnsFilesGiveTheSameParticles) {
  const auto [x, y, z] = RotationOf(kPose);
  const io::NpyArray rotation = {{1, 3, 3}, {x.x, x.y, x.z, y.x, y.y, y.z, z.x, z.y, z.z}};
  Files files = {
      {"s0", PlainStack(64, 2)},
      {"s 0.mrcs", PlainStack(64, 2)},
      {"list.txt", "\xEF\xBB\xBF\r\ns 0.mrcs\r\n"},
      {"p.star",
       Replaced(TableFor("", {"64 2"}), "6000 5000 30 10 20 30 6 -4", "900 900 0 0 0 0 0 0")},
      {"ctf.npy",
       io::EncodeNpy(std::vector<double>{256, 0.5, 6000, 5000, 30, 300, 2.7, 0.1, 0}, {1, 9})},
      {"poses.pkl", PickleOf({rotation, {{1, 2}, {6.0 / 128, -4.0 / 128}}})}};
  ParticleOptions options;
  options.set_poses("poses.pkl");
  options.set_ctf("ctf.npy");
  for (const char* particles : {"s0", "list.txt", "p.star"}) {
    options.set_particles(particles);
    const Loaded loaded = Must(Load(files, options));
    EXPECT_LT(Misfit(loaded, 0), 1e-4) << particles;
    EXPECT_NEAR(loaded.particles[0].pose.psi_degrees, 30, 1e-3);
  }
  files["poses.pkl"] = PickleOf({rotation, {{1, 2}, {3, -2}}});
  EXPECT_THAT(Refusal(Load(files, options)), HasSubstr("was it saved in pixels?"));
  files["poses.pkl"] = PickleOf({{{1, 9}, {1, 0, 0, 0, 1, 0, 0, 0, -1}}});
  EXPECT_THAT(Refusal(Load(files, options)), HasSubstr("row 1 is not a rotation"));
}

}  // namespace
}  // namespace thaw::particles
