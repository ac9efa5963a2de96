#include "worker/stages/landscape/landscape.h"

#include <cmath>

#include "absl/strings/str_format.h"
#include "absl/strings/str_split.h"
#include "gmock/gmock.h"
#include "proto/landscape.pb.h"
#include "tests/support/files.h"
#include "tests/support/local_job.h"
#include "worker/io/landscape_index.h"
#include "worker/io/mrc.h"
#include "worker/io/npy.h"
#include "worker/stages/landscape/clustering.h"
#include "worker/stages/landscape/neighbours.h"
#include "worker/stages/landscape/paths.h"
#include "worker/stages/reconstruct/volumes.h"
#include "worker/stages/sampling/random.h"

namespace thaw::landscape {
namespace {

using sampling::Random;
using testing::HasSubstr;

struct Job {
  void Add(const std::string& name, const std::vector<double>& values,
           const std::vector<int64_t>& shape) {
    settings.files[name] = io::EncodeNpy(values, shape);
    if (!options.has_coordinates()) options.set_coordinates(name);
  }
  absl::StatusOr<LocalJobResult> Run() const {
    Registry registry;
    RegisterLandscape(registry);
    reconstruct::RegisterVolumes(registry);
    return RunLocalJob(registry, "landscape", options, settings);
  }

