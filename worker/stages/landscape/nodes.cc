#include "worker/stages/landscape/nodes.h"

#include <algorithm>
#include <cmath>

#include "absl/strings/str_format.h"
#include "absl/strings/str_join.h"
#include "worker/io/mrc.h"

namespace thaw::landscape {
namespace {

using Point = std::vector<float>;

constexpr const char* kMeanName = "mean.mrc";
// The line goes on until this share of the density lies beyond it, within these shares of the path.
constexpr double kShareBeyond = 0.01;
constexpr double kLeastExtension = 0.2, kMostExtension = 1.5;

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

double LengthOf(const Path& path) {
  double length = 0;
  for (size_t i = 1; i < path.frames.size(); ++i)
    length += Separation(path.frames[i - 1].point, path.frames[i].point);
  return length;
}

// Straight on from `inner` through `end`.
Point Extended(const Density& density, const Spot& inner, const Spot& end, double length) {
  const double step = Distance(inner.place, end.place);
  if (step == 0) return end.point;
  std::vector<std::pair<double, float>> ahead;
  for (int cell = 0; cell < density.grid.cells(); ++cell) {
    const Place place = density.grid.PlaceOf(cell);
    double along = 0;
    for (int a = 0; a < kGridDimensions; ++a)
      along += (place[a] - end.place[a]) * (end.place[a] - inner.place[a]) / step;
    if (along > 0) ahead.emplace_back(along, density.shares[cell]);
  }
  std::ranges::sort(ahead);
  for (double beyond = 0; !ahead.empty() && beyond + ahead.back().second < kShareBeyond;) {
    beyond += ahead.back().second;
    ahead.pop_back();
  }
  const double reach = std::clamp(ahead.empty() ? 0 : ahead.back().first, kLeastExtension * length,
                                  kMostExtension * length);
  return Between(inner.point, end.point, 1 + reach / step);
}

}  // namespace

std::vector<Point> NodePoints(const Survey& survey, int count) {
  const auto path = std::ranges::max_element(
      survey.paths, {}, [](const Path& one) { return one.representative ? LengthOf(one) : 0; });
  if (path == survey.paths.end() || LengthOf(*path) == 0) return {};
  const std::vector<Spot>& frames = path->frames;
  const size_t inner = frames.size() / 2;  // A shorter chord would follow the grid's steps.
  std::vector<Point> line = {Extended(survey.density, frames[inner], frames[0], LengthOf(*path))};
  line.reserve(frames.size() + 2);
  for (const Spot& frame : frames) line.push_back(frame.point);
  line.push_back(
      Extended(survey.density, frames[frames.size() - 1 - inner], frames.back(), LengthOf(*path)));
  std::vector<double> arcs(line.size());
  for (size_t i = 1; i < line.size(); ++i) arcs[i] = arcs[i - 1] + Separation(line[i - 1], line[i]);

  std::vector<Point> points(count, line.back());
  for (int node = 0; node + 1 < count; ++node) {
    const double arc = arcs.back() * node / (count - 1);
    const size_t next = std::ranges::upper_bound(arcs, arc) - arcs.begin();
    points[node] =
        Between(line[next - 1], line[next], (arc - arcs[next - 1]) / (arcs[next] - arcs[next - 1]));
  }
  return points;
}

absl::Status RequireModel(const std::string& coordinates, const Embedding& embedding,
                          TaskContext& context) {
  if (!embedding.is_linear) return absl::OkStatus();
  std::vector<Reference> maps = {{kMeanName, "its model", /*optional=*/true}};
  maps.reserve(embedding.dimensions() + 1);
  for (int axis = 0; axis < embedding.dimensions(); ++axis)
    maps.push_back({EigenvolumeName(axis), "its model", /*optional=*/true});
  return context.RequireReferenced(coordinates, maps);
}

absl::Status WriteNodes(const std::string& coordinates, const Survey& survey, int count,
                        TaskContext& context) {
  const std::vector<Point> points = NodePoints(survey, count);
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
