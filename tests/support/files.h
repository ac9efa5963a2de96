#pragma once

// For tests of whatever reads users' files.

#include <filesystem>
#include <stdexcept>
#include <string>
#include <utility>

#include "absl/status/statusor.h"
#include "gtest/gtest.h"
#include "worker/io/file.h"

namespace thaw {

// The value, or a failure of the test that says why there is none.
template <typename T>
T Must(absl::StatusOr<T> result) {
  if (!result.ok()) throw std::runtime_error(result.status().ToString());
  return *std::move(result);
}

// The message with which bad input was refused; any other outcome gives a text that says so.
template <typename T>
std::string Refusal(const absl::StatusOr<T>& result) {
  if (absl::IsInvalidArgument(result.status())) return std::string(result.status().message());
  return "not refused: " + absl::StatusCodeToString(result.status().code());
}

inline std::string Replaced(std::string text, const std::string& from, const std::string& to) {
  return text.replace(text.find(from), from.size(), to);  // Throws if there is no `from`.
}

inline io::FileHandle InMemory(std::string bytes, std::string name = "file") {
  return io::FileFromString(std::move(name), std::move(bytes));
}

class WithSharedData : public testing::Test {
 protected:
  void SetUp() override {
    if (!std::filesystem::exists(Path("formats"))) GTEST_SKIP() << "needs the data in ../shared";
  }
  static std::string Path(const std::string& name) { return THAW_SHARED_DIR "/data/" + name; }
  static io::FileHandle Open(const std::string& name) { return Must(io::OpenFile(Path(name))); }
};

}  // namespace thaw
