#pragma once

// Who stores how much, and for how long: quotas and retention.
//
// A blob stays while a job holds it. A job holds its inputs and its tasks' blobs until some time
// after its end, and its results for longer. It lets nothing go while an unfinished job reads its
// results. A blob that was announced, but that no job has come to hold, has a time of grace.

#include <cstdint>
#include <functional>
#include <string>

#include "proto/service.pb.h"
#include "server/clock.h"
#include "server/store/blob_store.h"
#include "server/store/database.h"

namespace thaw::server {

// What a job still has.
enum Keeps { kKeepsRecord = 0, kKeepsResults = 1, kKeepsAll = 2 };

struct Retention {
  absl::Duration work = absl::InfiniteDuration();
  absl::Duration results = absl::InfiniteDuration();
};

// Thread-safe.
class Ledger {
 public:
  Ledger(Database& database, const BlobStore& store, Retention retention, Clock clock)
      : database_(database), store_(store), retention_(retention), clock_(std::move(clock)) {}

  // Counts the blobs against the owner's quota, and returns those that are not yet whole. To make
  // room it drops what the owner's oldest jobs keep for reuse, but never a result.
  // kResourceExhausted if the quota or the disk is too small.
  absl::StatusOr<api::Uploads> Reserve(const api::Account& owner, const api::Uploads& uploads);

  // Everybody's, if `owner` is empty.
  absl::StatusOr<int64_t> BytesOf(const std::string& owner);

  // Forgets the job. kFailedPrecondition if it is unfinished, or such a job reads its results.
  absl::Status Delete(int64_t job);

  // Frees what has outlived its retention.
  absl::Status Sweep();

  // No blob is removed while `body` runs.
  absl::Status WhileFrozen(const std::function<absl::Status()>& body);

 private:
  absl::StatusOr<api::Uploads> TryToReserve(const api::Account& owner, const api::Uploads& uploads,
                                            bool& might_fit);
  // False if there is nothing left to drop.
  absl::StatusOr<bool> DropOldestWork(const std::string& owner);
  // Within a transaction.
  void Reduce(int64_t job, Keeps keeps);
  // Removes the blobs that no job holds and that were let go, or announced `before` then. If an
  // owner is given, only that one's.
  absl::Status Collect(double before, const std::string& owner = "");

  Database& database_;
  const BlobStore& store_;
  const Retention retention_;
  const Clock clock_;
  absl::Mutex removal_mutex_;
};

}  // namespace thaw::server
