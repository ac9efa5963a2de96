#include "worker/io/selection.h"

#include <algorithm>
#include <charconv>
#include <functional>
#include <optional>
#include <string_view>
#include <utility>

#include "absl/strings/ascii.h"
#include "absl/strings/str_replace.h"
#include "absl/strings/str_split.h"
#include "proto/status_macros.h"
#include "worker/io/atom_records.h"
#include "worker/io/file.h"
#include "worker/io/text.h"

namespace thaw::io {
namespace {

constexpr size_t kLongestSelection = 2000;  // Also bounds the depth of brackets.

// A final * stands for any ending.
bool NameMatches(std::string_view pattern, const ShortName& name) {
  if (!pattern.ends_with('*')) return ShortNameOf(pattern) == name;
  return ViewOf(name).starts_with(pattern.substr(0, pattern.size() - 1));
}

bool IsBackbone(const Atom& atom) {
  const std::string_view name = ViewOf(atom.name);
  return atom.amino_acid != 0 && (name == "N" || name == "CA" || name == "C" || name == "O");
}

// Recursive descent that evaluates as it goes.
class Selector {
 public:
  using Mask = std::vector<bool>;

  Selector(const std::string& flag, std::span<const std::string_view> words,
           std::span<const Atom> atoms)
      : flag_(flag), words_(words), atoms_(atoms) {}

  absl::StatusOr<Mask> Whole() {
    THAW_ASSIGN_OR_RETURN(Mask mask, Either());
    if (!words_.empty()) return Expected("'and' or 'or'");
    return mask;
  }

 private:
  absl::Status Expected(const char* what) const {
    return BadInput(flag_, "expected ", what,
                    words_.empty() ? " at the end" : " in place of " + Quoted(words_[0]));
  }

  bool Accept(std::string_view word) {
    if (words_.empty() || words_[0] != word) return false;
    words_ = words_.subspan(1);
    return true;
  }

  Mask Where(const std::function<bool(const Atom&)>& test) const {
    Mask mask(atoms_.size());
    std::transform(atoms_.begin(), atoms_.end(), mask.begin(), test);
    return mask;
  }

  absl::StatusOr<Mask> Either() {
    Mask mask(atoms_.size(), false);
    do {
      THAW_ASSIGN_OR_RETURN(const Mask more, Both());
      for (size_t i = 0; i < mask.size(); ++i) mask[i] = mask[i] || more[i];
    } while (Accept("or"));
    return mask;
  }

  absl::StatusOr<Mask> Both() {
    Mask mask(atoms_.size(), true);
    do {
      THAW_ASSIGN_OR_RETURN(const Mask more, Term());
      for (size_t i = 0; i < mask.size(); ++i) mask[i] = mask[i] && more[i];
    } while (Accept("and"));
    return mask;
  }

  absl::StatusOr<Mask> Term() {
    if (Accept("not")) {
      THAW_ASSIGN_OR_RETURN(Mask mask, Term());
      mask.flip();
      return mask;
    }
    if (Accept("(")) {
      THAW_ASSIGN_OR_RETURN(Mask mask, Either());
      if (!Accept(")")) return Expected("')'");
      return mask;
    }
    if (Accept("all")) return Mask(atoms_.size(), true);
    if (Accept("protein")) return Where([](const Atom& atom) { return atom.amino_acid != 0; });
    if (Accept("nucleic")) return Where(&Atom::in_nucleotide);
    if (Accept("backbone")) return Where(IsBackbone);
    if (Accept("hydrogen")) return Where([](const Atom& atom) { return atom.atomic_number == 1; });
    if (Accept("resid")) return Residues();
    if (Accept("element")) {
      return AnyValue([](std::string_view symbol, const Atom& atom) {
        return AtomicNumber(symbol, {}) == atom.atomic_number;
      });
    }
    for (const auto& [keyword, member] : {std::pair("name", &Atom::name),
                                          {"resname", &Atom::residue_name},
                                          {"chain", &Atom::chain},
                                          {"segid", &Atom::segment}}) {
      if (!Accept(keyword)) continue;
      return AnyValue([name = member](std::string_view pattern, const Atom& atom) {
        return NameMatches(pattern, atom.*name);
      });
    }
    return Expected(
        "all, protein, nucleic, backbone, hydrogen, name, element, resname, resid, chain or segid");
  }

  std::span<const std::string_view> TakeValues() {
    const auto end = std::ranges::find_if(words_, [](std::string_view word) {
      return word == "and" || word == "or" || word == "not" || word == "(" || word == ")";
    });
    const std::span values(words_.begin(), end);
    words_ = {end, words_.end()};
    return values;
  }

