#include "proto/flags.h"

#include <algorithm>
#include <array>
#include <charconv>
#include <cmath>
#include <memory>
#include <set>

#include "absl/strings/ascii.h"
#include "absl/strings/numbers.h"
#include "absl/strings/str_cat.h"
#include "absl/strings/str_join.h"
#include "absl/strings/str_replace.h"
#include "absl/strings/strip.h"
#include "proto/status_macros.h"

namespace thaw {
namespace {

using google::protobuf::FieldDescriptor;
using google::protobuf::Message;
using google::protobuf::Reflection;

std::string Dashed(const std::string& name) {
  return absl::StrReplaceAll(absl::AsciiStrToLower(name), {{"_", "-"}});
}

absl::Status Refuse(const Flag& flag, const std::string& wanted, const std::string& given) {
  return absl::InvalidArgumentError(
      absl::StrCat(flag.Spelling(), " must be ", wanted, ", not '", given, "'"));
}

// Calls `visit` with the reflection's four accessors for the field's type: get, get repeated, set
// and add. Enums appear as their descriptors.
template <typename Visitor>
auto WithAccessors(const FieldDescriptor& field, const Visitor& visit) {
#define THAW_ACCESSORS(Type)                                                      \
  &Reflection::Get##Type, &Reflection::GetRepeated##Type, &Reflection::Set##Type, \
      &Reflection::Add##Type
  switch (field.cpp_type()) {
    case FieldDescriptor::CPPTYPE_BOOL:
      return visit(THAW_ACCESSORS(Bool));
    case FieldDescriptor::CPPTYPE_INT32:
      return visit(THAW_ACCESSORS(Int32));
    case FieldDescriptor::CPPTYPE_INT64:
      return visit(THAW_ACCESSORS(Int64));
    case FieldDescriptor::CPPTYPE_UINT32:
      return visit(THAW_ACCESSORS(UInt32));
    case FieldDescriptor::CPPTYPE_UINT64:
      return visit(THAW_ACCESSORS(UInt64));
    case FieldDescriptor::CPPTYPE_DOUBLE:
      return visit(THAW_ACCESSORS(Double));
    case FieldDescriptor::CPPTYPE_ENUM:
      return visit(THAW_ACCESSORS(Enum));
    default:  // The reflection stops the program if this is no string.
      return visit(THAW_ACCESSORS(String));
  }
#undef THAW_ACCESSORS
}

using EnumValue = const google::protobuf::EnumValueDescriptor*;

std::string ToText(bool value) { return value ? "true" : "false"; }
std::string ToText(double value) { return NumberText(value); }
std::string ToText(EnumValue value) { return Dashed(value->name()); }
template <typename T>
std::string ToText(const T& value) {
  return absl::StrCat(value);
}

absl::Status FromText(const Flag& flag, const std::string& text, bool& value) {
  return absl::SimpleAtob(text, &value) ? absl::OkStatus() : Refuse(flag, "true or false", text);
}
absl::Status FromText(const Flag& flag, const std::string& text, double& value) {
  return absl::SimpleAtod(text, &value) ? absl::OkStatus()
                                        : Refuse(flag, "a number such as 1.5", text);
}
absl::Status FromText(const Flag& /*flag*/, const std::string& text, std::string& value) {
  value = text;
  return absl::OkStatus();
}
absl::Status FromText(const Flag& flag, const std::string& text, EnumValue& value) {
  const std::vector<std::string> choices = flag.Choices();
  const auto found = std::find(choices.begin(), choices.end(), Dashed(text));
  if (found == choices.end()) return Refuse(flag, "one of " + absl::StrJoin(choices, ", "), text);
  value = flag.field->enum_type()->value(found - choices.begin());
  return absl::OkStatus();
}
template <typename Integer>
absl::Status FromText(const Flag& flag, const std::string& text, Integer& value) {
  if (absl::SimpleAtoi(text, &value)) return absl::OkStatus();
  std::string range = flag.Range();
  if (range.empty() && std::is_unsigned_v<Integer>) range = "from 0";
  return Refuse(flag, absl::StrCat("a whole number", range.empty() ? "" : ", ", range), text);
}

absl::Status CheckValue(const Flag& flag, const std::string& text) {
  const FlagInfo& info = flag.info();
  if (info.file() && text.empty()) return Refuse(flag, "a file", text);
  double number = 0;
  if (flag.field->cpp_type() == FieldDescriptor::CPPTYPE_STRING || flag.field->enum_type() ||
      !absl::SimpleAtod(text, &number)) {
    return absl::OkStatus();
  }
  if (!std::isfinite(number)) return Refuse(flag, "a finite number", text);
  if ((info.has_min() && number < info.min()) || (info.has_above() && number <= info.above()) ||
      (info.has_max() && number > info.max())) {
    return Refuse(flag, absl::StrCat(flag.Range(), info.has_unit() ? " " : "", info.unit()), text);
  }
  return absl::OkStatus();
}

}  // namespace

std::string NumberText(double number) {
  if (std::abs(number) < 1e15 && number == std::trunc(number)) {
    return absl::StrCat(static_cast<int64_t>(number));
  }
  std::array<char, 32> text{};
  return {text.data(), std::to_chars(text.begin(), text.end(), number).ptr};
}

std::string Flag::name() const { return info().has_name() ? info().name() : Dashed(field->name()); }

std::string Flag::Spelling() const {
  if (!info().positional()) return "--" + name();
  return std::string(absl::StripSuffix(Placeholder(), "..."));
}

std::vector<std::string> Flag::Values() const {
  const Reflection& reflection = *owner->GetReflection();
  return WithAccessors(*field, [&](auto get, auto get_repeated, auto /*set*/, auto /*add*/) {
    std::vector<std::string> values;
    if (field->is_repeated()) {
      for (int i = 0; i < reflection.FieldSize(*owner, field); ++i) {
        values.push_back(ToText((reflection.*get_repeated)(*owner, field, i)));
      }
    } else if (reflection.HasField(*owner, field) || field->has_default_value()) {
      values.push_back(ToText((reflection.*get)(*owner, field)));
    }
    return values;
  });
}

std::string Flag::Placeholder() const {
  const std::string more = field->is_repeated() ? "..." : "";
  if (info().has_placeholder()) return info().placeholder() + more;
  switch (field->cpp_type()) {
    case FieldDescriptor::CPPTYPE_BOOL:
      return "";
    case FieldDescriptor::CPPTYPE_ENUM:
      return "CHOICE";
    case FieldDescriptor::CPPTYPE_STRING:
      return (info().file() ? "FILE" : "TEXT") + more;
    case FieldDescriptor::CPPTYPE_DOUBLE:
      return "X" + more;
    default:
      return "N" + more;
  }
}

std::vector<std::string> Flag::Choices() const {
  std::vector<std::string> choices;
  for (int i = 0; field->enum_type() != nullptr && i < field->enum_type()->value_count(); ++i) {
    choices.push_back(ToText(field->enum_type()->value(i)));
  }
  return choices;
}

std::string Flag::Range() const {
  const FlagInfo& limits = info();
  if (limits.has_min() && limits.has_max()) {
    return absl::StrCat("from ", NumberText(limits.min()), " to ", NumberText(limits.max()));
  }
  std::vector<std::string> parts;
  if (limits.has_min()) parts.push_back("at least " + NumberText(limits.min()));
  if (limits.has_above()) parts.push_back("above " + NumberText(limits.above()));
  if (limits.has_max()) parts.push_back("at most " + NumberText(limits.max()));
  return absl::StrJoin(parts, " and ");
}

bool Flag::IsPath() const {
  return info().file() || info().placeholder() == "FILE" || info().placeholder() == "DIR";
}

absl::Status Flag::Set(const std::vector<std::string>& texts) const {
  if (!field->is_repeated() && texts.size() != 1) {
    return absl::InvalidArgumentError(
        absl::StrCat(Spelling(), " takes one value, not ", texts.size()));
  }
  owner->GetReflection()->ClearField(owner, field);
  for (const std::string& text : texts) {
    THAW_RETURN_IF_ERROR(Parse(text));
    THAW_RETURN_IF_ERROR(CheckValue(*this, text));
  }
  return absl::OkStatus();
}

absl::Status Flag::Parse(const std::string& text) const {
  const Reflection& reflection = *owner->GetReflection();
  if (text.starts_with("--")) {
    return absl::InvalidArgumentError(absl::StrCat("--", name(), " needs a value before ", text));
  }
  return WithAccessors(*field, [&](auto get, auto /*get_repeated*/, auto set, auto add) {
    decltype((reflection.*get)(*owner, field)) value{};
    THAW_RETURN_IF_ERROR(FromText(*this, text, value));
    (reflection.*(field->is_repeated() ? add : set))(owner, field, value);
    return absl::OkStatus();
  });
}

std::unique_ptr<Message> CopyOf(const Message& options) {
  std::unique_ptr<Message> copy(options.New());
  copy->CopyFrom(options);
  return copy;
}

std::vector<Message*> CommandsIn(Message& list) {
  std::vector<Message*> commands(list.GetDescriptor()->field_count());
  for (int i = 0; i < commands.size(); ++i) {
    commands[i] = list.GetReflection()->MutableMessage(&list, list.GetDescriptor()->field(i));
  }
  return commands;
}

std::vector<Flag> FlagsOf(Message& options) {
  std::vector<Flag> flags;
  for (int i = 0; i < options.GetDescriptor()->field_count(); ++i) {
    const FieldDescriptor* field = options.GetDescriptor()->field(i);
    if (field->message_type() == nullptr) {
      flags.push_back({&options, field, field->options().GetExtension(flag).required()});
      continue;
    }
    const FlagInfo& group = field->options().GetExtension(flag);
    for (Flag& nested : FlagsOf(*options.GetReflection()->MutableMessage(&options, field))) {
      if (group.has_required() && !group.required()) nested.required = false;
      flags.push_back(nested);
    }
  }
  return flags;
}

absl::Status NormalizeOptions(Message& options) {
  for (const Flag& flag : FlagsOf(options)) {
    if (!flag.owner->GetReflection()->GetUnknownFields(*flag.owner).empty()) {
      return absl::InvalidArgumentError("the job has options that this worker's version lacks");
    }
    const std::vector<std::string> values = flag.Values();
    if (values.empty() && flag.required) {
      return absl::InvalidArgumentError(flag.Spelling() + " is required");
    }
    for (const std::string& value : values) THAW_RETURN_IF_ERROR(CheckValue(flag, value));
    if (flag.field->has_default_value()) THAW_RETURN_IF_ERROR(flag.Parse(values.front()));
  }
  return absl::OkStatus();
}

std::vector<NamedFile> FilesNamedIn(const Message& options) {
  const std::unique_ptr<Message> copy = CopyOf(options);
  std::vector<NamedFile> files;
  std::set<std::string> seen;
  for (const Flag& flag : FlagsOf(*copy)) {
    if (!flag.info().file()) continue;
    for (const std::string& name : flag.Values()) {
      if (!seen.insert(name).second) continue;
      const FlagInfo& info = flag.info();
      files.push_back({name, {info.beside().begin(), info.beside().end()}, info.inside()});
    }
  }
  return files;
}

}  // namespace thaw
