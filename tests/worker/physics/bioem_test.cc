// Feeds thaw's formula with templates made as BioEM 2.1 makes them, defects included, and compares
// with that program's output in double precision.

#include "worker/physics/bioem.h"

#include "worker/compute/search/team.h"

#include <array>
#include <map>
#include <numeric>
#include <sstream>

#include "tests/support/files.h"
#include "worker/compute/fft.h"
#include "worker/io/beads.h"
#include "worker/io/mrc.h"
#include "worker/io/structure.h"
#include "worker/physics/log_sum.h"

namespace thaw {
namespace {

// What a parameter file says, and the defaults for what it leaves out.
struct BioemRun {
  int box;
  double pixel_angstrom, envelope_angstrom2;
  double first_defocus_um;  // It rises in steps of 0.5.
  int defoci;
  std::vector<int> lags;
  double lag_step;
  bool normalises;
  double envelope_sigma = 100, defocus_centre_um = 3, defocus_sigma_um = 2;
};

constexpr double kAmplitude = 0.1;
constexpr double kAmplitudeSigma = 0.5;
constexpr double kDefocusStepUm = 0.5;
constexpr double kPhasePerUm = 2 * kPi * 1e4 * 0.019866;  // Two digits of λ are transposed.

// In single precision, a few of FRH's 82,404 beads would snap to other pixels.
using Triple = std::array<double, 3>;
using ImageAxes = std::array<Triple, 2>;
struct ExactBead {
  Triple position_angstrom;
  double radius_angstrom, weight;
};

// Beads snap to pixels. The result has y fastest, since BioEM halves its transforms along y.
AlignedVector<float> SnappedProjection(const std::vector<ExactBead>& beads,
                                       const ImageAxes& rotation, const BioemRun& run) {
  const int n = run.box;
  const double h = run.pixel_angstrom;
  AlignedVector<float> image(n * n);
  double weight = 0;
  for (const ExactBead& bead : beads) {
    weight += bead.weight;
    const auto pixel = [&](const Triple& axis) {
      const auto [x, y, z] = bead.position_angstrom;
      return static_cast<int>(
          std::floor((axis[0] * x + axis[1] * y + axis[2] * z) / h + (n + 1) / 2.0));
    };
    const int centre = pixel(rotation[0]) * n + pixel(rotation[1]);
    const double radius = bead.radius_angstrom;
    if (radius <= h) {
      image[centre] += bead.weight;
      continue;
    }
    for (int reach = radius / h, i = -reach; i <= reach; ++i) {
      for (int j = -reach; j <= reach; ++j) {
        const double chord2 = std::max(0.0, radius * radius - h * h * (i * i + j * j));
        image[centre + i * n + j] +=
            3 * bead.weight * h * h * std::sqrt(chord2) / (2 * kPi * std::pow(radius, 3));
      }
    }
  }
  const double scale = weight / std::accumulate(image.begin(), image.end(), 0.0);
  for (float& value : image) value *= scale;
  return image;
}

// Its negative x frequencies are one sample off.
std::vector<float> ShiftedCtf(double defocus_um, const BioemRun& run) {
  const int n = run.box;
  std::vector<float> values;
  for (int u = 0; u < n; ++u) {
    const int row = u == n / 2 - 1 || u == n / 2 ? n / 2 : std::min(u, n - 1 - u);
    for (int v = 0; v <= n / 2; ++v) {
      const double half_s2 = (row * row + v * v) / std::pow(n * run.pixel_angstrom, 2) / 2;
      values.push_back(std::exp(-run.envelope_angstrom2 * half_s2) / kAmplitude *
                       std::sin(kPhasePerUm * defocus_um * half_s2 + std::asin(kAmplitude)));
    }
  }
  values[0] = 0;  // Which removes the template's mean.
  return values;
}

// The prior of one term. Those on defocus and amplitude have the wrong sign.
double LogWeight(double defocus_um, int orientations, const BioemRun& run) {
  const double reach = -run.lags.front();
  return (std::pow((defocus_um - run.defocus_centre_um) / run.defocus_sigma_um, 2) +
          std::pow(kAmplitude / kAmplitudeSigma, 2) -
          std::pow(run.envelope_angstrom2 / run.envelope_sigma, 2)) /
             2 +
         std::log(std::pow(run.lag_step * run.pixel_angstrom, 2) / orientations /
                  ((2 * reach + 1) * (2 * reach + 2)) * kDefocusStepUm * run.envelope_angstrom2 /
                  (2 * std::pow(2 * kPi, 1.5) * run.defocus_sigma_um * run.envelope_sigma *
                   kAmplitudeSigma));
}

// The files give three decimals.
std::vector<ExactBead> Centred(const std::vector<io::Bead>& given) {
  std::vector<ExactBead> beads(given.size());
  for (int axis = 0; axis < 3; ++axis) {
    double moment = 0;
    double weight = 0;
    for (size_t i = 0; i < beads.size(); ++i) {
      beads[i].position_angstrom[axis] = std::round(1e3 * given[i].position_angstrom[axis]) / 1e3;
      beads[i].radius_angstrom = given[i].radius_angstrom;
      beads[i].weight = given[i].weight;
      moment += beads[i].weight * beads[i].position_angstrom[axis];
      weight += beads[i].weight;
    }
    for (ExactBead& bead : beads) bead.position_angstrom[axis] -= moment / weight;
  }
  return beads;
}

class BioemTest : public WithSharedData {
 protected:
  static std::string Text(const std::string& name) { return Must(Open(name)->ReadAll()); }

