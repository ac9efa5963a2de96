#include "client/cli/completion.h"

#include <algorithm>
#include <set>

#include "proto/command_line.h"
#include "proto/flags.h"

namespace thaw::cli {

const char* CompletionScript(CompletionCommand::Shell shell) {
  if (shell == CompletionCommand::BASH) {
    return R"sh(_thaw() {
  mapfile -t COMPREPLY < <("${1/#\~/$HOME}" --complete "${COMP_WORDS[@]:1:COMP_CWORD}")
}
complete -o default -F _thaw thaw
)sh";
  }
  if (shell == CompletionCommand::ZSH) {
    return R"sh(_thaw() {
  local -a found=(${(f)"$(${~words[1]} --complete "${(@)words[2,CURRENT]}")"})
  if (($#found)); then compadd -a found; else _files; fi
}
compdef _thaw thaw
)sh";
  }
  return R"sh(function __thaw_complete
  set -l words (commandline -opc)
  set -l word (commandline -ct)
  $words[1] --complete $words[2..] "$word" | string match '*'; or __fish_complete_path "$word"
end
complete -c thaw -f -a '(__thaw_complete)'
)sh";
}

std::vector<std::string> Completions(std::span<const char* const> words,
                                     google::protobuf::Message& program,
                                     std::span<google::protobuf::Message* const> commands) {
  if (words.empty()) return {};
  const std::string last = words.back();
  std::vector<Flag> flags = FlagsOf(program);
  const Flag* awaiting = nullptr;  // The flag whose value the next word is.
  bool has_command = false;
  for (const std::string word : words.first(words.size() - 1)) {
    const bool is_value = std::exchange(awaiting, nullptr) != nullptr;
    const auto flag = std::ranges::find(flags, word, &Flag::Spelling);
    if (flag != flags.end() && !flag->Placeholder().empty()) awaiting = &*flag;
    for (google::protobuf::Message* command : commands) {
      if (has_command || is_value || CommandOf(*command).name() != word) continue;
      has_command = true;
      flags = AllFlags(program, *command);
    }
  }

  std::set<std::string> candidates;
  const auto add = [&](const std::vector<std::string>& more) {
    candidates.insert(more.begin(), more.end());
  };
  if (awaiting != nullptr) {
    add(awaiting->Choices());
  } else if (last.starts_with('-')) {
    add(SpellingsOf(flags));
  } else if (has_command) {
    for (const Flag& flag : flags) {
      if (flag.info().positional()) add(flag.Choices());
    }
  } else {
    for (const auto* command : commands) candidates.insert(CommandOf(*command).name());
  }
  std::erase_if(candidates, [&](const std::string& word) { return !word.starts_with(last); });
  return {candidates.begin(), candidates.end()};
}

}  // namespace thaw::cli
