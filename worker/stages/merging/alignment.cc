#include "worker/stages/merging/alignment.h"

#include <algorithm>
#include <cmath>

#include "proto/status_macros.h"
#include "worker/imaging/plane_tools.h"
#include "worker/physics/merged_ctf.h"

namespace thaw::merging {
namespace {

constexpr int kSearchPixels = 260;  // The coarsest level is no longer than this.
constexpr double kLeastPairSignificance = 7;

// The finest level comes first.
std::vector<AlignmentImages> Pyramid(AlignmentImages images) {
  std::vector<AlignmentImages> levels;
  levels.push_back(std::move(images));
  while (true) {
    const auto [width, height] = levels.back().extent;
    if (std::max(width, height) <= kSearchPixels || std::min(width, height) < 96) return levels;
    levels.push_back(levels.back().Coarser());
  }
}

// The same map, on pixels that are `factor` times smaller.
AffineMap Enlarged(AffineMap map, double factor) {
  map.x *= factor;
  map.y *= factor;
  return map;
}

double CornerError(const Displacement& variance) {
  double sum = 0;
  for (const double part : variance) sum += part;
  return std::sqrt(sum);
}

absl::StatusOr<AffineMap> SearchPair(const Planes& planes, const AlignmentImages& images) {
  const auto [width, height] = images.extent;
  const double step = 3.0 / std::max(width, height);  // A pixel's error at the edge, at worst.
  const int scales = std::ceil(0.1 / step), turns = std::ceil(0.03 / step);
  AffineMap best;
  double significance = 0;
  for (int scale = -scales; scale <= scales; ++scale) {
    for (int turn = -turns; turn <= turns; ++turn) {
      const double x = step * width / 2, y = step * height / 2;
      const AffineMap map = MapOf({0, scale * x, -turn * y, 0, turn * x, scale * y}, images.extent);
      THAW_ASSIGN_OR_RETURN(const Plane warped, planes.Warp(images.planes[1], map));
      const Peak peak = BestShift(images.planes[0], warped);
      if (peak.significance <= significance) continue;
      significance = peak.significance;
      best = map.After({.x = static_cast<double>(peak.x), .y = static_cast<double>(peak.y)});
    }
  }
  return best;
}

absl::StatusOr<AffineStep> RefinePair(const Planes& planes, const AlignmentImages& images,
                                      double tolerance_pixels, AffineMap& map) {
  AffineStep step;
  for (int iteration = 0; iteration < 12; ++iteration) {
    THAW_ASSIGN_OR_RETURN(const Plane warped, planes.Warp(images.planes[1], map));
    step = StepToward(images.planes[0], warped, map, images.extent);
    map = map.After(MapOf(step.displacement, images.extent));
    const auto [least, most] = std::ranges::minmax(step.displacement);
    if (std::max(-least, most) < tolerance_pixels) break;
  }
  return step;
}

// Shrinks each cosine mode of the parameters' course in time by the share of it that is noise.
void Smooth(std::span<const int> parameters, const Displacement& variance, double caution,
            std::vector<Displacement>& course) {
  const int frames = course.size();
  const std::vector<Displacement> measured = course;
  for (Displacement& frame : course) {
    for (const int i : parameters) frame[i] = 0;
  }
  std::vector<double> wave(frames);
  for (int mode = 1; mode < frames; ++mode) {
    for (int t = 0; t < frames; ++t) {
      wave[t] = std::sqrt(2.0 / frames) * std::cos(kPi * mode * (t + 0.5) / frames);
    }
    Displacement amounts{};
    double ratio = 1e-30;
    for (const int i : parameters) {
      for (int t = 0; t < frames; ++t) amounts[i] += wave[t] * measured[t][i];
      ratio += amounts[i] * amounts[i] / (variance[i] + 1e-30) / parameters.size();
    }
    // Well above the noise, a mode is left almost as it is.
    const double kept = std::max(0.0, 1 - std::pow(caution / ratio, 2));
    for (const int i : parameters) {
      for (int t = 0; t < frames; ++t) course[t][i] += kept * amounts[i] * wave[t];
    }
  }
}

class Movie {
 public:
  Movie(const Planes& planes, int frames) : planes_(planes), course_(frames) {}

  const std::vector<Displacement>& course() const { return course_; }
  const Displacement& variance() const { return variance_; }

  absl::StatusOr<Plane> Sum(const AlignmentImages& images, int first, int stride) const {
    Plane sum(images.planes[0].width, images.planes[0].height);
    for (size_t frame = first; frame < course_.size(); frame += stride) {
      THAW_ASSIGN_OR_RETURN(const Plane warped, Warped(images, frame));
      AddTo(warped, 1, sum);
    }
    return sum;
  }

  absl::Status FindShifts(const AlignmentImages& images) {
    THAW_ASSIGN_OR_RETURN(Plane sum, Sum(images, 0, 1));
    for (size_t frame = 0; frame < course_.size(); ++frame) {
      THAW_ASSIGN_OR_RETURN(Plane warped, Warped(images, frame));
      AddTo(warped, -1, sum);
      if (const Peak peak = BestShift(sum, warped); peak.significance > 5.5) {
        course_[frame][0] += peak.x;
        course_[frame][3] += peak.y;
        THAW_ASSIGN_OR_RETURN(warped, Warped(images, frame));
      }
      AddTo(warped, 1, sum);
    }
    return absl::OkStatus();
  }