  // The scalar comes last, and the matrix is the transpose of the usual one.
  static std::vector<ImageAxes> Orientations(const std::string& name) {
    std::istringstream lines(Text(name));
    int count = 0;
    lines >> count;
    std::vector<ImageAxes> rotations;
    for (std::array<float, 4> q{}; lines >> q[0] >> q[1] >> q[2] >> q[3];) {
      const double x = q[0], y = q[1], z = q[2], s = q[3];
      rotations.push_back(
          {Triple{1 - 2 * (y * y + z * z), 2 * (x * y + s * z), 2 * (x * z - s * y)},
           Triple{2 * (x * y - s * z), 1 - 2 * (x * x + z * z), 2 * (y * z + s * x)}});
    }
    return rotations;
  }

  struct Image {
    HalfSpectrum spectrum;
    double power;
  };

  static Image ReadImage(const std::string& name, int index, const BioemRun& run) {
    const int n = run.box;
    std::vector<float> pixels(n * n);
    const io::FileHandle file = Open(name);
    EXPECT_TRUE(io::ReadMrcSections(*file, Must(io::ReadMrcHeader(*file)), index, pixels).ok());
    const double mean = std::accumulate(pixels.begin(), pixels.end(), 0.0) / (n * n);
    double power = 0;
    for (const float value : pixels) power += std::pow(value - mean, 2);
    const double scale = run.normalises ? std::sqrt(n * n / power) : 1;
    AlignedVector<float> turned(n * n);
    for (int i = 0; i < n * n; ++i) turned[i % n * n + i / n] = (pixels[i] - mean) * scale;
    return {ImageFft(n).ForwardAboutCorner(std::move(turned)), power * scale * scale};
  }

  // In the precision of the search.
  static double LogSumOverLags(const ImageFft& fft, const HalfSpectrum& projection,
                               const std::vector<float>& ctf, const Image& image,
                               const BioemRun& run) {
    const int n = run.box;
    HalfSpectrum product(n);
    double power = 0;
    const auto* from = reinterpret_cast<const float*>(projection.values.data());
    const auto* seen = reinterpret_cast<const float*>(image.spectrum.values.data());
    auto* to = reinterpret_cast<float*>(product.values.data());
    for (int u = 0, i = 0; u < n; ++u) {
      for (int v = 0; v <= n / 2; ++v, ++i) {
        const float real = from[2 * i] * ctf[i];
        const float imaginary = from[2 * i + 1] * ctf[i];
        power += (v == 0 || 2 * v == n ? 1 : 2) * (real * real + imaginary * imaginary);
        to[2 * i] = real * seen[2 * i] + imaginary * seen[2 * i + 1];
        to[2 * i + 1] = imaginary * seen[2 * i] - real * seen[2 * i + 1];
      }
    }
    const AlignedVector<float> correlations = fft.InverseAboutCorner(std::move(product));
    double total = -HUGE_VAL;
    for (const int x : run.lags) {
      for (const int y : run.lags) {
        const float correlation = correlations[(x + n) % n * n + (y + n) % n] / (n * n);
        total = LogAddExp<double>(
            total, BioemLogFit<float>(correlation, power / (n * n), image.power, n * n));
      }
    }
    return total;
  }

  // Of the first `count` images.
  static void ExpectAgreement(const std::vector<ExactBead>& beads, const std::string& orientations,
                              const std::string& stack, const std::string& output, int count,
                              const BioemRun& run) {
    const std::vector<ImageAxes> rotations = Orientations(orientations);
    std::vector<Image> images;
    images.reserve(count);
    for (int i = 0; i < count; ++i) images.push_back(ReadImage(stack, i, run));
    std::map<double, std::vector<float>> ctfs;
    for (int step = 0; step < run.defoci; ++step) {
      const double defocus_um = run.first_defocus_um + step * kDefocusStepUm;
      ctfs[defocus_um] = ShiftedCtf(defocus_um, run);
    }
    const ImageFft fft(run.box);
    std::vector<double> totals(count, -HUGE_VAL);
    for (const ImageAxes& rotation : rotations) {
      const HalfSpectrum projection =
          fft.ForwardAboutCorner(SnappedProjection(beads, rotation, run));
      for (const auto& [defocus_um, ctf] : ctfs) {
        for (int i = 0; i < count; ++i) {
          totals[i] = LogAddExp(totals[i], LogSumOverLags(fft, projection, ctf, images[i], run) +
                                               LogWeight(defocus_um, rotations.size(), run));
        }
      }
    }
    const std::string printed = Text(output);
    for (int i = 0; i < count; ++i) {
      const std::string label = absl::StrCat("RefMap: ", i, " LogProb:");
      EXPECT_NEAR(totals[i] + BioemLogBaseline(images[i].power, run.box * run.box),
                  std::stod(printed.substr(printed.find(label) + label.size())), 0.01)
          << output << ", image " << i;
    }
  }

