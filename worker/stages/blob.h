#pragma once

// The bytes that pass from task to task.

#include <initializer_list>
#include <map>
#include <memory>
#include <string>
#include <utility>

#include "absl/status/statusor.h"

namespace thaw {

// Immutable, and cheap to copy. One blob given to many tasks is stored and sent once, and a blob
// that is only passed on is never fetched.
class Blob {
 public:
  // Where the bytes are: the daemon has its own kind, for those on the server.
  class Source {
   public:
    virtual ~Source() = default;
    virtual absl::StatusOr<std::string> Read() const = 0;
  };

  explicit Blob(std::string bytes);
  explicit Blob(std::shared_ptr<const Source> source) : source_(std::move(source)) {}

  absl::StatusOr<std::string> Read() const { return source_->Read(); }
  const Source& source() const { return *source_; }

 private:
  std::shared_ptr<const Source> source_;
};

// Blobs by name.
class Blobs {
 public:
  Blobs() = default;
  Blobs(std::initializer_list<std::pair<const std::string, Blob>> blobs) : blobs_(blobs) {}

  void Set(const std::string& name, Blob blob) { blobs_.insert_or_assign(name, std::move(blob)); }
  bool Has(const std::string& name) const { return blobs_.contains(name); }

  // kInternal if there is none.
  absl::StatusOr<Blob> Get(const std::string& name) const;
  absl::StatusOr<std::string> Read(const std::string& name) const;

  auto begin() const { return blobs_.begin(); }
  auto end() const { return blobs_.end(); }

 private:
  std::map<std::string, Blob> blobs_;
};

}  // namespace thaw