  absl::Status Refine(const AlignmentImages& images) {
    THAW_ASSIGN_OR_RETURN(const Plane sum, Sum(images, 0, 1));
    const int frames = course_.size();
    std::array<std::vector<float>, 6> variances;
    for (int frame = 0; frame < frames; ++frame) {
      THAW_ASSIGN_OR_RETURN(const Plane warped, Warped(images, frame));
      Plane others = sum;
      AddTo(warped, -1, others);
      const AffineStep step =
          StepToward(others, warped, MapOf(course_[frame], images.extent), images.extent);
      // The others move too, by the rest of the way.
      const double share = (frames - 1.0) / frames;
      for (int i = 0; i < 6; ++i) {
        course_[frame][i] += share * step.displacement[i];
        variances[i].push_back(share * step.variance[i]);
      }
    }
    for (int i = 0; i < 6; ++i) variance_[i] = Median(variances[i]);
    Smooth(std::array{0, 3}, variance_, 1.5, course_);
    Smooth(std::array{1, 2, 4, 5}, variance_, 4, course_);
    return absl::OkStatus();
  }

  void MoveTo(const AlignmentImages& from, const AlignmentImages& to) {
    const double across = 1.0 * to.extent.width / from.extent.width;
    const double down = 1.0 * to.extent.height / from.extent.height;
    for (auto& [x, xu, xv, y, yu, yv] : course_) {
      x *= 2, y *= 2, xu *= across, yu *= across, xv *= down, yv *= down;
    }
  }

 private:
  absl::StatusOr<Plane> Warped(const AlignmentImages& images, int frame) const {
    return planes_.Warp(images.planes[frame], MapOf(course_[frame], images.extent));
  }

  const Planes& planes_;
  std::vector<Displacement> course_;
  Displacement variance_{};
};

}  // namespace

absl::StatusOr<std::vector<Placement>> AlignFrames(const Planes& planes, AlignmentImages images,
                                                   double pixel_angstrom) {
  Movie movie(planes, images.planes.size());
  std::vector<AlignmentImages> levels = Pyramid(std::move(images));
  for (int pass = 0; pass < 2; ++pass) THAW_RETURN_IF_ERROR(movie.FindShifts(levels.back()));
  for (; levels.size() > 1; levels.pop_back()) {
    for (int pass = 0; pass < 2; ++pass) THAW_RETURN_IF_ERROR(movie.Refine(levels.back()));
    movie.MoveTo(levels.back(), levels[levels.size() - 2]);
  }
  AlignmentImages& finest = levels.back();
  THAW_RETURN_IF_ERROR(movie.Refine(finest));
  THAW_ASSIGN_OR_RETURN(const Plane even, movie.Sum(finest, 0, 2));
  THAW_ASSIGN_OR_RETURN(const Plane odd, movie.Sum(finest, 1, 2));
  THAW_RETURN_IF_ERROR(WeighByCoherence(planes, even, odd, finest));
  for (int pass = 0; pass < 2; ++pass) THAW_RETURN_IF_ERROR(movie.Refine(finest));

  const double factor = finest.pixel_angstrom / pixel_angstrom;
  const AffineMap to_mean = MapOf(movie.course()[0], finest.extent).Inverse();
  std::vector<Placement> placements = {{}};
  for (const Displacement& frame : std::span(movie.course()).subspan(1)) {
    placements.push_back({Enlarged(MapOf(frame, finest.extent).After(to_mean), factor),
                          factor * CornerError(movie.variance())});
  }
  return placements;
}

absl::StatusOr<std::optional<Placement>> AlignPair(const Planes& planes, AlignmentImages images,
                                                   double pixel_angstrom, const Ctf& first,
                                                   const Ctf& second) {
  // Favours the frequencies that both CTFs pass, and undoes a difference in their signs.
  constexpr int kSteps = 512;
  RadialGain overlap{0.5F / kSteps, std::vector<float>(kSteps)};
  const CtfFunction first_ctf(Isotropic(first)), second_ctf(Isotropic(second));
  for (int i = 0; i < kSteps; ++i) {
    const float frequency = i * overlap.step_cycles_per_pixel / images.pixel_angstrom;
    const float product = first_ctf(frequency, 0) * second_ctf(frequency, 0);
    overlap.values[i] = product / std::sqrt(std::abs(product) + 0.01F);
  }
  THAW_RETURN_IF_ERROR(FilterInPlace(planes, overlap, images.extent, images.planes[1]));

  std::vector<AlignmentImages> levels = Pyramid(std::move(images));
  THAW_ASSIGN_OR_RETURN(AffineMap map, SearchPair(planes, levels.back()));
  for (; levels.size() > 1; levels.pop_back()) {
    THAW_RETURN_IF_ERROR(RefinePair(planes, levels.back(), 0.05, map).status());
    map = Enlarged(map, 2);
  }
  AlignmentImages& finest = levels.back();
  THAW_RETURN_IF_ERROR(RefinePair(planes, finest, 0.1, map).status());
  THAW_ASSIGN_OR_RETURN(const Plane warped, planes.Warp(finest.planes[1], map));
  THAW_RETURN_IF_ERROR(WeighByCoherence(planes, Plane(finest.planes[0]), warped, finest));
  THAW_ASSIGN_OR_RETURN(const AffineStep last, RefinePair(planes, finest, 0.003, map));
  if (last.significance < kLeastPairSignificance) return std::nullopt;
  const double factor = finest.pixel_angstrom / pixel_angstrom;
  return Placement{Enlarged(map, factor), factor * CornerError(last.variance)};
}

}  // namespace thaw::merging
