#include "worker/io/name_order.h"

#include <algorithm>
#include <map>
#include <optional>

#include "absl/strings/ascii.h"
#include "worker/io/text.h"

namespace thaw::io {
namespace {

// By bytes, or without punctuation as most locales sort.
bool IsAlphabetical(const std::vector<std::string>& names) {
  const auto without_punctuation = [](std::string name) {
    std::erase_if(name, absl::ascii_ispunct);
    return name;
  };
  return std::ranges::is_sorted(names) || std::ranges::is_sorted(names, {}, without_punctuation);
}

}  // namespace

std::vector<std::string> PathOrder(std::vector<std::string> names) {
  if (names.size() < 2 || !IsAlphabetical(names)) return names;
  const std::string first = names.front();
  size_t prefix = first.size();
  size_t suffix = first.size();
  for (const std::string& name : names) {
    prefix = std::min<size_t>(prefix, std::ranges::mismatch(first, name).in1 - first.begin());
    suffix = std::min<size_t>(
        suffix, std::mismatch(first.rbegin(), first.rend(), name.rbegin(), name.rend()).first -
                    first.rbegin());
  }
  // The number includes the digits that all the names share, and its decimal point.
  const auto in_number = [&](size_t i) {
    return absl::ascii_isdigit(first[i]) ||
           (first[i] == '.' && i > 0 && absl::ascii_isdigit(first[i - 1]) &&
            absl::ascii_isdigit(first[i + 1]));
  };
  while (prefix > 0 && in_number(prefix - 1)) --prefix;
  while (suffix > 0 && in_number(first.size() - suffix)) --suffix;

  std::map<std::string, double> numbers;
  for (const std::string& name : names) {
    if (name.size() <= prefix + suffix) return names;
    const std::optional<double> number =
        ParseNumber(name.substr(prefix, name.size() - prefix - suffix));
    if (!number) return names;
    numbers[name] = *number;
  }
  std::ranges::stable_sort(names, {}, [&](const std::string& name) { return numbers[name]; });
  return names;
}

}  // namespace thaw::io
