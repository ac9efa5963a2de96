#include "worker/io/tiff.h"

#include <tiffio.h>

#include <algorithm>
#include <array>
#include <cstdio>
#include <mutex>
#include <utility>
#include <vector>

#include "proto/status_macros.h"
#include "worker/io/limits.h"
#include "worker/io/npy.h"

namespace thaw::io {
namespace {

// How a page stores its pixels. A strip is a tile as wide as the page.
struct Page {
  uint32_t width = 0, height = 0, tile_width = 0, tile_height = 0;
  NumberType type;
};

class TiffFile final : public ImageFile {
 public:
  explicit TiffFile(FileHandle file) : file_(std::move(file)) {}

  absl::Status Open() {
    TIFFOpenOptions* options = TIFFOpenOptionsAlloc();
    TIFFOpenOptionsSetErrorHandlerExtR(options, KeepError, this);
    TIFFOpenOptionsSetWarningHandlerExtR(
        options, [](TIFF*, void*, const char*, const char*, va_list) { return 1; }, nullptr);
    TIFFOpenOptionsSetMaxSingleMemAlloc(options, 1 << 30);
    tiff_.reset(TIFFClientOpenExt(
        "TIFF", "rm", this, ReadBytes, [](thandle_t, void*, tmsize_t) { return tmsize_t{-1}; },
        Seek, [](thandle_t) { return 0; },
        [](thandle_t self) -> toff_t { return static_cast<TiffFile*>(self)->file_->size(); },
        nullptr, nullptr, options));
    TIFFOpenOptionsFree(options);
    if (tiff_ == nullptr) return Damaged();
    for (bool last = false; !last;) {
      THAW_ASSIGN_OR_RETURN(const Page page, Describe());
      if (pages_.empty())
        shape_ = {.width = static_cast<int>(page.width),
                  .height = static_cast<int>(page.height),
                  .has_integers = page.type.kind != 'f'};
      if (page.width != shape_.width || page.height != shape_.height) {
        return BadInput(file_->name(), "page ", pages_.size() + 1, " is not the size of the first");
      }
      pages_.push_back(TIFFCurrentDirOffset(tiff_.get()));
      last = TIFFLastDirectory(tiff_.get()) != 0;
      if (!last && TIFFReadDirectory(tiff_.get()) == 0) return Damaged();
    }
    shape_.count = pages_.size();
    return absl::OkStatus();
  }

  absl::Status Read(int index, std::span<float> out) const override {
    const std::lock_guard lock(mutex_);
    TIFF* tiff = tiff_.get();
    if (TIFFSetSubDirectory(tiff, pages_[index]) == 0) return Damaged();
    THAW_ASSIGN_OR_RETURN(const Page page, Describe());
    if (page.width != shape_.width || page.height != shape_.height) return Damaged();
    const int64_t row_bytes = int64_t{page.tile_width} * page.type.bytes;
    std::vector<char> tile(row_bytes * page.tile_height);
    const auto read = TIFFIsTiled(tiff) != 0 ? TIFFReadEncodedTile : TIFFReadEncodedStrip;
    uint32_t number = 0;
    for (int64_t top = 0; top < page.height; top += page.tile_height) {
      const int64_t rows = std::min<int64_t>(page.tile_height, page.height - top);
      for (int64_t left = 0; left < page.width; left += page.tile_width) {
        if (read(tiff, number++, tile.data(), tile.size()) < rows * row_bytes) return Damaged();
        const int64_t columns = std::min<int64_t>(page.tile_width, page.width - left);
        for (int64_t y = 0; y < rows; ++y) {
          float* row = &out[(page.height - 1 - top - y) * page.width + left];
          for (int64_t x = 0; x < columns; ++x)
            row[x] = page.type.Value(&tile[y * row_bytes + x * page.type.bytes]);
        }
      }
    }
    return absl::OkStatus();
  }

