#include "worker/stages/subtraction/job/model_file.h"

#include <algorithm>
#include <cmath>

#include "nlohmann/json.hpp"
#include "proto/status_macros.h"
#include "worker/io/text.h"
#include "worker/stages/subtraction/shells.h"

namespace thaw::subtraction {
namespace {

using Json = nlohmann::ordered_json;
using Rows = std::vector<std::vector<float>>;

constexpr int kFormat = 1;
constexpr char kKind[] = "thaw vesicle model";
constexpr int64_t kLargestFileBytes = 4 << 20;

Rows RowsOf(const Matrix& matrix) {
  Rows rows(matrix.rows);
  for (int i = 0; i < matrix.rows; ++i) rows[i].assign(matrix.row(i), matrix.row(i + 1));
  return rows;
}

// False unless there are few enough rows, each of `columns` sane values.
bool Fill(const Rows& rows, int most_rows, int columns, Matrix& matrix) {
  if (rows.empty()) return true;
  matrix = {static_cast<int>(rows.size()), columns};
  for (const std::vector<float>& row : rows) {
    if (std::ssize(row) != columns) return false;
    matrix.values.insert(matrix.values.end(), row.begin(), row.end());
  }
  return matrix.rows <= most_rows &&
         std::ranges::all_of(matrix.values, [](float value) { return std::abs(value) < 1e4F; });
}

bool Decode(const Json& json, VesicleModel& model) {
  json.at("spherical").get_to(model.spherical);
  json.at("before_ctf").get_to(model.before_ctf);
  json.at("bright").get_to(model.bright);
  json.at("vesicles").get_to(model.vesicles);
  json.at("bulge_scales").get_to(model.bulge_scales);
  return std::ranges::all_of(model.bulge_scales,
                             [](float scale) { return scale > 1e-7F && scale < 10; }) &&
         Fill(json.at("mean"), kTraits, kKnots, model.mean) && model.mean.rows == kTraits &&
         Fill(json.at("radial"), kKnots, kKnots, model.radial) &&
         Fill(json.at("angular"), kComponentWaves, kComponentWaves, model.angular) &&
         Fill(json.at("cores"), kMaxComponents, model.radial.rows * model.angular.rows,
              model.cores) &&
         (model.cores.rows == 0) == (model.radial.rows == 0) &&
         (model.cores.rows == 0) == (model.angular.rows == 0);
}

}  // namespace

std::string EncodeModel(const VesicleModel& model) {
  return Json{{"kind", kKind},
              {"format", kFormat},
              {"spherical", model.spherical},
              {"before_ctf", model.before_ctf},
              {"bright", model.bright},
              {"vesicles", model.vesicles},
              {"bulge_scales", model.bulge_scales},
              {"mean", RowsOf(model.mean)},
              {"radial", RowsOf(model.radial)},
              {"angular", RowsOf(model.angular)},
              {"cores", RowsOf(model.cores)}}
             .dump() +
         "\n";
}

absl::StatusOr<VesicleModel> ReadModel(const io::FileHandle& file) {
  absl::Status foreign =
      io::BadInput(file->name(), "is not a vesicle_model.json from thaw subtract, or is damaged");
  if (file->size() > kLargestFileBytes) return foreign;
  THAW_ASSIGN_OR_RETURN(const std::string text, io::ReadText(file));
  try {
    const Json json = Json::parse(text);
    if (json.at("kind") != kKind) return foreign;
    if (json.at("format").get<int>() > kFormat) {
      return io::BadInput(file->name(), "was written by a later release of thaw");
    }
    VesicleModel model;
    if (Decode(json, model)) return model;
    return foreign;
  } catch (const Json::exception&) {
    return foreign;
  }
}

}  // namespace thaw::subtraction
