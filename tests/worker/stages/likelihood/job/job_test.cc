#include "worker/stages/likelihood/job/job.h"

#include <algorithm>
#include <cmath>
#include <numeric>

#include "gmock/gmock.h"
#include "proto/likelihood.pb.h"
#include "tests/support/files.h"
#include "tests/support/local_job.h"
#include "tests/support/synthetic_set.h"
#include "worker/io/mrc.h"
#include "worker/io/npy.h"
#include "worker/io/particle_table.h"
#include "worker/io/report/handover.h"

namespace thaw::likelihood {
namespace {

using testing::ElementsAre;
using testing::HasSubstr;

constexpr int kPixels = SyntheticSet::kBox * SyntheticSet::kBox;

absl::StatusOr<LocalJobResult> RunJob(const LikelihoodOptions& options,
                                      const LocalJobSettings& settings = {}) {
  Registry registry;
  RegisterLikelihood(registry);
  return RunLocalJob(registry, "likelihood", options, settings);
}

io::NpyArray MatrixOf(const LocalJobResult& result) {
  return Must(io::ReadNpy(*io::FileFromString("matrix", result.files.at(kMatrixName))));
}

io::ParticleTable PosesOf(const LocalJobResult& result) {
  return Must(io::ReadParticleTable(io::FileFromString("poses", result.files.at("poses.star"))));
}

int BestModel(const io::NpyArray& matrix, int row) {
  const auto first = matrix.values.begin() + row * matrix.shape[1];
  return std::max_element(first, first + matrix.shape[1]) - first;
}

// Whether the poses are within these bounds, allowing for an n-fold axis along z.
bool Near(const Pose& a, Pose b, double degrees, double angstrom, int fold = 1) {
  if (std::hypot(a.origin_x_angstrom - b.origin_x_angstrom,
                 a.origin_y_angstrom - b.origin_y_angstrom) > angstrom)
    return false;
  for (int i = 0; i < fold; ++i, b.rot_degrees += 360.0 / fold) {
    const Rotation p = RotationOf(a);
    const Rotation q = RotationOf(b);
    if (Dot(p.x, q.x) + Dot(p.y, q.y) + Dot(p.z, q.z) > 1 + 2 * std::cos(Radians(degrees)))
      return true;
  }
  return false;
}

class LikelihoodJob : public testing::Test {
 protected:
  LikelihoodJob() {
    options.mutable_particle_input()->set_particles("particles.star");
    for (const std::string& name : set.model_names) options.mutable_model_input()->add_models(name);
  }

  std::string RefusalAfter(const std::string& from, const std::string& to) const {
    auto files = set.Files();
    files["particles.star"] = Replaced(files["particles.star"], from, to);
    return Refusal(RunJob(options, {files}));
  }

