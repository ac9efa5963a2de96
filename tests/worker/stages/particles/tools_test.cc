// thaw select and thaw inspect.

#include <cmath>

#include "gmock/gmock.h"
#include "nlohmann/json.hpp"
#include "proto/inspect.pb.h"
#include "proto/select.pb.h"
#include "tests/support/files.h"
#include "tests/support/local_job.h"
#include "worker/io/cs.h"
#include "worker/io/particle_table.h"
#include "worker/stages/inspect/inspect.h"
#include "worker/stages/select/select.h"

namespace thaw {
namespace {

using testing::HasSubstr;

constexpr const char* kFourParticles = R"(data_optics
loop_
_rlnOpticsGroup
_rlnVoltage
_rlnSphericalAberration
_rlnAmplitudeContrast
_rlnImagePixelSize
_rlnImageSize
_rlnBeamTiltX
_rlnBeamTiltY
_rlnMagMat01
5 300 2.7 0.1 1.5 64 0.4 -0.2 0.01
data_particles
loop_
_rlnImageName
_rlnDefocusU
_rlnDefocusV
_rlnDefocusAngle
_rlnAngleRot
_rlnAngleTilt
_rlnAnglePsi
_rlnOriginXAngst
_rlnOriginYAngst
_note
_thawBestModel
1@a.mrcs 9000 9100 10 0 0 0 0 0 first 0
"2@é b.mrcs" 8000 8100 20 10 20 30 3 -6 "the second" 2
3@a.mrcs 7000 7100 30 0 0 0 0 0 third -1
4@a.mrcs 6000 6100 40 0 0 0 0 0 fourth 1
)";

class SelectJob : public testing::Test {
 protected:
  SelectJob() { options.mutable_particle_input()->set_particles("p"); }

  absl::StatusOr<LocalJobResult> Run() const {
    Registry registry;
    RegisterSelect(registry);
    return RunLocalJob(registry, "select", options, {files});
  }
  std::string Rows() const { return Must(Run()).files.at("rows.txt"); }

