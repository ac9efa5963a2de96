#include "worker/stages/subspace/plan.h"

#include <algorithm>
#include <cmath>
#include <numeric>

#include "proto/subspace.pb.h"
#include "worker/compute/basis_slicer.h"
#include "worker/imaging/map_filters.h"
#include "worker/imaging/symmetry.h"
#include "worker/stages/particles/provenance.h"
#include "worker/stages/subspace/mask.h"

namespace thaw::subspace {
namespace {

constexpr int kLeastPerHalf = 50;
constexpr int kLeastBox = 16;
constexpr size_t kSubsetPerHalf = 10000;
constexpr int64_t kRowsPerShard = 16384;
constexpr int64_t kMostShardsPerHalf = 16;
constexpr int kLargestSearchFrame = 64;  // The subset's samples then take 450 MB.

constexpr double kSignalCorrelation = 0.5;
// Two sets of n random vectors of p dimensions have a best pair that correlates by 2·√(n/p).
constexpr double kFreedomPerColumn = 45;
constexpr double kChanceMargin = 3.5;

int SizeForBand(double band) { return FastFftSize(2 * band + 4); }

absl::StatusOr<Volume> MaskFor(const Inputs& inputs, const std::string& name, const Plan& plan) {
  return ReadMask(inputs, name, plan.box_pixels, plan.pixel_angstrom, plan.uncropped_box_pixels);
}

}  // namespace

absl::StatusOr<Work> PlanWork(const SubspaceOptions& options, const Inputs& inputs,
                              const particles::ParticleSet& set,
                              const std::function<bool(int64_t)>& is_junk) {
  if (set.box_pixels < kLeastBox) {
    return io::BadInput(set.file, "the images have ", set.box_pixels,
                        " pixels a side, and thaw subspace needs ", kLeastBox);
  }
  if (options.has_relax_symmetry())
    THAW_RETURN_IF_ERROR(PointGroup(options.relax_symmetry()).status());
  // At least one component more than is asked for, since the last converges slowest.
  constexpr int kMultiple = BasisGrid::kColumnMultiple;
  Work work{{std::ssize(set.table.rows), set.box_pixels, set.pixel_angstrom,
             (options.dims() + 1 + kMultiple) / kMultiple * kMultiple}};
  const std::vector<int64_t> all = particles::AllRows(set.table);
  work.plan.uncropped_box_pixels = set.uncropped_box_pixels;
  work.plan.repeats_images = particles::DistinctRows(set.table).size() < all.size();
  work.plan.labels = particles::ProvenanceLabels(set.table, all);
  for (const std::string& mask : {options.mask(), options.focus_mask()}) {
    if (!mask.empty()) THAW_RETURN_IF_ERROR(MaskFor(inputs, mask, work.plan).status());
  }
  std::mt19937_64 random(options.seed());
  for (int half = 0; half <= kJunkShard; ++half) {
    std::vector<int64_t> rows = all;
    std::erase_if(rows, [&](int64_t row) {
      return half != (is_junk && is_junk(row) ? kJunkShard : set.table.rows[row].half);
    });
    if (half != kJunkShard && std::ssize(rows) < kLeastPerHalf) {
      return io::BadInput(set.file, "half set ", half + 1, " has ", rows.size(),
                          " particles, and thaw subspace needs ", kLeastPerHalf, " in each");
    }
    const int64_t largest = std::max(kRowsPerShard, std::ssize(rows) / kMostShardsPerHalf + 1);
    for (particles::Batch& shard : particles::Shards(set, rows, largest)) {
      work.plan.shard_halves.push_back(half);
      work.plan.shard_sizes.push_back(shard.size());
      work.shards.push_back(std::move(shard));
    }
    if (half == kJunkShard) break;
    work.subsets[half] = particles::MakeBatch(set, particles::Draw(rows, kSubsetPerHalf, random));
  }
  return work;
}

absl::StatusOr<Start> ChooseStart(const SubspaceOptions& options, const Inputs& inputs,
                                  const Plan& plan, const Reconstruction& consensus) {
  Start start;
  Setting& setting = start.setting;
  // The user knows best where the focus is, even if the mean is too faint there for its own mask.
  const std::string& given = options.focus_mask().empty() ? options.mask() : options.focus_mask();
  THAW_ASSIGN_OR_RETURN(setting.mask,
                        given.empty() ? SolventMask(consensus.map) : MaskFor(inputs, given, plan));
  if (ShareOfBox(setting.mask) < kLeastMaskShare) {
    setting.mask = SphereMask(consensus.map.size, consensus.map.voxel_angstrom);
  }

  // The plain filter passes about `density · band³` independent numbers.
  const double density = 4 * kPi / 3 * ShareOfBox(setting.mask);
  const double fitted =
      std::reduce(plan.shard_sizes.begin(), plan.shard_sizes.begin() + plan.fitted_shards(), 0.0);
  const double wanted = std::max(kFreedomPerColumn * plan.columns, std::min(fitted / 80, 2000.0));
  const int reach = std::min(plan.box_pixels, kLargestFrame) / 2 - 2;
  const int search_reach = std::min(reach, kLargestSearchFrame / 2 - 2);
  setting.plain_band = std::min<double>(std::cbrt(wanted / density), search_reach);
  const double freedom = density * std::pow(setting.plain_band, 3);
  setting.threshold =
      std::clamp(kChanceMargin * std::sqrt((plan.columns - 1) / freedom), kSignalCorrelation, 0.95);

  const int size = SizeForBand(std::min<double>(1.5 * setting.plain_band, search_reach));
  start.frame = {plan.box_pixels, plan.pixel_angstrom, size};
  setting.widest =
      std::max(size, SizeForBand(std::min<double>(1.3 * ResolutionShell(consensus.fsc), reach)));
  return start;
}

int NextSize(const Setting& setting, const Fit& fit, bool first_pass) {
  const Frame& frame = fit.halves[0].frame;
  // The search may have missed finer detail that all the particles will show.
  const bool widen = fit.signal_band >= frame.band() - 1 || (first_pass && fit.signal_band > 0);
  return widen ? std::min(setting.widest, FastFftSize(1.3 * frame.size)) : frame.size;
}

}  // namespace thaw::subspace
