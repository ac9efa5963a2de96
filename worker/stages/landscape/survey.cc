#include "worker/stages/landscape/survey.h"

#include <algorithm>
#include <cmath>
#include <map>
#include <set>

#include "absl/strings/str_format.h"
#include "proto/landscape.pb.h"
#include "worker/stages/landscape/clustering.h"
#include "worker/stages/landscape/neighbours.h"
#include "worker/stages/landscape/paths.h"

namespace thaw::landscape {
namespace {

constexpr int kMostPeaks = 4;
// A representative path's middle half scores at least this share of the median path's.
constexpr double kLeastScore = 0.5;

// Fills in spots.
class Surveyor {
 public:
  Surveyor(const Embedding& embedding, const Density& density)
      : particles_(embedding.best),
        grid_(density.grid),
        energy_(FreeEnergy(density.shares)),
        raw_energy_(FreeEnergy(density.raw_shares)),
        projected_(ProjectAll(grid_, particles_)) {}

  const std::vector<float>& energy() const { return energy_; }

  Spot At(std::vector<float> point) const {
    const Place place = grid_.Project(point);
    const double distance2 = NeighbourDistance2(particles_, point);
    return {std::move(point), place, grid_.Interpolate(energy_, place),
            grid_.Interpolate(raw_energy_, place), distance2};
  }
  Spot On(const Place& place) const { return At(Lift(grid_, particles_, projected_, place)); }