  SelectOptions options;
  std::map<std::string, std::string> files = {
      {"p", kFourParticles},
      {"z", io::EncodeNpy(std::vector<double>{0, -1, 5, 0.5, NAN, NAN, 1, 2}, {4, 2})},
      {"labels", "cluster\n1\n1\n0\n3\n"}};
};

TEST_F(SelectJob, CriteriaCombineAndNeverTakeWhatWasLeftOut) {
  EXPECT_THAT(Refusal(Run()), HasSubstr("say which particles"));
  options.set_nodes("1-2");
  EXPECT_EQ(Rows(), "1\n3\n");
  options.set_invert(true);
  EXPECT_EQ(Rows(), "0\n");
  options.set_invert(false);
  options.set_log_likelihood("z");
  EXPECT_THAT(Refusal(Run()), HasSubstr("--nodes has 2, but the highest is 1"));
  options.set_nodes("0");
  EXPECT_EQ(Rows(), "0\n1\n");
  options.set_coordinates("z");
  options.set_component(2);
  options.set_min(0);
  EXPECT_EQ(Rows(), "1\n");
  options.set_labels("labels");
  options.set_clusters("0,3");
  EXPECT_THAT(Refusal(Run()), HasSubstr("no particle has"));
  files["labels"] = "1\n1\n0\n";
  EXPECT_THAT(Refusal(Run()), HasSubstr("p has 4 particles"));
}

TEST_F(SelectJob, FiltersOnJunkAndMisfit) {
  options.set_max_junk(0.5);
  EXPECT_THAT(Refusal(Run()), HasSubstr("give --fit"));
  files["fit"] = io::EncodeNpy(std::vector<double>{0.1, 0.3, 0.9, 0, NAN, NAN, 0.5, -0.1}, {4, 2});
  options.set_fit("fit");
  EXPECT_EQ(Rows(), "0\n3\n");
  options.set_max_misfit(0.2);
  EXPECT_EQ(Rows(), "3\n");
}

TEST_F(SelectJob, ParticlesSurviveTheWayThroughCsAndBack) {
  options.set_nodes("2");
  EXPECT_THAT(Must(Run()).files.at("particles.star"),
              testing::EndsWith("\"2@é b.mrcs\" 8000 8100 20 10 20 30 3 -6 \"the second\" 2\n"));
  options.set_format(SelectOptions::CS);
  files["p"] = Must(Run()).files.at("particles.cs");
  const std::string uid = Must(io::ReadCs(InMemory(files["p"]))).Find("uid")->Text(0);

  options.clear_nodes();
  options.clear_format();
  options.set_labels("labels");
  options.set_clusters("7");
  files["labels"] = "7";
  EXPECT_EQ(Must(Run()).files.at("particles.cs"), files["p"]);
  options.set_format(SelectOptions::STAR);
  files["p"] = Must(Run()).files.at("particles.star");
  EXPECT_THAT(files["p"], testing::AllOf(HasSubstr(uid), HasSubstr("\"the second\"")));

  const io::ParticleTable before = Must(io::ReadParticleTable(InMemory(kFourParticles)));
  const io::ParticleTable after = Must(io::ReadParticleTable(InMemory(files["p"])));
  EXPECT_EQ(after.stacks.at(0), "é b.mrcs");
  const auto numbers = [](const io::ParticleTable& table, int index) {
    const io::ParticleRow& row = table.rows.at(index);
    const io::Aberrations& aberrations = table.groups[0].aberrations;
    return std::vector<double>{1.0 * row.section,
                               row.pose.rot_degrees,
                               row.pose.tilt_degrees,
                               row.pose.psi_degrees,
                               row.pose.origin_y_angstrom,
                               CtfFunction(row.ctf)(0.1, 0.07),
                               io::ZernikeSum::Odd(aberrations)(0.3, 0.1),
                               aberrations.magnification[1]};
  };
  EXPECT_THAT(numbers(after, 0), testing::Pointwise(testing::DoubleNear(1e-4), numbers(before, 1)));
  options.set_format(SelectOptions::CS);
  EXPECT_EQ(Must(io::ReadCs(InMemory(Must(Run()).files.at("particles.cs")))).Find("uid")->Text(0),
            uid);
}

absl::StatusOr<nlohmann::json> Inspected(const std::string& name,
                                         const std::map<std::string, std::string>& files = {}) {
  Registry registry;
  RegisterInspect(registry);
  InspectOptions options;
  options.set_file(name);
  THAW_ASSIGN_OR_RETURN(const LocalJobResult result,
                        RunLocalJob(registry, "inspect", options, {files}));
  return nlohmann::json::parse(result.files.at("inspect.json"));
}

TEST(Inspect, SaysWhatATableLacksAndRefusesItsFaults) {
  const nlohmann::json json =
      Must(Inspected("p", {{"p", Replaced(kFourParticles, "_rlnVoltage", "_other")}}));
  EXPECT_EQ(json["count"], 4);
  EXPECT_EQ(json["needs"], nlohmann::json({"--voltage"}));
  EXPECT_TRUE(json["optics_groups"][0]["voltage_kv"].is_null());
  EXPECT_THAT(Refusal(Inspected("p", {{"p", Replaced(kFourParticles, " third", "")}})),
              HasSubstr("line 28"));
}

using RealInspect = WithSharedData;

TEST_F(RealInspect, EveryKindOfFileHasItsCount) {
  for (const auto& [name, kind, count] : std::vector<std::tuple<std::string, std::string, int>>{
           {"formats/star/FinalRefinement-OriginalParticles-PfCRT.star", "particles", 5},
           {"formats/star/sta_testing_bin8.star", "tilt series", 219},
           {"formats/star/postprocess.star", "table", 49},
           {"formats/cs/cryosparc_P12_J24_001_particles.cs", "particles", 2019},
           {"formats/cs/4k_dataset.cs", "table", 0},
           {"formats/pkl/pose.cs.pkl", "poses", 2019},
           {"formats/pkl/ctf1.pkl", "ctf", 5},
           {"formats/mrc/emd_3197.map.gz", "map", 20},
           {"formats/derived/movie_lzw.tif", "stack", 30},
           {"formats/models/1uao.pdb", "models", 18},
           {"formats/trajectories/adk_dims.dcd", "trajectory", 98},
           {"bioem/frh20/Output_round1_MODEL_1.f64", "likelihoods", 20}}) {
    const nlohmann::json json = Must(Inspected(Path(name)));
    EXPECT_EQ(json["kind"], kind) << name;
    EXPECT_EQ(json["count"], count) << name;
  }
}

}  // namespace
}  // namespace thaw
