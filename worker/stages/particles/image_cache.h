#pragma once

// Images that were costly to make (unzipped, resampled or cropped), kept for later tasks and jobs
// of this worker. They lie in unnamed temporary files, so they take none of the process's memory
// and never outlive it. A failure to store or fetch one only costs time.

#include <cstdint>
#include <list>
#include <memory>
#include <mutex>
#include <span>
#include <string>

namespace thaw::particles {

// Thread-safe.
class ImageCache {
 public:
  // The images of one table, which are evicted together. A job goes round and round its images,
  // so of a table that does not fit, it is better to keep the first than the latest.
  class Shelf;

  struct Key {
    bool operator==(const Key&) const = default;

    uint64_t stack = 0;      // A hash of io::File::identity, so only its reader can ask.
    uint64_t treatment = 0;  // A hash of all else that the values depend on.
    int64_t section = 0;
  };

  explicit ImageCache(int64_t limit_bytes) : limit_bytes_(limit_bytes) {}

  // Takes a quarter of the free space in the temporary folder, and at most 64 GiB.
  static ImageCache& OfProcess();

  std::shared_ptr<Shelf> ShelfFor(const std::string& table);

  bool Fetch(Shelf& shelf, const Key& key, std::span<float> image);
  // Makes room by dropping other shelves, the least recently asked for first. False if none is had.
  bool Store(Shelf& shelf, const Key& key, std::span<const float> image);
  // The same without storing.
  bool MakeRoom(Shelf& shelf, int64_t bytes);

  // Of all the calls to Fetch so far.
  int64_t hits() const;

 private:
  bool MakeRoomLocked(const Shelf& shelf, int64_t bytes);

  const int64_t limit_bytes_;
  mutable std::mutex mutex_;                   // For the rest, and for every shelf's members.
  std::list<std::shared_ptr<Shelf>> shelves_;  // The latest first.
  int64_t used_bytes_ = 0;
  int64_t hits_ = 0;
};

}  // namespace thaw::particles
