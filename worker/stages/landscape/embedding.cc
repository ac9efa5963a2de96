#include "worker/stages/landscape/embedding.h"

#include <algorithm>
#include <cmath>
#include <filesystem>

#include "absl/strings/str_join.h"
#include "proto/landscape.pb.h"
#include "proto/status_macros.h"
#include "worker/compute/symmetric.h"
#include "worker/io/file_kind.h"
#include "worker/io/pickle.h"

namespace thaw::landscape {
namespace {

constexpr int kLeastParticles = 20;
constexpr int kMaxDimensions = 64;
constexpr int kUsualRecovarDimensions = 4;
// Squares of coordinates must fit a float, with room for sums.
constexpr double kLargestCoordinate = 1e12;

// Any but `best` may be empty.
struct Arrays {
  io::NpyArray best, unbiased, errors, contrast, junk, angles;
  // Where the errors depend on the state, a measure of them that does not.
  io::NpyArray uncertainty;
  bool errors_are_precisions = true;
  std::string errors_from;
  int signal_dimensions = 0;
  bool is_noise = false;
  std::vector<std::string> warnings;
};

// RECOVAR's embeddings.pkl: a dictionary by quantity of dictionaries by dimension.
absl::StatusOr<Arrays> FromRecovar(const std::string& name, const io::PickleValue& root,
                                   int wanted) {
  const auto find = [&](const std::string& quantity, const std::string& key) {
    const io::PickleValue* by_dimension = root.Find(quantity);
    const io::PickleValue* value = by_dimension == nullptr ? nullptr : by_dimension->Find(key);
    return value == nullptr ? io::NpyArray{} : value->array;
  };
  const bool old = root.Find("latent_coords") == nullptr;
  const char* coordinates = old ? "zs" : "latent_coords";
  std::string key;
  for (int count = kMaxDimensions; count > 0; --count) {
    const io::PickleValue* all = root.Find(coordinates);
    if (all == nullptr || all->Find(absl::StrCat(count)) == nullptr) continue;
    if (key.empty() || count >= wanted) key = absl::StrCat(count);
  }
  if (key.empty()) return io::BadInput(name, "is a dictionary, but not RECOVAR's embeddings");
  Arrays arrays{
      .best = find(coordinates, key),
      .unbiased = old ? find("zs", key + "_noreg") : find("latent_coords_noreg", key),
      .errors = old ? find("cov_zs", key + "_noreg") : find("latent_precision_noreg", key),
      .contrast = find("contrasts", key),
      .errors_from = name};
  if (arrays.unbiased.values.empty())
    arrays.errors = find(old ? "cov_zs" : "latent_precision", key);
  if (old) {
    arrays.warnings.push_back(name +
                              " is from an early RECOVAR; its rows are taken to be in the "
                              "particles' order, and not in that of its half sets");
  }
  return arrays;
}

// Takes in what thaw subspace, thaw manifold or RECOVAR saved beside its coordinates.
absl::Status AddSiblings(const Inputs& inputs, const std::string& file, Arrays& arrays) {
  const std::string name = std::filesystem::path(file).filename();
  const bool recovar = name == "latent_coords.npy" || name == "latent_coords_noreg.npy";
  const char* unbiased = recovar ? "latent_coords_noreg.npy" : "unbiased_coordinates.npy";
  const char* precisions = recovar ? "latent_precision_noreg.npy" : "precisions.npy";
  if (name.ends_with(".npy") && !recovar && name != "coordinates.npy" && name != unbiased) {
    return absl::OkStatus();
  }
  const auto read = [&](const char* sibling) -> absl::StatusOr<io::NpyArray> {
    if (!inputs.HasReferenced(file, sibling)) return io::NpyArray{};
    THAW_ASSIGN_OR_RETURN(const io::FileHandle handle, inputs.OpenReferenced(file, sibling));
    return io::ReadNpy(*handle);
  };
  THAW_ASSIGN_OR_RETURN(io::NpyArray values, read(unbiased));
  if (values.shape == arrays.best.shape) {
    arrays.unbiased = std::move(values);
    arrays.errors_from = precisions;
    THAW_ASSIGN_OR_RETURN(arrays.errors, read(precisions));
    THAW_ASSIGN_OR_RETURN(arrays.uncertainty, read("uncertainty.npy"));
  } else if (!values.shape.empty()) {
    return absl::OkStatus();  // They belong to other coordinates.
  }
  THAW_ASSIGN_OR_RETURN(arrays.contrast, read(recovar ? "contrasts.npy" : "contrast.npy"));
  THAW_ASSIGN_OR_RETURN(arrays.junk, read("junk.npy"));
  THAW_ASSIGN_OR_RETURN(arrays.angles, read("angles.npy"));
  THAW_ASSIGN_OR_RETURN(const io::NpyArray signal, read("signal.npy"));
  if (signal.values.empty()) return absl::OkStatus();
  arrays.signal_dimensions = std::ranges::count(signal.values, 1);
  if (arrays.signal_dimensions == 0) {
    arrays.signal_dimensions = 1;
    arrays.is_noise = true;
    arrays.warnings.emplace_back(
        "thaw subspace found no component to be signal, so this landscape may be noise");
  }
  return absl::OkStatus();
}

absl::StatusOr<Arrays> ReadArrays(const LandscapeOptions& options, const Inputs& inputs) {
  THAW_ASSIGN_OR_RETURN(const io::FileHandle file, inputs.Open(options.coordinates()));
  THAW_ASSIGN_OR_RETURN(const io::FileKind kind, io::KindOf(file));
  Arrays arrays;
  if (kind == io::FileKind::kPickle) {
    THAW_ASSIGN_OR_RETURN(const io::Pickle pickle, io::ReadPickle(file));
    if (pickle.root().kind == io::PickleValue::Kind::kDictionary) {
      const int wanted = options.has_dims() ? options.dims() : kUsualRecovarDimensions;
      THAW_ASSIGN_OR_RETURN(arrays, FromRecovar(file->name(), pickle.root(), wanted));
    }
  }
  if (arrays.best.shape.empty()) {
    THAW_ASSIGN_OR_RETURN(arrays.best, io::ReadArray(file));
  }
  if (options.has_covariances() && options.has_precisions()) {
    return absl::InvalidArgumentError("Give --covariances or --precisions, but not both");
  }
  if (options.has_covariances() || options.has_precisions()) {
    arrays.errors_are_precisions = options.has_precisions();
    arrays.errors_from = options.has_precisions() ? options.precisions() : options.covariances();
    THAW_ASSIGN_OR_RETURN(const io::FileHandle errors, inputs.Open(arrays.errors_from));
    THAW_ASSIGN_OR_RETURN(arrays.errors, io::ReadArray(errors));
    arrays.unbiased = {};
  } else if (kind == io::FileKind::kNumpy) {
    THAW_RETURN_IF_ERROR(AddSiblings(inputs, options.coordinates(), arrays));
  }
  return arrays;
}

// Matrices or diagonals, for each particle or one for all.
class ErrorTable {
 public:
  static absl::StatusOr<ErrorTable> Of(const Arrays& arrays, int64_t rows, int64_t columns) {
    const std::vector<int64_t>& shape = arrays.errors.shape;
    const int64_t count = arrays.errors.values.size();
    const bool each = !shape.empty() && shape[0] == rows;
    const int64_t entries = each ? count / rows : count;
    if (entries != columns * columns && entries != columns && entries != 1) {
      return io::BadInput(arrays.errors_from, "has the shape ", absl::StrJoin(shape, " x "),
                          ", but the coordinates need ", rows, " x ", columns, " x ", columns,
                          ", or diagonals of ", rows, " x ", columns);
    }
    return ErrorTable{arrays, columns, entries, each};
  }

