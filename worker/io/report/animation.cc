#include "worker/io/report/animation.h"

#include <zlib.h>

#include <cstdint>

#include "proto/status_macros.h"
#include "worker/io/report/report.h"

namespace thaw::report {
namespace {

constexpr size_t kSignatureBytes = 8;
constexpr int kFrameCentiseconds = 12, kRestCentiseconds = 70;

std::string BigEndian(uint32_t value, int bytes = 4) {
  std::string text(bytes, '\0');
  for (int i = 0; i < bytes; ++i) text[i] = value >> 8 * (bytes - 1 - i);
  return text;
}

std::string Chunk(const std::string& type, std::string_view data) {
  const std::string body = type + std::string(data);
  return BigEndian(data.size()) + body +
         BigEndian(crc32(0, reinterpret_cast<const Bytef*>(body.data()), body.size()));
}

// The data of all of a PNG's chunks of this type, joined.
std::string DataOf(std::string_view png, std::string_view type) {
  std::string data;
  for (size_t at = kSignatureBytes, length = 0; at < png.size(); at += length + 12) {
    length = 0;
    for (const char byte : png.substr(at, 4)) length = length << 8 | static_cast<uint8_t>(byte);
    if (png.substr(at + 4, 4) == type) data += png.substr(at + 8, length);
  }
  return data;
}

}  // namespace

// Debian's libpng writes no animation, so its still pictures are spliced.
absl::StatusOr<std::string> GreyAnimation(std::span<const float> frames, int width, int height,
                                          float black, float white) {
  const size_t pixels = width * height, count = frames.size() / pixels;
  std::string file;
  uint32_t sequence = 0;
  for (size_t frame = 0; frame < count; ++frame) {
    THAW_ASSIGN_OR_RETURN(const std::string png,
                          GreyPng(frames.subspan(frame * pixels, pixels), width, black, white));
    if (frame == 0) {
      file = png.substr(0, kSignatureBytes) + Chunk("IHDR", DataOf(png, "IHDR")) +
             Chunk("acTL", BigEndian(count) + BigEndian(0));
    }
    const int delay = frame + 1 < count ? kFrameCentiseconds : kRestCentiseconds;
    file +=
        Chunk("fcTL", BigEndian(sequence++) + BigEndian(width) + BigEndian(height) + BigEndian(0) +
                          BigEndian(0) + BigEndian(delay, 2) + BigEndian(100, 2) + BigEndian(0, 2));
    const std::string data = DataOf(png, "IDAT");
    file += frame == 0 ? Chunk("IDAT", data) : Chunk("fdAT", BigEndian(sequence++) + data);
  }
  return file + Chunk("IEND", "");
}

}  // namespace thaw::report
