#include "proto/command_line.h"

#include <CLI/App.hpp>
#include <CLI/Config.hpp>
#include <CLI/Formatter.hpp>
#include <algorithm>
#include <map>
#include <string>
#include <vector>

#include "absl/strings/str_cat.h"
#include "absl/strings/str_join.h"
#include "absl/strings/str_split.h"
#include "proto/option_file.h"
#include "proto/status_macros.h"
#include "proto/version.h"
#include "proto/wording.h"

namespace thaw {
namespace {

using google::protobuf::FieldDescriptor;
using google::protobuf::Message;

constexpr int kHelpIndent = 32;
constexpr int kHelpWidth = 100;

std::string Wrap(const std::string& text) {
  std::string wrapped;
  size_t column = kHelpIndent;
  for (const absl::string_view word : absl::StrSplit(text, ' ')) {
    const bool fits = column + word.size() < kHelpWidth;
    absl::StrAppend(&wrapped, wrapped.empty() ? "" : fits ? " " : "\n", word);
    column = (fits ? column : kHelpIndent) + word.size() + 1;
  }
  return wrapped;
}

std::string HelpFor(const Flag& flag) {
  std::vector<std::string> notes = {flag.required ? "required" : "", flag.info().unit(),
                                    flag.Range(), absl::StrJoin(flag.Choices(), " | ")};
  if (!flag.Values().empty()) notes.push_back("default " + flag.Values().front());
  std::erase(notes, "");
  if (notes.empty()) return Wrap(flag.info().help());
  return Wrap(absl::StrCat(flag.info().help(), " [", absl::StrJoin(notes, "; "), "]"));
}

// Each flag stores what was typed at once. The first refusal goes to `status`.
void AddFlags(CLI::App& app, const std::vector<Flag>& flags, const std::string& group,
              absl::Status& status) {
  for (const Flag& flag : flags) {
    const std::string name = flag.Spelling();
    if (app.get_option_no_throw(name) != nullptr) continue;
    const auto store = [flags, name = flag.name(), &status](const std::vector<std::string>& texts) {
      for (const Flag& namesake : flags) {
        if (namesake.name() != name) continue;
        for (const std::string& text : texts) status.Update(namesake.Parse(text));
      }
      return true;
    };
    if (flag.field->cpp_type() != FieldDescriptor::CPPTYPE_BOOL) {
      CLI::Option* option = app.add_option(name, CLI::callback_t(store), HelpFor(flag));
      if (flag.field->is_repeated()) option->expected(1, -1)->allow_extra_args();
      option->option_text(flag.info().positional() ? " " : flag.Placeholder())->group(group);
      continue;
    }
    const auto set = [store](int64_t count) { store({count > 0 ? "true" : "false"}); };
    app.add_flag_function(name, set, HelpFor(flag))->group(group);
    if (!flag.field->default_value_bool()) continue;
    app.add_flag_callback("--no-" + flag.name(), [set] { set(0); }, "The opposite")->group(group);
  }
}

void Describe(CLI::App& app, const Message& options) {
  const CommandInfo& info = CommandOf(options);
  app.name(info.name())->description(info.help());
  if (info.has_example()) app.footer("Example:\n  " + info.example());
}

// Whether a command takes this flag of the program's.
bool Takes(const CommandInfo& command, const Flag& flag) {
  if (command.has_group()) return std::ranges::count(command.takes(), flag.name()) > 0;
  const std::string name = flag.name();
  return !command.has_prints() || (name != "out" && name != "detach" && name != "dry-run");
}

absl::Status Unexpected(const std::string& word, const std::string& program, bool wants_command,
                        std::span<const std::string> known) {
  const char* kind = word.starts_with('-') ? "option" : wants_command ? "command" : "argument";
  std::string advice = Suggestion(word.substr(0, word.find('=')), known);
  if (advice.empty()) advice = absl::StrCat("; see '", program, " --help'");
  return absl::InvalidArgumentError(absl::StrCat("unknown ", kind, " '", word, "'", advice));
}

bool WasTyped(const Flag& flag) {
  return flag.field->is_repeated() ? !flag.Values().empty()
                                   : flag.owner->GetReflection()->HasField(*flag.owner, flag.field);
}

absl::Status AddOptionFile(std::vector<Flag> flags) {
  const auto named = std::ranges::find(flags, "options", &Flag::name);
  if (named == flags.end() || !WasTyped(*named)) return absl::OkStatus();
  const std::string path = named->Values().front();
  flags.erase(named);
  THAW_ASSIGN_OR_RETURN(const OptionFile file, ReadOptionFile(path));
  if (!file.tables.empty()) {
    return absl::InvalidArgumentError(absl::StrCat(path, ": [", file.tables.front().name,
                                                   "] begins a step, as for 'thaw pipeline'; a "
                                                   "file for --options has no such line"));
  }
  for (const Setting& setting : file.settings) {
    const auto flag = std::ranges::find(flags, setting.name, &Flag::name);
    if (flag == flags.end() || !WasTyped(*flag)) THAW_RETURN_IF_ERROR(ApplySetting(setting, flags));
  }
  return absl::OkStatus();
}

}  // namespace

std::vector<Flag> AllFlags(Message& program, Message& command) {
  std::vector<Flag> flags = FlagsOf(command);
  std::ranges::copy_if(FlagsOf(program), std::back_inserter(flags),
                       [&](const Flag& flag) { return Takes(CommandOf(command), flag); });
  return flags;
}

std::vector<std::string> SpellingsOf(std::span<const Flag> flags) {
  std::vector<std::string> spellings = {"--help"};
  for (const Flag& flag : flags) {
    if (!flag.info().positional()) spellings.push_back(flag.Spelling());
    if (flag.Placeholder().empty() && flag.field->default_value_bool()) {
      spellings.push_back("--no-" + flag.name());
    }
  }
  return spellings;
}

absl::StatusOr<Message*> ParseCommandLine(int argc, const char* const* argv, Message& program,
                                          std::span<Message* const> commands) {
  absl::Status status;
  CLI::App app;
  Describe(app, program);
  app.allow_extras()->require_subcommand(0, 1);
  app.get_formatter()->column_width(kHelpIndent);
  app.get_formatter()->label("SUBCOMMAND", "COMMAND");
  app.set_help_flag("-h,--help", "Print this help");
  app.set_version_flag("--version", absl::StrCat(app.get_name(), " ", Version()),
                       "Print the version");
  AddFlags(app, FlagsOf(program), "Options", status);
  std::map<const CLI::App*, Message*> command_of;
  for (Message* command : commands) {
    const CommandInfo& info = CommandOf(*command);
    CLI::App& subcommand = *app.add_subcommand(info.name());
    subcommand.group(info.has_group() ? info.group() : "Commands");
    Describe(subcommand, *command);
    AddFlags(subcommand, FlagsOf(*command), "Options", status);
    std::vector<Flag> shared = FlagsOf(program);
    std::erase_if(shared, [&](const Flag& flag) { return !Takes(info, flag); });
    AddFlags(subcommand, shared, info.has_group() ? "Options" : "Options of every job", status);
    command_of[&subcommand] = command;
  }

  try {
    app.parse(argc, argv);
  } catch (const CLI::Success& request) {
    app.exit(request);
    return nullptr;
  } catch (const CLI::ParseError& error) {
    return absl::InvalidArgumentError(error.what());
  }

  const std::vector<CLI::App*> chosen = app.get_subcommands();
  const bool wants_command = chosen.empty() && !commands.empty();
  Message* options = chosen.empty() ? &program : command_of.at(chosen.front());
  const std::vector<Flag> flags = chosen.empty() ? FlagsOf(program) : AllFlags(program, *options);
  const std::string title = app.get_name() + (chosen.empty() ? "" : " " + chosen[0]->get_name());
  if (const std::vector<std::string> extras = app.remaining(true); !extras.empty()) {
    std::vector<std::string> known = SpellingsOf(flags);
    if (!extras.front().starts_with('-')) known.clear();
    if (wants_command && known.empty()) {
      for (const Message* command : commands) known.push_back(CommandOf(*command).name());
    }
    return Unexpected(extras.front(), title, wants_command, known);
  }
  if (wants_command) return absl::InvalidArgumentError("name a command\n\n" + app.help());
  THAW_RETURN_IF_ERROR(status);
  for (const Flag& flag : FlagsOf(program)) {  // Those typed before the command.
    if (Takes(CommandOf(*options), flag) || flag.Values().empty()) continue;
    return Unexpected(flag.Spelling(), title, false, {});
  }
  THAW_RETURN_IF_ERROR(AddOptionFile(flags));
  THAW_RETURN_IF_ERROR(NormalizeOptions(*options));
  THAW_RETURN_IF_ERROR(NormalizeOptions(program));
  return options;
}

}  // namespace thaw
