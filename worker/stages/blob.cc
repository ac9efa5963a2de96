#include "worker/stages/blob.h"

#include "proto/status_macros.h"

namespace thaw {
namespace {

class InMemory : public Blob::Source {
 public:
  explicit InMemory(std::string bytes) : bytes_(std::move(bytes)) {}
  absl::StatusOr<std::string> Read() const override { return bytes_; }

 private:
  std::string bytes_;
};

}  // namespace

Blob::Blob(std::string bytes) : source_(std::make_shared<InMemory>(std::move(bytes))) {}

absl::StatusOr<Blob> Blobs::Get(const std::string& name) const {
  const auto found = blobs_.find(name);
  if (found == blobs_.end()) return absl::InternalError("the task was given no '" + name + "'");
  return found->second;
}

absl::StatusOr<std::string> Blobs::Read(const std::string& name) const {
  THAW_ASSIGN_OR_RETURN(const Blob blob, Get(name));
  return blob.Read();
}

}  // namespace thaw
