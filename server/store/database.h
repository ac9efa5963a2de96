#pragma once

// The server's SQLite file, and a terse way to query it.

#include <SQLiteCpp/Database.h>
#include <SQLiteCpp/Statement.h>

#include <atomic>
#include <filesystem>
#include <functional>
#include <memory>
#include <stdexcept>
#include <string>
#include <type_traits>
#include <unordered_map>

#include "absl/status/statusor.h"
#include "absl/synchronization/mutex.h"
#include "google/protobuf/message_lite.h"
#include "proto/disk.h"

namespace thaw::server {

// A query's result. It borrows a prepared statement, and gives it back.
class Rows {
 public:
  using Prepared = std::unique_ptr<SQLite::Statement>;

  Rows(Prepared statement, Prepared& home) : statement_(std::move(statement)), home_(home) {}
  Rows(Rows&&) = default;
  ~Rows();

  bool Next() { return statement_->executeStep(); }

  int64_t Int(int column) const;
  double Real(int column) const;
  std::string Text(int column) const;
  template <typename Message>
  Message Parse(int column) const {
    Message message;
    ParseInto(column, message);
    return message;
  }

 private:
  friend class Database;

  void ParseInto(int column, google::protobuf::MessageLite& message) const;

  Prepared statement_;
  Prepared& home_;
};

// What a power cut may do.
enum class Durability {
  kTemporary,   // Anything: the file will not be opened again.
  kConsistent,  // Undo the last commits.
  kFlushed,     // Undo those since the last Flush.
};

// Thread-safe, except that queries belong within Transact. They throw, and it catches.
class Database {
 public:
  // Creates or upgrades the schema, and refuses one from a later release. The path must be
  // absolute, since SQLite may take one that starts with "file:" for a URI.
  static absl::StatusOr<std::unique_ptr<Database>> Open(const std::filesystem::path& path,
                                                        Durability durability);

  // Runs `body` alone, and commits if it returns OK. The commit then survives the process's death.
  absl::Status Transact(const std::function<absl::Status()>& body);

  // Returns once the commits so far would survive a power cut too. Other transactions go on in the
  // meantime, and callers that wait together share one flush. After one failure it always
  // fails: Linux drops the pages that it could not write, and would report the next as a success.
  absl::Status Flush();

  // A consistent copy, taken while transactions go on.
  absl::Status CopyTo(const std::filesystem::path& path);

  // `sql` is a literal. The values are bound in order; a protobuf message is stored as a blob.
  template <typename... Values>
  Rows Query(const char* sql, const Values&... values) {
    Rows rows = Prepare(sql);
    [[maybe_unused]] int index = 0;
    (Bind(*rows.statement_, ++index, values), ...);
    return rows;
  }

  // Stands on the first row, which must exist.
  template <typename... Values>
  Rows Row(const char* sql, const Values&... values) {
    Rows rows = Query(sql, values...);
    if (!rows.Next()) throw std::runtime_error("a row is missing");
    return rows;
  }

  template <typename... Values>
  bool Exists(const char* sql, const Values&... values) {
    return Query(sql, values...).Next();
  }

  template <typename... Values>
  void Run(const char* sql, const Values&... values) {
    Query(sql, values...).Next();
  }

  template <typename... Values>
  int64_t Insert(const char* sql, const Values&... values) {
    Run(sql, values...);
    return connection_.getLastInsertRowid();
  }

  // The first column of every row.
  template <typename... Values>
  std::vector<int64_t> Ids(const char* sql, const Values&... values) {
    std::vector<int64_t> ids;
    for (Rows rows = Query(sql, values...); rows.Next();) ids.push_back(rows.Int(0));
    return ids;
  }

 private:
  Database(const std::filesystem::path& path, Durability durability);

  Rows Prepare(const char* sql);
  absl::Status Explain(const std::exception& error) const;

  template <typename Value>
  static void Bind(SQLite::Statement& statement, int index, const Value& value) {
    if constexpr (std::is_base_of_v<google::protobuf::MessageLite, Value>) {
      const std::string bytes = value.SerializeAsString();
      statement.bind(index, static_cast<const void*>(bytes.data()), static_cast<int>(bytes.size()));
    } else {
      statement.bind(index, value);
    }
  }

  const std::filesystem::path path_;
  absl::Mutex mutex_;  // Guards the next two.
  SQLite::Database connection_;
  std::unordered_map<const char*, Rows::Prepared> prepared_;

  Descriptor log_;  // The write-ahead log, if commits leave its flushing to Flush.
  std::atomic<int64_t> commits_ = 0;
  absl::Mutex flush_mutex_;
  absl::CondVar flush_ended_;
  int64_t commits_flushed_ ABSL_GUARDED_BY(flush_mutex_) = 0;
  absl::Status flush_failure_ ABSL_GUARDED_BY(flush_mutex_);
  bool flushing_ ABSL_GUARDED_BY(flush_mutex_) = false;
};

}  // namespace thaw::server
