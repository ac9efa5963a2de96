// The manual against the real flags. python/test_manual.py runs the examples for which it has data.

#include <re2/re2.h>

#include <filesystem>
#include <iomanip>
#include <sstream>

#include "absl/strings/match.h"
#include "absl/strings/str_replace.h"
#include "absl/strings/str_split.h"
#include "client/cli/pipeline.h"
#include "gmock/gmock.h"
#include "proto/command_line.h"
#include "proto/commands.pb.h"
#include "proto/control.pb.h"
#include "proto/disk.h"

namespace thaw {
namespace {

namespace fs = std::filesystem;

std::vector<fs::path> FilesIn(const std::string& folder, const std::string& extension) {
  std::vector<fs::path> files;
  for (const auto& entry : fs::directory_iterator(fs::path(THAW_SOURCE_DIR) / folder)) {
    if (entry.path().extension() == extension) files.push_back(entry.path());
  }
  return files;
}

std::vector<fs::path> Pages() {
  std::vector<fs::path> pages = FilesIn("docs", ".md");
  pages.emplace_back(THAW_SOURCE_DIR "/README.md");
  return pages;
}

absl::Status ParseExample(const std::string& line) {
  std::vector<std::string> words;
  std::istringstream stream(absl::StrReplaceAll(line, {{"'", "\""}}));
  for (std::string word; stream >> std::quoted(word);) {
    words.push_back(word.starts_with('$') ? "1" : word);
  }
  if (words.back() == "--help") return absl::OkStatus();
  // The file is the reader's, and may hold any of the required flags.
  const bool has_file = std::ranges::count(words, "--options") > 0;
  std::vector<const char*> argv(words.size());
  for (size_t i = 0; i < words.size(); ++i) argv[i] = words[i].c_str();
  ClientOptions client;
  ServerOptions server;
  WorkerOptions worker;
  Commands jobs;
  ControlCommands controls;
  PipelineCommand pipeline;
  CompletionCommand completion;
  std::vector<google::protobuf::Message*> commands = {&pipeline, &completion};
  std::ranges::copy(CommandsIn(jobs), std::back_inserter(commands));
  std::ranges::copy(CommandsIn(controls), std::back_inserter(commands));
  const absl::Status status =
      words[0] == "thaw-server" ? ParseCommandLine(argv.size(), argv.data(), server).status()
      : words[0] == "thaw-worker"
          ? ParseCommandLine(argv.size(), argv.data(), worker).status()
          : ParseCommandLine(argv.size(), argv.data(), client, commands).status();
  return has_file && absl::StartsWith(status.message(), "cannot read") ? absl::OkStatus() : status;
}

TEST(Manual, EveryCommandLineIsUnderstood) {
  // In an indented block, and up to where the shell would end the command.
  const RE2 example(
      R"(^ {4,}(?:\S*time |\S+=\$\(|source <\()?(?:\S*bin/)?(thaw(?:-server|-worker)? +[-a-z][^#&|;>)]*))");
  int count = 0;
  for (const fs::path& page : Pages()) {
    const std::string text = absl::StrReplaceAll(ReadWholeFile(page).value(), {{"\\\n", " "}});
    for (const absl::string_view line : absl::StrSplit(text, '\n')) {
      std::string found;
      if (!RE2::PartialMatch(std::string(line), example, &found)) continue;
      EXPECT_EQ(ParseExample(found), absl::OkStatus()) << page << ": " << found;
      ++count;
    }
  }
  EXPECT_GT(count, 50);
}

TEST(Manual, EveryPipelineIsUnderstood) {
  const std::vector<fs::path> files = FilesIn("docs/pipelines", ".toml");
  EXPECT_FALSE(files.empty());
  for (const fs::path& file : files) {
    PipelineCommand pipeline;
    pipeline.set_file(file);
    Commands jobs;
    EXPECT_EQ(cli::ReadPipeline(pipeline, CommandsIn(jobs)).status(), absl::OkStatus());
  }
}

TEST(Manual, EveryLinkLeadsToAFile) {
  const RE2 link(R"link((?:\]\(|src=")([-\w./]+\.\w+)[#)"])link");
  int count = 0;
  for (const fs::path& page : Pages()) {
    const std::string text = ReadWholeFile(page).value();
    re2::StringPiece rest = text;
    for (std::string file; RE2::FindAndConsume(&rest, link, &file); ++count) {
      EXPECT_TRUE(fs::exists(page.parent_path() / file)) << page << ": " << file;
    }
  }
  EXPECT_GT(count, 50);
}

}  // namespace
}  // namespace thaw
