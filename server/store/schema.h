#pragma once

#include <array>

namespace thaw::server {

// Step n takes a file from version n to n + 1. A released step never changes: add another.
// Blob columns hold the messages of service.proto that are named beside them. Dates are seconds.
inline constexpr std::array kSchemaSteps = {R"sql(
  CREATE TABLE accounts (
    name TEXT PRIMARY KEY,
    account BLOB NOT NULL         -- Account
  ) WITHOUT ROWID;

  CREATE TABLE tokens (
    sha256 TEXT PRIMARY KEY,
    account TEXT NOT NULL,
    issued REAL NOT NULL,
    in_state INTEGER NOT NULL     -- It is that of admin.toml or worker.toml.
  ) WITHOUT ROWID;

  CREATE TABLE drained (name TEXT PRIMARY KEY) WITHOUT ROWID;

  CREATE TABLE jobs (
    id INTEGER PRIMARY KEY AUTOINCREMENT,
    owner TEXT NOT NULL,
    request_id TEXT,
    source_hash TEXT NOT NULL,
    fingerprint TEXT,             -- The key of its first task, with the inputs known so far.
    ended REAL,
    keeps INTEGER NOT NULL,       -- A Keeps.
    status BLOB NOT NULL,         -- JobStatus, without the result. It has stages once it has ended.
    UNIQUE (owner, request_id)
  );
  CREATE INDEX jobs_by_owner ON jobs (owner, id);
  CREATE INDEX unfinished_jobs ON jobs (owner, id) WHERE ended IS NULL;
  CREATE INDEX jobs_by_age ON jobs (keeps, ended);

  CREATE TABLE requests (job INTEGER PRIMARY KEY, request BLOB NOT NULL);  -- JobRequest
  CREATE TABLE results (job INTEGER PRIMARY KEY, result BLOB NOT NULL);    -- JobResult

  CREATE TABLE events (
    job INTEGER NOT NULL,
    number INTEGER NOT NULL,
    date REAL NOT NULL,
    notable INTEGER NOT NULL,
    text TEXT NOT NULL,
    PRIMARY KEY (job, number)
  ) WITHOUT ROWID;
  CREATE INDEX notable_events ON events (job, number) WHERE notable;

  CREATE TABLE inputs (
    job INTEGER NOT NULL,
    name TEXT NOT NULL,
    reference TEXT NOT NULL,
    file BLOB NOT NULL,           -- InputFile
    PRIMARY KEY (job, name, reference)
  ) WITHOUT ROWID;

  -- The outcome of every task that has succeeded. Any row may be deleted at any time.
  CREATE TABLE memory (
    key TEXT PRIMARY KEY,
    job INTEGER NOT NULL,         -- The last to use it.
    outcome BLOB NOT NULL         -- Outcome
  );
  CREATE INDEX memory_by_job ON memory (job);

  -- Every blob in the store, from the moment that its upload is announced.
  CREATE TABLE blobs (
    owner TEXT NOT NULL,
    sha256 TEXT NOT NULL,
    size INTEGER NOT NULL,
    announced REAL NOT NULL,      -- Most recently. 0 once a job that ended since has let it go.
    PRIMARY KEY (owner, sha256)
  ) WITHOUT ROWID;
  CREATE INDEX blobs_by_age ON blobs (announced);

  CREATE TABLE usage (owner TEXT PRIMARY KEY, bytes INTEGER NOT NULL) WITHOUT ROWID;
  CREATE TRIGGER blob_added AFTER INSERT ON blobs BEGIN
    INSERT INTO usage VALUES (new.owner, new.size) ON CONFLICT DO UPDATE SET bytes = bytes + new.size;
  END;
  CREATE TRIGGER blob_resized AFTER UPDATE OF size ON blobs BEGIN
    UPDATE usage SET bytes = bytes + new.size - old.size WHERE owner = new.owner;
  END;
  CREATE TRIGGER blob_removed AFTER DELETE ON blobs BEGIN
    UPDATE usage SET bytes = bytes - old.size WHERE owner = old.owner;
  END;

  -- A blob stays while a job holds it.
  CREATE TABLE holds (
    job INTEGER NOT NULL,
    sha256 TEXT NOT NULL,
    role TEXT NOT NULL CHECK (role IN ('input', 'work', 'result')),
    owner TEXT NOT NULL,
    PRIMARY KEY (job, sha256, role)
  ) WITHOUT ROWID;
  CREATE INDEX holds_by_blob ON holds (owner, sha256);

  -- The other tables hold only unfinished jobs.

  -- The jobs whose results a job reads.
  CREATE TABLE sources (
    job INTEGER NOT NULL,
    source INTEGER NOT NULL,
    PRIMARY KEY (job, source)
  ) WITHOUT ROWID;
  CREATE INDEX readers ON sources (source);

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
    need INTEGER NOT NULL,        -- A Need.
    waiter INTEGER NOT NULL,      -- The continuation that takes its outputs, or 0.
    children_left INTEGER NOT NULL,
    losses INTEGER NOT NULL DEFAULT 0,
    missing BLOB,                 -- MissingFiles
    content BLOB NOT NULL         -- TaskSpec; once done, its Outcome without the fork.
  );
  CREATE INDEX tasks_by_job ON tasks (job, state, need);
  CREATE INDEX tasks_by_waiter ON tasks (waiter, position);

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

}  // namespace thaw::server
