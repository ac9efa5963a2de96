#include "worker/daemon/job_files.h"

#include <algorithm>
#include <random>

#include "gmock/gmock.h"
#include "tests/support/scratch.h"
#include "tests/support/tally/tally.pb.h"
#include "worker/daemon/devices.h"
#include "worker/daemon/start_task.h"

namespace thaw::daemon {
namespace {

namespace fs = std::filesystem;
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
    file.mutable_in_place()->set_changed_ns(Nanoseconds(info.st_ctim));
  }

  Scratch dir;
  api::InputList inputs;
  Connection never_called{{"unix:" + (dir / "socket").string(), "token"}};
  RangeCache cache{dir.path(), 0};
  LeaseLink link{never_called, cache};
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

TEST_F(JobFilesTest, FollowsNoLinkThatHasComeSinceTheCheck) {
  Add("granted/a");
  Add("granted/b");
  const JobFiles files(inputs, link);
  // The files themselves are untouched, so only the links can tell.
  fs::rename(dir / "granted", dir / "elsewhere");
  fs::create_directory_symlink("elsewhere", dir / "granted");
  EXPECT_THAT(files.Open("granted/a", "").status().ToString(), HasSubstr("the file changed"));
  fs::remove(dir / "granted");
  fs::create_directory(dir / "granted");
  fs::create_symlink("../elsewhere/b", dir / "granted/b");
  EXPECT_THAT(files.Open("granted/b", "").status().ToString(), HasSubstr("the file changed"));
}

class RangeCacheTest : public testing::Test {
 protected:
  static constexpr int64_t kBlock = RangeCache::kBlockBytes;

  RangeCacheTest() { std::ranges::generate(blob, std::ref(random)); }

  // Checks the bytes, and returns how many came from the server.
  int64_t Read(RangeCache& cache, int64_t offset, int64_t size) {
    int64_t fetched = 0;
    const auto fetch = [&](int64_t from, int64_t bytes, const ChunkSink& sink) {
      fetched += bytes;
      for (std::string_view rest = std::string_view(blob).substr(from, bytes); !rest.empty();) {
        const std::string_view chunk = rest.substr(0, 1 + random() % (2 * kBlock));
        THAW_RETURN_IF_ERROR(sink(chunk));
        rest.remove_prefix(chunk.size());
      }
      return absl::OkStatus();
    };
    std::string part(size, 0);
    EXPECT_TRUE(
        cache.Read("a", blob.size(), offset, std::as_writable_bytes(std::span(part)), fetch).ok());
    EXPECT_TRUE(part == blob.substr(offset, size)) << offset << " " << size;
    return fetched;
  }

  Scratch dir;
  std::minstd_rand random{1};
  std::string blob = std::string(6 * kBlock + 5, 0);
};

TEST_F(RangeCacheTest, GivesTheSameBytesWhateverItsSize) {
  for (const int64_t blocks : {0, 1, 3, 10}) {
    RangeCache cache(blocks == 10 ? dir / "no such folder" : dir.path(), blocks * kBlock);
    Read(cache, 0, blob.size());
    for (int i = 0; i < 40; ++i) {
      const int64_t offset = random() % blob.size();
      Read(cache, offset, random() % (blob.size() - offset + 1));
    }
  }
}

TEST_F(RangeCacheTest, KeepsTheLatestBlocksWithinItsBound) {
  RangeCache cache(dir.path(), 2 * kBlock);
  EXPECT_EQ(Read(cache, kBlock - 1, 2), 2 * kBlock);
  EXPECT_EQ(Read(cache, 0, kBlock), 0);
  EXPECT_EQ(Read(cache, 6 * kBlock, 1), 5);
  EXPECT_EQ(Read(cache, 0, 2 * kBlock), kBlock);
  EXPECT_TRUE(fs::is_empty(dir.path()));
}

TEST(Devices, AreChosenAsTheFlagSays) {
  using Choices = std::vector<DeviceChoice>;
  const auto three = +[]() -> absl::StatusOr<int> { return 3; };
  const auto none = +[]() -> absl::StatusOr<int> { return absl::NotFoundError("no driver"); };
  EXPECT_EQ(ChooseDevices("", three).value(), (Choices{0, 1, 2}));
  EXPECT_EQ(ChooseDevices("2, 0", three).value(), (Choices{2, 0}));
  EXPECT_EQ(ChooseDevices("CPU", three).value(), Choices(1));
  EXPECT_EQ(ChooseDevices("", none).value(), Choices(1));
  EXPECT_EQ(ChooseDevices("gpu", none).status().message(), "--device gpu: no driver");
  for (const char* flag : {"3", "0,0", "-1", "0,", "cuda"}) {
    EXPECT_TRUE(absl::IsInvalidArgument(ChooseDevices(flag, three).status())) << flag;
  }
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
  const auto first_task = [](const char* command) {
    api::TaskSpec task;
    task.set_kind(command);
    return task;
  };
  tally::TallyOptions options;
  EXPECT_EQ(StartJob(first_task("tally"), options).status().message(), "--table is required");
  options.mutable_add()->set_table("table");
  EXPECT_TRUE(StartJob(first_task("tally"), options).ok());
  EXPECT_FALSE(StartJob(first_task("add"), *options.mutable_add()).ok());
  options.mutable_write()->set_offset(10);
  EXPECT_TRUE(absl::IsInvalidArgument(StartJob(first_task("tally"), options).status()));
}

}  // namespace
}  // namespace thaw::daemon
