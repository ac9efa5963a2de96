#pragma once

// STAR files as RELION reads them: one row to a line, and no meaning in blank lines. Only the text
// and the position of each row are kept, so a table of millions of rows costs little beyond its
// size on disk.

#include <cstdint>
#include <memory>
#include <optional>
#include <span>
#include <string>
#include <string_view>
#include <vector>

#include "absl/functional/function_ref.h"
#include "absl/status/statusor.h"
#include "worker/io/file.h"

namespace thaw::io {

// A loop, or a block's key-value pairs as a table of one row.
struct StarTable {
  std::string block;                   // Without "data_".
  std::vector<std::string> labels;     // Without the underscore.
  std::vector<std::string_view> rows;  // Point into the StarFile. Each has a value per label.
  bool is_loop = true;

  // Ignores case.
  std::optional<int> Column(std::string_view label) const;
};

// Copies share the text.
class StarFile {
 public:
  static absl::StatusOr<StarFile> Read(const FileHandle& file);
  // Text that was converted from another format has no lines that its user could look up.
  static absl::StatusOr<StarFile> Parse(const std::string& name, std::string text,
                                        bool has_lines = false);

  const std::string& name() const { return name_; }
  const std::vector<StarTable>& tables() const { return tables_; }

  // "NAME: row 3 (line 25)", for a row counted from 0.
  std::string Locate(const StarTable& table, int64_t row) const;

 private:
  std::string name_;
  bool has_lines_ = true;
  std::shared_ptr<const std::string> text_;
  std::vector<std::shared_ptr<std::string>> pair_rows_;
  std::vector<StarTable> tables_;
};

// Replaces `values` with those of a row, without their quotes.
void SplitStarRow(std::string_view row, std::vector<std::string_view>& values);

// Appends a row's values to a text.
class StarRow {
 public:
  explicit StarRow(std::string& text) : text_(text) {}

  void Add(std::string_view value);
  void Add(double value, int decimals = 6);

 private:
  std::string& text_;
};

// Builds a STAR file's text.
class StarWriter {
 public:
  // RELION takes a file for the older layout unless its blocks carry a version.
  explicit StarWriter(bool with_optics_groups = true) : versioned_(with_optics_groups) {}

  void BeginLoop(std::string_view block, const std::vector<std::string>& labels);
  // Quotes the values that need it.
  void AddRow(std::span<const std::string_view> values);
  // Calls fill(index, row) from several threads. It must add a value for each label.
  void AddRows(int64_t count, absl::FunctionRef<void(int64_t, StarRow&)> fill);
  void AddTable(const StarTable& table);

  std::string Finish() && { return std::move(text_); }

 private:
  void BeginBlock(std::string_view block);

  bool versioned_;
  std::string text_;
};

}  // namespace thaw::io
