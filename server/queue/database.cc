#include "server/queue/database.h"

#include <SQLiteCpp/Transaction.h>
#include <linux/magic.h>
#include <sys/vfs.h>

#include <algorithm>
#include <array>
#include <string>

namespace thaw::server {
namespace {

// Step n takes a file from version n to n + 1. A released step never changes: add another.
// Blob columns hold the messages of service.proto that are named beside them.
constexpr std::array kSchemaSteps = {R"sql(
  CREATE TABLE jobs (
    id INTEGER PRIMARY KEY AUTOINCREMENT,
    owner TEXT NOT NULL,
    source_hash TEXT NOT NULL,
    start BLOB NOT NULL,          -- TaskSpec
    fingerprint TEXT,             -- The key of `start` with the inputs known so far.
    submitted_us INTEGER NOT NULL,
    ending BLOB                   -- JobStatus; null until the job has ended.
  );
  CREATE INDEX unfinished_jobs ON jobs (id) WHERE ending IS NULL;

  -- The stored blobs that a job's client and workers may read.
  CREATE TABLE job_blobs (
    job INTEGER NOT NULL,
    sha256 TEXT NOT NULL,
    PRIMARY KEY (job, sha256)
  ) WITHOUT ROWID;

  -- The outcome of every task that has succeeded.
  CREATE TABLE memory (
    key TEXT PRIMARY KEY,
    owner TEXT NOT NULL,
    outcome BLOB NOT NULL         -- Outcome
  );

  -- The other tables hold only unfinished jobs.

  CREATE TABLE inputs (
    job INTEGER NOT NULL,
    name TEXT NOT NULL,
    reference TEXT NOT NULL,
    file BLOB NOT NULL,           -- InputFile
    PRIMARY KEY (job, name, reference)
  ) WITHOUT ROWID;

  -- The identity of a named input together with the files that it refers to.
  CREATE TABLE input_digests (
    job INTEGER NOT NULL,
    name TEXT NOT NULL,
    digest TEXT NOT NULL,
    PRIMARY KEY (job, name)
  ) WITHOUT ROWID;

  CREATE TABLE tasks (
    id INTEGER PRIMARY KEY AUTOINCREMENT,
    job INTEGER NOT NULL,
    position TEXT NOT NULL,       -- Sorts a job's tasks as one worker would run them.
    state TEXT NOT NULL CHECK (state IN ('waiting', 'ready', 'needs files', 'done')),
    intake INTEGER NOT NULL,
    waiter INTEGER NOT NULL,      -- The continuation that takes its outputs, or 0.
    children_left INTEGER NOT NULL,
    losses INTEGER NOT NULL DEFAULT 0,
    key TEXT,                     -- Into memory, once done.
    missing BLOB,                 -- MissingFiles
    spec BLOB NOT NULL            -- TaskSpec
  );
  CREATE INDEX tasks_by_job ON tasks (job, state, position);
  CREATE INDEX tasks_by_waiter ON tasks (waiter, position);
  CREATE INDEX ready_tasks ON tasks (job, position, intake) WHERE state = 'ready';

  CREATE TABLE stages (
    job INTEGER NOT NULL,
    name TEXT NOT NULL,
    unit TEXT NOT NULL,
    position TEXT NOT NULL,       -- Of its first task.
    tasks_left INTEGER NOT NULL,
    total REAL NOT NULL,
    done REAL NOT NULL DEFAULT 0,
    reused REAL NOT NULL DEFAULT 0,
    seconds REAL NOT NULL DEFAULT 0,
    PRIMARY KEY (job, name)
  ) WITHOUT ROWID;
)sql"};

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

Database::Database(const std::filesystem::path& path, bool durable)
    : connection_(path.string(), SQLite::OPEN_READWRITE | SQLite::OPEN_CREATE) {
  connection_.exec("PRAGMA locking_mode = EXCLUSIVE");
  const size_t version = connection_.execAndGet("PRAGMA user_version").getUInt();
  if (version > kSchemaSteps.size()) throw std::runtime_error("a later release of thaw wrote it");

  const bool logged = IsOnLocalDisk(path);
  connection_.exec(logged ? "PRAGMA journal_mode = WAL" : "PRAGMA journal_mode = TRUNCATE");
  connection_.exec(logged && !durable ? "PRAGMA synchronous = NORMAL"
                                      : "PRAGMA synchronous = FULL");
  for (size_t step = version; step < kSchemaSteps.size(); ++step) {
    SQLite::Transaction transaction(connection_);
    connection_.exec(kSchemaSteps[step]);
    connection_.exec("PRAGMA user_version = " + std::to_string(step + 1));
    transaction.commit();
  }
}

}  // namespace thaw::server
