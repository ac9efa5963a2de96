#include "worker/stages/models/model_set.h"

#include <cmath>
#include <map>
#include <numeric>

#include "absl/strings/str_format.h"
#include "gmock/gmock.h"
#include "proto/models.pb.h"
#include "tests/support/files.h"
#include "tests/support/local_job.h"
#include "worker/io/mrc.h"
#include "worker/io/name_order.h"
#include "worker/physics/host_device.h"

namespace thaw::models {
namespace {

using io::PathOrder;
using testing::DoubleNear;
using testing::ElementsAre;
using testing::HasSubstr;
using testing::IsEmpty;
using testing::Pointwise;
using Names = std::vector<std::string>;

// A task that gives each model's density as a map, and the survey's notes as warnings.
absl::Status WriteDensities(const ModelOptions& options, TaskContext& context) {
  THAW_ASSIGN_OR_RETURN(const ModelSet set, SurveyModels(options, context.inputs(), {40, 3}));
  const DensityLoader load = OpenModels(context.inputs(), set);
  for (size_t i = 0; i < set.entries.size(); ++i) {
    THAW_ASSIGN_OR_RETURN(const Volume volume, load(i));
    context.Result(set.entries[i].name, Blob(io::EncodeMrcMap(volume)));
  }
  for (const std::string& note : set.notes) context.Warn(note);
  return absl::OkStatus();
}

absl::StatusOr<LocalJobResult> Load(const std::map<std::string, std::string>& files,
                                    bool as_residues = false) {
  Registry registry;
  registry.Add({.name = "densities"}, WriteDensities);
  ModelOptions options;
  if (as_residues) options.set_representation(ModelOptions::RESIDUES);
  for (const auto& [name, bytes] : files) options.add_models(name);
  return RunLocalJob(registry, "densities", options, {.files = files});
}

Volume MapOf(const LocalJobResult& result, const std::string& name) {
  return Must(io::ReadMrcMap(io::FileFromString(name, result.files.at(name))));
}

double Mass(const Volume& map) {
  return std::accumulate(map.values.begin(), map.values.end(), 0.0) *
         std::pow(map.voxel_angstrom, 3);
}

Point PositionOf(const Volume& map, int index) {
  const int centre = map.size / 2;
  const int row = index / map.size;
  const int section = row / map.size;
  return {(index % map.size - centre) * map.voxel_angstrom,
          (row % map.size - centre) * map.voxel_angstrom, (section - centre) * map.voxel_angstrom};
}

Point CentreOfMass(const Volume& map) {
  const double unit = std::pow(map.voxel_angstrom, 3) / Mass(map);
  Point centre{};
  for (size_t i = 0; i < map.values.size(); ++i) {
    for (int axis = 0; axis < 3; ++axis)
      centre[axis] += PositionOf(map, i)[axis] * map.values[i] * unit;
  }
  return centre;
}

// Gaussians of unit mass along x, 25 Å apart.
std::string Lumps(int count, double width, double factor = 1, double offset = 0, double voxel = 3) {
  Volume map{.size = static_cast<int>(120 / voxel), .voxel_angstrom = voxel};
  for (int i = 0; i < map.size * map.size * map.size; ++i) {
    const auto [x, y, z] = PositionOf(map, i);
    double value = 0;
    for (int lump = 0; lump < count; ++lump) {
      value += std::exp(-std::pow(std::hypot(x + 25 - 25 * lump, y, z) / width, 2) / 2);
    }
    map.values.push_back(offset + factor * value / std::pow(std::sqrt(2 * kPi) * width, 3));
  }
  return io::EncodeMrcMap(map);
}

std::string AtomLine(const std::string& name, const std::string& residue, int number,
                     const Point& r) {
  return absl::StrFormat("ATOM      1  %-3s %3s A%4d    %8.3f%8.3f%8.3f\n", name, residue, number,
                         r[0], r[1], r[2]);
}

std::string BeadList(const std::vector<Point>& points, double weight = 1) {
  std::string text;
  for (const auto& [x, y, z] : points)
    absl::StrAppendFormat(&text, "%g %g %g 3 %g\n", x, y, z, weight);
  return text;
}

TEST(PathOrder, UndoesOnlyAShellsOrder) {
  EXPECT_THAT(PathOrder({"r7/n1.pdb", "r7/n10.pdb", "r7/n2.pdb"}),
              ElementsAre("r7/n1.pdb", "r7/n2.pdb", "r7/n10.pdb"));
  EXPECT_THAT(PathOrder({"10.mrc", "1.mrc", "2.mrc"}), ElementsAre("1.mrc", "2.mrc", "10.mrc"));
  EXPECT_THAT(PathOrder({"a-10", "a-20", "a0", "a10"}), ElementsAre("a-20", "a-10", "a0", "a10"));
  for (const Names& kept :
       {Names{"s0.25.mrc", "s0.5.mrc"}, Names{"n3", "n2", "n1"}, Names{"n2", "n10", "n1"},
        Names{"a10", "b2"}, Names{"n1", "n1"}, Names{"n-1", "n-2"}}) {
    EXPECT_EQ(PathOrder(kept), kept);
  }
}

TEST(Models, MapsOfOtherNormalisationAreBroughtToOneScale) {
  const auto result =
      Must(Load({{"a", Lumps(3, 5)}, {"b", Lumps(3, 5, 40, 0.5)}, {"c", Lumps(3, 5, -1)}}));
  for (const char* name : {"a", "b", "c"}) EXPECT_NEAR(Mass(MapOf(result, name)), 3, 1e-3) << name;
  EXPECT_THAT(result.warnings, ElementsAre(HasSubstr("c: the density is inverted"),
                                           HasSubstr("b: the density is normalised")));
}

TEST(Models, BlurringResamplingOrALostSubunitIsNoChangeOfScale) {
  for (const auto& [other, mass] :
       {std::pair(Lumps(3, 8), 3), {Lumps(3, 5, 1, 0, 4), 3}, {Lumps(1, 5), 1}}) {
    const auto result = Must(Load({{"a", Lumps(3, 5)}, {"b", other}}));
    EXPECT_THAT(result.warnings, IsEmpty());
    EXPECT_NEAR(Mass(MapOf(result, "a")), 3, 1e-3);
    EXPECT_NEAR(Mass(MapOf(result, "b")), mass, 1e-3);
  }
}

TEST(Models, AMapWithoutVoxelSizeTakesTheParticles) {
  for (const double stated : {0.0, 1.0}) {
    Volume map = Must(io::ReadMrcMap(io::FileFromString("a", Lumps(1, 5))));
    map.voxel_angstrom = stated;
    EXPECT_EQ(MapOf(Must(Load({{"a", io::EncodeMrcMap(map)}})), "a").voxel_angstrom, 3);
  }
}

TEST(Models, SuperposedModelsMoveTogetherAndOthersSingly) {
  const std::string first = BeadList({{100, 0, 0}, {130, 0, 0}, {100, 20, 0}, {100, 0, 10}});
  const auto together = Must(Load(
      {{"a", first}, {"b", BeadList({{100, 0, 0}, {134, 0, 0}, {100, 20, 0}, {100, 0, 10}})}}));
  EXPECT_THAT(CentreOfMass(MapOf(together, "a")), Pointwise(DoubleNear(0.05), Point{-0.5, 0, 0}));
  EXPECT_THAT(CentreOfMass(MapOf(together, "b")), Pointwise(DoubleNear(0.05), Point{0.5, 0, 0}));
  EXPECT_THAT(together.warnings, IsEmpty());

  // The first model moved, and also turned by a quarter about z.
  const auto apart =
      Must(Load({{"a", first},
                 {"b", BeadList({{0, 0, 0}, {30, 0, 0}, {0, 20, 0}, {0, 0, 10}})},
                 {"c", BeadList({{0, 0, 0}, {0, 30, 0}, {-20, 0, 0}, {0, 0, 10}})}}));
  EXPECT_THAT(CentreOfMass(MapOf(apart, "a")), Pointwise(DoubleNear(0.05), Point{}));
  for (const char* name : {"b", "c"}) {
    EXPECT_THAT(MapOf(apart, name).values,
                Pointwise(testing::FloatNear(1e-5), MapOf(apart, "a").values));
  }
}

TEST(Models, BeadListsInOtherUnitsAreBroughtToOneScale) {
  const std::vector<Point> points = {{0, 0, 0}, {30, 0, 0}};
  EXPECT_NEAR(Mass(MapOf(Must(Load({{"a", BeadList(points)}, {"b", BeadList(points, 70)}})), "b")),
              2, 1e-3);
}

TEST(Models, AtomsAndResiduesCarryTheirTabulatedWeights) {
  const std::string heavy =
      AtomLine("N", "GLY", 1, {0, 0, 0}) + AtomLine("CA", "GLY", 1, {1.5, 0, 0});
  const std::string whole =
      heavy + AtomLine("H", "GLY", 1, {-1, 0, 0}) + AtomLine("HA", "GLY", 1, {2, 1, 0});
  // Electron scattering factors at zero angle, in Å: N 2.21, C 2.51, H 0.53.
  EXPECT_NEAR(Mass(MapOf(Must(Load({{"a", whole}})), "a")), 5.78, 0.02);
  EXPECT_NEAR(Mass(MapOf(Must(Load({{"a", whole}, {"b", heavy}})), "a")), 4.72, 0.02);
  EXPECT_NEAR(Mass(MapOf(Must(Load({{"a", whole}}, /*as_residues=*/true)), "a")), 40, 0.05);

  const auto trace = Must(Load({{"a", whole + "END\n" + AtomLine("CA", "TRP", 1, {1, 0, 0})}}));
  EXPECT_NEAR(Mass(MapOf(trace, "a#1")), 40, 0.05);
  EXPECT_NEAR(Mass(MapOf(trace, "a#2")), 108, 0.1);
}

TEST(Models, WhatCannotBeComparedIsRefused) {
  EXPECT_THAT(Refusal(Load({{"a", Lumps(1, 5)}, {"b", "0 0 0 1 1"}})),
              HasSubstr("b: cannot be compared with a"));
  EXPECT_THAT(Refusal(Load({{"a", Lumps(1, 5, 0, 3)}})), HasSubstr("a: has no density"));
  EXPECT_THAT(Refusal(Load({{"a", "0 0 0 1 0"}})), HasSubstr("a: has no density"));
  EXPECT_THAT(Refusal(Load({{"a", "0 0 0 1 1\n1e6 0 0 1 1"}})),
              HasSubstr("a: is larger than the box"));
  EXPECT_THAT(Refusal(Load({{"a", "data_particles"}})), HasSubstr("a: is neither a map"));
}

}  // namespace
}  // namespace thaw::models
