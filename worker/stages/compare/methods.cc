#include "worker/stages/compare/methods.h"

#include <algorithm>
#include <cmath>
#include <numeric>

#include "absl/strings/strip.h"
#include "proto/compare.pb.h"
#include "proto/landscape.pb.h"
#include "proto/status_macros.h"
#include "worker/io/npy.h"
#include "worker/stages/landscape/embedding.h"

namespace thaw::compare {
namespace {

constexpr int kMostMethods = 8;
constexpr int kPopulationSteps = 30;

absl::StatusOr<Method> FromCoordinates(const std::string& file, const Inputs& inputs) {
  LandscapeOptions options;
  options.set_coordinates(file);
  options.set_drop_percent(0);
  THAW_ASSIGN_OR_RETURN(const landscape::Embedding embedding,
                        landscape::ReadEmbedding(options, inputs));
  Method method{std::string(absl::StripSuffix(file, "/coordinates.npy"))};
  for (int a = 0; a < embedding.dimensions(); ++a) {
    Column& column = method.coordinates.emplace_back(embedding.input_rows, NAN);
    for (int i = 0; i < embedding.size(); ++i)
      column[embedding.rows[i]] = embedding.best.axis(a)[i];
  }
  return method;
}

absl::StatusOr<Method> FromLikelihoods(const std::string& file, const Inputs& inputs) {
  THAW_ASSIGN_OR_RETURN(const io::FileHandle handle, inputs.Open(file));
  THAW_ASSIGN_OR_RETURN(io::NpyArray matrix, io::ReadNpy(*handle));
  if (matrix.shape.size() != 2 || matrix.shape[1] < 2) {
    return io::BadInput(
        file, "needs a row for each particle, and a column for each of two or more models");
  }
  const int64_t rows = matrix.shape[0], models = matrix.shape[1];
  const auto row_of = [&](int64_t row) {
    return std::span(matrix.values).subspan(row * models, models);
  };
  for (int64_t row = 0; row < rows; ++row) {
    const double top = std::ranges::max(row_of(row));
    for (double& value : row_of(row)) value = std::exp(value - top);
  }
  // The populations, by expectation-maximisation, are the prior.
  std::vector<double> populations(models, 1);
  Column places(rows);
  for (int step = 0; step < kPopulationSteps; ++step) {
    std::vector<double> next(models, 1);
    for (int64_t row = 0; row < rows; ++row) {
      const std::span<const double> own = row_of(row);
      const double total = std::inner_product(own.begin(), own.end(), populations.begin(), 0.0);
      places[row] = std::isnan(total) ? NAN : 0;
      for (int64_t m = 0; m < models && !std::isnan(total); ++m) {
        const double share = own[m] * populations[m] / total;
        next[m] += share;
        places[row] += share * m / (models - 1);
      }
    }
    populations = std::move(next);
  }
  return Method{std::string(absl::StripSuffix(file, "/log_likelihood.npy")), {std::move(places)}};
}

}  // namespace

absl::StatusOr<std::vector<Method>> ReadMethods(const CompareOptions& options,
                                                const Inputs& inputs) {
  const int count = options.coordinates_size() + options.log_likelihood_size();
  if (count < 2 || count > kMostMethods) {
    return absl::InvalidArgumentError(absl::StrCat(
        "Give 2 to ", kMostMethods, " results in all, by --coordinates and --log-likelihood"));
  }
  std::vector<Method> methods(count);
  for (int i = 0; i < count; ++i) {
    const int matrix = i - options.coordinates_size();
    THAW_ASSIGN_OR_RETURN(methods[i],
                          matrix < 0 ? FromCoordinates(options.coordinates(i), inputs)
                                     : FromLikelihoods(options.log_likelihood(matrix), inputs));
    const size_t rows = methods[i].coordinates[0].size(), first = methods[0].coordinates[0].size();
    if (rows != first) {
      return io::BadInput(methods[i].name, "has ", rows, " rows, but ", methods[0].name, " has ",
                          first, "; they must be of the same particles, in the same order");
    }
  }
  return methods;
}

}  // namespace thaw::compare
