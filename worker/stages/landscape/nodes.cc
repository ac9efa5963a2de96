#include "worker/stages/landscape/nodes.h"

#include <algorithm>
#include <cmath>
#include <numbers>
#include <numeric>
#include <utility>

#include "absl/strings/str_format.h"
#include "absl/strings/str_join.h"
#include "worker/compute/symmetric.h"
#include "worker/io/mrc.h"
#include "worker/stages/landscape/neighbours.h"

namespace thaw::landscape {
namespace {

using Point = std::vector<float>;

constexpr const char* kMeanName = "mean.mrc";
constexpr int kKnots = 40;
constexpr int kCurveRounds = 20, kShareSteps = 8;
constexpr int kCurveParticles = 20000;
constexpr double kMostWaves = 3.5;  // Along the whole curve; shorter ones are damped.
constexpr double kOffCurve = 16;    // Beyond this squared error, a particle has little say.
// The curve spans all but this share of the particles at each end, and then this share more.
constexpr double kShareBeyond = 0.02, kMargin = 0.15;

std::string EigenvolumeName(int axis) { return absl::StrFormat("eigenvolumes/%02d.mrc", axis + 1); }

double Separation(const Point& a, const Point& b) {
  double sum = 0;
  for (size_t i = 0; i < a.size(); ++i) sum += std::pow(a[i] - b[i], 2);
  return std::sqrt(sum);
}

Point Between(const Point& a, const Point& b, double share) {
  Point point = a;
  for (size_t i = 0; i < a.size(); ++i) point[i] += share * (b[i] - a[i]);
  return point;
}

using Line = std::vector<Point>;

std::vector<double> ArcsOf(const Line& line) {
  std::vector<double> arcs(line.size());
  for (size_t i = 1; i < line.size(); ++i) arcs[i] = arcs[i - 1] + Separation(line[i - 1], line[i]);
  return arcs;
}

// Evenly spaced between two arc lengths, which may lie beyond the ends.
Line Evenly(const Line& line, double from, double to, int count) {
  const std::vector<double> arcs = ArcsOf(line);
  Line points(count);
  for (int i = 0; i < count; ++i) {
    const double arc = std::lerp(from, to, i / (count - 1.0));
    const size_t next = std::upper_bound(arcs.begin() + 1, arcs.end() - 1, arc) - arcs.begin();
    const double step = arcs[next] - arcs[next - 1];
    points[i] = Between(line[next - 1], line[next], step > 0 ? (arc - arcs[next - 1]) / step : 0);
  }
  return points;
}

// The particles that each knot accounts for, and the sum of their coordinates.
struct Claims {
  std::vector<double> masses = std::vector<double>(kKnots, 1.0 / kKnots);
  Line sums;
};

Claims ClaimsOf(const Line& knots, const Embedding& embedding, const RegressionKernel& kernel) {
  const int stride = embedding.size() / kCurveParticles + 1;
  std::vector<std::vector<float>> fits(kKnots);
#pragma omp parallel for
  for (int k = 0; k < kKnots; ++k) {
    fits[k] = kernel.Distances(knots[k], stride);
    for (float& fit : fits[k]) fit = std::exp(-std::min(fit / 2, 60.0F));
  }
  Claims claims{.sums = Line(kKnots, Point(embedding.dimensions()))};
  for (int step = 0; step <= kShareSteps; ++step) {
    const double all = std::reduce(claims.masses.begin(), claims.masses.end());
    std::vector<double> totals(fits[0].size(),
                               all * std::exp(-(embedding.dimensions() + kOffCurve) / 2));
    for (int k = 0; k < kKnots; ++k) {
      for (size_t i = 0; i < totals.size(); ++i) totals[i] += claims.masses[k] * fits[k][i];
    }
    for (int k = 0; k < kKnots; ++k) {
      const double before = std::exchange(claims.masses[k], 0);
      for (size_t i = 0; i < totals.size(); ++i) {
        const double share = before * fits[k][i] / totals[i];
        claims.masses[k] += share;
        for (int a = 0; step == kShareSteps && a < embedding.dimensions(); ++a)
          claims.sums[k][a] += share * embedding.unbiased.axis(a)[i * stride];
      }
    }
  }
  return claims;
}

// Least squares, with a price on changes of curvature, and a small one on curvature itself.
Line Smoothed(const Claims& claims) {
  const double price = std::reduce(claims.masses.begin(), claims.masses.end()) / kKnots *
                       std::pow(kKnots / (2 * std::numbers::pi * kMostWaves), 6);
  std::vector<double> matrix(kKnots * kKnots);
  for (int k = 0; k < kKnots; ++k) matrix[k * kKnots + k] = claims.masses[k];
  const auto charge = [&](const std::vector<double>& stencil, double each) {
    for (size_t k = 0; k + stencil.size() <= kKnots; ++k) {
      for (size_t i = 0; i < stencil.size(); ++i) {
        for (size_t j = 0; j < stencil.size(); ++j)
          matrix[(k + i) * kKnots + k + j] += each * stencil[i] * stencil[j];
      }
    }
  };
  charge({1, -3, 3, -1}, price);
  charge({1, -2, 1}, price / 20);
  const std::vector<double> inverse = Inverse(EigenSystemOf(matrix));
  Line knots(kKnots, Point(claims.sums[0].size()));
  for (size_t i = 0; i < inverse.size(); ++i) {
    for (size_t a = 0; a < knots[0].size(); ++a)
      knots[i / kKnots][a] += inverse[i] * claims.sums[i % kKnots][a];
  }
  return knots;
}

double ArcOfShare(const std::vector<double>& arcs, const std::vector<double>& masses,
                  double share) {
  double wanted = share * std::reduce(masses.begin(), masses.end()) - masses[0] / 2;
  for (int k = 1; k < kKnots; ++k) {
    const double between = (masses[k - 1] + masses[k]) / 2;
    if (wanted < between) return std::lerp(arcs[k - 1], arcs[k], std::max(0.0, wanted / between));
    wanted -= between;
  }
  return arcs.back();
}

// From the longest representative path. None if there is no path.
Line NodePoints(const Survey& survey, const Embedding& embedding, int count) {
  Line knots;
  double length = 0;
  for (const Path& path : survey.paths) {
    Line line(path.frames.size());
    std::ranges::transform(path.frames, line.begin(), &Spot::point);
    if (!path.representative || ArcsOf(line).back() <= length) continue;
    length = ArcsOf(line).back();
    knots = Evenly(line, -kMargin * length, (1 + kMargin) * length, kKnots);
  }
  if (knots.empty()) return {};
  const RegressionKernel kernel(embedding, survey.density);
  // A fit to noise would stretch the curve until the nodes were mostly amplified noise.
  for (int round = 0; round < kCurveRounds && !embedding.is_noise; ++round) {
    const Claims claims = ClaimsOf(knots, embedding, kernel);
    const Line smooth = Smoothed(claims);
    const std::vector<double> arcs = ArcsOf(smooth);
    const double from = ArcOfShare(arcs, claims.masses, kShareBeyond);
    const double to = ArcOfShare(arcs, claims.masses, 1 - kShareBeyond);
    if (!(to > from)) break;
    knots = Evenly(smooth, from - kMargin * (to - from), to + kMargin * (to - from), kKnots);
  }
  return Evenly(knots, 0, ArcsOf(knots).back(), count);
}

}  // namespace

absl::Status RequireModel(const std::string& coordinates, const Embedding& embedding,
                          TaskContext& context) {
  if (!embedding.is_linear) return absl::OkStatus();
  std::vector<Reference> maps = {{kMeanName, "its model", /*optional=*/true}};
  maps.reserve(embedding.dimensions() + 1);
  for (int axis = 0; axis < embedding.dimensions(); ++axis)
    maps.push_back({EigenvolumeName(axis), "its model", /*optional=*/true});
  return context.RequireReferenced(coordinates, maps);
}

absl::Status WriteNodes(const std::string& coordinates, const Survey& survey,
                        const Embedding& embedding, int count, TaskContext& context) {
  if (!embedding.is_linear) return absl::OkStatus();
  const Line points = NodePoints(survey, embedding, count);
  if (points.empty()) return absl::OkStatus();
  std::vector<Volume> maps;  // The mean, then the eigenvolumes.
  std::vector<std::string> labels;
  std::string table = "node";
  for (int axis = -1; axis < std::ssize(points[0]); ++axis) {
    const std::string name = axis < 0 ? kMeanName : EigenvolumeName(axis);
    if (!context.inputs().HasReferenced(coordinates, name)) return absl::OkStatus();
    THAW_ASSIGN_OR_RETURN(const io::FileHandle file,
                          context.inputs().OpenReferenced(coordinates, name));
    THAW_ASSIGN_OR_RETURN(maps.emplace_back(), io::ReadMrcMap(file));
    if (maps.back().size != maps[0].size)
      return io::BadInput(file->name(), "has another size than ", kMeanName);
    if (axis < 0) {
      THAW_ASSIGN_OR_RETURN(labels, io::ReadMrcLabels(file));
    } else {
      absl::StrAppend(&table, ",z", axis + 1);
    }
  }
  for (int node = 0; node < count; ++node) {
    Volume map = maps[0];
    for (size_t axis = 1; axis < maps.size(); ++axis) {
      for (size_t i = 0; i < map.values.size(); ++i)
        map.values[i] += points[node][axis - 1] * maps[axis].values[i];
    }
    std::string bytes = io::EncodeMrcMap(map);
    io::SetMrcLabels(labels, bytes);
    context.Result(absl::StrFormat("nodes/%02d.mrc", node), Blob(std::move(bytes)));
    absl::StrAppend(&table, "\n", node, ",", absl::StrJoin(points[node], ","));
  }
  context.Result("nodes.csv", Blob(table + "\n"));
  return absl::OkStatus();
}

}  // namespace thaw::landscape
