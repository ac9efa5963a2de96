#pragma once

// A table of numbers as NumPy, pandas, R or a spreadsheet saves it: separated by tabs, semicolons,
// commas or spaces, perhaps under a title and a header, and perhaps after a column of row labels.

#include <cstdint>
#include <string>
#include <vector>

#include "absl/status/statusor.h"
#include "worker/io/file.h"

namespace thaw::io {

struct NumberTable {
  int64_t columns = 0;
  std::vector<double> values;  // By rows. They may be NaN or infinite. Empty rows are skipped.
  std::vector<int64_t> lines;  // Each row's line in the file, from 1.
  bool numbered_rows = false;  // A first column of rising whole numbers was taken as labels.
};

absl::StatusOr<NumberTable> ReadNumberTable(const FileHandle& file);

struct NamedRow {
  int64_t line = 0;
  std::string name;
  std::vector<double> numbers;  // Finite.
};

// From a table with a header: one column of names and some of numbers. Labels are in lower case
// here, and in any case and order in the file. Other columns are ignored.
absl::StatusOr<std::vector<NamedRow>> ReadNamedRows(const FileHandle& file,
                                                    const std::string& name_label,
                                                    const std::vector<std::string>& number_labels);
// The same, but a file without that header has no rows.
absl::StatusOr<std::vector<NamedRow>> ReadAnyNamedRows(
    const FileHandle& file, const std::string& name_label,
    const std::vector<std::string>& number_labels);

}  // namespace thaw::io
