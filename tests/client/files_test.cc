// Where inputs are found, and how results arrive.

#include "client/cli/local_files.h"
#include "client/cli/out_folder.h"
#include "gmock/gmock.h"
#include "proto/digest.h"
#include "tests/support/scratch.h"

namespace thaw::cli {
namespace {

namespace fs = std::filesystem;
using testing::HasSubstr;

class Files : public testing::Test {
 protected:
  // The path, or the error.
  std::string Find(const std::string& table, const std::string& name) const {
    api::MissingFiles missing;
    missing.set_table(dir / table);
    missing.mutable_origin()->set_working_folder(fs::current_path());
    missing.add_references()->set_name(name);
    const auto found = FindReferencedFiles(missing, /*images_only=*/true);
    return found.ok() ? found->files(0).in_place().path() : found.status().ToString();
  }

  // Each file holds the job's name.
  absl::StatusOr<fs::path> Publish(const std::string& job, const std::vector<std::string>& names,
                                   const std::set<std::string>& inputs = {}) const {
    api::JobResult result;
    result.set_fingerprint(job);
    for (const std::string& name : names) {
      result.add_files()->set_name(name);
      result.mutable_files()->rbegin()->set_sha256(Sha256Of(job));
    }
    const OutFolder out = OutFolder::Open(dir.path()).value();
    const absl::Status staged =
        out.Stage(result, [&](const api::Blob&, const ChunkSink& sink) { return sink(job); });
    return staged.ok() ? out.Publish(result, inputs) : staged;
  }

  Scratch dir;
};

TEST_F(Files, TheNearestFolderWins) {
  const std::string table = "project/Refine/job/table";
  dir.Write(table, "");
  const fs::path before = fs::current_path();
  fs::current_path(dir.Write("elsewhere/x", "").parent_path());
  EXPECT_THAT(Find(table, "Extract/a.mrcs"), HasSubstr((dir / "project/Extract/a.mrcs").string()));
  for (const std::string folder : {"elsewhere", "project", "project/Refine/job"}) {
    const fs::path stack = dir.Write(folder + "/Extract/a.mrcs", "");
    EXPECT_EQ(Find(table, "Extract/a.mrcs"), stack);
  }
  fs::current_path(before);
}

TEST_F(Files, LinksAreFollowed) {
  const fs::path stack = dir.Write("project/a.MRCS", "");
  fs::create_symlink(dir.Write("project/job/table", ""), dir / "link");
  EXPECT_EQ(Find("link", "a.MRCS"), stack);
  EXPECT_EQ(Find("link", stack), stack);
  fs::create_symlink("gone", dir / "b.mrcs");
  EXPECT_THAT(Find("link", "b.mrcs"), HasSubstr("a link to a file that does not exist"));
}

TEST_F(Files, OnlyImagesAreFoundForAServer) {
  for (const char* name : {"a.mrc.gz", "a.TIFF", "a.tif.GZ"}) {
    const fs::path image = dir.Write(name, "");
    EXPECT_EQ(Find("table", image), image);
  }
  for (const char* name : {"id_rsa", "a.tar.gz", "a.mrc.txt", ".mrc"}) {
    EXPECT_THAT(Find("table", dir.Write(name, "")), HasSubstr("is not uploaded"));
  }
}

TEST_F(Files, AnotherJobsResultsMoveAsideTogether) {
  dir.Write("notes", "mine");
  EXPECT_EQ(Publish("first", {"a", "sub/b"}).value(), "");
  EXPECT_EQ(Publish("first", {"a", "sub/b"}).value(), "");
  fs::remove_all(dir / ".thaw");
  EXPECT_EQ(Publish("second", {"a", "c"}).value(), dir / "previous/1");
  EXPECT_EQ(dir.Read("a"), "second");
  EXPECT_FALSE(dir.Has("sub/b"));
  EXPECT_EQ(dir.Read("previous/1/a"), "first");
  EXPECT_EQ(dir.Read("previous/1/sub/b"), "first");
  EXPECT_EQ(dir.Read("notes"), "mine");
}

TEST_F(Files, TheUsersOwnBytesAreNeverOverwritten) {
  dir.Write("a", "mine");
  ASSERT_TRUE(Publish("job", {"a"}).ok());
  dir.Write("a", "edited");
  ASSERT_TRUE(Publish("job", {"a"}).ok());
  EXPECT_EQ(dir.Read("previous/1/a"), "mine");
  EXPECT_EQ(dir.Read("previous/2/a"), "edited");
}

TEST_F(Files, AJobThatContinuesAnotherKeepsItsFiles) {
  ASSERT_TRUE(Publish("likelihood", {"matrix", "poses", "summary.json"}).ok());
  ASSERT_TRUE(Publish("sample", {"profile", "summary.json"}, {dir / "matrix"}).ok());
  EXPECT_EQ(dir.Read("poses"), "likelihood");
  EXPECT_EQ(dir.Read("previous/1/summary.json"), "likelihood");
  ASSERT_TRUE(Publish("unrelated", {"summary.json"}).ok());
  EXPECT_FALSE(dir.Has("matrix") || dir.Has("poses") || dir.Has("profile"));
}

TEST_F(Files, ResultsStayInsideTheFolder) {
  for (const std::string& name : std::vector<std::string>{
           "", "a/../../b", "a/", ".thaw/queue.sqlite", "previous/1/a", dir / "absolute"}) {
    EXPECT_FALSE(Publish("job", {"fine", name}).ok()) << name;
  }
  const Scratch outside;
  fs::create_directory_symlink(outside.path(), dir / "linked");
  EXPECT_FALSE(Publish("job", {"fine", "linked/a"}).ok());
  EXPECT_TRUE(fs::is_empty(outside.path()));
  EXPECT_FALSE(dir.Has("fine"));
}

}  // namespace
}  // namespace thaw::cli
