#include "worker/daemon/job_files.h"

#include "gmock/gmock.h"
#include "tests/support/scratch.h"
#include "tests/support/tally/tally.pb.h"
#include "worker/daemon/start_task.h"

namespace thaw::daemon {
namespace {

using testing::HasSubstr;

class JobFilesTest : public testing::Test {
 protected:
  void Add(const std::string& name, const std::string& reference = "") {
    api::InputFile& file = *inputs.add_files();
    file.set_name(name);
    file.set_reference(reference);
    file.mutable_in_place()->set_path(dir.Write(name + reference, "bytes"));
    struct stat info = {};
    stat(file.in_place().path().c_str(), &info);
    file.set_size(info.st_size);
    file.mutable_in_place()->set_modified_ns(Nanoseconds(info.st_mtim));
  }

  Scratch dir;
  api::InputList inputs;
  Connection never_called{{"unix:" + (dir / "socket").string(), "token"}};
  LeaseLink link{never_called};
};

TEST_F(JobFilesTest, HoldsNoFileOpen) {
  for (int i = 0; i < 100; ++i) Add("table", std::to_string(i));
  const JobFiles files(inputs, link);
  const auto descriptors = [] {
    return std::distance(std::filesystem::directory_iterator("/proc/self/fd"), {});
  };
  const auto before = descriptors();
  for (int i = 0; i < 100; ++i) {
    EXPECT_EQ(files.Open("table", std::to_string(i)).value()->ReadAll().value(), "bytes");
  }
  EXPECT_EQ(descriptors(), before);
}

TEST_F(JobFilesTest, WatchesAFileThatStaysOpenBetweenTasks) {
  Add("model");
  const JobFiles files(inputs, link);
  const auto held = files.Open("model", "");
  EXPECT_TRUE(files.CheckUnchanged().ok());
  dir.Write("model", "other bytes");
  EXPECT_THAT(files.CheckUnchanged().ToString(), HasSubstr("model: the file changed"));
}

// Its key would not cover them.
TEST_F(JobFilesTest, ATaskCannotOpenFilesThatItsOptionsDoNotName) {
  Add("mine");
  Add("other");
  Registry registry;
  registry.Add(
      {.name = "open"}, +[](const tally::AddOptions& options, TaskContext& context) {
        return context.inputs().Open(options.gate()).status();
      });
  tally::AddOptions options;
  options.set_table("mine");
  const TaskEnvironment environment = {.inputs = Inputs(std::make_shared<JobFiles>(inputs, link))};
  options.set_gate("mine");
  EXPECT_TRUE(registry.Run("open", options, environment).ok());
  options.set_gate("other");
  EXPECT_THAT(registry.Run("open", options, environment).status().ToString(),
              HasSubstr("not named"));
}

TEST(StartJob, ChecksOptionsThatNoCommandLineHasChecked) {
  tally::TallyOptions options;
  EXPECT_EQ(StartJob("tally", options).status().message(), "--table is required");
  options.mutable_add()->set_table("table");
  EXPECT_TRUE(StartJob("tally", options).ok());
  EXPECT_FALSE(StartJob("add", *options.mutable_add()).ok());
  options.mutable_write()->set_offset(10);
  EXPECT_TRUE(absl::IsInvalidArgument(StartJob("tally", options).status()));
}

}  // namespace
}  // namespace thaw::daemon
