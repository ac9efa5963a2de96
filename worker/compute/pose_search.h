#pragma once

// log p(image | model), integrated over orientation, shift and contrast. The method is in
// search/search.h, and is the same on every device.

#include <memory>
#include <optional>
#include <span>
#include <vector>

#include "absl/functional/function_ref.h"
#include "worker/compute/device.h"
#include "worker/compute/search/plan.h"
#include "worker/compute/search/team.h"
#include "worker/physics/ctf.h"

namespace thaw {
namespace search {

struct Query {
  Brief BriefFor(const Constants& space) const {
    Brief brief{RotationOf(prior),
                {axis_modes, space.first_level.rotations.spacing_radians() / 2},
                Tolerances(effort),
                draws,
                seed};
    if (draws > 0) brief.tolerances.SuitDrawing();
    return brief;
  }

  std::span<const float> image;
  Ctf ctf;
  Pose prior;  // The centre of the priors on pose. A global search leaves it at zero.
  double effort = 1;
  std::span<const AxisMode> axis_modes;
  int draws = 0;  // At most kMostDraws.
  uint64_t seed = 0;
};

struct Integral {
  bool is_blank() const { return std::isnan(log_likelihood.front()); }

  std::vector<float> log_likelihood;  // Per model. All NaN for a blank image.
  Peak peak;
  std::vector<Hypothesis> draws;  // From the posterior over models and poses.
};

// Thread-safe.
class Searcher {
 public:
  virtual ~Searcher() = default;

  // Uses the whole device. `progress` is told how many are done, and returns false to cancel.
  virtual absl::StatusOr<std::vector<Integral>> Integrate(
      std::span<const Query> queries, absl::FunctionRef<bool(int)> progress) const = 0;
};

}  // namespace search

class PoseSearch : public Family {
 public:
  static constexpr char kName[] = "pose search";
  static const PoseSearch& OnCpu();

  // The plan must outlive the searcher.
  virtual absl::StatusOr<std::unique_ptr<const search::Searcher>> Prepare(
      const search::Plan& plan) const = 0;
};

}  // namespace thaw
