#include "worker/daemon/job_files.h"

#include <algorithm>
#include <random>

#include "gmock/gmock.h"
#include "proto/digest.h"
#include "server/api/endpoint.h"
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

TEST_F(JobFilesTest, AnUploadReadsTheSameFromTheStoreAndOverTheWire) {
  const auto store = server::BlobStore::Open(dir / "blobs").value();
  const auto queue = server::Queue::Open(dir / "queue", store, {}).value();
  auto endpoint = server::Endpoint::Listen("127.0.0.1:0", {"a", "w"}, *queue, store).value();
  std::string bytes(2 * kChunkBytes + 5, 0);
  std::ranges::generate(bytes, std::minstd_rand(1));
  api::JobRequest request;
  api::InputFile& input = *request.add_inputs();
  input.set_name("stack");
  input.set_size(bytes.size());
  input.set_sha256(Sha256Of(bytes));
  const Connection worker({endpoint->address(), "w"});
  ASSERT_TRUE(
      worker.Upload(input.sha256(), [&](const ChunkSink& sink) { return sink(bytes); }).ok());
  ASSERT_TRUE(queue->Submit("ada", request).ok());

  const LeaseLink leased{worker, worker.Claim({})->id()};
  inputs = worker.ListInputs(leased.lease).value();
  const io::FileHandle near = JobFiles(inputs, leased).Open("stack", "").value();
  inputs.set_store_folder(dir / "elsewhere");
  const io::FileHandle far = JobFiles(inputs, leased).Open("stack", "").value();
  for (const io::FileHandle& file : {near, far}) {
    std::string part(bytes.size() - 3, 0);
    ASSERT_TRUE(file->ReadAt(3, std::as_writable_bytes(std::span(part))).ok());
    EXPECT_TRUE(part == bytes.substr(3));
    EXPECT_TRUE(absl::IsInvalidArgument(file->ReadAt(4, std::as_writable_bytes(std::span(part)))));
  }
  endpoint.reset();
  EXPECT_TRUE(near->ReadStart(1).ok());
  EXPECT_FALSE(far->ReadStart(1).ok());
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
