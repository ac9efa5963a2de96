#include "worker/daemon/range_cache.h"

#include <fcntl.h>
#include <unistd.h>

#include <algorithm>
#include <cstring>

#include "absl/strings/str_cat.h"
#include "proto/log.h"
#include "proto/status_macros.h"

namespace thaw::daemon {

absl::Status RangeCache::Read(const std::string& sha256, int64_t blob_size, int64_t offset,
                              std::span<std::byte> out, const Fetch& fetch) {
  const int64_t end = offset + std::ssize(out);
  const auto skip_in = [&](int64_t block) {
    return std::max<int64_t>(0, offset - block * kBlockBytes);
  };
  const auto part_of = [&](int64_t block) {
    const int64_t from = block * kBlockBytes + skip_in(block);
    return out.subspan(from - offset, std::min(end, (block + 1) * kBlockBytes) - from);
  };
  for (int64_t block = offset / kBlockBytes; !out.empty() && block * kBlockBytes < end;) {
    if (Load({sha256, block}, skip_in(block), part_of(block))) {
      ++block;
      continue;
    }
    int64_t stop = block + 1;
    while (stop * kBlockBytes < end && !Has({sha256, stop})) ++stop;
    std::string gathered;
    const auto take = [&](std::string_view chunk) {
      while (!chunk.empty()) {
        const size_t size = std::min(kBlockBytes, blob_size - block * kBlockBytes);
        const std::string_view piece = chunk.substr(0, size - gathered.size());
        chunk.remove_prefix(piece.size());
        if (piece.size() < size && gathered.append(piece).size() < size) break;
        const std::string_view whole = gathered.empty() ? piece : gathered;
        std::memcpy(part_of(block).data(), whole.data() + skip_in(block), part_of(block).size());
        Keep({sha256, block++}, whole);
        gathered.clear();
      }
      return absl::OkStatus();
    };
    const int64_t from = block * kBlockBytes;
    THAW_RETURN_IF_ERROR(fetch(from, std::min(stop * kBlockBytes, blob_size) - from, take));
  }
  return absl::OkStatus();
}

bool RangeCache::Has(const Key& key) {
  const absl::MutexLock lock(&mutex_);
  return entries_.contains(key);
}

bool RangeCache::Load(const Key& key, int64_t skip, std::span<std::byte> out) {
  const absl::MutexLock lock(&mutex_);
  const auto found = entries_.find(key);
  if (found == entries_.end()) return false;
  by_use_.splice(by_use_.end(), by_use_, found->second);
  return pread(file_.get(), out.data(), out.size(), found->second->slot * kBlockBytes + skip) ==
         std::ssize(out);
}

void RangeCache::CreateFile() {
  std::string path = folder_ / "thaw-cache-XXXXXX";
  file_ = Descriptor(mkostemp(path.data(), O_CLOEXEC));
  if (file_.get() < 0) {
    LogWarning(absl::StrCat("nothing is cached: ", DiskError("write in", folder_).message()));
    capacity_ = 0;
    return;
  }
  unlink(path.c_str());
  std::error_code ignored;
  capacity_ = std::min<uintmax_t>(
      capacity_, std::filesystem::space(folder_, ignored).available / 2 / kBlockBytes);
}

void RangeCache::Keep(const Key& key, std::string_view bytes) {
  const absl::MutexLock lock(&mutex_);
  if (capacity_ > 0 && file_.get() < 0) CreateFile();
  if (capacity_ == 0 || entries_.contains(key)) return;
  int64_t slot = std::ssize(by_use_);
  if (slot == capacity_) {
    slot = by_use_.front().slot;
    entries_.erase(by_use_.front().key);
    by_use_.pop_front();
  }
  if (pwrite(file_.get(), bytes.data(), bytes.size(), slot * kBlockBytes) == std::ssize(bytes)) {
    entries_[key] = by_use_.insert(by_use_.end(), {key, slot});
    return;
  }
  // The disk has filled up: give it back, and start again within what is then free.
  entries_.clear();
  by_use_.clear();
  file_ = Descriptor();
  capacity_ /= 2;
}

void RangeCache::Clear() {
  const absl::MutexLock lock(&mutex_);
  entries_.clear();
  by_use_.clear();
}

}  // namespace thaw::daemon