  // Of the leading `kept` coordinates. Empty if it is not finite, or not a covariance.
  std::vector<double> Covariance(int64_t row, int kept) const {
    const double* stored = &arrays.errors.values[each ? row * entries : 0];
    if (!std::all_of(stored, stored + entries, [](double v) { return std::isfinite(v); }))
      return {};
    std::vector<double> matrix(columns * columns);
    if (entries == columns * columns) {
      std::copy_n(stored, entries, matrix.begin());
    } else {
      for (int a = 0; a < columns; ++a) matrix[a * columns + a] = stored[a % entries];
    }
    if (arrays.errors_are_precisions) {
      const EigenSystem system = EigenSystemOf(matrix);
      if (system.values[0] <= 0) return {};
      matrix = Inverse(system);
    }
    std::vector<double> block(kept * kept);
    for (int a = 0; a < kept; ++a) std::copy_n(&matrix[a * columns], kept, &block[a * kept]);
    return block;
  }

  const Arrays& arrays;
  int64_t columns, entries;
  bool each;
};

// By row: the covariance's 2-norm, or NaN if the row cannot be used.
std::vector<double> Uncertainties(const ErrorTable& errors, int rows, int dimensions,
                                  std::vector<float>& covariances) {
  std::vector<double> norms(rows, NAN);
  const size_t entries = dimensions * dimensions;
  covariances.resize(rows * entries);
#pragma omp parallel for
  for (int row = 0; row < rows; ++row) {
    const std::vector<double> covariance = errors.Covariance(row, dimensions);
    if (covariance.empty()) continue;
    const std::vector<double> values = EigenSystemOf(covariance).values;
    if (values.back() < -1e-4 * values[0] || std::sqrt(values[0]) > kLargestCoordinate) continue;
    norms[row] = values[0];
    std::ranges::copy(covariance, &covariances[row * entries]);
  }
  return norms;
}

PointSet KeptPoints(const io::NpyArray& array, const std::vector<int>& rows, int dimensions) {
  const size_t columns = array.values.size() / array.shape[0];
  PointSet points(dimensions, rows.size());
  for (int i = 0; i < points.size(); ++i) {
    for (int a = 0; a < dimensions; ++a) points.axis(a)[i] = array.values[rows[i] * columns + a];
    points.weights()[i] = 1;
  }
  return points;
}

}  // namespace

absl::StatusOr<Embedding> ReadEmbedding(const LandscapeOptions& options, const Inputs& inputs,
                                        const std::vector<bool>& left_out) {
  const std::string& name = options.coordinates();
  THAW_ASSIGN_OR_RETURN(Arrays arrays, ReadArrays(options, inputs));
  const std::vector<int64_t>& shape = arrays.best.shape;
  const int64_t columns = shape.size() == 2 ? shape[1] : 1;
  if (shape.empty() || shape.size() > 2 || shape[0] < kLeastParticles || columns < 1 ||
      columns > kMaxDimensions) {
    return io::BadInput(name, "has the shape ", absl::StrJoin(shape, " x "), ", but needs a row ",
                        "for each of at least ", kLeastParticles, " particles, and 1 to ",
                        kMaxDimensions, " columns");
  }
  const int rows = shape[0];
  if (options.dims() > columns) return io::BadInput(name, "has only ", columns, " coordinates");
  int dimensions =
      arrays.signal_dimensions > 0 ? std::min<int>(arrays.signal_dimensions, columns) : columns;
  if (options.has_dims()) dimensions = options.dims();
  const io::NpyArray& unbiased = arrays.unbiased.shape == shape ? arrays.unbiased : arrays.best;

  Embedding embedding{.input_rows = rows, .warnings = arrays.warnings};
  std::vector<double> uncertainty(rows);
  if (!arrays.errors.shape.empty()) {
    THAW_ASSIGN_OR_RETURN(const ErrorTable errors, ErrorTable::Of(arrays, rows, columns));
    uncertainty = Uncertainties(errors, rows, dimensions, embedding.covariances);
    embedding.errors_from = arrays.errors_from;
    for (int row = 0; row < rows && std::ssize(arrays.uncertainty.values) == rows; ++row) {
      if (!std::isnan(uncertainty[row])) uncertainty[row] = arrays.uncertainty.values[row];
    }
  }
  std::vector<double> usable;
  int excused = 0;  // Rows that the user knows to be left out.
  for (int row = 0; row < rows; ++row) {
    for (int64_t i = row * columns; i < row * columns + dimensions; ++i) {
      const double size = std::abs(arrays.best.values[i]) + std::abs(unbiased.values[i]);
      if (!(size < kLargestCoordinate)) uncertainty[row] = NAN;
    }
    const bool is_left_out = row < std::ssize(left_out) && left_out[row];
    const bool is_junk =
        std::ssize(arrays.junk.values) == rows && !(arrays.junk.values[row] <= 0.5);
    // thaw manifold places its junk. thaw subspace does so only when told to keep it.
    if (is_left_out || (is_junk && arrays.signal_dimensions == 0)) uncertainty[row] = NAN;
    excused += std::isnan(uncertainty[row]) && (is_left_out || is_junk);
    if (!std::isnan(uncertainty[row])) usable.push_back(uncertainty[row]);
  }
  embedding.usable_rows = usable.size();
  const int kept = std::lround(usable.size() * (1 - options.drop_percent() / 100));
  if (embedding.usable_rows < kLeastParticles || kept < 2) {
    return io::BadInput(name, "only ", usable.size(), " of its rows have finite coordinates",
                        embedding.covariances.empty() ? "" : " and a valid covariance");
  }
  // Rows that tie, as when all are equally uncertain, are kept together.
  std::ranges::nth_element(usable, usable.begin() + kept - 1);
  const size_t entries = embedding.covariances.size() / rows;
  for (int row = 0; row < rows; ++row) {
    if (!(uncertainty[row] <= usable[kept - 1])) continue;
    for (size_t i = 0; i < entries; ++i) {
      embedding.covariances[embedding.rows.size() * entries + i] =
          embedding.covariances[row * entries + i];
    }
    embedding.rows.push_back(row);
  }
  embedding.covariances.resize(embedding.rows.size() * entries);
  embedding.best = KeptPoints(arrays.best, embedding.rows, dimensions);
  embedding.unbiased = KeptPoints(unbiased, embedding.rows, dimensions);
  if (std::ssize(arrays.contrast.values) == rows) embedding.contrast = arrays.contrast.values;
  if (std::ssize(arrays.angles.values) == 3 * int64_t{rows})
    embedding.angles = arrays.angles.values;
  embedding.is_noise = arrays.is_noise;
  embedding.is_linear = arrays.signal_dimensions > 0;
  if (embedding.usable_rows + excused < rows) {
    embedding.warnings.push_back(absl::StrCat(rows - embedding.usable_rows - excused, " of the ",
                                              rows,
                                              " rows have no valid coordinates or covariance, and "
                                              "are left out"));
  }
  return embedding;
}

}  // namespace thaw::landscape