 private:
  const PointSet& particles_;
  const Grid& grid_;
  std::vector<float> energy_, raw_energy_;
  PointSet projected_;
};

// For each landmark, those to which paths go from it.
using Pairs = std::map<int, std::set<int>>;

absl::StatusOr<Pairs> ChoosePairs(const Survey& survey, const LandscapeOptions& options) {
  Pairs pairs;
  for (const int from : options.from()) {
    for (const int to : options.to()) {
      if (std::max(from, to) > survey.centres) {
        return absl::InvalidArgumentError(absl::StrCat("There is no centre ", std::max(from, to),
                                                       ": there are ", survey.centres));
      }
      if (from != to) pairs[from - 1].insert(to - 1);
    }
  }
  if (!options.from().empty()) return pairs;
  const int landmarks = survey.landmarks.size();
  for (int from = survey.centres; from < landmarks; ++from) {
    for (int to = from + 1; to < landmarks; ++to) pairs[from].insert(to);
  }
  if (!pairs.empty()) return pairs;
  // With a single peak, one path spans the centres.
  double furthest = 0;
  for (int to = 0; to < survey.centres; ++to) {
    for (int from = 0; from < to; ++from) {
      const double distance =
          Distance(survey.landmarks[from].spot.place, survey.landmarks[to].spot.place);
      if (distance > furthest) pairs = {{from, {to}}};
      furthest = std::max(furthest, distance);
    }
  }
  return pairs;
}

double Representativity(std::span<const Spot> frames) {
  double sum = 0;
  for (const Spot& frame : frames) sum += frame.neighbour_distance2;
  return frames.size() / std::max(sum, 1e-30);
}

void AddPaths(const Pairs& pairs, const Surveyor& surveyor, int frames, Survey& survey) {
  const std::vector<std::pair<int, std::set<int>>> starts(pairs.begin(), pairs.end());
  std::vector<std::vector<Path>> found(starts.size());
#pragma omp parallel for schedule(dynamic)
  for (size_t i = 0; i < starts.size(); ++i) {
    const Landmark& start = survey.landmarks[starts[i].first];
    const PathFinder finder(survey.density.grid, surveyor.energy(), start.spot.place);
    for (const int to : starts[i].second) {
      const Landmark& end = survey.landmarks[to];
      Path& path = found[i].emplace_back();
      path.name = start.name + "-" + end.name;
      path.cost = finder.Cost(end.spot.place);
      for (const Place& place : finder.PathTo(end.spot.place, frames)) {
        path.frames.push_back(surveyor.On(place));
      }
      path.frames.front() = start.spot;
      path.frames.back() = end.spot;
      path.representativity = Representativity(path.frames);
      path.middle_representativity =
          Representativity(std::span(path.frames).subspan(frames / 4, frames - frames / 4 * 2));
    }
  }
  for (std::vector<Path>& some : found) std::ranges::move(some, std::back_inserter(survey.paths));
  std::vector<double> scores(survey.paths.size());
  std::ranges::transform(survey.paths, scores.begin(), &Path::middle_representativity);
  std::ranges::sort(scores);
  for (Path& path : survey.paths) {
    path.representative = path.middle_representativity >= kLeastScore * scores[scores.size() / 2];
  }
}

void ChooseVolumes(int per_path, Survey& survey) {
  std::map<std::vector<float>, int> known;
  const auto choose = [&](Spot& spot) {
    const auto [entry, added] = known.emplace(spot.point, known.size());
    if (added) survey.volume_points.push_back(spot.point);
    spot.volume = entry->second;
  };
  for (Landmark& landmark : survey.landmarks) choose(landmark.spot);
  for (Path& path : survey.paths) {
    for (int k = 0; k < per_path; ++k) {
      choose(path.frames[std::lround((path.frames.size() - 1.0) * k / (per_path - 1))]);
    }
  }
}

}  // namespace

Barrier Path::BarrierOf(double Spot::* energy) const {
  Barrier barrier;
  double lowest = INFINITY, highest = -INFINITY;
  for (const Spot& frame : frames) {
    lowest = std::min(lowest, frame.*energy);
    highest = std::max(highest, frame.*energy);
    barrier.forward_kt = std::max(barrier.forward_kt, frame.*energy - lowest);
    barrier.backward_kt = std::max(barrier.backward_kt, highest - frame.*energy);
  }
  return barrier;
}

absl::StatusOr<Survey> SurveyOf(const Embedding& embedding, const LandscapeOptions& options,
                                absl::FunctionRef<bool(double)> proceed) {
  Survey survey{embedding.input_rows, embedding.usable_rows, embedding.size(),
                embedding.errors_from, embedding.warnings};
  THAW_ASSIGN_OR_RETURN(survey.density, Deconvolve(embedding, proceed));
  const Grid& grid = survey.density.grid;
  const Surveyor surveyor(embedding, survey.density);

  const auto [clusters, inertias] = ClusterPoints(
      embedding.best, options.has_clusters() ? std::optional(options.clusters()) : std::nullopt,
      options.seed());
  survey.inertias = inertias;
  survey.centres = clusters.centres.size();
  survey.labels.assign(embedding.input_rows, NAN);
  for (int i = 0; i < embedding.size(); ++i)
    survey.labels[embedding.rows[i]] = clusters.labels[i] + 1;
  for (int c = 0; c < survey.centres; ++c) {
    survey.landmarks.push_back({absl::StrFormat("centre_%02d", c + 1), absl::StrCat(c + 1),
                                clusters.centres.weights()[c] / embedding.size(),
                                surveyor.At(clusters.centres.Point(c))});
  }
  const std::vector<Peak> peaks = FindPeaks(grid, survey.density.shares, survey.density.noise_kt);
  for (int p = 0; p < std::min<int>(kMostPeaks, peaks.size()); ++p) {
    survey.landmarks.push_back({absl::StrCat("peak_", p + 1), absl::StrCat("P", p + 1),
                                peaks[p].share, surveyor.On(grid.PlaceOf(peaks[p].cell))});
  }

  THAW_ASSIGN_OR_RETURN(const Pairs pairs, ChoosePairs(survey, options));
  AddPaths(pairs, surveyor, options.frames(), survey);
  ChooseVolumes(options.path_volumes(), survey);
  return survey;
}

}  // namespace thaw::landscape