  absl::StatusOr<Mask> AnyValue(const std::function<bool(std::string_view, const Atom&)>& matches) {
    const auto values = TakeValues();
    if (values.empty()) return Expected("a name");
    return Where([&](const Atom& atom) {
      return std::ranges::any_of(values,
                                 [&](std::string_view value) { return matches(value, atom); });
    });
  }

  // 5, 5-9, 5:9 or 5 to 9.
  absl::StatusOr<Mask> Residues() {
    std::vector<std::pair<int, int>> ranges;
    bool continues = false;
    for (const std::string_view word : TakeValues()) {
      if (word == "to" && !ranges.empty() && !std::exchange(continues, true)) continue;
      int first = 0;
      auto parsed = std::from_chars(word.begin(), word.end(), first);
      int last = first;
      if (parsed.ec == std::errc() && parsed.ptr != word.end() &&
          (*parsed.ptr == '-' || *parsed.ptr == ':')) {
        parsed = std::from_chars(parsed.ptr + 1, word.end(), last);
      }
      if (parsed.ec != std::errc() || parsed.ptr != word.end() || last < first) {
        return BadInput(flag_, Quoted(word), " is not a residue number or a range such as 5-9");
      }
      if (!std::exchange(continues, false)) ranges.emplace_back(first, last);
      ranges.back().second = last;
    }
    if (ranges.empty() || continues) return Expected("a residue number");
    return Where([&](const Atom& atom) {
      return std::ranges::any_of(ranges, [&](const auto& range) {
        return atom.residue >= range.first && atom.residue <= range.second;
      });
    });
  }

  const std::string& flag_;
  std::span<const std::string_view> words_;
  std::span<const Atom> atoms_;
};

absl::StatusOr<Selector::Mask> SelectByWords(const std::string& flag, const std::string& text,
                                             std::span<const Atom> atoms) {
  const std::string spaced = absl::StrReplaceAll(text, {{"(", " ( "}, {")", " ) "}, {",", " "}});
  std::vector<std::string_view> words;
  SplitWords(spaced, words);
  return Selector(flag, words, atoms).Whole();
}

// A list starts with a chain's name, which is short, or with a number.
bool IsListOfRanges(const std::string& text) {
  const size_t start = text.find_first_not_of(" \t");
  if (start == std::string::npos || text[start] == '(') return false;
  const std::string first = text.substr(start, text.find_first_of(" \t:,(", start) - start);
  return !absl::ascii_isalpha(first[0]) ||
         (first.size() <= sizeof(ShortName) && first != "all" && first != "not" && first != "name");
}

// Each item must match something, since a mistyped one would pass unnoticed among the others.
absl::StatusOr<Selector::Mask> SelectByRanges(const std::string& flag, const std::string& text,
                                              std::span<const Atom> atoms) {
  Selector::Mask mask(atoms.size());
  std::optional<std::string> chain;
  const std::vector<std::string> items =
      absl::StrSplit(absl::StrReplaceAll(text, {{" ", ""}, {"/", ""}}), ',');
  for (std::string item : items) {
    if (item.empty()) return BadInput(flag, "has an empty range");
    if (const size_t colon = item.find(':');
        colon != std::string::npos || absl::ascii_isalpha(item[0])) {
      chain = item.substr(0, colon);
      item = colon == std::string::npos ? "" : item.substr(colon + 1);
    }
    std::vector<std::string_view> words = {"all"};
    if (chain) words.insert(words.end(), {"and", "chain", *chain});
    if (!item.empty()) words.insert(words.end(), {"and", "resid", item});
    THAW_ASSIGN_OR_RETURN(const Selector::Mask more, Selector(flag, words, atoms).Whole());
    if (std::ranges::count(more, true) == 0) {
      return BadInput(flag, "the model has no residue", item.empty() ? "" : " " + item,
                      chain ? " in chain " + Quoted(*chain) : "");
    }
    for (size_t i = 0; i < mask.size(); ++i) mask[i] = mask[i] || more[i];
  }
  return mask;
}

}  // namespace

absl::StatusOr<std::vector<int>> SelectAtoms(const std::string& flag, const std::string& text,
                                             std::span<const Atom> atoms) {
  if (text.size() > kLongestSelection)
    return BadInput(flag, "is over ", kLongestSelection, " characters");
  const std::string plain = absl::StrReplaceAll(text, {{"–", "-"}});
  THAW_ASSIGN_OR_RETURN(const Selector::Mask mask, IsListOfRanges(plain)
                                                       ? SelectByRanges(flag, plain, atoms)
                                                       : SelectByWords(flag, plain, atoms));
  std::vector<int> chosen;
  for (size_t i = 0; i < mask.size(); ++i) {
    if (mask[i]) chosen.push_back(i);
  }
  return chosen;
}

}  // namespace thaw::io
