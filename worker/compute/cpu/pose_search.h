#pragma once

#include <memory>
#include <optional>
#include <vector>

#include "worker/compute/cpu/image_filter.h"
#include "worker/compute/pose_search.h"
#include "worker/compute/slice_cache.h"

namespace thaw::cpu {

// A result depends neither on the number of threads nor on the other queries.
class PoseSearcher : public search::Searcher {
 public:
  explicit PoseSearcher(const search::Plan& plan);

  absl::StatusOr<std::vector<search::Integral>> Integrate(
      std::span<const search::Query> queries, absl::FunctionRef<bool(int)> progress) const override;

  // On the calling thread, with what PrepareSpectrum made of the query's image.
  search::Integral IntegrateOne(const HalfSpectrum& spectrum, const search::Query& query) const;

 private:
  class Team;

  const search::Plan& plan_;
  search::Space space_;
  Frequencies frequencies_;
  ImageFft fft_;
  ImageFilter filter_;
  std::vector<std::vector<std::unique_ptr<SliceCache>>> caches_;  // [depth][block]
};

}  // namespace thaw::cpu
