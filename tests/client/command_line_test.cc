// What the user types: flags and profiles.

#include "proto/command_line.h"

#include "absl/strings/str_split.h"
#include "client/cli/completion.h"
#include "gmock/gmock.h"
#include "proto/commands.pb.h"
#include "proto/control.pb.h"
#include "proto/flags.h"
#include "proto/profile.h"
#include "proto/programs.pb.h"
#include "tests/support/scratch.h"
#include "tests/support/tally/tally.pb.h"

namespace thaw {
namespace {

using testing::ElementsAre;
using testing::HasSubstr;

class CommandLine : public testing::Test {
 protected:
  absl::Status Parse(const std::string& line, google::protobuf::Message& list) {
    const std::vector<std::string> words = absl::StrSplit(line, ' ');
    std::vector<const char*> argv(words.size());
    for (size_t i = 0; i < words.size(); ++i) argv[i] = words[i].c_str();
    client.Clear();
    list.Clear();
    return ParseCommandLine(argv.size(), argv.data(), client, CommandsIn(list)).status();
  }

  std::string Refusal(const std::string& line) {
    const absl::Status status = Parse(line, commands);
    EXPECT_TRUE(absl::IsInvalidArgument(status)) << line;
    return std::string(status.message());
  }

  ClientOptions client;
  tally::Commands commands;
};

TEST_F(CommandLine, FlattensComposedOptions) {
  ASSERT_EQ(Parse("thaw --threads 2 tally --extras a,b tally --table=t --seed 18446744073709551615 "
                  "--offset -09 --scale 2.5e-1 --fault Crash_Once --as x --no-greet --out o",
                  commands),
            absl::OkStatus());
  const tally::TallyOptions& options = commands.tally();
  EXPECT_EQ(client.threads(), 2);
  EXPECT_EQ(client.out(), "o");
  EXPECT_THAT(options.write().extras(), ElementsAre("a,b", "tally"));
  EXPECT_EQ(options.add().seed(), UINT64_MAX);
  EXPECT_EQ(options.write().seed(), UINT64_MAX);
  EXPECT_EQ(options.write().offset(), -9);
  EXPECT_EQ(options.add().scale(), 0.25);
  EXPECT_EQ(options.add().fault(), tally::AddOptions::CRASH_ONCE);
  EXPECT_EQ(options.write().result_name(), "x");
  EXPECT_FALSE(options.write().greet());
  EXPECT_FALSE(options.add().has_gate());
}

TEST_F(CommandLine, NamesTheFlagAndTheCause) {
  const std::string base = "thaw tally --table t --out o ";
  EXPECT_EQ(Refusal(base + "--scale 0"), "--scale must be above 0 and at most 10 times, not '0'");
  EXPECT_EQ(Refusal(base + "--scale nan"), "--scale must be a finite number, not 'nan'");
  EXPECT_EQ(Refusal(base + "--scale 1,5"), "--scale must be a number such as 1.5, not '1,5'");
  EXPECT_EQ(Refusal(base + "--offset 10"), "--offset must be from -9 to 9, not '10'");
  EXPECT_THAT(Refusal(base + "--offset 1.5"), HasSubstr("--offset must be a whole number"));
  EXPECT_THAT(Refusal(base + "--seed -1"), HasSubstr("--seed must be a whole number"));
  EXPECT_THAT(Refusal(base + "--fault some"), HasSubstr("one of none, crash, crash-once"));
  EXPECT_THAT(Refusal(base + "--table u"), HasSubstr("--table"));
  EXPECT_THAT(Refusal(base + "--sacle 1"), HasSubstr("'--sacle'; did you mean '--scale'?"));
  EXPECT_THAT(Refusal(base + "stray"), HasSubstr("unknown argument 'stray'"));
  EXPECT_THAT(Refusal("thaw tely"), HasSubstr("unknown command 'tely'; see 'thaw --help'"));
  EXPECT_THAT(Refusal("thaw taly"), HasSubstr("did you mean 'tally'?"));
  EXPECT_THAT(Refusal(base + "--output=o"), HasSubstr("did you mean '--out'?"));
  EXPECT_THAT(Refusal(base + "--dry_run"), HasSubstr("did you mean '--dry-run'?"));
  EXPECT_THAT(Refusal("thaw"), HasSubstr("Add up the bytes"));
  EXPECT_EQ(Refusal("thaw tally --out o"), "--table is required");
  EXPECT_THAT(Refusal("thaw size f --out o"), HasSubstr("unknown option '--out'"));
  EXPECT_THAT(Refusal("thaw --out o size f"), HasSubstr("unknown option '--out'"));
  EXPECT_THAT(Refusal("thaw tally --table t --out --no-greet"), HasSubstr("--out needs a value"));
}

TEST_F(CommandLine, AFileGivesWhatIsNotTyped) {
  const Scratch dir;
  for (const char* name : {"n10", "n2", "n1"}) dir.Write(std::string("[a]/") + name, "");
  const auto line = [&](const std::string& text) {
    return "thaw tally --scale 2 --options " + dir.Write("[a]/o.toml", text).string();
  };
  ASSERT_EQ(Parse(line("\xef\xbb\xbf# Mine\r\ntable = 't'\r\nscale = 3\nseed = 7.0\ngreet = false\n"
                       "extras = ['n*', 'job:1/*']\nout = '/o'\ndry_run = true"),
                  commands),
            absl::OkStatus());
  const tally::TallyOptions& options = commands.tally();
  EXPECT_EQ(options.add().table(), dir / "[a]/t");
  EXPECT_EQ(options.add().scale(), 2);
  EXPECT_EQ(options.write().seed(), 7);
  EXPECT_FALSE(options.write().greet());
  EXPECT_THAT(options.write().extras(),
              ElementsAre(dir / "[a]/n1", dir / "[a]/n2", dir / "[a]/n10", "job:1/*"));
  EXPECT_EQ(client.out(), "/o");
  EXPECT_TRUE(client.dry_run());

  for (const auto& [text, cause] : std::vector<std::pair<std::string, std::string>>{
           {"\ntabel = 't'", "o.toml: line 2: unknown option 'tabel'; did you mean 'table'?"},
           {"table = t", "o.toml: line 1"},
           {"table = 'n*'", "--table takes one value, not 3"},
           {"extras = 'm*'", "no file matches"},
           {"offset = 10", "line 1: --offset must be from -9 to 9"},
           {"offset = 1.5", "a whole number"},
           {"offset = 2024-01-02", "must be a number"},
           {"dry-run = true\ndry_run = false", "given twice"},
           {"options = 'o.toml'", "unknown option"},
           {"[tally]", "thaw pipeline"}}) {
    EXPECT_THAT(Refusal(line(text)), HasSubstr(cause));
  }
}

TEST_F(CommandLine, CompletesCommandsFlagsAndChoices) {
  const auto complete = [&](const std::vector<const char*>& words) {
    return cli::Completions(words, client, CommandsIn(commands));
  };
  EXPECT_THAT(complete({""}), ElementsAre("idle", "size", "tally"));
  EXPECT_THAT(complete({"--out", "size", "t"}), ElementsAre("tally"));
  EXPECT_THAT(complete({"tally", "--s"}), ElementsAre("--scale", "--seed"));
  EXPECT_THAT(complete({"tally", "--n"}), ElementsAre("--no-greet"));
  EXPECT_THAT(complete({"tally", "--fault", "c"}), ElementsAre("crash", "crash-once"));
  EXPECT_THAT(complete({"tally", "--table", "t"}), ElementsAre());
  EXPECT_THAT(complete({"size", "--ou"}), ElementsAre());
}

TEST_F(CommandLine, HelpHasUnitsRangesAndDefaults) {
  testing::internal::CaptureStdout();
  EXPECT_TRUE(Parse("thaw tally --help", commands).ok());
  const std::string help = testing::internal::GetCapturedStdout();
  EXPECT_THAT(help, HasSubstr("--extras FILE..."));
  EXPECT_THAT(help, HasSubstr("[times; above 0 and at most 10; default 1]"));
  EXPECT_THAT(help, HasSubstr("thaw tally --table files.txt --out sums"));
}

TEST_F(CommandLine, EveryRealCommandHasHelpAndAWorkingExample) {
  Commands jobs;
  ControlCommands controls;
  for (auto* list : std::vector<google::protobuf::Message*>{&jobs, &controls}) {
    for (google::protobuf::Message* command : CommandsIn(*list)) {
      for (const Flag& option : FlagsOf(*command))
        EXPECT_NE(option.info().help(), "") << option.name();
      EXPECT_EQ(Parse(CommandOf(*command).example(), *CopyOf(*list)), absl::OkStatus());
    }
  }
}

TEST(Address, IsAHostAndAPortOrASocket) {
  EXPECT_EQ(Address::Parse("gpu-7.example:01")->ToString(), "gpu-7.example:1");
  EXPECT_EQ(Address::Parse("[::1]:0")->host, "[::1]");
  EXPECT_EQ(Address::Parse("unix:///a/b")->socket, "/a/b");
  for (const std::string address : {":1", "dns:127.0.0.1:1", "https://a:1", "127.0.0.1", "::1:1",
                                    "127.0.0.1:65536", "unix:", "unix-abstract:a", ""}) {
    EXPECT_TRUE(absl::IsInvalidArgument(Address::Parse(address).status())) << address;
  }
  EXPECT_FALSE(Address::Parse("unix:/" + std::string(200, 'a')).ok());
}

TEST(Profile, IsReadAsEditorsSaveIt) {
  const Scratch dir;
  const auto read = [&](const std::string& text) { return ReadProfile(dir.Write("p.toml", text)); };
  const auto profile = read("\xef\xbb\xbf# Lab\r\ntoken = \"a1\"\r\n\r\naddress='localhost:9'");
  ASSERT_TRUE(profile.ok()) << profile.status();
  EXPECT_EQ(profile->address, "localhost:9");
  EXPECT_EQ(profile->token, "a1");
  EXPECT_THAT(read("token = 'a'\naddress").status().ToString(), HasSubstr("p.toml: line 2"));
  EXPECT_THAT(read("token = 'a'").status().ToString(), HasSubstr("needs an 'address'"));
  const std::string head = "token='a'\naddress='b:1'\n";
  EXPECT_THAT(read(head + "certficate=''").status().ToString(),
              HasSubstr("no setting 'certficate'"));
  EXPECT_THAT(read(head + "[mounts]\n'/a'='b'").status().ToString(), HasSubstr("full paths"));
  EXPECT_EQ(read(ProfileText(read(head + "[mounts]\n'/a b'='/c'").value()))->mounts.at("/a b"),
            "/c");
}

}  // namespace
}  // namespace thaw
