#pragma once

// The API's messages as text, for --json and the web page.

#include <string>

#include "google/protobuf/message.h"

namespace thaw {

// On one line. Unlike in protobuf's own JSON, all numbers are numbers, enums are in lower case,
// lists are there even if empty, and text that is not UTF-8 is mended. Bytes are left out.
std::string ToJson(const google::protobuf::Message& message);

}  // namespace thaw
