#include "server/store/database.h"

#include <SQLiteCpp/Backup.h>
#include <SQLiteCpp/Transaction.h>
#include <fcntl.h>
#include <linux/magic.h>
#include <sqlite3.h>
#include <sys/vfs.h>
#include <unistd.h>

#include <algorithm>

#include "absl/strings/str_cat.h"
#include "absl/time/clock.h"
#include "proto/status_macros.h"
#include "server/store/schema.h"

namespace thaw::server {
namespace {

// A write-ahead log is not safe on a network file system, and those are too many to list.
bool IsOnLocalDisk(const std::filesystem::path& path) {
  constexpr uint32_t kZfsMagic = 0x2fc12fc1;
  constexpr std::array<uint32_t, 7> kLocal = {
      EXT4_SUPER_MAGIC, XFS_SUPER_MAGIC, BTRFS_SUPER_MAGIC,    F2FS_SUPER_MAGIC,
      TMPFS_MAGIC,      kZfsMagic,       OVERLAYFS_SUPER_MAGIC};
  struct statfs system = {};
  return statfs(path.c_str(), &system) == 0 &&
         std::ranges::count(kLocal, static_cast<uint32_t>(system.f_type)) > 0;
}

}  // namespace

Rows::~Rows() {
  if (statement_ == nullptr) return;
  statement_->tryReset();
  home_ = std::move(statement_);
}

int64_t Rows::Int(int column) const { return statement_->getColumn(column).getInt64(); }
double Rows::Real(int column) const { return statement_->getColumn(column).getDouble(); }
std::string Rows::Text(int column) const { return statement_->getColumn(column).getString(); }

void Rows::ParseInto(int column, google::protobuf::MessageLite& message) const {
  const SQLite::Column value = statement_->getColumn(column);
  const void* bytes = value.getBlob();
  if (!message.ParseFromArray(bytes, value.getBytes())) {
    throw std::runtime_error("a stored message is damaged");
  }
}

Database::Database(const std::filesystem::path& path, Durability durability)
    : path_(path), connection_(path.string(), SQLite::OPEN_READWRITE | SQLite::OPEN_CREATE) {
  connection_.exec("PRAGMA locking_mode = EXCLUSIVE; PRAGMA temp_store = MEMORY");
  connection_.exec(
      "PRAGMA page_size = 2048");  // A commit writes a few bytes to each of many pages.
  const size_t version = connection_.execAndGet("PRAGMA user_version").getUInt();
  if (version > kSchemaSteps.size()) throw std::runtime_error("a later release of thaw wrote it");

  // With a log, FULL differs from NORMAL only in flushing the log at each commit, which Flush does
  // without holding up the other transactions.
  const bool logged = IsOnLocalDisk(path);
  connection_.exec(durability == Durability::kTemporary ? "PRAGMA synchronous = OFF"
                   : logged                             ? "PRAGMA synchronous = NORMAL"
                                                        : "PRAGMA synchronous = FULL");
  // An empty file needs no journal for its change to a log, which saves three flushes.
  if (logged && version == 0) connection_.exec("PRAGMA journal_mode = MEMORY");
  connection_.exec(logged ? "PRAGMA journal_mode = WAL; PRAGMA wal_autocheckpoint = 8192"
                          : "PRAGMA journal_mode = TRUNCATE");
  connection_.exec("PRAGMA cache_size = -65536; PRAGMA secure_delete = FAST");
  SQLite::Transaction transaction(connection_);
  for (size_t step = version; step < kSchemaSteps.size(); ++step) {
    connection_.exec(kSchemaSteps[step]);
    connection_.exec("PRAGMA user_version = " + std::to_string(step + 1));
  }
  transaction.commit();
  if (!logged || durability != Durability::kFlushed) return;
  log_ = Descriptor(open((path.string() + "-wal").c_str(), O_RDONLY | O_CLOEXEC));
  if (log_.get() < 0) throw std::runtime_error("its log cannot be opened");
  SyncFolder(path.parent_path());
  commits_ = 1;  // A killed server may have left some unflushed.
}

absl::StatusOr<std::unique_ptr<Database>> Database::Open(const std::filesystem::path& path,
                                                         Durability durability) {
  try {
    return std::unique_ptr<Database>(new Database(path, durability));
  } catch (const std::exception& error) {
    return absl::InternalError(absl::StrCat("cannot open ", path.string(), ": ", error.what()));
  }
}

Rows Database::Prepare(const char* sql) {
  Rows::Prepared& home = prepared_[sql];
  return {home ? std::move(home) : std::make_unique<SQLite::Statement>(connection_, sql), home};
}

absl::Status Database::Explain(const std::exception& error) const {
  const auto* sqlite = dynamic_cast<const SQLite::Exception*>(&error);
  if (sqlite != nullptr && sqlite->getErrorCode() == SQLITE_FULL) {
    return absl::ResourceExhaustedError("the disk of " + path_.string() + " is full");
  }
  // SQLite has no code for a quota.
  const bool cannot_write = sqlite != nullptr && sqlite->getErrorCode() == SQLITE_IOERR;
  return absl::InternalError(absl::StrCat(path_.string(), ": ", error.what(),
                                          cannot_write ? "; is a quota on its disk used up?" : ""));
}

absl::Status Database::Transact(const std::function<absl::Status()>& body) {
  const absl::MutexLock lock(&mutex_);
  const int64_t changes = sqlite3_total_changes64(connection_.getHandle());
  absl::Status status;
  try {
    Run("BEGIN");
    status = body();
    if (status.ok()) Run("COMMIT");
  } catch (const std::exception& error) {
    status = Explain(error);
  }
  if (!status.ok()) connection_.tryExec("ROLLBACK");  // Some errors have done so already.
  if (sqlite3_total_changes64(connection_.getHandle()) != changes) ++commits_;
  return status;
}

absl::Status Database::Flush() {
  if (log_.get() < 0) return absl::OkStatus();
  const int64_t wanted = commits_;
  const absl::MutexLock lock(&flush_mutex_);
  while (flushing_ && commits_flushed_ < wanted) flush_ended_.Wait(&flush_mutex_);
  if (commits_flushed_ >= wanted) return absl::OkStatus();
  THAW_RETURN_IF_ERROR(flush_failure_);

  flushing_ = true;
  const int64_t covered = commits_;
  flush_mutex_.Unlock();
  const absl::Status status =
      fdatasync(log_.get()) == 0 ? absl::OkStatus() : DiskError("write", path_);
  flush_mutex_.Lock();
  flushing_ = false;
  if (status.ok()) {
    commits_flushed_ = covered;
  } else {
    flush_failure_ = {status.code(), absl::StrCat(status.message(), ". Restart the server")};
  }
  flush_ended_.SignalAll();
  return flush_failure_;
}

absl::Status Database::CopyTo(const std::filesystem::path& path) {
  constexpr int kPagesAtOnce = 1024;
  const absl::MutexLock lock(&mutex_);
  try {
    SQLite::Database copy(path.string(), SQLite::OPEN_READWRITE | SQLite::OPEN_CREATE);
    // What this connection changes between the steps is carried over.
    SQLite::Backup backup(copy, connection_);
    while (backup.executeStep(kPagesAtOnce) != SQLITE_DONE) {
      mutex_.Unlock();
      absl::SleepFor(absl::Milliseconds(1));
      mutex_.Lock();
    }
    return absl::OkStatus();
  } catch (const std::exception& error) {
    return absl::InternalError(absl::StrCat("cannot write ", path.string(), ": ", error.what()));
  }
}

}  // namespace thaw::server
