#pragma once

// The queue's SQLite file: its schema, and a terse way to query it.

#include <SQLiteCpp/Database.h>
#include <SQLiteCpp/Statement.h>

#include <filesystem>
#include <stdexcept>
#include <type_traits>

#include "google/protobuf/message_lite.h"

namespace thaw::server {

// Not thread-safe. Failures are exceptions, which Queue turns into statuses.
class Database {
 public:
  // Creates the schema in a new file, and refuses one from a later release. Unless `durable`, a
  // power cut may undo the last commits, but never damages the file.
  Database(const std::filesystem::path& path, bool durable);

  SQLite::Database& connection() { return connection_; }

  // Binds the values in order; a protobuf message is stored as a blob.
  template <typename... Values>
  SQLite::Statement Query(const char* sql, const Values&... values) {
    SQLite::Statement statement(connection_, sql);
    [[maybe_unused]] int index = 0;
    (Bind(statement, ++index, values), ...);
    return statement;
  }

  // Stands on the first row, which must exist.
  template <typename... Values>
  SQLite::Statement Row(const char* sql, const Values&... values) {
    SQLite::Statement statement = Query(sql, values...);
    if (!statement.executeStep()) throw std::runtime_error("a row is missing");
    return statement;
  }

  template <typename... Values>
  bool Exists(const char* sql, const Values&... values) {
    return Query(sql, values...).executeStep();
  }

  template <typename... Values>
  void Run(const char* sql, const Values&... values) {
    Query(sql, values...).exec();
  }

  template <typename... Values>
  int64_t Insert(const char* sql, const Values&... values) {
    Run(sql, values...);
    return connection_.getLastInsertRowid();
  }

 private:
  template <typename Value>
  static void Bind(SQLite::Statement& statement, int index, const Value& value) {
    if constexpr (std::is_base_of_v<google::protobuf::MessageLite, Value>) {
      const std::string bytes = value.SerializeAsString();
      statement.bind(index, static_cast<const void*>(bytes.data()), static_cast<int>(bytes.size()));
    } else {
      statement.bind(index, value);
    }
  }

  SQLite::Database connection_;
};

template <typename Message>
Message Parse(const SQLite::Column& column) {
  Message message;
  const void* bytes = column.getBlob();
  if (!message.ParseFromArray(bytes, column.getBytes())) {
    throw std::runtime_error("a stored message is damaged");
  }
  return message;
}

}  // namespace thaw::server
