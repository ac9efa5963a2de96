#include <gtest/gtest.h>
#include <omp.h>

#include <algorithm>
#include <cmath>
#include <nlohmann/json.hpp>

#include "absl/strings/str_split.h"
#include "proto/manifold.pb.h"
#include "tests/worker/stages/subspace/blob_particles.h"
#include "worker/io/mrc.h"
#include "worker/io/particle_table.h"
#include "worker/stages/manifold/manifold.h"
#include "worker/stages/reconstruct/reconstruct.h"

namespace thaw::manifold {
namespace {

constexpr int kCount = 900;

// Even between 0 and 1, and independent for different axes.
double StateOf(int particle, int axis = 0) {
  return std::fmod(particle * (axis == 0 ? 0.6180340 : 0.4142136), 1);
}

Blobby Swinging(int particle) { return Blobby::WithArm(35 * StateOf(particle)); }

// Its other end moves too, but less.
Blobby MovingTwice(int particle) {
  Blobby molecule = Swinging(particle);
  for (const int blob : {1, 2}) molecule.centres_angstrom[blob].z += 9 * StateOf(particle, 1);
  return molecule;
}

BlobParticles Scene() { return {.count = kCount, .box = 20, .noise = 0.012}; }

ManifoldOptions Quick() {
  ManifoldOptions options;
  options.mutable_directions()->mutable_particle_input()->set_particles("particles.star");
  options.mutable_directions()->set_width_degrees(45);
  options.mutable_directions()->set_movies(3);
  options.set_path_volumes(3);
  options.set_trials(3);
  return options;
}

absl::StatusOr<LocalJobResult> RunManifold(const ManifoldOptions& options,
                                           const LocalJobSettings& settings) {
  Registry registry;
  reconstruct::RegisterReconstruct(registry);
  RegisterManifold(registry);
  return RunLocalJob(registry, "manifold", options, settings);
}

// Of a coordinate with a true state, over every `step`-th particle that has one.
double Follows(const LocalJobResult& result, int coordinate, int axis, int step = 1) {
  const io::NpyArray found = ResultArray(result, "coordinates.npy");
  std::vector<double> own, truth;
  for (int i = 0; i < kCount && coordinate < found.shape[1]; i += step) {
    if (std::isnan(found.values[i * found.shape[1]])) continue;
    own.push_back(found.values[i * found.shape[1] + coordinate]);
    truth.push_back(StateOf(i, axis));
  }
  return Correlation(own, truth);
}

nlohmann::json SummaryOf(const LocalJobResult& result) {
  return nlohmann::json::parse(result.summary.at("manifold"));
}

// Under the header.
std::vector<std::vector<std::string>> Cells(const LocalJobResult& result, const std::string& name) {
  const std::vector<std::string> lines =
      absl::StrSplit(result.files.at(name), '\n', absl::SkipEmpty());
  std::vector<std::vector<std::string>> rows(lines.size() - 1);
  for (size_t i = 0; i < rows.size(); ++i) rows[i] = absl::StrSplit(lines[i + 1], ',');
  return rows;
}

TEST(Manifold, FindsOneEvenMotionAndItsVolumes) {
  const LocalJobSettings files = Scene().Files(Swinging);
  const LocalJobResult result = RunManifold(Quick(), files).value();
  EXPECT_EQ(ResultArray(result, "coordinates.npy").shape, (std::vector<int64_t>{kCount, 1}));
  EXPECT_EQ(SummaryOf(result)["placed"], kCount);
  const double follows = Follows(result, 0, 0);
  EXPECT_GT(std::abs(follows), 0.95);
  for (const std::vector<std::string>& row : Cells(result, "occupancy.csv")) {
    EXPECT_LT(std::stod(row[2]), 1.45) << "a false well at " << row[1];
    if (std::abs(std::stod(row[1]) - 0.5) < 0.35) {
      EXPECT_GT(std::stod(row[2]), 0.75) << row[1];
    }
  }
  const auto likeness = [&](const char* file, double swing) {
    return Correlation(ResultMap(result, file).values, Blobby::WithArm(swing).Map(20, 4).values);
  };
  const double start = follows > 0 ? 0 : 35;
  EXPECT_GT(likeness("volumes/01.mrc", start), likeness("volumes/01.mrc", 35 - start) + 0.05);
  EXPECT_GT(likeness("volumes/03.mrc", 35 - start), likeness("volumes/03.mrc", start) + 0.05);
  for (const auto& [file, swing] :
       {std::pair{"nodes/02.mrc", start}, {"nodes/19.mrc", 35 - start}}) {
    const Volume node = ResultMap(result, file);
    const auto match = [&](double degrees) {
      return Correlation(node.values,
                         Blobby::WithArm(degrees).Map(node.size, node.voxel_angstrom).values);
    };
    EXPECT_GT(match(swing), 0.9) << file;
    EXPECT_GT(match(swing), match(std::lerp(swing, 17.5, 0.4))) << file;
  }
  EXPECT_NE(result.files.at("movies/0001.png").find("fdAT"), std::string::npos);

  const int threads = omp_get_max_threads();
  omp_set_num_threads(threads == 1 ? 3 : 1);
  EXPECT_TRUE(RunManifold(Quick(), files).value().files == result.files);
  omp_set_num_threads(threads);
}

TEST(Manifold, FindsTwoMotionsAndFollowsAnAnchor) {
  LocalJobSettings files = Scene().Files(MovingTwice);
  ManifoldOptions options = Quick();
  const LocalJobResult result = RunManifold(options, files).value();
  EXPECT_GT(std::abs(Follows(result, 0, 0)), 0.9);
  EXPECT_GT(std::abs(Follows(result, 1, 1)), 0.8);
  EXPECT_EQ(ResultArray(result, "free_energy_2d.npy").shape, (std::vector<int64_t>{101, 101}));

  // The weaker motion, reversed, as the only coordinate.
  const auto directions = Cells(result, "directions.csv");
  const auto anchor = std::ranges::max(
      directions, {}, [](const auto& row) { return std::stod(row[11]) * std::stod(row[13]); });
  files.files["anchors.csv"] =
      absl::StrCat("direction,role,movie\n", anchor[0], ",first,", -std::stoi(anchor[10]));
  options.set_anchors("anchors.csv");
  options.set_dims(1);
  EXPECT_LT(Follows(RunManifold(options, files).value(), 0, 1) * Follows(result, 1, 1), -0.55);
}

TEST(Manifold, FollowsTheMotionWithinAFocusMask) {
  LocalJobSettings files = Scene().Files(MovingTwice);
  Volume mask{20, 4, std::vector<float>(20 * 20 * 20)};
  for (size_t i = 0; i < mask.values.size(); ++i)
    mask.values[i] = i % 20 >= 5 && i % 20 <= 8 &&
                     std::abs(static_cast<int>(i / 20 % 20) - 10) <= 3 &&
                     std::abs(static_cast<int>(i / 400) - 12) <= 4;
  files.files["mask.mrc"] = io::EncodeMrcMap(mask);
  ManifoldOptions options = Quick();
  options.mutable_directions()->set_focus_mask("mask.mrc");
  EXPECT_GT(std::abs(Follows(RunManifold(options, files).value(), 0, 1)), 0.85);
}

TEST(Manifold, InventsNoMotionInARigidMolecule) {
  const LocalJobResult result =
      RunManifold(Quick(), Scene().Files([](int) { return Blobby::WithArm(0); })).value();
  EXPECT_TRUE(SummaryOf(result)["coordinates"].empty());
  EXPECT_FALSE(result.warnings.empty());
  EXPECT_TRUE(result.files.contains("volumes/01.mrc"));
  EXPECT_FALSE(result.files.contains("volumes/02.mrc"));
}

TEST(Manifold, ResistsJunkAndSkipsBlankImages) {
  BlobParticles scene = Scene();
  scene.contrasts.assign(kCount, -1);
  scene.contrasts[1] = 0;
  const auto is_junk = [](int i) { return i % 3 == 2; };
  const LocalJobResult result =
      RunManifold(Quick(), scene.Files([&](int i) {
        if (!is_junk(i)) return Swinging(i);
        return i % 2 == 0
                   ? Blobby()
                   : Blobby{{{9, 9, 0}, {9, 12, 3}, {-12, 0, 12}, {0, -14, -8}, {0, -12, -9}}};
      })).value();
  EXPECT_GT(std::abs(Follows(result, 0, 0, 3)), 0.94);
  const std::vector<double> fit = ResultArray(result, "fit.npy").values;
  EXPECT_TRUE(std::isnan(fit[1]));
  int wrong = 0;
  for (int i = 2; i < kCount; ++i) wrong += is_junk(i) != (fit[i] < 0.5);
  EXPECT_LT(wrong, 0.02 * kCount);
  EXPECT_NEAR(ResultArray(result, "junk.npy").values[2], 1 - fit[2], 1e-6);
}

TEST(Manifold, FoldsASymmetricMotion) {
  ManifoldOptions options = Quick();
  options.mutable_directions()->set_symmetry("C3");
  options.mutable_directions()->set_width_degrees(25);
  const LocalJobResult result =
      RunManifold(options, Scene().Files([](int i) { return Swinging(i).WithFold(3); })).value();
  EXPECT_LT(SummaryOf(result)["directions"], 16);  // 33 without the folding.
  EXPECT_GT(std::abs(Follows(result, 0, 0)), 0.95);
}

TEST(Manifold, RelaxesASymmetryThatTheMoleculeBreaks) {
  const LocalJobSettings files = Scene().Files([](int i) {
    Blobby molecule = Blobby::WithArm(0).WithFold(3);
    for (int blob = 6; blob < 9; ++blob) {
      molecule.centres_angstrom[9 * (i % 3) + blob].z += (blob - 5) * (1.5 + 3 * StateOf(i));
    }
    return molecule;
  });
  ManifoldOptions options = Quick();
  options.mutable_directions()->set_relax_symmetry("C3");
  const LocalJobResult result = RunManifold(options, files).value();
  EXPECT_GT(std::abs(Follows(result, 0, 0)), 0.92);
  EXPECT_LE(SummaryOf(result)["counted"], kCount);

  // The poses that it writes put the raised arm in one place.
  const auto table = [](const std::string& text) {
    return io::ReadParticleTable(io::FileFromString("t.star", text)).value();
  };
  const io::ParticleTable before = table(files.files.at("particles.star")),
                          after = table(result.files.at("particles.star"));
  std::array<int, 3> places{};
  for (int i = 0; i < kCount; ++i) {
    ++places[(std::lround((after.rows[i].pose.rot_degrees - before.rows[i].pose.rot_degrees) /
                          120) +
              6 + 2 * i) %
             3];
  }
  EXPECT_GT(std::ranges::max(places), 0.95 * kCount);
  const std::vector<double> angles = ResultArray(result, "angles.npy").values;
  for (int i = 0; i < kCount; ++i)
    ASSERT_NEAR(angles.at(3 * i), after.rows[i].pose.rot_degrees, 0.01);
}

TEST(Manifold, CountsAnExpandedTablesParticlesOnce) {
  BlobParticles scene = Scene();
  scene.count = kCount / 2;
  scene.repeats = 2;
  const nlohmann::json summary = SummaryOf(RunManifold(Quick(), scene.Files(Swinging)).value());
  EXPECT_EQ(summary["placed"], kCount);
  EXPECT_LE(summary["counted"], kCount / 2);
  EXPECT_GT(summary["counted"], kCount / 3);
}

TEST(Manifold, RunsThePublishedPreset) {
  ManifoldOptions options = Quick();
  options.mutable_directions()->set_preset(DirectionOptions::PUBLISHED);
  options.mutable_directions()->set_symmetry("D8");
  options.mutable_directions()->set_width_degrees(14);
  const LocalJobResult result = RunManifold(options, Scene().Files([](int i) {
                                  const float reach = 10 + 9 * StateOf(i);
                                  return Blobby{{{reach, 0, 0}, {0, 0, 9}, {0, 0, -9}}}.WithFold(8);
                                })).value();
  EXPECT_GT(std::abs(Follows(result, 0, 0)), 0.8);
  EXPECT_LT(SummaryOf(result)["placed"], kCount);  // NLSA loses the ends.
  EXPECT_FALSE(result.files.contains("precisions.npy"));
}

TEST(Manifold, RefusesWhatItCannotDo) {
  LocalJobSettings files = BlobParticles{.count = 120}.Files(Swinging);
  files.files["anchors.csv"] = "direction,role,movie\n1,second,1\n";
  const auto refusal = [&](const auto& change) {
    ManifoldOptions options = Quick();
    change(options, *options.mutable_directions());
    const absl::Status status = RunManifold(options, files).status();
    return absl::IsInvalidArgument(status) ? std::string(status.message()) : "";
  };
  const auto names = [](const std::string& message, const char* cause) {
    EXPECT_NE(message.find(cause), std::string::npos) << message;
  };
  names(refusal([](auto&, auto& own) { own.set_width_degrees(2); }), "--direction-width");
  names(refusal([](auto&, auto& own) { own.set_resolution_angstrom(100); }), "--resolution");
  names(refusal([](auto&, auto& own) {
          own.set_symmetry("C2");
          own.set_relax_symmetry("C3");
        }),
        "not both");
  names(refusal([](auto& all, auto&) {
          all.set_anchors("anchors.csv");
          all.set_dims(1);
        }),
        "--dims");
  files = BlobParticles{.count = 60}.Files(Swinging);
  names(refusal([](auto&, auto&) {}), "100 in all");
}

}  // namespace
}  // namespace thaw::manifold
