#include "worker/stages/particles/image_cache.h"

#include <fcntl.h>
#include <unistd.h>

#include <algorithm>
#include <filesystem>
#include <unordered_map>
#include <utility>

namespace thaw::particles {
namespace {

constexpr int64_t kLargestCacheBytes = int64_t{64} << 30;
constexpr size_t kMostShelves = 16;

std::filesystem::path TemporaryFolder() {
  std::error_code ignored;
  return std::filesystem::temp_directory_path(ignored);
}

}  // namespace

class ImageCache::Shelf {
 public:
  struct KeyHash {
    size_t operator()(const ImageCache::Key& key) const {
      return (key.stack ^ key.treatment) + key.section;
    }
  };

  explicit Shelf(std::string table) : table(std::move(table)) {}
  Shelf(const Shelf&) = delete;
  Shelf& operator=(const Shelf&) = delete;
  ~Shelf() {
    if (descriptor >= 0) close(descriptor);
  }

  const std::string table;
  const int descriptor = open(TemporaryFolder().c_str(), O_TMPFILE | O_RDWR | O_CLOEXEC, 0600);
  bool takes_more = descriptor >= 0;
  int64_t bytes = 0;
  std::unordered_map<Key, int64_t, KeyHash> offsets;
};

ImageCache& ImageCache::OfProcess() {
  static ImageCache cache([] {
    std::error_code error;
    const std::filesystem::space_info space = std::filesystem::space(TemporaryFolder(), error);
    return error ? 0 : std::min<int64_t>(space.available / 4, kLargestCacheBytes);
  }());
  return cache;
}

std::shared_ptr<ImageCache::Shelf> ImageCache::ShelfFor(const std::string& table) {
  const std::lock_guard lock(mutex_);
  const auto found = std::ranges::find(shelves_, table, &Shelf::table);
  if (found != shelves_.end()) {
    shelves_.splice(shelves_.begin(), shelves_, found);
  } else {
    shelves_.push_front(std::make_shared<Shelf>(table));
    MakeRoomLocked(*shelves_.front(), 0);
  }
  return shelves_.front();
}

bool ImageCache::Fetch(Shelf& shelf, const Key& key, std::span<float> image) {
  std::unique_lock lock(mutex_);
  const auto found = shelf.offsets.find(key);
  if (found == shelf.offsets.end()) return false;
  const int64_t offset = found->second;
  ++hits_;
  lock.unlock();
  return std::cmp_equal(pread(shelf.descriptor, image.data(), image.size_bytes(), offset),
                        image.size_bytes());
}

bool ImageCache::Store(Shelf& shelf, const Key& key, std::span<const float> image) {
  const int64_t bytes = image.size_bytes();
  std::unique_lock lock(mutex_);
  if (shelf.offsets.contains(key)) return true;
  if (!MakeRoomLocked(shelf, bytes)) return false;
  const int64_t offset = std::exchange(shelf.bytes, shelf.bytes + bytes);
  used_bytes_ += bytes;
  lock.unlock();
  const bool written = pwrite(shelf.descriptor, image.data(), bytes, offset) == bytes;
  lock.lock();
  if (written) shelf.offsets.emplace(key, offset);
  shelf.takes_more &= written;
  return written;
}

bool ImageCache::MakeRoom(Shelf& shelf, int64_t bytes) {
  const std::lock_guard lock(mutex_);
  return MakeRoomLocked(shelf, bytes);
}

bool ImageCache::MakeRoomLocked(const Shelf& shelf, int64_t bytes) {
  if (!shelf.takes_more || shelf.bytes + bytes > limit_bytes_) return false;
  for (auto other = shelves_.end();
       used_bytes_ + bytes > limit_bytes_ || shelves_.size() > kMostShelves;) {
    if ((--other)->get() == &shelf) continue;
    used_bytes_ -= (*other)->bytes;
    (*other)->takes_more = false;  // A reader may still hold it.
    other = shelves_.erase(other);
  }
  return true;
}

int64_t ImageCache::hits() const {
  const std::lock_guard lock(mutex_);
  return hits_;
}

}  // namespace thaw::particles
