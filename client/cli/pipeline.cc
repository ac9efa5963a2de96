#include "client/cli/pipeline.h"

#include <algorithm>
#include <set>

#include "absl/strings/str_cat.h"
#include "absl/strings/str_join.h"
#include "absl/strings/str_split.h"
#include "proto/option_file.h"
#include "proto/status_macros.h"
#include "proto/wording.h"

namespace thaw::cli {
namespace {

using google::protobuf::Message;

constexpr char kCommandKey[] = "command";

// Puts each --set in place of what the file says. One key given several times makes a list.
absl::Status Override(const PipelineCommand& pipeline, OptionFile& file) {
  std::set<std::pair<const std::vector<Setting>*, std::string>> replaced;
  for (const std::string& typed : pipeline.set()) {
    const std::string where = "--set " + typed;
    if (typed.find('=') == std::string::npos) {
      return absl::InvalidArgumentError(where + ": write OPTION=VALUE or STEP.OPTION=VALUE");
    }
    auto [key, value] =
        std::pair<std::string, std::string>(absl::StrSplit(typed, absl::MaxSplits('=', 1)));
    std::vector<Setting>* settings = &file.settings;
    if (const size_t dot = key.find('.'); dot != std::string::npos) {
      const std::string step = key.substr(0, dot);
      const auto table = std::ranges::find(file.tables, step, &OptionFile::Table::name);
      if (table == file.tables.end()) {
        return absl::InvalidArgumentError(absl::StrCat(where, ": there is no step '", step, "'"));
      }
      settings = &table->settings;
      key.erase(0, dot + 1);
    }
    const std::string name = FlagNameOf(key);
    if (replaced.emplace(settings, name).second) {
      std::erase_if(*settings, [&](const Setting& setting) { return setting.name == name; });
      settings->push_back({.name = name, .where = where});
    }
    std::ranges::find(*settings, name, &Setting::name)->values.push_back(value);
  }
  return absl::OkStatus();
}

absl::StatusOr<std::unique_ptr<Message>> NewOptions(const OptionFile::Table& table,
                                                    std::span<Message* const> commands) {
  const auto given = std::ranges::find(table.settings, kCommandKey, &Setting::name);
  const bool is_given = given != table.settings.end();
  const std::string name = is_given ? absl::StrJoin(given->values, " ") : table.name;
  std::vector<std::string> known;
  for (const Message* command : commands) {
    if (known.emplace_back(CommandOf(*command).name()) == FlagNameOf(name)) {
      return std::unique_ptr<Message>(command->New());
    }
  }
  std::string advice = Suggestion(name, known);
  if (advice.empty() && !is_given) advice = "; give the step a line such as: command = 'sample'";
  return absl::InvalidArgumentError(absl::StrCat("unknown command '", name, "'", advice));
}

}  // namespace

absl::StatusOr<std::vector<Step>> ReadPipeline(const PipelineCommand& pipeline,
                                               std::span<Message* const> commands) {
  THAW_ASSIGN_OR_RETURN(OptionFile file, ReadOptionFile(pipeline.file()));
  if (file.tables.empty()) {
    return absl::InvalidArgumentError(pipeline.file() +
                                      ": it has no step; each begins with a line such as [sample]");
  }
  THAW_RETURN_IF_ERROR(Override(pipeline, file));
  const auto blame = [&](const std::string& step, const absl::Status& status) {
    return absl::InvalidArgumentError(
        absl::StrCat(pipeline.file(), ": step ", step, ": ", status.message()));
  };

  std::vector<std::shared_ptr<Message>> options;
  std::vector<std::string> known;
  std::set<std::string> taken;
  for (const OptionFile::Table& table : file.tables) {
    absl::StatusOr<std::unique_ptr<Message>> made = NewOptions(table, commands);
    if (!made.ok()) return blame(table.name, made.status());
    const std::vector<Flag> flags = FlagsOf(*options.emplace_back(*std::move(made)));
    for (const Setting& setting : table.settings) {
      if (setting.name != kCommandKey) THAW_RETURN_IF_ERROR(ApplySetting(setting, flags));
    }
    std::ranges::transform(flags, std::back_inserter(known), &Flag::name);
    for (const Setting& shared : file.settings) {
      if (std::ranges::count(flags, shared.name, &Flag::name) == 0 ||
          std::ranges::count(table.settings, shared.name, &Setting::name) > 0) {
        continue;
      }
      THAW_RETURN_IF_ERROR(ApplySetting(shared, flags));
      taken.insert(shared.name);
    }
  }
  for (const Setting& shared : file.settings) {
    if (taken.contains(shared.name)) continue;
    const bool is_known = std::ranges::count(known, shared.name) > 0;
    return absl::InvalidArgumentError(absl::StrCat(
        shared.where, ": no step takes '", shared.name, "'",
        is_known ? " that does not have its own; name the step" : Suggestion(shared.name, known)));
  }

  std::vector<Step> steps;
  steps.reserve(options.size());
  for (size_t i = 0; i < options.size(); ++i) {
    const absl::Status checked = NormalizeOptions(*options[i]);
    if (!checked.ok()) return blame(file.tables[i].name, checked);
    steps.push_back({file.tables[i].name, options[i]});
  }
  return steps;
}

}  // namespace thaw::cli
