#include <omp.h>

#include <algorithm>
#include <cmath>
#include <random>

#include "gmock/gmock.h"
#include "proto/micrographs.pb.h"
#include "tests/support/devices.h"
#include "tests/support/files.h"
#include "tests/support/local_job.h"
#include "tests/support/vesicle_scene.h"
#include "worker/imaging/plane_tools.h"
#include "worker/io/micrograph_table.h"
#include "worker/stages/subtraction/job/job.h"
#include "worker/stages/subtraction/job/model_file.h"
#include "worker/stages/subtraction/shells.h"

namespace thaw::subtraction {
namespace {

using testing::ElementsAre;
using testing::HasSubstr;

constexpr Ctf kCtf = {.defocus_u_angstrom = 25000, .defocus_v_angstrom = 25000};
constexpr float kSignal = 0.018F;  // Per V·Å, beside noise of variance 1.

TEST(Shells, AgreeWithATwoDimensionalFilter) {
  const VesicleModel model = TextbookModel(true);
  const CtfFunction ctf(kCtf);
  for (const int ring : {12, 40}) {
    Shells plain([](float) { return 1; }), imaged([&](float k) { return ctf(k, 0); });
    const Matrix before = model.mean.Rows(0, 1) * plain.Projections(ring);
    const Matrix after = model.mean.Rows(0, 1) * imaged.Projections(ring);
    EXPECT_NEAR(before(0, 0), 2 * 93, 3);  // Twice the bilayer's integral.

    Plane sphere(400, 400);
    for (int y = 0; y < 400; ++y) {
      for (int x = 0; x < 400; ++x) {
        sphere.row(y)[x] = LookUp(before.row(0), before.columns, std::hypot(x - 200, y - 200));
      }
    }
    const Plane expected = Filtered(sphere, kTableStepAngstrom, ctf);
    const float peak = std::ranges::max(after.values);
    for (int i = 0; i < 3 * ring + 50; ++i)
      EXPECT_NEAR(after(0, i), expected.row(200)[200 + i], 0.02 * peak) << i;
  }
}

class Scene {
 public:
  Scene(const SceneGrid& grid, const std::vector<SceneVesicle>& vesicles,
        const std::vector<SceneLump>& lumps = {})
      : grid_(grid), vesicles_(vesicles) {
    const Plane zero(grid.width, grid.height);
    membranes = Sum(zero, Imaged(ProjectVesicles(grid, vesicles), grid.pixel, kCtf), kSignal);
    others = Sum(zero, Imaged(ProjectLumps(grid, lumps), grid.pixel, kCtf), kSignal);
    micrograph = Sum(Sum(membranes, others), WhiteNoise(grid.width, grid.height, vesicles.size()));
    for (float& value : micrograph.values) value += 30;
    options.mutable_input()->add_micrographs("table.star");
    settings.files["table.star"] = MicrographStar(grid.pixel, {"a.mrc 25000"});
    settings.files["a.mrc"] = MrcOf({micrograph}, grid.pixel);
  }

  absl::StatusOr<LocalJobResult> Try() const {
    Registry registry;
    RegisterSubtraction(registry);
    return RunLocalJob(registry, "subtract", options, settings);
  }
  LocalJobResult Run() const { return Must(Try()); }

  Plane Removed(const LocalJobResult& result) const {
    return Sum(PlaneOf(settings.files.at("a.mrc")), PlaneOf(result.files.at("subtracted/a.mrc")),
               -1);
  }

  double Residual(const LocalJobResult& result, float sign = 1) const {
    const Plane error = Sum(membranes, Removed(result), -sign);
    return Dot(error, error) / Dot(membranes, membranes);
  }

  double OthersKept(const LocalJobResult& result) const {
    return 1 - Dot(Sum(Removed(result), membranes, -1), others) / Dot(others, others);
  }

