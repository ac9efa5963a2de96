#include <algorithm>
#include <cmath>
#include <numeric>

#include "absl/strings/str_format.h"
#include "proto/models.pb.h"
#include "proto/refine.pb.h"
#include "tests/support/blob_scene.h"
#include "tests/support/devices.h"
#include "tests/support/files.h"
#include "tests/support/local_job.h"
#include "tests/worker/stages/refine/columns.h"
#include "worker/compute/fft.h"
#include "worker/imaging/local_resolution.h"
#include "worker/imaging/map_filters.h"
#include "worker/io/mrc.h"
#include "worker/stages/alignment/sites.h"
#include "worker/stages/classify/classify.h"
#include "worker/stages/models/model_set.h"
#include "worker/stages/reconstruct/reconstruct.h"
#include "worker/stages/refine/refine.h"

namespace thaw {
namespace {

constexpr double kVesicleRadius = 120, kHeight = 30;

bool IsRightSideOut(int row) { return row % 3 > 0; }

// From where the pose sends the map's z axis, without the product's formulas.
alignment::Site SiteOf(const likelihood::Particle& particle) {
  const float side = IsRightSideOut(particle.row) ? 1 : -1;
  const Vector3 outward = RotationOf(*particle.pose) * Vector3{0, 0, side};
  return {kVesicleRadius, (kVesicleRadius + side * kHeight) * std::hypot(outward.x, outward.y),
          Degrees(std::atan2(outward.y, outward.x))};
}

// A table without poses. The twins are the images negated, so that their map can be told apart.
LocalJobSettings FilesOf(const BlobScene& scene, const std::vector<likelihood::Particle>& particles,
                         bool on_vesicles) {
  std::string star =
      "data_optics\nloop_\n_rlnOpticsGroup\n_rlnVoltage\n_rlnSphericalAberration\n"
      "_rlnAmplitudeContrast\n_rlnImagePixelSize\n1 300 2.7 0.1 4\ndata_particles\nloop_\n"
      "_rlnImageName\n_rlnOpticsGroup\n_rlnDefocusU\n_rlnDefocusV\n";
  if (on_vesicles) {
    star +=
        "_thawVesicleRadius\n_thawVesicleDistance\n_thawVesicleNormal\n_thawUnsubtractedImage\n";
  }
  std::vector<float> images;
  for (const likelihood::Particle& one : particles) {
    images.insert(images.end(), one.image.begin(), one.image.end());
    absl::StrAppendFormat(&star, "%d@p.mrcs 1 %f %f", one.row + 1, one.ctf.defocus_u_angstrom,
                          one.ctf.defocus_v_angstrom);
    const auto [radius, distance, normal] = SiteOf(one);
    star += on_vesicles ? absl::StrFormat(" %g %f %f %d@twins.mrcs\n", radius, distance, normal,
                                          one.row + 1)
                        : "\n";
  }
  const int box = scene.settings.box_pixels;
  LocalJobSettings settings{{{"p.star", star},
                             {"p.mrcs", io::EncodeMrcStack(images, box, 4)},
                             {"start.mrc", io::EncodeMrcMap(scene.molecules[0].Map(28, 3))}}};
  for (float& value : images) value = -value;
  settings.files["twins.mrcs"] = io::EncodeMrcStack(images, box, 4);
  return settings;
}

template <typename Options>
absl::StatusOr<LocalJobResult> RunOn(const std::string& kind, Options options,
                                     const LocalJobSettings& settings) {
  Registry registry;
  reconstruct::RegisterReconstruct(registry);
  classify::RegisterClassify(registry);
  refine::RegisterRefine(registry);
  options.mutable_particle_input()->set_particles("p.star");
  return RunLocalJob(registry, kind, options, settings);
}

Volume MapOf(const LocalJobResult& result, const std::string& name) {
  return Must(io::ReadMrcMap(InMemory(result.files.at(name))));
}

RefineOptions FromReference(int iterations) {
  RefineOptions options;
  options.set_reference("start.mrc");
  options.set_start_angstrom(24);
  options.set_iterations(iterations);
  return options;
}

TEST(SitesTest, PlacesTellTheHeightAndThePriorHoldsTheTruePose) {
  const std::vector<likelihood::Particle> particles = BlobScene().Particles(300);
  std::vector<alignment::Site> sites(particles.size());
  std::ranges::transform(particles, sites.begin(), SiteOf);
  const alignment::Seating seating = alignment::FitSeating(sites);
  EXPECT_NEAR(seating.height_angstrom, kHeight, 10);
  EXPECT_NEAR(seating.right_side_out_share, 2.0 / 3, 0.15);
  double log_gain = 0;
  for (const likelihood::Particle& one : particles) {
    const Pose& pose = *one.pose;
    log_gain += AxisPrior(ModesOf(sites[one.row], seating), 0)
                    .LogDensity(Radians(pose.tilt_degrees), Radians(pose.psi_degrees));
    const double height = HeightOfPick(sites[one.row], pose);
    EXPECT_TRUE(std::isnan(height) || std::abs(height - kHeight) < 0.01) << height;
  }
  EXPECT_GT(log_gain / particles.size(), 2);
}

TEST(RefineTest, FindsThePosesAndDetailThatTheReferenceLacks) {
  BlobScene scene{.molecules = {Blobby::WithArm(0)}, .signal_to_noise = -11, .noise_colour = 2};
  const std::vector<likelihood::Particle> particles = scene.Particles(200);
  LocalJobSettings files = FilesOf(scene, particles, /*on_vesicles=*/false);
  const LocalJobResult result = Must(RunOn("refine", FromReference(5), files));
  const std::vector<double> fsc =
      ShellCorrelation(MapOf(result, "map.mrc"), scene.molecules[0].Map(24, 4));
  EXPECT_GT(fsc[3], 0.9);
  EXPECT_GT(fsc[7], 0.6);

  const std::string& star = result.files.at("poses.star");
  const std::vector<double> rot = StarColumn(star, "rlnAngleRot"),
                            tilt = StarColumn(star, "rlnAngleTilt"),
                            psi = StarColumn(star, "rlnAnglePsi");
  const int near = std::ranges::count_if(particles, [&](const likelihood::Particle& one) {
    const Rotation a = RotationOf(*one.pose),
                   b = RotationOf({rot[one.row], tilt[one.row], psi[one.row]});
    return Dot(a.x, b.x) + Dot(a.y, b.y) + Dot(a.z, b.z) > 1 + 2 * std::cos(Radians(30));
  });
  EXPECT_GT(near, 90);  // Chance would give two.
  EXPECT_NE(result.summary.at("refine").find("dark"), std::string::npos);
}

TEST(RefineTest, NoiseAloneGivesNoResolutionAndWorkersDoNotMatter) {
  const BlobScene scene{.signal_to_noise = 1e-3};
  LocalJobSettings files = FilesOf(scene, scene.Particles(60), /*on_vesicles=*/false);
  const LocalJobResult result = Must(RunOn("refine", FromReference(3), files));
  const std::vector<double> fsc =
      ShellCorrelation(MapOf(result, "half1.mrc"), MapOf(result, "half2.mrc"));
  EXPECT_LT(std::abs(std::reduce(fsc.begin() + 7, fsc.begin() + 11)) / 4, 0.1);
  files.keep_prepared = false;
  EXPECT_TRUE(Must(RunOn("refine", FromReference(3), files)).files == result.files);
}

TEST(RefineTest, VesiclesNeedNoReferenceAndTellTheSideAndTheTwinsAreRestored) {
  const Blobby quarter{{{4, 0, -14}, {5, 3, -6}, {13, 0, 6}, {12, 7, 10}, {18, 4, 9}}};
  const BlobScene scene{.molecules = {quarter.WithFold(4)}, .signal_to_noise = 12};
  RefineOptions options;
  options.set_symmetry("C4");
  options.set_iterations(8);
  const LocalJobResult result =
      Must(RunOn("refine", options, FilesOf(scene, scene.Particles(150), /*on_vesicles=*/true)));
  const std::vector<double> sides = StarColumn(result.files.at("poses.star"), "thawRightSideOut");
  int right = 0;
  for (int row = 0; row < 150; ++row) right += (sides[row] > 0.5) == IsRightSideOut(row);
  EXPECT_GT(right, 135);
  EXPECT_LT(ShellCorrelation(MapOf(result, "restored.mrc"), MapOf(result, "map.mrc"))[4], -0.95);
}

TEST(RefineTest, RefusesWhatCannotWork) {
  const BlobScene scene;
  LocalJobSettings files = FilesOf(scene, scene.Particles(40), /*on_vesicles=*/true);
  const auto refused = [&](const RefineOptions& options, const std::string& words) {
    const std::string message = Refusal(RunOn("refine", options, files));
    EXPECT_NE(message.find(words), std::string::npos) << message;
  };
  RefineOptions options;
  options.set_ignore_vesicles(true);
  refused(options, "give --reference");
  options = FromReference(1);
  options.set_symmetry("D2");
  refused(options, "two unlike ends");
  options.set_symmetry("C4");
  refused(options, "start.mrc: the model does not have C4 symmetry");
  options.set_start_angstrom(8);
  refused(options, "--start-resolution must be from 12 A");
  files.files["p.star"] = Replaced(files.files["p.star"], "40@twins", "41@twins");
  refused({}, "row 40 (line 58): twins.mrcs has no image 41");
  files.files["p.star"] = Replaced(files.files["p.star"], " 120 ", " wide ");
  refused({}, "thawVesicleRadius cannot be");
}

class ClassifyTest : public testing::TestWithParam<NamedDevice> {};

// Rods of unequal beads, and triangles, all lying in the image's plane. The rods are picked off
// centre.
TEST_P(ClassifyTest, SeparatesTwoShapesAndAlignsAndCentresThem) {
  const std::array<Blobby, 2> shapes = {
      Blobby{{{-18, 0, 0}, {0, 0, 0}, {14, 0, 0}, {16, 5, 0}}}.Moved({0, 7, 0}),
      Blobby{{{-12, -9, 0}, {12, -9, 0}, {0, 14, 0}, {0, 14, 0}}}};
  const BlobScene scene{.signal_to_noise = 1e-3};
  std::vector<likelihood::Particle> particles = scene.Particles(60);
  const ImageFft fft(24);
  for (likelihood::Particle& one : particles) {
    Pose& pose = *one.pose;
    const Rotation a = RotationOf({0, 0, pose.psi_degrees});
    const CtfFunction ctf(one.ctf);
    HalfSpectrum spectrum(24);
    for (int i = 0; i < 23 * 12; ++i) {
      const int x = i % 12, y = i / 12 - 11;
      const float kx = x / 96.0F, ky = y / 96.0F;
      spectrum(x, y) =
          shapes[one.row % 2].Transform(a.x * kx + a.y * ky) * (6.0 * ctf(kx, ky)) *
          std::polar(1.0, 2 * kPi * (kx * pose.origin_x_angstrom + ky * pose.origin_y_angstrom));
    }
    const std::vector<float> signal = fft.Inverse(spectrum);
    for (size_t i = 0; i < signal.size(); ++i) one.image[i] += signal[i] / (one.row % 4 + 1);
  }
  LocalJobSettings files = FilesOf(scene, particles, /*on_vesicles=*/false);
  files.device = GetParam().device;
  ClassifyOptions options;
  options.set_classes(2);
  options.set_iterations(10);
  const std::string star = Must(RunOn("classify", options, files)).files.at("particles.star");
  const std::vector<double> classes = StarColumn(star, "rlnClassNumber");
  const std::vector<double> psi = StarColumn(star, "rlnAnglePsi");
  int together = 0;
  std::complex<double> agreement, centre;
  const std::vector<double> x = StarColumn(star, "rlnOriginXAngst"),
                            y = StarColumn(star, "rlnOriginYAngst");
  for (const likelihood::Particle& one : particles) {
    together += (classes[one.row] == 1) == (one.row % 2 == 0);
    if (one.row % 2 != 0) continue;
    const Pose& pose = *one.pose;
    agreement += std::polar(1.0 / 30, Radians(psi[one.row] - pose.psi_degrees));
    centre +=
        std::complex(pose.origin_x_angstrom - x[one.row], pose.origin_y_angstrom - y[one.row]) *
        std::polar(1.0 / 30, Radians(pose.psi_degrees));
  }
  EXPECT_GE(std::abs(together - 30), 28);
  EXPECT_GT(std::abs(agreement), 0.9);
  EXPECT_LT(std::abs(centre - std::complex(3.0, 8.25)), 3.5)
      << centre;  // The rod's centre of mass.
  EXPECT_EQ(star.find("rlnAngleRot"), std::string::npos);
  options.set_classes(11);
  EXPECT_EQ(Refusal(RunOn("classify", options, files)),
            "p.star: its 60 particles allow at most 10 classes");
}

INSTANTIATE_TEST_SUITE_P(Devices, ClassifyTest, testing::ValuesIn(AllDevices()),
                         testing::PrintToStringParamName());

TEST(LocalResolutionTest, IsFinerWhereTheHalvesShareMoreDetail) {
  std::mt19937 random(1);
  const auto noise = [&] {
    Volume map{32, 2, std::vector<float>(32 * 32 * 32)};
    for (float& value : map.values) value = std::normal_distribution<float>()(random);
    return map;
  };
  const Volume source = noise();
  const Volume coarse = FilteredByShell(source, std::vector(6, 2.0F));
  const Volume fine = FilteredByShell(source, std::vector(12, 2.0F));
  std::array<Volume, 2> halves = {noise(), noise()};
  for (Volume& half : halves) {
    for (int i = 0; i < 32 * 32 * 32; ++i)
      half.values[i] += (i < 16 * 32 * 32 ? coarse : fine).values[i];
  }
  const Volume local = LocalResolution(halves[0], halves[1], 5);
  EXPECT_NEAR(64 / local.values[(8 * 32 + 16) * 32 + 16], 5.5, 1.5);
  EXPECT_NEAR(64 / local.values[(24 * 32 + 16) * 32 + 16], 11.5, 1.5);
}

// Outputs the first model's mass below and above its centre.
absl::Status WeighEnds(const ModelOptions& options, TaskContext& context) {
  THAW_ASSIGN_OR_RETURN(const auto set, models::SurveyModels(options, context.inputs(), {48, 2}));
  THAW_ASSIGN_OR_RETURN(const Volume map, models::OpenModels(context.inputs(), set)(0));
  const auto middle = map.values.begin() + map.size / 2 * map.size * map.size;
  context.Conclude(absl::StrCat(std::reduce(map.values.begin(), middle) /
                                std::reduce(middle, map.values.end())));
  return absl::OkStatus();
}

TEST(MembraneTest, AModelLosesTheLipidsShareOfItsMassOnlyWithinTheBilayer) {
  Registry registry;
  registry.Add({.name = "weigh"}, WeighEnds);
  const LocalJobSettings files{
      {{"ends.mrc", io::EncodeMrcMap(Blobby{{{0, 0, -30}, {0, 0, 30}}}.Map(45, 2))},
       {"ends.txt", "5 0 200 3 10\n5 0 260 3 10\n"}}};
  // In each, the lower end is 15 Å above the bilayer's middle, where lipid has about 1.8 V.
  for (const auto& [name, z] : {std::pair{"ends.mrc", -45}, {"ends.txt", 185}}) {
    ModelOptions options;
    options.add_models(name);
    options.set_membrane_z_angstrom(z);
    EXPECT_NEAR(std::stod(Must(RunLocalJob(registry, "weigh", options, files)).findings[0]),
                1 - 1.8 / 3, 0.03)
        << name;
  }
}

}  // namespace
}  // namespace thaw