 private:
  static tmsize_t ReadBytes(thandle_t handle, void* data, tmsize_t size) {
    TiffFile& self = *static_cast<TiffFile*>(handle);
    if (self.position_ >= self.file_->size()) return 0;
    size = std::min<int64_t>(size, self.file_->size() - self.position_);
    if (!self.file_->ReadAt(self.position_, std::span(static_cast<std::byte*>(data), size)).ok())
      return -1;
    self.position_ += size;
    return size;
  }

  static toff_t Seek(thandle_t handle, toff_t offset, int whence) {
    TiffFile& self = *static_cast<TiffFile*>(handle);
    return self.position_ = offset + (whence == SEEK_SET   ? 0
                                      : whence == SEEK_CUR ? self.position_
                                                           : self.file_->size());
  }

  static int KeepError(TIFF* /*tiff*/, void* self, const char* /*module*/, const char* format,
                       va_list arguments) {
    std::array<char, 200>& error = static_cast<TiffFile*>(self)->error_;
    std::vsnprintf(error.data(), error.size(), format, arguments);
    return 1;
  }

  absl::Status Damaged() const {
    return BadInput(file_->name(), "the TIFF file is damaged or cut short: ", error_.data());
  }

  template <typename Value>
  Value Field(uint32_t tag) const {
    Value value = 0;
    TIFFGetFieldDefaulted(tiff_.get(), tag, &value);
    return value;
  }

  absl::StatusOr<Page> Describe() const {
    if (const int compression = Field<uint16_t>(TIFFTAG_COMPRESSION);
        compression >= 65000 && compression <= 65002) {
      return BadInput(file_->name(),
                      "is a raw EER movie; convert it to gain-corrected frames first");
    }
    const int bits = Field<uint16_t>(TIFFTAG_BITSPERSAMPLE);
    const int format = Field<uint16_t>(TIFFTAG_SAMPLEFORMAT);
    const char* kind = format == SAMPLEFORMAT_IEEEFP ? "f"
                       : format == SAMPLEFORMAT_INT  ? "i"
                       : format == SAMPLEFORMAT_UINT ? "u"
                                                     : "?";
    const std::optional<NumberType> type = NumberType::Parse(absl::StrCat(kind, bits / 8.0));
    if (bits == 4)
      return BadInput(file_->name(), "holds raw 4-bit frames, which lack gain correction");
    if (!type || Field<uint16_t>(TIFFTAG_SAMPLESPERPIXEL) != 1) {
      return BadInput(file_->name(), "is not a grey TIFF of 8, 16, 32 or 64 bits");
    }
    Page page{.width = Field<uint32_t>(TIFFTAG_IMAGEWIDTH),
              .height = Field<uint32_t>(TIFFTAG_IMAGELENGTH),
              .type = *type};
    const bool tiled = TIFFIsTiled(tiff_.get()) != 0;
    page.tile_width = tiled ? Field<uint32_t>(TIFFTAG_TILEWIDTH) : page.width;
    page.tile_height = tiled ? Field<uint32_t>(TIFFTAG_TILELENGTH)
                             : std::min(page.height, Field<uint32_t>(TIFFTAG_ROWSPERSTRIP));
    const auto [least, most] =
        std::minmax({page.width, page.height, page.tile_width, page.tile_height});
    constexpr uint32_t kTileExcess = 1024;
    if (least < 1 || most > kLargestImageSide || page.tile_width > page.width + kTileExcess ||
        page.tile_height > page.height + kTileExcess) {
      return BadInput(file_->name(), "its pages or tiles are empty, or over ", kLargestImageSide,
                      " pixels a side");
    }
    return page;
  }

  const FileHandle file_;
  std::vector<toff_t> pages_;
  mutable std::mutex mutex_;  // Guards the rest.
  toff_t position_ = 0;
  std::array<char, 200> error_{};
  std::unique_ptr<TIFF, decltype(&TIFFClose)> tiff_{nullptr, TIFFClose};
};

}  // namespace

absl::StatusOr<std::unique_ptr<const ImageFile>> OpenTiff(const FileHandle& file) {
  auto tiff = std::make_unique<TiffFile>(file);
  THAW_RETURN_IF_ERROR(tiff->Open());
  return tiff;
}

}  // namespace thaw::io
