// The real programs, on particles whose populations are known.

#include <cmath>

#include "gmock/gmock.h"
#include "nlohmann/json.hpp"
#include "tests/support/files.h"
#include "tests/support/program.h"
#include "tests/support/synthetic_set.h"
#include "worker/io/npy.h"

namespace thaw {
namespace {

using testing::HasSubstr;

class FreeEnergy : public testing::Test {
 protected:
  void Save(const SyntheticSet& set) {
    for (const auto& [name, bytes] : set.Files()) dir.Write("data/" + name, bytes);
    inputs = {"--particles", "data/particles.star", "--models"};
    for (const std::string& name : set.model_names) inputs.push_back("data/" + name);
  }

  // Sets `err`, and returns the exit status.
  int Thaw(std::vector<std::string> words, const std::vector<std::string>& more = {}) {
    words.insert(words.end(), more.begin(), more.end());
    Program program(PROGRAM_DIR "/thaw", words, dir);
    const int status = program.Wait();
    err = program.err();
    return status;
  }

  Scratch dir;
  std::vector<std::string> inputs;
  std::string err;
};

TEST_F(FreeEnergy, RecoversThePopulations) {
  const std::vector<int> counts = {200, 40, 60, 100};
  Save(SyntheticSet(counts));
  ASSERT_EQ(Thaw({"free-energy", "--out", "out"}, inputs), 0) << err;
  const io::NpyArray draws = Must(io::ReadNpy(*Must(io::OpenFile(dir / "out/draws.npy"))));
  ASSERT_EQ(draws.shape.at(2), 4);
  std::vector<double> populations(4);
  for (size_t start = 0; start < draws.values.size(); start += 4) {
    double total = 0;
    for (int node = 0; node < 4; ++node) total += std::exp(-draws.values[start + node]);
    for (int node = 0; node < 4; ++node) {
      populations[node] += std::exp(-draws.values[start + node]) / total * 4 / draws.values.size();
    }
  }
  EXPECT_THAT(populations, testing::Pointwise(testing::DoubleNear(0.05), {0.5, 0.1, 0.15, 0.25}));
}

TEST_F(FreeEnergy, EqualsItsTwoStagesInTurn) {
  Save(SyntheticSet({30, 10, 20}));
  ASSERT_EQ(Thaw({"free-energy", "--out", "both"}, inputs), 0) << err;
  ASSERT_EQ(Thaw({"likelihood", "--out", "first"}, inputs), 0) << err;
  ASSERT_EQ(Thaw({"sample", "--log-likelihood", "first/log_likelihood.npy", "--out", "second"}), 0)
      << err;
  for (const std::string name : {"first/log_likelihood.npy", "first/poses.star",
                                 "second/profile.csv", "second/draws.npy", "second/report.html"}) {
    ASSERT_TRUE(dir.Has(name)) << name;
    EXPECT_TRUE(dir.Read(name) == dir.Read("both" + name.substr(name.find('/')))) << name;
  }
  const auto learned = [&](const std::string& folder) {
    return nlohmann::json::parse(dir.Read(folder + "/summary.json")).at("likelihood").at("learned");
  };
  EXPECT_EQ(learned("both"), learned("second"));
  EXPECT_THAT(dir.Read("both/report.html"), HasSubstr("data/model2.txt"));
}

TEST_F(FreeEnergy, BadInputGivesStatusTwoAndNoResult) {
  SyntheticSet set({5, 5});
  set.images.back() = NAN;
  Save(set);
  EXPECT_EQ(Thaw({"free-energy", "--out", "out"}, inputs), 2);
  EXPECT_THAT(err, HasSubstr("data/particles.star: row 10: image 10 of particles.mrcs has a NaN"));

  std::filesystem::remove(dir / "data/particles.mrcs");
  EXPECT_EQ(Thaw({"free-energy", "--out", "out"}, inputs), 2);
  EXPECT_THAT(err, testing::AllOf(HasSubstr("row 1"), HasSubstr("particles.mrcs")));

  inputs.pop_back();
  EXPECT_EQ(Thaw({"free-energy", "--out", "out"}, inputs), 2);
  EXPECT_THAT(err, HasSubstr("data/model0.txt: a profile needs at least two models"));
  for (const char* name : {"log_likelihood.npy", "poses.star", "profile.csv", "report.html"}) {
    EXPECT_FALSE(dir.Has(std::string("out/") + name)) << name;
  }
}

}  // namespace
}  // namespace thaw
