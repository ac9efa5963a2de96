#include "proto/json.h"

#include "absl/strings/ascii.h"
#include "nlohmann/json.hpp"

namespace thaw {
namespace {

using google::protobuf::FieldDescriptor;
using google::protobuf::Message;
using Json = nlohmann::ordered_json;

Json Convert(const Message& message);

// `index` is that within a repeated field.
Json ValueOf(const Message& message, const FieldDescriptor* field, int index) {
  const google::protobuf::Reflection& reflection = *message.GetReflection();
#define THAW_GET(Type)                                                        \
  (field->is_repeated() ? reflection.GetRepeated##Type(message, field, index) \
                        : reflection.Get##Type(message, field))
  switch (field->cpp_type()) {
    case FieldDescriptor::CPPTYPE_BOOL:
      return THAW_GET(Bool);
    case FieldDescriptor::CPPTYPE_INT32:
      return THAW_GET(Int32);
    case FieldDescriptor::CPPTYPE_INT64:
      return THAW_GET(Int64);
    case FieldDescriptor::CPPTYPE_DOUBLE:
      return THAW_GET(Double);
    case FieldDescriptor::CPPTYPE_ENUM:
      return absl::AsciiStrToLower(THAW_GET(Enum)->name());
    case FieldDescriptor::CPPTYPE_MESSAGE:
      return Convert(THAW_GET(Message));
    default:
      return THAW_GET(String);
  }
#undef THAW_GET
}

Json Convert(const Message& message) {
  const google::protobuf::Reflection& reflection = *message.GetReflection();
  Json object = Json::object();
  for (int i = 0; i < message.GetDescriptor()->field_count(); ++i) {
    const FieldDescriptor* field = message.GetDescriptor()->field(i);
    if (field->type() == FieldDescriptor::TYPE_BYTES) continue;
    if (field->is_repeated()) {
      Json& list = object[field->name()] = Json::array();
      for (int j = 0; j < reflection.FieldSize(message, field); ++j) {
        list.push_back(ValueOf(message, field, j));
      }
    } else if (reflection.HasField(message, field) || field->has_default_value()) {
      object[field->name()] = ValueOf(message, field, 0);
    }
  }
  return object;
}

}  // namespace

std::string ToJson(const Message& message) {
  return Convert(message).dump(-1, ' ', false, Json::error_handler_t::replace);
}

}  // namespace thaw
