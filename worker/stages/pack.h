#pragma once

// Turns a task's structs into blobs and back. These bytes never outlive a build, since a task's key
// includes a hash of the worker's sources, so they need no version.
//
//   struct Sums { int64_t count; std::vector<float> values; };
//   THAW_FIELDS(Sums, count, values)
//   ...
//   context.Output("sums", Pack(sums));
//   THAW_ASSIGN_OR_RETURN(const Sums sums, Unpack<Sums>(context.children()[0], "sums"));
//
// A member may be a string, a vector, a struct with THAW_FIELDS, or plain data. Plain data goes as
// its bytes, so it must have no padding: equal values must give equal blobs.

#include <cstdint>
#include <string>
#include <tuple>
#include <type_traits>

#include "absl/status/statusor.h"
#include "proto/status_macros.h"
#include "worker/stages/blob.h"

// Goes in the struct's namespace. The binding stops the build if the struct gains a member that is
// not listed; the names are only for the reader.
// NOLINTBEGIN(bugprone-macro-parentheses)
#define THAW_FIELDS(Type, ...)      \
  inline auto Fields(Type& value) { \
    auto& [__VA_ARGS__] = value;    \
    return std::tie(__VA_ARGS__);   \
  }
// NOLINTEND(bugprone-macro-parentheses)

namespace thaw {
namespace packing {

struct Writer {
  void Bytes(const void* data, size_t size) { bytes.append(static_cast<const char*>(data), size); }
  bool Resize(const auto& /*list*/, uint64_t /*count*/) { return true; }

  std::string bytes;
};

struct Reader {
  void Bytes(void* data, size_t size) {
    if (Admits(size)) used += bytes.copy(static_cast<char*>(data), size, used);
  }
  bool Resize(auto& list, uint64_t count) {
    if (Admits(count)) list.resize(count);
    return ok;
  }
  bool Admits(uint64_t count) { return ok = ok && count <= bytes.size() - used; }

  std::string bytes;
  size_t used = 0;
  bool ok = true;
};

template <typename T>
concept HasFields = requires(T& value) { Fields(value); };
template <typename T>
concept Plain = std::is_trivially_copyable_v<T> && !HasFields<T>;

// One walk serves both directions.
template <typename Stream, typename T>
void Walk(Stream& stream, T& value) {
  if constexpr (HasFields<T>) {
    std::apply([&](auto&... fields) { (Walk(stream, fields), ...); }, Fields(value));
  } else if constexpr (Plain<T>) {
    stream.Bytes(&value, sizeof(value));
  } else {
    uint64_t count = value.size();
    Walk(stream, count);
    if (!stream.Resize(value, count)) return;
    if constexpr (Plain<typename T::value_type>) {
      stream.Bytes(value.data(), count * sizeof(typename T::value_type));
    } else {
      for (auto& element : value) Walk(stream, element);
    }
  }
}

}  // namespace packing

template <typename Payload>
Blob Pack(const Payload& payload) {
  packing::Writer writer;
  packing::Walk(writer, const_cast<Payload&>(payload));  // A writer only reads it.
  return Blob(std::move(writer.bytes));
}

template <typename Payload>
absl::StatusOr<Payload> Unpack(const Blobs& blobs, const std::string& name) {
  packing::Reader reader;
  THAW_ASSIGN_OR_RETURN(reader.bytes, blobs.Read(name));
  Payload payload{};
  packing::Walk(reader, payload);
  if (!reader.ok || reader.used < reader.bytes.size()) {
    return absl::DataLossError("'" + name + "' is damaged");
  }
  return payload;
}

}  // namespace thaw