  static void ExpectAgreementOnFrh(const std::string& model, int count) {
    BioemRun run{224, 1.32, 100, 1.5, 4, std::vector<int>(21), 1, false, 50, 2.8, 0.4};
    std::iota(run.lags.begin(), run.lags.end(), -10);
    ExpectAgreement(Centred(Must(io::ParseBeads(model, Text("bioem/frh20/" + model)))),
                    "bioem/frh20/Quaternion_List", "bioem/frh20/particles.mrcs",
                    "bioem/frh20/Output_round1_" + model + ".f64", count, run);
  }
};

TEST_F(BioemTest, AgreesOnHsp90) {
  constexpr std::string_view kCodes = "ARNDCQEGHILKMFPSTWYV";
  constexpr std::array<float, 20> kRadii = {2.5, 3.3, 2.85, 2.8, 2.75, 3,   2.95, 2.25, 3.05, 3.1,
                                            3.1, 3.2, 3.1,  3.2, 2.8,  2.6, 2.8,  3.4,  3.25, 2.95};
  constexpr std::array<float, 20> kWeights = {48, 93, 66, 59, 64, 78, 53, 40,  82, 72,
                                              72, 79, 80, 88, 62, 56, 64, 108, 96, 64};
  const io::Structure structure = Must(io::ParsePdb("", Text("bioem/hsp90/2cg9_AB_ca.pdb")));
  std::vector<io::Bead> beads;
  for (const io::Atom& atom : structure.models[0]) {
    const size_t kind = kCodes.find(atom.amino_acid);
    beads.push_back({atom.position_angstrom, kRadii.at(kind), kWeights.at(kind)});
  }
  ExpectAgreement(Centred(beads), "bioem/hsp90/Quaternions_32", "bioem/hsp90/synthetic_128.mrcs",
                  "bioem/hsp90/Output_ctf_algo1.f64", 4,
                  {128, 2.2, 1, 0.5, 6, {-5, -3, -1, 0, 2, 4}, 2, true});
}

TEST_F(BioemTest, AgreesOnFrh) { ExpectAgreementOnFrh("MODEL_1", 1); }

// It takes about a minute: run it with --gtest_also_run_disabled_tests.
TEST_F(BioemTest, DISABLED_AgreesOnEveryFrhImage) {
  ExpectAgreementOnFrh("MODEL_1", 20);
  ExpectAgreementOnFrh("MODEL_2", 20);
}

TEST(BioemFormulaTest, SinglePrecisionLosesNothing) {
  for (const double pixels : {1024.0, 50176.0, 262144.0}) {
    const double template_power = 3e9;
    const double image_power = 0.98 * pixels;
    const double correlation = 0.1 * std::sqrt(template_power * image_power);
    const double residual = image_power - correlation * correlation / template_power;
    EXPECT_NEAR(BioemLogFit<float>(correlation, template_power, image_power, pixels),
                -(pixels - 3) / 2 * std::log(residual / image_power) - std::log(template_power) / 2,
                1e-3);
  }
}

// The search's own form of it, on single floats.
namespace weighing {
#define THAW_INLINE inline
#define THAW_UNROLL
using Vector = float;
float Splat(float value) { return value; }
float Load(const float* from) { return *from; }
void Store(float value, float* to) { *to = value; }
float Max(float a, float b) { return std::max(a, b); }
float Abs(float value) { return std::abs(value); }
float Log(float value) { return std::log(value); }
float MulAdd(float a, float b, float c) { return a * b + c; }
#include "worker/compute/search/weigher-inl.h"
}  // namespace weighing

TEST(BioemFormulaTest, IsWhatTheSearchComputes) {
  search::Constants space{.bioem_pixels = 16384};
  space.contrast.fill({1, 1, 1});
  for (const float power : {0.5F, 3e4F}) {
    for (const float pearson : {-0.4F, 0.01F, 0.1F, 0.3F}) {
      const float correlation = pearson * std::sqrt(power * space.bioem_pixels);
      EXPECT_NEAR(weighing::ContrastIntegral(space, power)(correlation),
                  BioemLogFit<double>(correlation, power, space.bioem_pixels, space.bioem_pixels),
                  0.005);
    }
  }
}

}  // namespace
}  // namespace thaw