  SyntheticSet set{{20, 20, 20}};
  LikelihoodOptions options;
};

TEST_F(LikelihoodJob, OnlyWhatLiesInTheFocusMaskTellsModelsApart) {
  options.set_focus_mask("mask.mrc");
  options.set_effort(1);
  const auto run_with = [&](float level, double corner_angstrom) {
    auto files = set.Files();
    Volume mask{20, 10, std::vector<float>(8000, level)};
    mask.values[0] = 1;
    files["mask.mrc"] = io::EncodeMrcMap(mask, {corner_angstrom, corner_angstrom, corner_angstrom});
    return RunJob(options, {files});
  };
  const auto contrast = [&](const LocalJobResult& result) {
    const io::NpyArray matrix = MatrixOf(result);
    double sum = 0;
    for (size_t row = 0; row < set.models.size(); ++row) {
      sum += (set.models[row] - 1) * (matrix.values[3 * row + 2] - matrix.values[3 * row]);
    }
    return sum;
  };
  // A faint mask leaves that share of the differences.
  const double whole = contrast(Must(run_with(1, -100)));
  EXPECT_GT(whole, 20);
  EXPECT_LT(contrast(Must(run_with(0.02F, -100))), 0.1 * whole);
  EXPECT_THAT(Refusal(run_with(1, 500)), HasSubstr("covers none of the models"));
}

TEST_F(LikelihoodJob, FindsModelsAndPosesAndKeepsTheTable) {
  const LocalJobResult result = Must(RunJob(options, {set.Files()}));
  const io::NpyArray matrix = MatrixOf(result);
  const io::ParticleTable poses = PosesOf(result);
  ASSERT_THAT(matrix.shape, ElementsAre(60, 3));
  ASSERT_EQ(poses.rows.size(), 60);
  int right_models = 0;
  int right_poses = 0;
  std::vector<std::string_view> values;
  for (int row = 0; row < 60; ++row) {
    right_models += BestModel(matrix, row) == set.models[row];
    right_poses += Near(poses.rows[row].pose, set.poses[row], 20, 3);
    io::SplitStarRow(poses.particles().rows[row], values);
    EXPECT_EQ(values[*poses.particles().Column("note")], absl::StrCat("note ", row + 1));
    EXPECT_EQ(values[*poses.particles().Column("thawBestModel")],
              absl::StrCat(BestModel(matrix, row)));
  }
  EXPECT_GE(right_models, 42);  // Chance gives 20.
  EXPECT_GE(right_poses, 48);
  EXPECT_THAT(result.summary.at("likelihood"), HasSubstr("\"contrast_sign\":1"));
  EXPECT_THAT(result.warnings, testing::IsEmpty());
}

TEST_F(LikelihoodJob, BlankAndRepeatedImagesAreLeftOutInPlace) {
  std::fill_n(set.images.begin() + 4 * kPixels, kPixels, 7);
  auto files = set.Files();
  files["particles.star"] = Replaced(files["particles.star"], "\n9@", "\n2@");
  const LocalJobResult result = Must(RunJob(options, {files}));
  const io::NpyArray matrix = MatrixOf(result);
  for (int i = 0; i < 60 * 3; ++i)
    EXPECT_EQ(std::isnan(matrix.values[i]), i / 3 == 4 || i / 3 == 8) << i;
  EXPECT_TRUE(Near(PosesOf(result).rows[4].pose, set.poses[4], 0.5, 0.01));
  EXPECT_THAT(result.warnings,
              ElementsAre(HasSubstr("1 rows repeat"), HasSubstr("row 5: the image is blank")));
}

TEST_F(LikelihoodJob, ALocalSearchStaysNearTheTablesPoses) {
  options.set_local_search(true);
  const io::ParticleTable poses = PosesOf(Must(RunJob(options, {set.Files()})));
  int near = 0;
  for (int row = 0; row < 60; ++row) near += Near(poses.rows[row].pose, set.poses[row], 15, 2);
  EXPECT_GE(near, 56);
  EXPECT_THAT(RefusalAfter("_rlnAnglePsi", "_other"),
              HasSubstr("row 1 (line 21): --local-search needs"));
}

TEST_F(LikelihoodJob, ABareStackRunsWithItsOpticsAsOptions) {
  options.mutable_particle_input()->set_particles("particles.mrcs");
  options.mutable_particle_input()->set_voltage_kv(300);
  options.mutable_particle_input()->set_spherical_aberration_mm(2.7);
  options.mutable_particle_input()->set_amplitude_contrast(0.1);
  EXPECT_THAT(Refusal(RunJob(options, {set.Files()})), HasSubstr("--integrate-defocus"));
  options.set_integrate_defocus(true);
  options.set_defocus_centre_micrometres(1.7);
  options.set_defocus_width_micrometres(0.3);
  options.set_effort(1);  // Keeps the test short.
  set = SyntheticSet({7, 7, 6});
  const io::ParticleTable poses = PosesOf(Must(RunJob(options, {set.Files()})));
  int right_poses = 0;
  double error = 0;
  double error_of_centre = 0;
  for (int row = 0; row < 20; ++row) {
    right_poses += Near(poses.rows.at(row).pose, set.poses[row], 20, 3);
    error += std::abs(poses.rows[row].ctf.defocus_u_angstrom - set.defocus_angstrom[row]);
    error_of_centre += std::abs(17000 - set.defocus_angstrom[row]);
  }
  EXPECT_GE(right_poses, 14);
  EXPECT_LT(error, 0.8 * error_of_centre);
}

TEST_F(LikelihoodJob, BadTablesAreRefusedWithFileRowAndCause) {
  EXPECT_THAT(RefusalAfter("\n7@", "\n61@"),
              HasSubstr("particles.star: row 7 (line 27): image 61 is past the end of "
                        "particles.mrcs, which holds 60"));
  EXPECT_THAT(RefusalAfter("\n7@particles", "\n7@absent"),
              testing::AllOf(HasSubstr("row 7"), HasSubstr("absent.mrcs")));
  EXPECT_THAT(RefusalAfter("_rlnDefocusU\n_rlnDefocusV", "_u\n_v"),
              HasSubstr("--integrate-defocus"));
  EXPECT_THAT(RefusalAfter("Size\n1 300 2.7 0.1 4", "Size\n_rlnImageSize\n1 300 2.7 0.1 4 64"),
              HasSubstr("rlnImageSize is 64"));
  EXPECT_THAT(RefusalAfter("0.1 4", "0.1 2"),
              HasSubstr("model0.txt"));  // The box is now too small.
}

TEST_F(LikelihoodJob, BadStacksAreRefusedWithFileRowAndCause) {
  auto files = set.Files();
  files["particles.mrcs"].resize(1024 + 4 * 50 * kPixels + 9);
  EXPECT_THAT(
      Refusal(RunJob(options, {files})),
      testing::AllOf(HasSubstr("particles.mrcs: the file is cut short"), HasSubstr("holds 50")));
  set.images[57 * kPixels + 35] = NAN;
  set.images[59 * kPixels] = INFINITY;
  EXPECT_THAT(
      Refusal(RunJob(options, {set.Files()})),
      HasSubstr(
          "particles.star: row 58: image 58 of particles.mrcs has a NaN pixel at x = 3, y = 1"));
}

TEST_F(LikelihoodJob, OptionsWithoutEffectAreRefused) {
  options.set_band_limit_angstrom(5);
  EXPECT_THAT(Refusal(RunJob(options, {set.Files()})), HasSubstr("--band-limit must be from 8 A"));
  options.set_local_width_degrees(2);
  EXPECT_THAT(Refusal(RunJob(options, {set.Files()})), HasSubstr("needs --local-search"));
  options.set_defocus_width_micrometres(0.1);
  EXPECT_THAT(Refusal(RunJob(options, {set.Files()})), HasSubstr("need --integrate-defocus"));
}

using RealParticles = WithSharedData;

TEST_F(RealParticles, Trpv1PosesAgreeWithThePublishedRefinement) {
  const std::string table = "formats/particles/trpv1/trpv1_small_stack.star";
  LikelihoodOptions options;
  options.mutable_particle_input()->set_particles(Path(table));
  options.mutable_model_input()->add_models(Path("formats/particles/trpv1/trpv1_volume.mrc"));
  options.set_symmetry("C4");
  const io::ParticleTable found = PosesOf(Must(RunJob(options)));
  const io::ParticleTable published = Must(io::ReadParticleTable(Open(table)));
  int agreeing = 0;
  for (int row = 0; row < 10; ++row)
    agreeing += Near(found.rows[row].pose, published.rows[row].pose, 20, 7, /*fold=*/4);
  EXPECT_GE(agreeing, 6);  // As many as a plain correlation search finds.
}

TEST_F(RealParticles, Frh20RunsWithoutATable) {
  LikelihoodOptions options;
  options.mutable_particle_input()->set_particles(Path("bioem/frh20/particles.mrcs"));
  options.mutable_model_input()->add_models(Path("bioem/frh20/MODEL_1"));
  options.mutable_model_input()->add_models(Path("bioem/frh20/MODEL_2"));
  options.mutable_particle_input()->set_pixel_angstrom(1.32);
  options.mutable_particle_input()->set_voltage_kv(300);
  options.mutable_particle_input()->set_spherical_aberration_mm(0);
  options.mutable_particle_input()->set_amplitude_contrast(0.1);
  options.set_integrate_defocus(true);
  options.set_defocus_centre_micrometres(2.8);  // BioEM's tutorial has this prior.
  options.set_defocus_width_micrometres(0.4);
  options.set_band_limit_angstrom(14);  // These two keep the test short.
  options.set_effort(0.2);
  const io::NpyArray matrix = MatrixOf(Must(RunJob(options)));
  EXPECT_THAT(matrix.shape, ElementsAre(20, 2));
  // Under noise alone the likelihood ratio averages one, so its logarithm averages below zero.
  EXPECT_GT(std::reduce(matrix.values.begin(), matrix.values.end()) / matrix.values.size(), 5);
}

}  // namespace
}  // namespace thaw::likelihood
