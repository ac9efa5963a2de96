// Prints docs/options.md.

#include <iostream>
#include <set>

#include "absl/strings/str_cat.h"
#include "absl/strings/str_join.h"
#include "absl/strings/str_replace.h"
#include "proto/commands.pb.h"
#include "proto/control.pb.h"
#include "proto/flags.h"
#include "proto/programs.pb.h"

namespace thaw {
namespace {

std::string Row(const Flag& flag) {
  std::string usage = absl::StrCat("`--", flag.name());
  if (!flag.Placeholder().empty()) absl::StrAppend(&usage, " ", flag.Placeholder());
  if (flag.info().positional()) usage = "`" + flag.Placeholder();
  if (flag.Values() == std::vector<std::string>{"true"}) usage += "`, `--no-" + flag.name();
  const std::vector<std::string> cells = {
      usage + "`", absl::StrReplaceAll(flag.info().help(), {{"|", "\\|"}, {"<", "\\<"}}),
      flag.info().unit(), flag.Range() + absl::StrJoin(flag.Choices(), ", "),
      flag.required ? "required" : absl::StrJoin(flag.Values(), "")};
  return "| " + absl::StrJoin(cells, " | ") + " |\n";
}

void PrintSection(const std::string& title, google::protobuf::Message& options) {
  const CommandInfo& info = CommandOf(options);
  std::cout << "\n## " << title << "\n\n";
  if (info.has_example()) std::cout << info.help() << ".\n\n    " << info.example() << "\n\n";
  if (!info.takes().empty())
    std::cout << "It takes `--" << absl::StrJoin(info.takes(), "`, `--") << "`.\n";
  if (FlagsOf(options).empty()) return;
  std::cout << (info.takes().empty() ? "" : "\n")
            << "| Option | Meaning | Unit | Values | Default |\n|---|---|---|---|---|\n";
  std::set<std::string> printed;
  for (const Flag& flag : FlagsOf(options)) {
    if (printed.insert(flag.name()).second) std::cout << Row(flag);
  }
}

}  // namespace
}  // namespace thaw

int main() {
  std::cout << "# Options\n\n"
               "Generated from the files in `proto/` by `cmake --build build --target "
               "option_reference`.\n"
               "The exit status is 0 on success, 2 for bad input and 1 for any other failure.\n";
  thaw::ClientOptions client;
  thaw::PrintSection("Every job", client);
  thaw::Commands commands;
  for (google::protobuf::Message* command : thaw::CommandsIn(commands)) {
    thaw::PrintSection("thaw " + thaw::CommandOf(*command).name(), *command);
  }
  thaw::PipelineCommand pipeline;
  thaw::PrintSection("thaw pipeline", pipeline);
  thaw::ControlCommands controls;
  for (google::protobuf::Message* command : thaw::CommandsIn(controls)) {
    thaw::PrintSection("thaw " + thaw::CommandOf(*command).name(), *command);
  }
  thaw::CompletionCommand completion;
  thaw::PrintSection("thaw completion", completion);
  thaw::ServerOptions server;
  thaw::PrintSection("thaw-server", server);
  thaw::WorkerOptions worker;
  thaw::PrintSection("thaw-worker", worker);
}