  LandscapeOptions options;
  LocalJobSettings settings;
};

// A CSV file's column of numbers.
std::vector<double> Column(const std::string& csv, const std::string& name) {
  const std::vector<std::string> lines = absl::StrSplit(csv, '\n', absl::SkipEmpty());
  const std::vector<std::string> header = absl::StrSplit(lines[0], ',');
  const size_t column = std::ranges::find(header, name) - header.begin();
  std::vector<double> values(lines.size() - 1);
  for (size_t row = 0; row < values.size(); ++row) {
    values[row] =
        std::stod(std::vector<std::string>(absl::StrSplit(lines[row + 1], ',')).at(column));
  }
  return values;
}

std::vector<double> Labels(const LocalJobResult& result) {
  return Must(io::ReadNpy(*io::FileFromString("", result.files.at("labels.npy")))).values;
}

double Rise(const std::vector<double>& energy) {
  return std::ranges::max(energy) - (energy.front() + energy.back()) / 2;
}

// Two wells on the unit circle, 3 kT below the arc between them, with errors of about 0.3 whose
// components have this correlation.
Job Arc(int count, double correlation) {
  Random random(1, 0);
  std::vector<double> points;
  std::vector<double> covariances;
  while (std::ssize(points) < 2 * count) {
    const double s = random.Uniform(-1.6, 1.6);
    if (random.Uniform() > std::exp(-3 * std::pow(s * s - 1, 2))) continue;
    const double radius = 1 + 0.1 * random.Normal();
    const double error = random.Uniform(0.22, 0.38);
    const double x = random.Normal();
    const double y = correlation * x + std::sqrt(1 - correlation * correlation) * random.Normal();
    points.insert(points.end(),
                  {radius * std::sin(1.2 * s) + error * x, radius * std::cos(1.2 * s) + error * y});
    for (const double entry : {1.0, correlation, correlation, 1.0})
      covariances.push_back(entry * error * error);
  }
  Job job;
  job.Add("z.npy", points, {count, 2});
  job.Add("errors.npy", covariances, {count, 2, 2});
  job.options.set_covariances("errors.npy");
  job.options.set_clusters(4);
  return job;
}

TEST(Landscape, FollowsACurvedRidgeAndRestoresItsBarrier) {
  for (const double correlation : {0.0, 0.5}) {
    const LocalJobResult result = Must(Arc(20000, correlation).Run());
    const std::string& csv = result.files.at("paths.csv");
    const std::vector<double> x = Column(csv, "z1");
    const std::vector<double> y = Column(csv, "z2");
    ASSERT_EQ(x.size(), 200);
    for (size_t j = 0; j < x.size(); ++j) EXPECT_NEAR(std::hypot(x[j], y[j]), 1, 0.1);
    for (const size_t end : {0, 199}) EXPECT_NEAR(std::abs(std::atan2(x[end], y[end])), 1.2, 0.1);
    EXPECT_NEAR(Rise(Column(csv, "free_energy")), 3, 0.6);
    EXPECT_LT(Rise(Column(csv, "raw_free_energy")), 2.3);
  }
}

TEST(Landscape, FindsOnePeakInOneState) {
  Random random(1, 0);
  std::vector<double> points(3 * 3000);
  for (double& value : points) value = random.Normal();
  Job job;
  job.Add("z.npy", points, {3000, 3});
  job.Add("errors.npy", {0.5}, {1});
  job.options.set_covariances("errors.npy");
  job.options.set_clusters(2);
  const LocalJobResult result = Must(job.Run());
  EXPECT_THAT(Column(result.files.at("peaks.csv"), "z1"),
              testing::ElementsAre(testing::DoubleNear(0, 0.4)));
  EXPECT_THAT(result.files.at("paths.csv"), HasSubstr("centre_01-centre_02,199,"));
}

TEST(Landscape, JoinsEveryPairOfTwoGroups) {
  Job job = Arc(2000, 0);
  for (const int from : {1, 2}) job.options.add_from(from);
  for (const int to : {2, 4}) job.options.add_to(to);
  const LocalJobResult result = Must(job.Run());
  const std::vector<double> x = Column(result.files.at("paths.csv"), "z1");
  const std::vector<double> centres = Column(result.files.at("centres.csv"), "z1");
  ASSERT_EQ(x.size(), 600);
  EXPECT_EQ(x[200], centres[0]);
  EXPECT_EQ(x[399], centres[3]);
  job.options.add_to(5);
  EXPECT_THAT(Refusal(job.Run()), HasSubstr("no centre 5"));
}

TEST(Landscape, DropsTheLeastCertainByTheirWorstDirection) {
  Random random(1, 0);
  std::vector<double> points;
  std::vector<double> precisions;
  for (int i = 0; i < 101; ++i) {
    points.insert(points.end(), {i == 100 ? NAN : random.Normal(), random.Normal(), 1e6 * i});
    precisions.insert(precisions.end(), {1000.0 * (i + 1), 0, 0, 0, 200.0 - i, 0, 0, 0, 1e-3});
  }
  Job job;
  job.Add("run/coordinates.npy", points, {101, 3});
  job.Add("run/unbiased_coordinates.npy", points, {101, 3});
  job.Add("run/precisions.npy", precisions, {101, 3, 3});
  job.Add("run/signal.npy", {1, 1, 0}, {3});
  const LocalJobResult result = Must(job.Run());
  const std::vector<double> labels = Labels(result);
  for (int i = 0; i < 101; ++i) EXPECT_EQ(std::isnan(labels[i]), i >= 90) << i;
  EXPECT_THAT(result.summary.at("landscape"), testing::ContainsRegex("\"dimensions\": ?2"));
}

TEST(Landscape, DropsAManifoldsJunkAndFavoursNoState) {
  constexpr int kCount = 110;
  Random random(1, 0);
  std::vector<double> z(kCount), precisions(kCount), uncertainty(kCount), junk(kCount);
  for (int i = 0; i < kCount; ++i) {
    z[i] = i % 2 + 0.1 * random.Normal();
    precisions[i] = 100 + 200 * (i % 2) - 0.1 * i;
    uncertainty[i] = i;
    junk[i] = i < 10;
  }
  Job job;
  job.Add("coordinates.npy", z, {kCount, 1});
  job.Add("unbiased_coordinates.npy", z, {kCount, 1});
  job.Add("precisions.npy", precisions, {kCount, 1, 1});
  job.Add("uncertainty.npy", uncertainty, {kCount});
  job.Add("junk.npy", junk, {kCount});
  const std::vector<double> labels = Labels(Must(job.Run()));
  for (int i = 0; i < kCount; ++i) EXPECT_EQ(std::isnan(labels[i]), i < 10 || i >= 100) << i;
}

TEST(Landscape, NodesAreTheLinearModelEvenlySpacedBeyondBothWells) {
  constexpr int kCount = 2000;
  Random random(1, 0);
  std::vector<double> z(kCount);
  for (int i = 0; i < kCount; ++i) z[i] = (i % 3 == 0 ? 1 : -1) + 0.3 * random.Normal();
  Job job;
  job.options.set_nodes(20);
  job.Add("coordinates.npy", z, {kCount, 1});
  EXPECT_FALSE(Must(job.Run()).files.contains("nodes.csv"));

  job.Add("unbiased_coordinates.npy", z, {kCount, 1});
  job.Add("precisions.npy", std::vector<double>(kCount, 100), {kCount, 1, 1});
  job.Add("signal.npy", {1}, {1});
  job.settings.files["mean.mrc"] = io::EncodeMrcMap({2, 4, std::vector<float>(8, 5)});
  io::SetMrcLabels(std::array<std::string, 1>{"made from"}, job.settings.files["mean.mrc"]);
  job.settings.files["eigenvolumes/01.mrc"] = io::EncodeMrcMap({2, 4, std::vector<float>(8, 2)});
  const LocalJobResult result = Must(job.Run());
  const std::vector<double> nodes = Column(result.files.at("nodes.csv"), "z1");
  ASSERT_EQ(nodes.size(), 20);
  EXPECT_NEAR(nodes[0], -2, 0.2);  // The 2% quantile, less 15% of the span.
  EXPECT_NEAR(nodes[19], 1.9, 0.2);
  EXPECT_NEAR(nodes[7], nodes[0] + 7 * (nodes[19] - nodes[0]) / 19, 1e-3);
  const io::FileHandle map = InMemory(result.files.at("nodes/07.mrc"));
  EXPECT_NEAR(Must(io::ReadMrcMap(map)).values[3], 5 + 2 * nodes[7], 1e-3);
  EXPECT_THAT(Must(io::ReadMrcLabels(map)), testing::ElementsAre("made from"));

  // Coordinates that are noise have a tiny variance, and their unbiased form a huge one.
  job.Add("signal.npy", {0}, {1});
  for (double& value : z) value = 30 * random.Normal();
  job.Add("unbiased_coordinates.npy", z, {kCount, 1});
  job.Add("precisions.npy", std::vector<double>(kCount, 1.0 / 900), {kCount, 1, 1});
  EXPECT_THAT(Column(Must(job.Run()).files.at("nodes.csv"), "z1"),
              testing::Each(testing::DoubleNear(0, 2)));
}

TEST(Landscape, NodesFollowACurveThroughItsNoise) {
  constexpr int kCount = 3000;
  Random random(2, 0);
  std::vector<double> z, precisions;
  for (int i = 0; i < kCount; ++i) {
    const double angle = (i % 3 == 0 ? 0.7 : -0.7) + 0.4 * random.Normal();
    z.insert(z.end(),
             {std::sin(angle) + 0.15 * random.Normal(), std::cos(angle) + 0.15 * random.Normal()});
    precisions.insert(precisions.end(), 2, 1 / (0.15 * 0.15));
  }
  Job job;
  job.options.set_nodes(20);
  job.Add("coordinates.npy", z, {kCount, 2});
  job.Add("unbiased_coordinates.npy", z, {kCount, 2});
  job.Add("precisions.npy", precisions, {kCount, 2});
  job.Add("signal.npy", {1, 1}, {2});
  for (const char* name : {"mean.mrc", "eigenvolumes/01.mrc", "eigenvolumes/02.mrc"})
    job.settings.files[name] = io::EncodeMrcMap({2, 4, std::vector<float>(8, 1)});
  const std::string nodes = Must(job.Run()).files.at("nodes.csv");
  const std::vector<double> x = Column(nodes, "z1"), y = Column(nodes, "z2");
  for (int node = 2; node < 18; ++node) EXPECT_NEAR(std::hypot(x[node], y[node]), 1, 0.05) << node;
  for (const int end : {0, 19}) EXPECT_GT(std::abs(std::atan2(x[end], y[end])), 1.5);
}

TEST(Landscape, RefusesBadInput) {
  const auto refusal = [](const std::vector<int64_t>& shape, double value, int errors = 0) {
    Job job;
    job.Add("z.npy", std::vector<double>(shape[0] * shape[1], value), shape);
    if (errors > 0) {
      job.Add("errors.npy", std::vector<double>(errors, 1), {errors});
      job.options.set_covariances("errors.npy");
    }
    return Refusal(job.Run());
  };
  EXPECT_THAT(refusal({4, 500}, 0), HasSubstr("has the shape 4 x 500"));
  EXPECT_THAT(refusal({50, 2}, NAN), HasSubstr("only 0 of its rows"));
  EXPECT_THAT(refusal({50, 2}, 1), HasSubstr("hardly vary"));
  EXPECT_THAT(refusal({50, 2}, 1, 49), HasSubstr("need 50 x 2 x 2"));
}

TEST(Elbow, CountsDistinctClusters) {
  for (const int count : {2, 5, 13}) {
    Random random(count, 0);
    PointSet points(4, 60 * count);
    for (int i = 0; i < points.size(); ++i) {
      for (int a = 0; a < 4; ++a) points.axis(a)[i] = 8 * (i % count >> a & 1) + random.Normal();
      points.weights()[i] = 1;
    }
    const Clusters clusters = ClusterPoints(points, std::nullopt, 1).clusters;
    ASSERT_EQ(clusters.centres.size(), count);
    for (int i = count; i < 3 * count; ++i)
      EXPECT_EQ(clusters.labels[i], clusters.labels[i - count]);
  }
}

// Where ρ is proportional to y, the best paths are the hyperbolic plane's: circles about the x
// axis.
TEST(Paths, AreGeodesics) {
  const Grid grid{.sizes = {101, 41, 5}, .first = {-1, 0.2, 0}, .steps = {0.02, 0.025, 0.1}};
  std::vector<float> energy(grid.cells());
  for (int cell = 0; cell < grid.cells(); ++cell) energy[cell] = -std::log(grid.PlaceOf(cell)[1]);
  const PathFinder finder(grid, energy, {-0.8, 0.6, 0.2});
  EXPECT_NEAR(finder.Cost({0.8, 0.6, 0.2}), 2 * std::atanh(0.8), 0.06);
  for (const Place& place : finder.PathTo({0.8, 0.6, 0.2}, 50)) {
    EXPECT_NEAR(std::hypot(place[0], place[1]), 1, 0.02);
  }
}

TEST(Neighbours, AreTheNearestHundred) {
  PointSet line(1, 1001);
  for (int i = 0; i < line.size(); ++i) line.axis(0)[i] = i * 500 % 1001;
  // The mean of 0², 1², …, 99².
  EXPECT_DOUBLE_EQ(NeighbourDistance2(line, std::vector<float>{0}), 99.0 * 199 / 6);
}

// A ball lies at z = ±12 Å, by the sign of the particle's coordinate.
TEST(Landscape, ReconstructsEachState) {
  constexpr int kCount = 600, kBox = 24;
  constexpr double kPixel = 4;
  Random random(1, 0);
  std::string star =
      "data_\nloop_\n_rlnImageName\n_rlnAngleRot\n_rlnAngleTilt\n_rlnAnglePsi\n_rlnDefocusU\n"
      "_rlnDefocusV\n_rlnDefocusAngle\n";
  std::vector<float> images;
  std::vector<double> coordinates;
  for (int i = 0; i < kCount; ++i) {
    const Pose pose{random.Uniform(0, 360), std::acos(random.Uniform(-1, 1)) * 57.29578,
                    random.Uniform(0, 360)};
    absl::StrAppendFormat(&star, "%d@stack.mrcs %f %f %f 100 100 0\n", i + 1, pose.rot_degrees,
                          pose.tilt_degrees, pose.psi_degrees);
    const float side = i % 2 == 0 ? 1 : -1;
    coordinates.push_back(side + 0.1 * random.Normal());
    const Vector3 ball = RotationOf(pose) * Vector3{0, 0, 12 * side};
    for (int y = -kBox / 2; y < kBox / 2; ++y) {
      for (int x = -kBox / 2; x < kBox / 2; ++x) {
        const double distance = std::hypot(x * kPixel - ball.x, y * kPixel - ball.y);
        images.push_back(std::exp(-distance * distance / 50) + 0.02 * random.Normal());
      }
    }
  }
  Job job;
  job.Add("z.npy", coordinates, {kCount});
  job.settings.files["particles.star"] = star;
  job.settings.files["stack.mrcs"] = io::EncodeMrcStack(images, kBox, kPixel);
  ParticleOptions& particles = *job.options.mutable_particle_input();
  particles.set_particles("particles.star");
  particles.set_pixel_angstrom(kPixel);
  particles.set_voltage_kv(300);
  particles.set_spherical_aberration_mm(2.7);
  particles.set_amplitude_contrast(0.9);
  job.options.set_path_volumes(3);
  const LocalJobResult result = Must(job.Run());
  const auto file = [&](const std::string& name) {
    return io::FileFromString(name, result.files.at(name));
  };
  for (const auto& [name, z] : {std::pair("centre_01", 9), std::pair("centre_02", 15)}) {
    const Volume map = Must(io::ReadMrcMap(file(absl::StrCat("volumes/", name, ".mrc"))));
    const auto at = [&](int section) { return map.values[(section * kBox + 12) * kBox + 12]; };
    EXPECT_EQ(at(z), std::ranges::max(map.values));
    EXPECT_LT(std::abs(at(kBox - z)), 0.05 * at(z));
  }
  const io::LandscapeIndex index = Must(io::ReadLandscapeIndex(file("landscape.json")));
  ASSERT_EQ(index.paths.size(), 1);
  EXPECT_TRUE(result.files.contains(index.paths[0].frames.at(2).file));
  EXPECT_THAT(result.files.at("paths/peak_1-peak_2.cxc"),
              testing::EndsWith("0199.mrc vseries true\n"));

  job.Add("z.npy", std::vector(coordinates.begin() + 1, coordinates.end()), {kCount - 1});
  EXPECT_THAT(Refusal(job.Run()), HasSubstr("one to one"));
}

}  // namespace
}  // namespace thaw::landscape
