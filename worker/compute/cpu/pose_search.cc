#include "worker/compute/cpu/pose_search.h"

#include <algorithm>
#include <atomic>

#include "proto/status_macros.h"
#include "worker/compute/cpu/harmonics.h"
#include "worker/compute/cpu/masses.h"
#include "worker/compute/cpu/slices.h"
#include "worker/compute/parallel.h"
#include "worker/compute/search/search.h"

namespace thaw::cpu {
namespace {

// The calling thread's. It is sized for the flattest posterior, but only what is used is committed.
char* WorkspaceMemory(size_t bytes) {
  struct alignas(64) Line {
    char bytes[64];
  };
  thread_local std::unique_ptr<Line[]> lines;
  thread_local size_t held_bytes = 0;
  if (held_bytes != bytes) lines = std::make_unique_for_overwrite<Line[]>(bytes / sizeof(Line));
  held_bytes = bytes;
  return reinterpret_cast<char*>(lines.get());
}

void ScaleByVariance(HalfSpectrum& spectrum) {
  const int size = spectrum.size;
  double power = 0;
  for (size_t i = 0; i < spectrum.values.size(); ++i) {
    power += search::TimesInPlane(i % (size / 2 + 1), size) * std::norm(spectrum.values[i]);
  }
  for (std::complex<float>& value : spectrum.values) value *= size / std::sqrt(power);
}

class CpuPoseSearch : public PoseSearch {
  absl::StatusOr<std::unique_ptr<const search::Searcher>> Prepare(
      const search::Plan& plan) const override {
    return std::make_unique<const PoseSearcher>(plan);
  }
};

}  // namespace

// A team of one: see search/team.h.
class PoseSearcher::Team : public search::Assignment {
 public:
  Team(const search::Assignment& assignment, const PoseSearcher& searcher,
       const FilteredImage& image, const ImageSamples& samples)
      : Assignment(assignment), searcher_(searcher), image_(image), samples_(samples) {}

  void Once(const auto& body) { body(); }
  void ForEach(int count, const auto& body) {
    for (int i = 0; i < count; ++i) body(i);
  }
  auto Reduce(int count, auto total, const auto& term, const auto& combine) {
    for (int i = 0; i < count; ++i) total = combine(total, term(i));
    return total;
  }
  bool Append(search::Poses& poses, int count, const auto& generate) {
    search::PoseWriter writer(poses, poses.size, space.capacity);
    for (int i = 0; i < count; ++i) {
      generate(i, writer);
      if (!writer.end().Within(space.capacity)) return false;
    }
    poses.size = writer.end();
    return true;
  }
  void Sort(const search::Wish* from, int count, search::Wish* to) {
    std::sort(to, std::copy_n(from, count, to));
  }
  int Increment(int& counter) { return counter++; }
  void Or(uint64_t& bits, uint64_t more) { bits |= more; }

  LogSum SumLanes(std::span<const Lanes> values) { return LogSumExp(values); }
  void Shares(std::span<const Lanes> values, float reference, Lanes* shares) {
    cpu::Shares(values, reference, shares);
  }
  void LargestShares(std::span<const Lanes> values, const Lanes& reference, float* shares) {
    cpu::LargestShares(values, reference, shares);
  }

  search::FirstScores ScoreFirstLevel(int group) {
    return ScoreAllPoses(space, searcher_.plan_.banks[group], samples_);
  }

  float Score(search::Frontier& frontier, const search::Counts& from, int first_chunk) {
    const search::Counts size = frontier.poses.size;
    if (first_chunk == 0) {
      std::fill(frontier.norm + from.orientations, frontier.norm + size.orientations, Lanes{});
      std::fill(frontier.correlation + from.cells, frontier.correlation + size.cells, Lanes{});
    }
    const size_t depth = frontier.level.depth;
    const int block = frontier.group->block;
    const auto& caches = searcher_.caches_;
    const Schedule schedule(frontier, from,
                            depth < caches.size() ? caches[depth][block].get() : nullptr);
    const Frequencies& frequencies = searcher_.frequencies_;
    for (int chunk = first_chunk; chunk < frontier.chunks; ++chunk) {
      AddCorrelations(GridFor(searcher_.plan_.grids[block], space.kx, space.ky, chunk), frequencies,
                      image_, schedule, chunk, frontier);
    }
    return Weigh(space, frontier, from.orientations);
  }

 private:
  const PoseSearcher& searcher_;
  const FilteredImage& image_;
  const ImageSamples& samples_;
};

PoseSearcher::PoseSearcher(const search::Plan& plan)
    : plan_(plan),
      space_(Placed(plan.tables, [](const auto& table) { return std::span(table); })),
      frequencies_{{space_.kx.begin(), space_.kx.end()},
                   {space_.ky.begin(), space_.ky.end()},
                   {space_.area.begin(), space_.area.end()}},
      fft_(plan.filter.image_size),
      filter_(plan.filter) {
  // Coarse levels have first call on the memory, and low frequencies within a level.
  double bytes_left = plan.cache_bytes;
  for (const RotationLattice& level : space_.ladder) {
    const double chunk_bytes = 1.0 * plan.grids.size() * SliceCache::BytesPerChunk(level);
    const int needed = &level == &space_.ladder.back() ? space_.chunks() : space_.ChunksFor(level);
    const int chunks = std::min<double>(needed, bytes_left / chunk_bytes);
    bytes_left -= chunks * chunk_bytes;
    for (auto& cache : caches_.emplace_back(plan.grids.size())) {
      cache = std::make_unique<SliceCache>(level, chunks);
    }
  }
}

absl::StatusOr<std::vector<search::Integral>> PoseSearcher::Integrate(
    std::span<const search::Query> queries, absl::FunctionRef<bool(int)> progress) const {
  std::vector<search::Integral> integrals(queries.size());
  std::atomic<int> done = 0;
  THAW_RETURN_IF_ERROR(ParallelFor(queries.size(), [&](int index) {
    const search::Query& query = queries[index];
    std::optional<HalfSpectrum> spectrum = PrepareSpectrum(
        fft_, query.image, plan_.contrast_sign, query.prior, plan_.filter.pixel_angstrom);
    if (spectrum && plan_.filter.by_variance) ScaleByVariance(*spectrum);
    integrals[index] = spectrum ? IntegrateOne(*spectrum, query)
                                : search::Integral{std::vector<float>(space_.model_count, NAN)};
    return progress(++done) ? absl::OkStatus() : absl::CancelledError("cancelled");
  }));
  return integrals;
}

search::Integral PoseSearcher::IntegrateOne(const HalfSpectrum& spectrum,
                                            const search::Query& query) const {
  const FilteredImage image = filter_.Apply(spectrum, query.ctf);
  const ImageSamples samples = SampleImage(image, frequencies_);
  search::Workspace work;
  LayOut(space_, WorkspaceMemory(WorkspaceBytes(space_)), work);
  const search::Brief brief = query.BriefFor(space_);
  search::Integral integral{.log_likelihood = std::vector<float>(space_.model_count),
                            .draws = std::vector<search::Hypothesis>(query.draws)};
  Team team({space_, work, brief, samples.weight.data(), integral.draws.data()}, *this, image,
            samples);
  IntegratePoses(team, integral.log_likelihood.data(), integral.peak);
  return integral;
}

}  // namespace thaw::cpu

const thaw::PoseSearch& thaw::PoseSearch::OnCpu() {
  static const cpu::CpuPoseSearch family;
  return family;
}
