#include "worker/stages/likelihood/job/payloads.h"

#include <tuple>
#include <type_traits>

#include "proto/status_macros.h"

namespace thaw::likelihood {
namespace {

// Fields(value) ties a struct's members. The binding stops the build if the struct gains one that
// is not listed, and the names are only for the reader.
#define THAW_FIELDS(Type, ...)    \
  auto Fields(Type& value) {      \
    auto& [__VA_ARGS__] = value;  \
    return std::tie(__VA_ARGS__); \
  }

// NOLINTBEGIN(bugprone-macro-parentheses)
THAW_FIELDS(ModelEntry, name, file, index, count, factor, voxel, placement)
THAW_FIELDS(ModelSet, kind, with_hydrogens, entries)
THAW_FIELDS(Plan, box, pixel, has_defocus, particles, models, shard_sizes, pictured_rows, notes)
THAW_FIELDS(Batch, table, is_bare_stack, stacks, row_numbers, rows)
THAW_FIELDS(Calibration, noise, sign, contrast, shift_scale, shift_freedom, band_limit, snr)
THAW_FIELDS(ParticleScore, log_likelihood, best_model, pose, snr, defocus_change)
THAW_FIELDS(Picture, row, size, image, projection)
THAW_FIELDS(Scores, row_numbers, particles, pictures)
// NOLINTEND(bugprone-macro-parentheses)

struct Writer {
  void Bytes(const void* data, size_t size) { bytes.append(static_cast<const char*>(data), size); }
  bool Admits(uint64_t /*count*/) { return true; }

  std::string bytes;
};

struct Reader {
  void Bytes(void* data, size_t size) {
    if (!Admits(size)) return;
    used += bytes.copy(static_cast<char*>(data), size, used);
  }
  bool Admits(uint64_t count) { return ok = ok && count <= bytes.size() - used; }

  std::string bytes;
  size_t used = 0;
  bool ok = true;
};

// One walk serves both directions. Plain structs go as their bytes, so they must have no padding.
template <typename Stream, typename T>
void Walk(Stream& stream, T& value) {
  if constexpr (std::is_trivially_copyable_v<T>) {
    stream.Bytes(&value, sizeof(value));
  } else if constexpr (requires { value.resize(0); }) {
    uint64_t count = value.size();
    Walk(stream, count);
    if (!stream.Admits(count)) return;
    value.resize(count);
    for (auto& element : value) Walk(stream, element);
  } else {
    std::apply([&](auto&... fields) { (Walk(stream, fields), ...); }, Fields(value));
  }
}

}  // namespace

template <typename Payload>
Blob Pack(const Payload& payload) {
  Writer writer;
  Payload copy = payload;
  Walk(writer, copy);
  return Blob(std::move(writer.bytes));
}

template <typename Payload>
absl::StatusOr<Payload> Unpack(const Blobs& blobs, const std::string& name) {
  Reader reader;
  THAW_ASSIGN_OR_RETURN(reader.bytes, blobs.Read(name));
  Payload payload;
  Walk(reader, payload);
  if (!reader.ok || reader.used < reader.bytes.size())
    return absl::DataLossError("'" + name + "' is damaged");
  return payload;
}

template Blob Pack(const Plan&);
template Blob Pack(const Batch&);
template Blob Pack(const Calibration&);
template Blob Pack(const Scores&);
template absl::StatusOr<Plan> Unpack(const Blobs&, const std::string&);
template absl::StatusOr<Batch> Unpack(const Blobs&, const std::string&);
template absl::StatusOr<Calibration> Unpack(const Blobs&, const std::string&);
template absl::StatusOr<Scores> Unpack(const Blobs&, const std::string&);

}  // namespace thaw::likelihood
