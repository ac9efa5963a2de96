#pragma once

// cryoSPARC's .cs tables: a NumPy array of records, or the LZ4-compressed container.

#include <cstdint>
#include <span>
#include <string>
#include <string_view>
#include <vector>

#include "absl/status/statusor.h"
#include "worker/io/file.h"
#include "worker/io/npy.h"

namespace thaw::io {

struct CsColumn {
  // `values` holds `count` for each row. `type` is "<f4", "<f8" or "<u4".
  static CsColumn OfNumbers(std::string name, std::string_view type, std::span<const double> values,
                            int count = 1);
  static CsColumn OfTexts(std::string name, std::span<const std::string_view> texts);

  bool is_text() const { return type.kind == 'S'; }
  int64_t count() const;  // Of values in a row.
  int64_t row_bytes() const { return count() * type.bytes; }

  // NaN for text, or for an index past count().
  double Number(int64_t row, int index = 0) const;
  // For a column of integers: all 64 bits.
  uint64_t Integer(int64_t row) const { return type.Bits(&bytes[row * row_bytes()]); }
  // Text as it is, a number in full, or a list such as "[1,2.5]".
  std::string Text(int64_t row) const;

  std::string name;
  NumberType type;
  std::vector<int64_t> shape;  // Of one row's value.
  std::string bytes;           // By rows. Text is padded with zeros.
};

struct CsTable {
  const CsColumn* Find(std::string_view column) const;
  CsTable Rows(std::span<const int64_t> numbers) const;

  std::string name;
  int64_t rows = 0;
  std::vector<CsColumn> columns;
};

absl::StatusOr<CsTable> ReadCs(const FileHandle& file);

// Adds the columns that `table` lacks, matching rows by uid.
absl::Status JoinPassthrough(const CsTable& passthrough, CsTable& table);

// In the NumPy form, which every version of cryoSPARC reads.
std::string EncodeCs(const CsTable& table);

}  // namespace thaw::io
