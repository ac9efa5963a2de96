#include "server/store/ledger.h"

#include <algorithm>
#include <set>

#include "absl/strings/str_cat.h"
#include "proto/digest.h"
#include "proto/status_macros.h"
#include "proto/wording.h"

namespace thaw::server {
namespace {

constexpr int64_t kMaxBlobBytes = int64_t{4} << 40;
// Uploads leave this much of the disk, so that jobs can still be recorded and deleted.
constexpr int64_t kSpareBytes = 64 << 20;
// For blobs on their way to a job; the shorter one holds when their owner is out of room.
constexpr absl::Duration kGrace = absl::Hours(24);
constexpr absl::Duration kShortGrace = absl::Hours(1);
constexpr int kJobsAtOnce = 100;

}  // namespace

absl::StatusOr<api::Uploads> Ledger::Reserve(const api::Account& owner,
                                             const api::Uploads& uploads) {
  for (const api::Upload& upload : uploads.uploads()) {
    if (IsSha256(upload.sha256()) && upload.size() >= 0 && upload.size() <= kMaxBlobBytes) continue;
    return absl::InvalidArgumentError(
        "an upload needs its SHA-256, in lower-case hexadecimal, and its size, of at most 4 TiB");
  }
  for (bool can_drop = true;;) {
    bool might_fit = false;
    absl::StatusOr<api::Uploads> absent = TryToReserve(owner, uploads, might_fit);
    if (!might_fit || !can_drop) return absent;
    THAW_ASSIGN_OR_RETURN(can_drop, DropOldestWork(owner.name()));
  }
}

absl::StatusOr<api::Uploads> Ledger::TryToReserve(const api::Account& owner,
                                                  const api::Uploads& uploads, bool& might_fit) {
  const double now = DateOf(clock_());
  api::Uploads absent;
  absl::Status refusal;
  THAW_RETURN_IF_ERROR(database_.Transact([&] {
    std::set<std::string> seen;
    int64_t to_come = 0;
    int64_t to_count = 0;
    for (const api::Upload& upload : uploads.uploads()) {
      const BlobId blob = {owner.name(), upload.sha256()};
      if (!seen.insert(blob.sha256).second) continue;
      if (const absl::StatusOr<int64_t> size = store_.Size(blob); size.ok()) {
        database_.Run(
            "INSERT INTO blobs VALUES (?1, ?2, ?3, ?4) "
            "ON CONFLICT DO UPDATE SET size = ?3, announced = ?4",
            blob.owner, blob.sha256, *size, now);
        continue;
      }
      api::Upload& rest = *absent.add_uploads() = upload;
      rest.set_offset(std::min(store_.Received(blob), upload.size()));
      to_come += rest.size() - rest.offset();
      Rows counted = database_.Query("SELECT size FROM blobs WHERE owner = ? AND sha256 = ?",
                                     blob.owner, blob.sha256);
      to_count += std::max<int64_t>(0, rest.size() - (counted.Next() ? counted.Int(0) : 0));
    }
    const int64_t stored =
        database_.Row("SELECT total(bytes) FROM usage WHERE owner = ?", owner.name()).Int(0);
    const int64_t quota = owner.storage_bytes();
    if (quota > 0 && to_count > 0 && stored + to_count > quota) {
      might_fit = to_count <= quota;
      refusal = absl::ResourceExhaustedError(absl::StrCat(
          "the storage quota of ", owner.name(), " is ", BytesText(quota), ", of which ",
          BytesText(stored), " is used, and ", BytesText(to_count),
          " more is needed: delete jobs with 'thaw delete', or ask the administrator"));
    } else if (to_come > 0 && to_come > store_.FreeBytes() - kSpareBytes) {
      refusal = absl::ResourceExhaustedError(
          absl::StrCat("the disk of ", store_.FolderOf(owner.name()).string(),
                       " is full: it has no room for another ", BytesText(to_come)));
    }
    for (int i = 0; refusal.ok() && i < absent.uploads_size(); ++i) {
      database_.Run(
          "INSERT INTO blobs VALUES (?1, ?2, ?3, ?4) "
          "ON CONFLICT DO UPDATE SET size = max(size, ?3), announced = ?4",
          owner.name(), absent.uploads(i).sha256(), absent.uploads(i).size(), now);
    }
    return absl::OkStatus();
  }));
  THAW_RETURN_IF_ERROR(refusal);
  return absent;
}

absl::StatusOr<bool> Ledger::DropOldestWork(const std::string& owner) {
  std::vector<int64_t> oldest;
  THAW_RETURN_IF_ERROR(database_.Transact([&] {
    oldest = database_.Ids(
        "SELECT id FROM jobs WHERE keeps = ? AND ended NOT NULL AND owner = ? "
        "AND id NOT IN (SELECT source FROM sources) "
        "AND EXISTS (SELECT 1 FROM holds WHERE job = id AND role != 'result') "
        "ORDER BY ended LIMIT 1",
        int{kKeepsAll}, owner);
    for (const int64_t job : oldest) Reduce(job, kKeepsResults);
    return absl::OkStatus();
  }));
  THAW_RETURN_IF_ERROR(Collect(DateOf(clock_() - kShortGrace), owner));
  return !oldest.empty();
}

absl::StatusOr<int64_t> Ledger::BytesOf(const std::string& owner) {
  int64_t bytes = 0;
  THAW_RETURN_IF_ERROR(database_.Transact([&] {
    bytes = database_.Row("SELECT total(bytes) FROM usage WHERE ?1 IN (owner, '')", owner).Int(0);
    return absl::OkStatus();
  }));
  return bytes;
}

void Ledger::Reduce(int64_t job, Keeps keeps) {
  const int results_too = keeps == kKeepsRecord;
  // One that was announced again since the job's end is on its way to another job.
  database_.Run(
      "UPDATE blobs SET announced = 0 "
      "WHERE (owner, sha256) IN (SELECT owner, sha256 FROM holds WHERE job = ?1) "
      "AND announced <= (SELECT ended FROM jobs WHERE id = ?1)",
      job);
  database_.Run("DELETE FROM holds WHERE job = ? AND (role != 'result' OR ?)", job, results_too);
  database_.Run("DELETE FROM memory WHERE job = ?", job);
  database_.Run("DELETE FROM inputs WHERE job = ?", job);
  database_.Run("DELETE FROM events WHERE job = ? AND NOT notable", job);
  if (results_too) database_.Run("DELETE FROM results WHERE job = ?", job);
  database_.Run("UPDATE jobs SET keeps = ? WHERE id = ?", int{keeps}, job);
}

absl::Status Ledger::Delete(int64_t job) {
  THAW_RETURN_IF_ERROR(database_.Transact([&] {
    if (database_.Exists("SELECT 1 FROM jobs WHERE id = ? AND ended IS NULL", job)) {
      return absl::FailedPreconditionError(
          absl::StrCat("job ", job, " has not ended; cancel it first"));
    }
    for (const int64_t reader : database_.Ids("SELECT job FROM sources WHERE source = ?", job)) {
      return absl::FailedPreconditionError(
          absl::StrCat("job ", reader, " is reading the results of job ", job));
    }
    Reduce(job, kKeepsRecord);
    database_.Run("DELETE FROM events WHERE job = ?", job);
    database_.Run("DELETE FROM requests WHERE job = ?", job);
    database_.Run("DELETE FROM jobs WHERE id = ?", job);
    return absl::OkStatus();
  }));
  return Collect(0);
}

absl::Status Ledger::Sweep() {
  const absl::Time now = clock_();
  const auto expire = [&](Keeps from, Keeps to, absl::Duration age) {
    for (bool more = true; more;) {
      THAW_RETURN_IF_ERROR(database_.Transact([&] {
        const std::vector<int64_t> jobs = database_.Ids(
            "SELECT id FROM jobs WHERE keeps = ? AND ended <= ? "
            "AND id NOT IN (SELECT source FROM sources) LIMIT ?",
            int{from}, DateOf(now - age), kJobsAtOnce);
        for (const int64_t job : jobs) Reduce(job, to);
        more = !jobs.empty();
        return absl::OkStatus();
      }));
    }
    return absl::OkStatus();
  };
  THAW_RETURN_IF_ERROR(
      expire(kKeepsAll, kKeepsResults, std::min(retention_.work, retention_.results)));
  THAW_RETURN_IF_ERROR(expire(kKeepsResults, kKeepsRecord, retention_.results));
  return Collect(DateOf(now - kGrace));
}

absl::Status Ledger::Collect(double before, const std::string& owner) {
  // Or else a power cut could bring a job back without its files.
  THAW_RETURN_IF_ERROR(database_.Flush());
  // During a backup, they are left to the next sweep.
  if (!removal_mutex_.ReaderTryLock()) return absl::OkStatus();
  absl::Status status = database_.Transact([&] {
    Rows rows = database_.Query(
        "DELETE FROM blobs WHERE announced <= ?1 AND ?2 IN (owner, '') AND NOT EXISTS "
        "(SELECT 1 FROM holds WHERE owner = blobs.owner AND sha256 = blobs.sha256) "
        "RETURNING owner, sha256",
        std::max(before, 0.0), owner);
    while (rows.Next()) store_.Discard({rows.Text(0), rows.Text(1)});
    return absl::OkStatus();
  });
  store_.EmptyTrash();
  removal_mutex_.ReaderUnlock();
  return status;
}

absl::Status Ledger::WhileFrozen(const std::function<absl::Status()>& body) {
  const absl::MutexLock lock(&removal_mutex_);
  return body();
}

}  // namespace thaw::server
