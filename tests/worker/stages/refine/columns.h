#pragma once

#include <string>
#include <vector>

#include "worker/io/star.h"

namespace thaw {

// Of a STAR file's last table.
inline std::vector<double> StarColumn(const std::string& text, const std::string& label) {
  const io::StarFile star = io::StarFile::Parse("table", text).value();
  const io::StarTable& table = star.tables().back();
  std::vector<double> numbers;
  std::vector<std::string_view> values;
  for (const std::string_view row : table.rows) {
    io::SplitStarRow(row, values);
    numbers.push_back(std::stod(std::string(values[table.Column(label).value()])));
  }
  return numbers;
}

}  // namespace thaw