  // The status of each true vesicle, then "extra" for each row that matches none.
  std::vector<std::string> Statuses(const LocalJobResult& result) const {
    std::vector<std::string> statuses(vesicles_.size(), "missed");
    for (const std::vector<std::string>& row : CsvRows(result.files.at("vesicles.csv"))) {
      const auto match = std::ranges::find_if(vesicles_, [&](const SceneVesicle& vesicle) {
        const auto off = [&](int column, double truth) {
          return std::abs(std::stod(row[column]) * grid_.pixel - truth);
        };
        return std::max({off(1, vesicle.x), off(2, vesicle.y), off(3, vesicle.radius)}) <
               vesicle.radius / 12;
      });
      if (match == vesicles_.end()) {
        statuses.emplace_back("extra");
      } else {
        statuses[match - vesicles_.begin()] = row[9];
      }
    }
    return statuses;
  }

  Plane membranes, others, micrograph;
  SubtractOptions options;
  LocalJobSettings settings;

 private:
  SceneGrid grid_;
  std::vector<SceneVesicle> vesicles_;
};

// Oblong and of odd size, with proteins in, on and beside the walls.
Scene Usual() {
  return Scene({451, 380, 4},
               {{330, 320, 200, 0.08, 0.3},
                {850, 300, 150, 0.06, 1},
                {420, 950, 250, 0.07, 2},
                {800, 1050, 180, 0.05, 0},
                {1300, 40, 210, 0.04, 1},
                {1250, 620, 110, 0.05, 2}},
               {{330, 510, 30, 3}, {870, 330, 30, 3}, {170, 950, 30, 3}, {1250, 760, 30, 3}});
}

TEST(Subtract, RemovesMembranesAndNothingElse) {
  const Scene scene = Usual();
  const LocalJobResult result = scene.Run();
  EXPECT_THAT(scene.Statuses(result),
              ElementsAre("whole", "whole", "overlapping", "overlapping", "edge", "whole"));
  EXPECT_LT(scene.Residual(result), 0.025);  // Six vesicles must teach the profile too.
  EXPECT_NEAR(scene.OthersKept(result), 1, 0.05);

  const Plane after = PlaneOf(result.files.at("subtracted/a.mrc"));
  for (int y = 240; y < after.height; ++y) {
    ASSERT_TRUE(
        std::equal(after.row(y) + 290, after.row(y) + after.width, scene.micrograph.row(y) + 290));
  }
  const auto table =
      Must(io::ReadMicrographTable(io::FileFromString("out", result.files.at("micrographs.star"))));
  EXPECT_EQ(table.micrographs[0].name, "subtracted/a.mrc");
  EXPECT_EQ(table.micrographs[0].ctf->defocus_u_angstrom, 25000);
  EXPECT_THAT(result.files.at("micrographs.star"), HasSubstr("4.25"));
  EXPECT_THAT(result.files.at("report.html"), HasSubstr("a.mrc: 6 vesicles"));
}

TEST(Subtract, SpheresLeaveMuchMoreOfVesiclesThatAreNotRound) {
  Scene scene = Usual();
  const double statistical = scene.Residual(scene.Run());
  scene.options.set_model(SubtractOptions::PHYSICAL);
  const LocalJobResult spheres = scene.Run();
  EXPECT_GT(scene.Residual(spheres), 4 * statistical);
  EXPECT_LT(scene.Residual(spheres), 0.7);
  for (const auto& row : CsvRows(spheres.files.at("vesicles.csv"))) EXPECT_EQ(row[4], "0.0000");
}

TEST(Subtract, SpheresSufficeForRoundVesicles) {
  Scene scene({300, 300, 4}, {{300, 300, 200}, {850, 400, 150}, {500, 850, 230}});
  scene.options.set_model(SubtractOptions::PHYSICAL);
  EXPECT_LT(scene.Residual(scene.Run()), 0.01);
}

TEST(Subtract, NeedsNeitherACtfNorTheUsualSign) {
  Scene scene = Usual();
  scene.options.mutable_input()->set_micrographs(0, "a.mrc");
  EXPECT_LT(scene.Residual(scene.Run()), 0.03);
  scene.settings.files["a.mrc"] = MrcOf({Sum(Plane(451, 380), scene.micrograph, -1)}, 4);
  EXPECT_LT(scene.Residual(scene.Run(), -1), 0.03);
}

TEST(Subtract, TakesApartNestsAndGiants) {
  const Scene scene({420, 420, 6}, {{600, 600, 380},
                                    {605, 595, 310},
                                    {600, 600, 240},
                                    {660, 620, 90},
                                    {1900, 1900, 900, 0.05, 1},
                                    {1750, 1800, 150},
                                    {-60, 1700, 300}});
  const LocalJobResult result = scene.Run();
  EXPECT_THAT(scene.Statuses(result),
              ElementsAre("nested", "nested", "nested", "nested", "nested", "nested", "edge"));
  EXPECT_LT(scene.Residual(result), 0.045);
}

TEST(Subtract, LeavesIceAndACarbonEdge) {
  // The last lump is so large that its rim crosses the micrograph like the edge of a hole.
  const Scene scene(
      {400, 400, 5},
      {{300, 300, 200}, {850, 400, 150}, {500, 950, 230}, {1000, 1000, 170}, {400, 1600, 180}},
      {{1050, 1550, 130, 1.5}, {1250, 600, 70, 3}, {670, 1100, 60, 3}, {4100, 1000, 2500, 0.4}});
  const LocalJobResult result = scene.Run();
  EXPECT_THAT(scene.Statuses(result), ElementsAre("whole", "whole", "whole", "whole", "whole"));
  EXPECT_LT(scene.Residual(result), 0.03);
}

TEST(Subtract, InventsNoVesicle) {
  const Scene scene({400, 400, 5}, {},
                    {{500, 500, 130, 1.5}, {1250, 600, 70, 3}, {900, 1400, 35, 3}});
  const LocalJobResult result = scene.Run();
  EXPECT_TRUE(result.files.at("subtracted/a.mrc") == scene.settings.files.at("a.mrc"));
  EXPECT_THAT(result.warnings, ElementsAre(HasSubstr("No vesicle was found")));
}

Scene Crowd(double thickness_spread) {
  std::mt19937 generator(3);
  std::uniform_real_distribution<double> spread(-1, 1);
  std::vector<SceneVesicle> vesicles;
  std::vector<SceneLump> proteins;
  for (int row = 0; row < 7; ++row) {
    for (int column = 0; column < 7; ++column) {
      const double x = 260 + 480 * column, y = 260 + 480 * row,
                   radius = 160 + 20 * spread(generator);
      vesicles.push_back(
          {x, y, radius, 0.03, 3 * spread(generator), 48 + thickness_spread * spread(generator)});
      const double angle = kPi * spread(generator);
      proteins.push_back({x + radius * std::cos(angle), y + radius * std::sin(angle), 28, 3});
    }
  }
  return Scene({570, 570, 6}, vesicles, proteins);
}

TEST(Subtract, LearnsComponentsOfMembranesButNotOfProteins) {
  const auto model_of = [](const LocalJobResult& result) {
    return Must(ReadModel(io::FileFromString("model", result.files.at("vesicle_model.json"))));
  };
  EXPECT_EQ(model_of(Crowd(0).Run()).cores.rows, 0);

  Scene scene = Crowd(8);
  const LocalJobResult result = scene.Run();
  VesicleModel model = model_of(result);
  EXPECT_GE(model.cores.rows, 1);
  EXPECT_NEAR(scene.OthersKept(result), 1, 0.05);

  scene.options.set_trained("model.json");
  scene.settings.files["model.json"] = result.files.at("vesicle_model.json");
  const LocalJobResult reused = scene.Run();
  EXPECT_TRUE(reused.files.at("subtracted/a.mrc") == result.files.at("subtracted/a.mrc"));
  EXPECT_THAT(reused.kinds_run, ElementsAre("subtract", "subtract.apply", "subtract.finish"));

  model.cores = model.radial = model.angular = {};
  scene.settings.files["model.json"] = EncodeModel(model);
  EXPECT_LT(scene.Residual(result), 0.4 * scene.Residual(scene.Run()));
}

TEST(Subtract, FitsOnlyListedVesiclesAtTheGivenStrength) {
  Scene scene = Usual();
  scene.options.set_vesicles("list.csv");
  scene.settings.files["list.csv"] =
      "micrograph,x,y,radius\nx/a.mrc,85,78,48\na,210.5,77,39\nb.mrc,1,1,30\n";
  const LocalJobResult whole = scene.Run();
  EXPECT_THAT(scene.Statuses(whole),
              ElementsAre("whole", "whole", "missed", "missed", "missed", "missed"));
  EXPECT_THAT(whole.warnings, ElementsAre(HasSubstr("1 rows name other micrographs")));

  scene.settings.files["list.csv"] =
      "My vesicles\r\nRadius;Y;X;Micrograph\r\n48;78;85;1\r\n\r\n39;77;210,5;\"a.mrc\"\r\n";
  scene.options.set_strength(0.5);
  const Plane difference = Sum(scene.Removed(whole), scene.Removed(scene.Run()), -2);
  EXPECT_LT(Dot(difference, difference), 1e-4);
}

TEST(Subtract, NamesUnreadableFilesAndGoesOn) {
  Scene scene = Usual();
  const std::string alone = scene.Run().files.at("subtracted/a.mrc");
  auto& files = scene.settings.files;
  files["table.star"] = MicrographStar(
      4, {"cut.mrc 2e4", "a.mrc 25000", "gone.mrc 2e4", "flat.mrc 2e4", "movie.mrc 2e4"});
  files["cut.mrc"] = files["a.mrc"].substr(0, 5000);
  files["flat.mrc"] = MrcOf({Plane(100, 100)}, 4);
  files["movie.mrc"] = MrcOf({scene.micrograph, scene.micrograph}, 4);
  const LocalJobResult result = scene.Run();
  EXPECT_TRUE(result.files.at("subtracted/a.mrc") == alone);
  EXPECT_THAT(result.warnings,
              ElementsAre(HasSubstr("cut.mrc"), HasSubstr("gone.mrc"),
                          HasSubstr("flat.mrc: is blank"), HasSubstr("thaw merge")));
  EXPECT_THAT(result.files.at("micrographs.star"), testing::Not(HasSubstr("cut")));
}

TEST(Subtract, KeepsLikeNamedFilesApartOnAnyNumberOfThreads) {
  Scene scene = Usual();
  Plane damaged = scene.micrograph;
  damaged.row(80)[33] = NAN;
  damaged.row(81)[130] = 1e9;
  scene.settings.files["table.star"] = MicrographStar(4, {"x/a.mrc 25000", "y/a.mrc 25000"});
  scene.settings.files["x/a.mrc"] = scene.settings.files["a.mrc"];
  scene.settings.files["y/a.mrc"] = MrcOf({damaged}, 4);
  omp_set_num_threads(2);
  const LocalJobResult result = scene.Run();
  EXPECT_EQ(CsvRows(result.files.at("vesicles.csv")).size(), 12);
  EXPECT_TRUE(result.files.contains("subtracted/x_a.mrc") &&
              result.files.contains("subtracted/y_a.mrc"));
  omp_set_num_threads(1);
  EXPECT_TRUE(scene.Run().files == result.files);
}

TEST(Subtract, GivesTheSameOnTheGpu) {
  Scene scene({200, 180, 4}, {{250, 250, 150, 0.05}, {600, 450, 120}});
  const Plane on_cpu = scene.Removed(scene.Run());
  scene.settings.device = &EmulatedGpu();
  const Plane difference = Sum(on_cpu, scene.Removed(scene.Run()), -1);
  EXPECT_LT(Dot(difference, difference), 1e-3 * Dot(on_cpu, on_cpu));
}

TEST(Subtract, RefusesBadInput) {
  Scene scene({100, 100, 4}, {});
  auto& files = scene.settings.files;
  scene.options.set_vesicles("list.csv");
  for (const auto& [list, cause] : std::vector<std::pair<std::string, std::string>>{
           {"x,y,radius\n1,2,30\n", "needs a header"},
           {"micrograph,x,y,radius\na,1,two,30\n", "line 2, y"},
           {"micrograph,x,y,radius\na,1,2,3\n", "from 30 to 5000"},
           {"micrograph,x,y,radius\na,900,2,30\n", "outside"},
           {"micrograph,x,y,radius\nb,9,2,30\n", "names none"}}) {
    files["list.csv"] = list;
    EXPECT_THAT(Refusal(scene.Try()), HasSubstr(cause));
  }
  scene.options.clear_vesicles();
  scene.options.set_trained("model.json");
  const std::string model = EncodeModel(TextbookModel(true));
  for (const std::string& text :
       {model.substr(0, 300), Replaced(model, "\"mean\":[[", "\"mean\":[[1,")}) {
    files["model.json"] = text;
    EXPECT_THAT(Refusal(scene.Try()), HasSubstr("is damaged"));
  }
  files["model.json"] = Replaced(model, "\"format\":1", "\"format\":2");
  EXPECT_THAT(Refusal(scene.Try()), HasSubstr("later release"));
  files["model.json"] = model;
  scene.options.mutable_input()->set_micrographs(0, "a.mrc");
  EXPECT_THAT(Refusal(scene.Try()), HasSubstr("trained with CTF values"));
  files["a.mrc"] = MrcOf({scene.micrograph}, 0);
  EXPECT_THAT(Refusal(scene.Try()), HasSubstr("--pixel-size"));
}

using RealLiposomes = WithSharedData;

TEST_F(RealLiposomes, TheAuthorsVesiclesAreFoundAndTheirRingsRemoved) {
  Registry registry;
  RegisterSubtraction(registry);
  SubtractOptions options;
  options.mutable_input()->add_micrographs(Path("liposomes/liposomes_1.mrc"));
  options.mutable_input()->set_pixel_angstrom(7);
  const LocalJobResult result = Must(RunLocalJob(registry, "subtract", options));
  const Plane after = PlaneOf(result.files.at("subtracted/liposomes_1.mrc"));
  const auto ours = CsvRows(result.files.at("vesicles.csv"));
  double listed = 0, found = 0, variance = 0;
  for (const auto& row : CsvRows(Must(Open("liposomes/vesicles.csv")->ReadAll()))) {
    if (row[0] != "1") continue;
    const double x = std::stod(row[1]), y = std::stod(row[2]), radius = std::stod(row[3]);
    listed += 1;
    found += std::ranges::any_of(ours, [&](const auto& other) {
      return std::hypot(std::stod(other[1]) - x, std::stod(other[2]) - y,
                        std::stod(other[3]) - radius) < radius / 10;
    });
    double sum = 0, squares = 0;
    for (int step = -20; step <= 20; ++step) {
      double ring = 0;
      for (int i = 0; i < 128; ++i) {
        const std::complex<double> at = std::polar(radius + step / 2.0, kPi * i / 64);
        ring +=
            LookUp(after.values.data(), after.width, after.height, x + at.real(), y + at.imag()) /
            128 / 64;
      }
      sum += ring / 41;
      squares += ring * ring / 41;
    }
    variance += squares - sum * sum;
  }
  EXPECT_GE(found / listed, 0.95);
  EXPECT_LT(std::sqrt(variance / listed), 0.020);
}

}  // namespace
}  // namespace thaw::subtraction
