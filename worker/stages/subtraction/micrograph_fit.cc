#include "worker/stages/subtraction/micrograph_fit.h"

#include <algorithm>
#include <cmath>
#include <limits>

#include "proto/status_macros.h"
#include "worker/stages/subtraction/align.h"
#include "worker/stages/subtraction/mean_fit.h"
#include "worker/stages/subtraction/shape.h"
#include "worker/stages/subtraction/trace.h"

namespace thaw::subtraction {
namespace {

constexpr int kMostSearches = 10;
constexpr int kMostFailuresInARow = 60;
constexpr float kLeastScore = 7;
// Fewer vesicles than this set no standard of strength or profile, so each must be clearer.
constexpr size_t kQuorum = 4;
constexpr float kLeastLoneScore = 12;

bool IsSameCircle(const Vesicle& a, const Vesicle& b) {
  return std::hypot(a.x - b.x, a.y - b.y) + std::abs(a.radius - b.radius) < 15 + 0.08F * a.radius;
}

bool AreConcentric(const Vesicle& a, const Vesicle& b) {
  return std::hypot(a.x - b.x, a.y - b.y) < 0.3F * std::min(a.radius, b.radius);
}

// The distance outside the outline beyond which a vesicle's image has next to no power.
float LastFringe(const VesicleModel& model, Shells& shells) {
  constexpr int kRing = 40;
  const Matrix image = model.mean.Rows(kConstant, 1) * shells.Projections(kRing);
  double total = 0, beyond = 0;
  for (const float value : image.values) total += value * value;
  int column = image.columns - 1;
  for (; column > 0 && beyond < 3e-4 * total; --column)
    beyond += image(0, column) * image(0, column);
  return std::clamp(column * kTableStepAngstrom - kRing * kKnotAngstrom + 20, 70.0F,
                    kReachAngstrom);
}

// How to step from one line to the next, and along a line.
struct Walk {
  int across, along;
  int lag;  // Differences over this many pixels show membranes, and no background.
};

// Where a border was faded, the membranes were too, though not always as much as the noise. Scales
// each such line of the model to what the micrograph holds.
void FadeLines(std::span<const float> noise_gains, const Plane& micrograph, const Walk& walk,
               Plane& membranes) {
  const size_t length = membranes.values.size() / noise_gains.size();
  for (size_t line = 0; line < noise_gains.size(); ++line) {
    if (noise_gains[line] == 1) continue;
    const float* seen = &micrograph.values[line * walk.across];
    float* model = &membranes.values[line * walk.across];
    double product = 0, power = 0;
    for (size_t i = walk.lag; i < length; ++i) {
      const size_t here = i * walk.along, there = (i - walk.lag) * walk.along;
      if (!std::isfinite(seen[here] - seen[there])) continue;
      product += (seen[here] - seen[there]) * (model[here] - model[there]);
      power += (model[here] - model[there]) * (model[here] - model[there]);
    }
    const float gain = power > 0 ? std::clamp(product / power, 0.0, 1.0) : noise_gains[line];
    for (size_t i = 0; i < length; ++i) model[i * walk.along] *= gain;
  }
}

}  // namespace

MicrographFit::MicrographFit(const Planes& planes, WorkingImage image, Transfer ctf,
                             const VesicleModel& model)
    : prior_(model),
      model_(model),
      image_(std::move(image)),
      ctf_(std::move(ctf)),
      canvas_(planes, image_, model_, ctf_) {
  if (model.bright) Invert();
}

void MicrographFit::Invert() {
  for (float& value : image_.plane.values) value = -value;
  image_.unit = -image_.unit;
}

absl::Status MicrographFit::ChooseSign(const RadiusRange& radii) {
  // With the wrong sign, circles still match the fringes, but less well.
  std::array<float, 2> support{};
  for (float& sum : support) {
    THAW_RETURN_IF_ERROR(canvas_.Redraw({}, true));
    THAW_ASSIGN_OR_RETURN(const std::vector<Vesicle> circles, FindCircles(canvas_, radii));
    for (size_t i = 0; i < std::min<size_t>(circles.size(), 8); ++i) sum += circles[i].score;
    Invert();
  }
  model_.bright = support[1] > 1.1F * support[0];
  if (model_.bright) Invert();
  return absl::OkStatus();
}

bool MicrographFit::IsDoubtful(const Vesicle& vesicle) const {
  return !IsPlausible(vesicle, {0, std::numeric_limits<float>::max()}, 1);
}

float MicrographFit::Contrast(const Vesicle& vesicle) {
  const Matrix wall =
      model_.mean.Rows(kConstant, 1) * canvas_.unfiltered().Projections(vesicle.ring);
  return vesicle.amplitude * std::ranges::max(wall.values);
}

float MicrographFit::UsualAmplitude() const {
  std::vector<float> amplitudes;
  amplitudes.reserve(vesicles_.size());
  for (const Vesicle& vesicle : vesicles_) amplitudes.push_back(vesicle.amplitude);
  return amplitudes.size() < kQuorum ? 0 : Median(amplitudes);
}

bool MicrographFit::IsPlausible(const Vesicle& vesicle, const RadiusRange& radii,
                                float slack) const {
  // The layers of a multilamellar vesicle lie in each other's fringes. Until all are found, each
  // looks fainter, and together they look solid.
  const bool is_layer = std::ranges::any_of(vesicles_, [&](const Vesicle& other) {
    return &other != &vesicle && AreConcentric(other, vesicle);
  });
  const float leeway = is_layer ? 1.7F * slack : slack;
  const float usual = UsualAmplitude();
  const bool strong_enough = vesicle.amplitude * leeway > 0.45F * usual;
  const bool weak_enough = usual == 0 || vesicle.amplitude < 3 * slack * usual;
  const bool sized =
      vesicle.radius > 0.9F * radii.least_angstrom && vesicle.radius / 1.1F < radii.most_angstrom;
  const bool like_a_membrane =
      (is_layer || vesicle.solid == 0) &&
      vesicle.residual < (0.6F + 25 / (vesicle.energy + 1)) * leeway * leeway;
  return strong_enough && weak_enough && sized && like_a_membrane &&
         vesicle.score * slack > kLeastScore && vesicle.visible * slack > kLeastVisible &&
         vesicle.gaps < 0.15F * slack && Distortion(vesicle) < 0.2F * slack;
}

Vesicle MicrographFit::Grow(const Vesicle& circle) {
  const float usual = UsualAmplitude();
  Vesicle best = circle;
  best.amplitude = std::max(circle.amplitude, usual);
  best = Align(canvas_, best, false, 2);
  for (const float stiffness : {kStiff, kSupple}) {
    for (int pass = 0; pass < 3 && best.radius < 2 * circle.radius; ++pass) {
      Vesicle start = best;
      start.amplitude = std::max(best.amplitude, usual);
      const Vesicle traced =
          Align(canvas_, Trace(canvas_, start, 20 + 0.35F * best.radius, stiffness), false, 3);
      const bool much_better = traced.score > 1.03F * best.score;
      if (traced.score > best.score) best = traced;
      if (!much_better) break;
    }
    if (best.score < 0.6F * kLeastScore) break;
  }
  if (best.score < 0.8F * kLeastScore || best.amplitude < 0.22F * usual) return best;
  return Align(canvas_, Align(canvas_, best, false, 4), true, 3);
}

int MicrographFit::TryCircles(std::span<const Vesicle> circles, const RadiusRange& radii) {
  const size_t known = vesicles_.size();
  int failures = 0;
  for (const Vesicle& circle : circles) {
    if (circle.amplitude < 0.22F * UsualAmplitude()) continue;
    // What a newly subtracted membrane has touched must wait for the next search.
    float touched = 0;
    for (size_t i = known; i < vesicles_.size(); ++i) {
      touched += ContactOf(circle, vesicles_[i], 35 + 0.04F * circle.radius).near;
    }
    if (touched > 0.3F * circle.visible) continue;
    const auto tried = [&](const Vesicle& failed) {
      return IsSameCircle(circle, failed) && circle.score < 1.3F * failed.score;
    };
    if (std::ranges::any_of(failed_circles_, tried)) continue;

    const Vesicle vesicle = Grow(circle);
    const auto repeats = [&](const Vesicle& other) {
      return ContactOf(vesicle, other, 22).near > 0.6F * vesicle.visible;
    };
    const auto follows = [&](const Vesicle& ice) {
      const Contact contact = ContactOf(vesicle, ice, 45);
      return (contact.near > 0.4F || contact.inside > 0.5F) && !AreConcentric(vesicle, ice);
    };
    if (IsPlausible(vesicle, radii, 1) && std::ranges::none_of(vesicles_, repeats) &&
        std::ranges::none_of(ice_, follows)) {
      canvas_.Subtract(vesicle);
      vesicles_.push_back(vesicle);
      std::erase_if(failed_circles_,
                    [&](const Vesicle& failed) { return AreConcentric(failed, vesicle); });
      failures = 0;
    } else {
      failed_circles_.push_back(circle);
      if (vesicle.solid != 0 && vesicle.score > kLeastScore && vesicle.visible > 0.5F)
        ice_.push_back(vesicle);
      if (++failures == kMostFailuresInARow) break;
    }
  }
  return vesicles_.size() - known;
}

void MicrographFit::Sweep(size_t first, bool trace_again) {
  for (size_t i = 0; i < vesicles_.size(); ++i) {
    Vesicle& vesicle = vesicles_[i];
    const auto touches = [&](const Vesicle& other) {
      return ContactOf(other, vesicle, 80).near > 0;
    };
    if (i < first && std::none_of(vesicles_.begin() + first, vesicles_.end(), touches)) continue;
    canvas_.Restore(vesicle);
    if (trace_again) {
      // Part of the outline may have settled on a fringe, or on a neighbour that is now gone.
      const Vesicle traced =
          Trace(canvas_, vesicle, 30 + 0.3F * vesicle.radius, vesicle.gaps > 0 ? kSupple : kStiff);
      if (ContactOf(traced, vesicle, 9).near < 0.95F) {
        const Vesicle other = Align(canvas_, traced, false, 4);
        if (other.score > Align(canvas_, vesicle, false, 2).score) vesicle = other;
      }
    }
    vesicle = Align(canvas_, vesicle, true, 3);
    FitComponents(canvas_, vesicle);
    canvas_.Subtract(vesicle);
  }
}

bool MicrographFit::Fuse(Vesicle& first, const Vesicle& second) {
  canvas_.Restore(second);
  canvas_.Restore(first);
  const float alone = Align(canvas_, first, false, 0).score;
  Vesicle middle{.x = (first.x + second.x) / 2,
                 .y = (first.y + second.y) / 2,
                 .radius = (first.radius + second.radius) / 2 +
                           std::hypot(first.x - second.x, first.y - second.y) / 4,
                 .amplitude = std::max(first.amplitude, second.amplitude)};
  SnapRing(middle);
  const Vesicle fused = std::max(Grow(middle), Grow(first), [](const Vesicle& a, const Vesicle& b) {
    return a.score < b.score;
  });
  const float fused_score = Align(canvas_, fused, false, 0).score;
  canvas_.Subtract(first);
  const float added = Align(canvas_, second, false, 0).score;
  // A second vesicle must earn as much as any other.
  if (std::hypot(fused_score, kLeastScore) < std::hypot(alone, added)) {
    canvas_.Subtract(second);
    return false;
  }
  canvas_.Restore(first);
  first = fused;
  canvas_.Subtract(first);
  return true;
}

void MicrographFit::Prune(const RadiusRange& radii) {
  for (int i = std::ssize(vesicles_) - 1; i >= 0; --i) {
    const Vesicle& vesicle = vesicles_[i];
    const auto absorbs = [&](Vesicle& other) {
      const Contact contact = ContactOf(vesicle, other, 25);
      return contact.near > 0.2F * vesicle.visible && contact.inside > 0.3F * vesicle.visible &&
             Fuse(other, vesicle);
    };
    if (std::any_of(vesicles_.begin(), vesicles_.begin() + i, absorbs)) {
      vesicles_.erase(vesicles_.begin() + i);
      continue;
    }
    const auto repeats = [&](const Vesicle& other) {
      return other.score > vesicle.score && ContactOf(vesicle, other, 22).near > 0.6F;
    };
    if (IsPlausible(vesicle, radii, 1.2F) && std::ranges::none_of(vesicles_, repeats)) continue;
    canvas_.Restore(vesicle);
    vesicles_.erase(vesicles_.begin() + i);
  }
}

absl::Status MicrographFit::Relearn() {
  model_.mean = RefitMean(canvas_, vesicles_, prior_);
  return canvas_.Redraw(vesicles_, true);
}

absl::Status MicrographFit::Find(const RadiusRange& radii) {
  for (int search = 0; search < kMostSearches; ++search) {
    THAW_ASSIGN_OR_RETURN(const std::vector<Vesicle> circles, FindCircles(canvas_, radii));
    const int found = TryCircles(circles, radii);
    // Until the mean profile has been learned, every fit is provisional.
    const bool learning = search < (prior_.vesicles > 0 ? 1 : 2);
    if (vesicles_.empty() || (found == 0 && !learning)) break;
    Sweep(learning ? 0 : vesicles_.size() - found, true);
    Prune(radii);
    if (learning) THAW_RETURN_IF_ERROR(Relearn());
    if (found == 0) break;
    if (search == 0) {  // They were judged by a first guess at the profile.
      failed_circles_.clear();
      ice_.clear();
    }
  }
  return absl::OkStatus();
}

void MicrographFit::FitListed(std::span<const Vesicle> listed) {
  for (Vesicle circle : listed) {
    SnapRing(circle);
    // Any amplitude will do: it enters linearly.
    circle.amplitude = 1e-2F;
    circle.amplitude = Align(canvas_, circle, false, 4).amplitude;
    vesicles_.push_back(Grow(circle));
    canvas_.Subtract(vesicles_.back());
  }
}

absl::Status MicrographFit::Run(const FitSettings& settings) {
  // Even spheres are found by their true outlines, so that both models see the same vesicles.
  model_.spherical = false;
  if (prior_.vesicles == 0) THAW_RETURN_IF_ERROR(ChooseSign(settings.radii));
  THAW_RETURN_IF_ERROR(canvas_.Redraw({}, true));
  if (settings.listed) {
    FitListed(*settings.listed);
    THAW_RETURN_IF_ERROR(Relearn());
    Sweep(0, true);
  } else {
    THAW_RETURN_IF_ERROR(Find(settings.radii));
  }
  if (vesicles_.empty()) return absl::OkStatus();
  if (prior_.spherical) {
    model_.spherical = true;
    std::fill(model_.mean.row(1), model_.mean.row(kTraits), 0);
    for (Vesicle& vesicle : vesicles_) {
      vesicle.bulges = {};
      vesicle.shading = {};
    }
    THAW_RETURN_IF_ERROR(canvas_.Redraw(vesicles_, false));
    Sweep(0, false);
  }
  THAW_RETURN_IF_ERROR(Relearn());
  Sweep(0, false);
  if (settings.listed || model_.spherical) return absl::OkStatus();
  Prune(settings.radii);
  if (vesicles_.size() < kQuorum) {
    std::erase_if(vesicles_,
                  [](const Vesicle& vesicle) { return vesicle.score < kLeastLoneScore; });
  }
  return absl::OkStatus();
}

absl::StatusOr<Plane> MicrographFit::Membranes(const Plane& micrograph, double pixel_angstrom) {
  const float reach = LastFringe(model_, canvas_.unfiltered());
  std::vector<Stamp> stamps;
  stamps.reserve(vesicles_.size());
  for (const Vesicle& vesicle : vesicles_) {
    stamps.push_back(
        StampOf(vesicle, model_, canvas_.unfiltered(), pixel_angstrom, image_.unit, reach));
  }
  Plane membranes(micrograph.width, micrograph.height);
  THAW_RETURN_IF_ERROR(canvas_.planes().Paint(stamps, membranes));
  const int lag = std::ceil(25 / pixel_angstrom);
  FadeLines(image_.row_gains, micrograph, {micrograph.width, 1, lag}, membranes);
  FadeLines(image_.column_gains, micrograph, {1, micrograph.width, lag}, membranes);
  return membranes;
}

}  // namespace thaw::subtraction
