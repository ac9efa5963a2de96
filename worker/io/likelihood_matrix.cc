#include "worker/io/likelihood_matrix.h"

#include <algorithm>
#include <cmath>

#include "absl/strings/numbers.h"
#include "absl/strings/str_join.h"
#include "proto/status_macros.h"
#include "worker/io/gzip.h"
#include "worker/io/npy.h"
#include "worker/io/number_table.h"
#include "worker/io/text.h"

namespace thaw::io {
namespace {

constexpr int64_t kMaxFileBytes = int64_t{4} << 30;
constexpr double kRoundedOne = 1 + 1e-6;

absl::StatusOr<NumberTable> ReadTable(const FileHandle& given) {
  if (given->size() > kMaxFileBytes) return BadInput(given->name(), "is over the limit of 4 GiB");
  THAW_ASSIGN_OR_RETURN(const FileHandle file, Unzipped(given));
  const absl::StatusOr<std::string> start = file->ReadStart(6);
  THAW_RETURN_IF_ERROR(start.status());
  if (start->starts_with("PK\x03\x04")) {
    return BadInput(file->name(), "is an archive (.npz or .xlsx); save the matrix as .npy or CSV");
  }
  if (!start->starts_with("\x93NUMPY")) return ReadNumberTable(file);
  THAW_ASSIGN_OR_RETURN(NpyArray array, ReadNpy(*file));
  if (array.shape.size() != 2) {
    return BadInput(file->name(), "has the shape (", absl::StrJoin(array.shape, ", "),
                    "), but a matrix of particles by models has two axes");
  }
  return NumberTable{array.shape[1], std::move(array.values)};
}

// Lines such as "RefMap: 0 LogProb: -70904.8460 Constant: 301.6779".
absl::StatusOr<std::vector<double>> ReadBioemLogs(const FileHandle& file) {
  THAW_ASSIGN_OR_RETURN(const std::string text, ReadText(file));
  std::vector<double> logs;
  std::vector<std::string_view> words;
  for (std::string_view rest = text; !rest.empty();) {
    const std::string_view line = TakeLine(rest);
    SplitWords(line, words);
    if (words.empty() || words[0] != "RefMap:" || (words.size() > 2 && words[2] == "Maximizing"))
      continue;
    if (words.size() < 5 || words[2] != "LogProb:" || ParseNumber(words[1]) != logs.size() ||
        !absl::SimpleAtod(std::string(words[3]), &logs.emplace_back())) {
      return BadInput(file->name(), "line ", LineNumber(text, line), ": ", Quoted(line),
                      " is not the next particle's LogProb");
    }
  }
  if (logs.empty())
    return BadInput(file->name(),
                    "is not BioEM's Output_Probabilities; a matrix comes as one file");
  return logs;
}

absl::StatusOr<NumberTable> ReadBioemTable(std::span<const FileHandle> files) {
  NumberTable table{.columns = std::ssize(files)};
  for (size_t model = 0; model < files.size(); ++model) {
    THAW_ASSIGN_OR_RETURN(const std::vector<double> logs, ReadBioemLogs(files[model]));
    if (model == 0) table.values.resize(logs.size() * files.size());
    if (logs.size() * files.size() != table.values.size()) {
      return BadInput(files[model]->name(), "has ", logs.size(), " particles, but ",
                      files[0]->name(), " has ", table.values.size() / files.size());
    }
    for (size_t row = 0; row < logs.size(); ++row)
      table.values[row * files.size() + model] = logs[row];
  }
  return table;
}

// Such as "line 12" in text, or "row 11" in an array. Both count from 1.
std::string RowName(const NumberTable& table, int64_t row) {
  return table.lines.empty() ? absl::StrCat("row ", row + 1)
                             : absl::StrCat("line ", table.lines[row]);
}

std::string Describe(const NumberTable& table, const double& value) {
  const int64_t index = &value - table.values.data();
  return absl::StrCat(RowName(table, index / table.columns), " has ", value, " for model ",
                      index % table.columns + 1);
}

// A reading is ruled out if it is impossible, or if every particle would then be next to no
// evidence.
absl::StatusOr<MatrixValues> Guess(const std::string& name, const NumberTable& table) {
  const double* negative = nullptr;
  const double* above_one = nullptr;
  int64_t within_unit = 0;
  int64_t numbers = 0;
  bool rows_within_twofold = true;
  for (size_t i = 0; i < table.values.size(); ++i) {
    const double& value = table.values[i];
    if (std::isnan(value)) continue;
    ++numbers;
    if (value < 0 && negative == nullptr) negative = &value;
    if (value > kRoundedOne && above_one == nullptr) above_one = &value;
    within_unit += value >= 0 && value <= kRoundedOne;
    const double first = table.values[i - i % table.columns];
    if (value > 2 * first || first > 2 * value) rows_within_twofold = false;
  }
  if (within_unit == numbers) return MatrixValues::kProbabilities;
  const bool mostly_probabilities = above_one == nullptr && within_unit > 0.75 * numbers;
  if (negative != nullptr ? !mostly_probabilities : rows_within_twofold) return MatrixValues::kLogs;
  return BadInput(name,
                  negative != nullptr
                      ? "its values look like probabilities, but " + Describe(table, *negative)
                      : "no value is negative, but " + Describe(table, *above_one),
                  "; say what it holds with --matrix-values logs or --matrix-values probabilities");
}

}  // namespace

absl::StatusOr<LikelihoodMatrix> ReadLikelihoodMatrix(const FileHandle& file,
                                                      std::optional<MatrixValues> values) {
  return ReadLikelihoodMatrix(std::span(&file, 1), values);
}

absl::StatusOr<LikelihoodMatrix> ReadLikelihoodMatrix(std::span<const FileHandle> files,
                                                      std::optional<MatrixValues> values) {
  const std::string& name = files[0]->name();
  THAW_ASSIGN_OR_RETURN(const std::string start, ReadUnzippedStart(files[0], 1024));
  const bool is_bioem = files.size() > 1 || LooksLikeBioem(start);
  if (is_bioem && values == MatrixValues::kProbabilities)
    return BadInput(name, "BioEM writes logarithms, not probabilities");
  if (is_bioem) values = MatrixValues::kLogs;
  THAW_ASSIGN_OR_RETURN(NumberTable table, is_bioem ? ReadBioemTable(files) : ReadTable(files[0]));
  if (table.values.empty()) return BadInput(name, "holds no numbers");
  if (const auto infinite = std::ranges::find(table.values, INFINITY);
      infinite != table.values.end()) {
    return BadInput(name, Describe(table, *infinite), ", but a likelihood cannot be infinite");
  }
  if (!values) {
    THAW_ASSIGN_OR_RETURN(values, Guess(name, table));
  }

  LikelihoodMatrix matrix{.models = table.columns, .read_as = *values};
  const int64_t rows = table.values.size() / table.columns;
  size_t kept = 0;
  std::string first_left_out;
  for (int64_t index = 0; index < rows; ++index) {
    const std::span row = std::span(table.values).subspan(index * table.columns, table.columns);
    if (std::ranges::any_of(row, [](double value) { return std::isnan(value); })) {
      if (matrix.rows_left_out++ == 0) first_left_out = RowName(table, index);
      continue;
    }
    if (values == MatrixValues::kProbabilities) {
      for (double& value : row) {
        if (value < 0) return BadInput(name, Describe(table, value), ", which is no probability");
        value = std::log(value);
      }
    }
    if (std::isinf(std::ranges::max(row))) {
      return BadInput(name, RowName(table, index),
                      " gives every model a probability of zero; save logarithms if it "
                      "underflowed, or write NaN to leave the particle out");
    }
    for (const double value : row) table.values[kept++] = value;
  }
  if (kept == 0) return BadInput(name, "every row holds a NaN, so no particle is left");
  table.values.resize(kept);
  matrix.logs = std::move(table.values);

  if (table.numbered_rows) {
    matrix.warnings.push_back(name + ": the first column was taken as row numbers");
  }
  if (matrix.rows_left_out > 0) {
    matrix.warnings.push_back(absl::StrCat(name, ": left out ", matrix.rows_left_out, " of ", rows,
                                           " particles for holding NaN, the first at ",
                                           first_left_out));
  }
  return matrix;
}

}  // namespace thaw::io
