#include "worker/stages/subspace/screen.h"

#include <algorithm>
#include <cmath>

#include "proto/subspace.pb.h"
#include "worker/imaging/map_filters.h"
#include "worker/imaging/symmetry.h"
#include "worker/physics/orientation_prior.h"
#include "worker/stages/subspace/search.h"

namespace thaw::subspace {
namespace {

constexpr int kJunkRowsPerHalf = 3000;
// Particles times mates, in each half set.
constexpr int kExpandedRows = 12000, kRelaxingRows = 6000, kLeastRelaxingRows = 400;

absl::Status LearnJunk(const Frame& frame, const Volume& mean,
                       const std::array<particles::Batch, 2>& subsets, const TaskContext& context,
                       Screen& screen) {
  const ImageSampler sampler = SamplerFor(frame);
  std::array<Slices, 2> slices;
  for (int half = 0; half < 2; ++half) {
    const particles::Batch batch = Thinned(subsets[half], kJunkRowsPerHalf);
    THAW_RETURN_IF_ERROR(
        LoadSlices(context.inputs(), batch, 0, batch.size(), sampler, slices[half]));
  }
  THAW_ASSIGN_OR_RETURN(const Survey survey,
                        SurveyParticles(context, Thinned(subsets[0], kJunkRowsPerHalf), frame));
  screen.gauge = JunkGauge::For(frame, MeanColumn(mean, frame), survey, slices[0]);
  THAW_ASSIGN_OR_RETURN(Pass pass, Pass::Start(context.device(), screen.gauge.basis));
  std::vector<JunkEvidence> evidence;
  for (const Slices& some : slices) {
    THAW_ASSIGN_OR_RETURN(const auto more, MeasureJunk(screen.gauge, pass, some));
    evidence.insert(evidence.end(), more.begin(), more.end());
  }
  screen.junk = JunkModel::Learn(evidence);
  return absl::OkStatus();
}

absl::StatusOr<particles::Batch> WithoutJunk(const Screen& screen, const particles::Batch& batch,
                                             const TaskContext& context) {
  THAW_ASSIGN_OR_RETURN(const std::vector<Screened> verdicts,
                        ApplyScreen(screen, batch, false, context));
  particles::Batch kept = batch;
  kept.rows.clear();
  kept.row_numbers.clear();
  for (int i = 0; i < batch.size(); ++i) {
    if (!(verdicts[i].junk.probability <= 0.5F)) continue;
    kept.rows.push_back(batch.rows[i]);
    kept.row_numbers.push_back(batch.row_numbers[i]);
  }
  return kept;
}

absl::Status LearnMates(uint64_t seed, Start start, const Volume& mean,
                        std::array<particles::Batch, 2> subsets, const TaskContext& context,
                        Screen& screen) {
  THAW_ASSIGN_OR_RETURN(const std::vector<Rotation> mates, PointGroup(screen.symmetry));
  const int order = mates.size();
  std::array<particles::Batch, 2> expanded;
  for (int half = 0; half < 2; ++half) {
    THAW_ASSIGN_OR_RETURN(subsets[half], WithoutJunk(screen, subsets[half], context));
    expanded[half] = Expanded(Thinned(subsets[half], kExpandedRows / order), mates);
  }
  start.setting.widest = start.frame.size;
  THAW_ASSIGN_OR_RETURN(Fit fit, SearchSubsets(expanded, mean, BasisGrid::kColumnMultiple, seed,
                                               Outcome::kMerged, start, context));
  const int columns = 1 + std::ranges::count_if(fit.correlations, [&](double correlation) {
                        return correlation >= start.setting.threshold;
                      });
  if (columns == 1) return absl::OkStatus();

  Basis& basis = fit.halves[0];
  THAW_ASSIGN_OR_RETURN(Pass pass, Pass::Start(context.device(), basis));
  std::vector<float> products;
  const auto take = [&](int, const Slices& slices) -> absl::Status {
    THAW_ASSIGN_OR_RETURN(const auto more, ProductsAtMates(pass, slices, mates, columns));
    products.insert(products.end(), more.begin(), more.end());
    return absl::OkStatus();
  };
  for (const particles::Batch& subset : subsets) {
    const auto batch = Thinned(subset, std::max(kLeastRelaxingRows, kRelaxingRows / order));
    THAW_RETURN_IF_ERROR(ForEachLoad(context, batch, SamplerFor(basis.frame), false, take));
  }
  if (auto learned = Relaxation::Learn(products, order, columns, basis.contrast_variance)) {
    screen.relaxation = *std::move(learned);
    screen.symmetric_basis = std::move(basis);
  }
  return absl::OkStatus();
}

}  // namespace

absl::StatusOr<Screen> LearnScreen(const SubspaceOptions& options, const Plan& plan,
                                   const Reconstruction& consensus, int sign,
                                   const std::array<particles::Batch, 2>& subsets,
                                   const TaskContext& context) {
  THAW_ASSIGN_OR_RETURN(Start start, ChooseStart(options, context.inputs(), plan, consensus));
  Volume mean = consensus.map;
  for (float& value : mean.values) value *= sign;
  Screen screen;
  THAW_RETURN_IF_ERROR(LearnJunk(start.frame, mean, subsets, context, screen));
  if (options.has_relax_symmetry()) {
    screen.symmetry = options.relax_symmetry();
  } else if (!plan.repeats_images && !options.has_focus_mask() && !options.has_mask()) {
    screen.symmetry = ApparentSymmetry(consensus.halves);
  }
  THAW_ASSIGN_OR_RETURN(const std::vector<Rotation> mates, PointGroup(screen.symmetry));
  if (mates.size() == 1) return screen;
  // The user's masks need not have the symmetry.
  THAW_ASSIGN_OR_RETURN(start, ChooseStart({}, context.inputs(), plan, consensus));
  THAW_RETURN_IF_ERROR(
      LearnMates(options.seed(), std::move(start), mean, subsets, context, screen));
  return screen;
}

absl::StatusOr<std::vector<Screened>> ApplyScreen(const Screen& screen,
                                                  const particles::Batch& batch, bool show_progress,
                                                  const TaskContext& context) {
  std::vector<Screened> verdicts(batch.size());
  const Basis& basis = screen.symmetric_basis;
  THAW_ASSIGN_OR_RETURN(Pass pass, Pass::Start(context.device(), screen.gauge.basis));
  const auto judge = [&](int first, const Slices& slices) -> absl::Status {
    THAW_ASSIGN_OR_RETURN(const auto evidence, MeasureJunk(screen.gauge, pass, slices));
#pragma omp parallel for
    for (int i = 0; i < slices.size(); ++i)
      verdicts[first + i].junk = screen.junk.Judge(evidence[i]);
    return absl::OkStatus();
  };
  THAW_RETURN_IF_ERROR(ForEachLoad(context, batch, SamplerFor(screen.gauge.basis.frame),
                                   show_progress && basis.columns.empty(), judge));
  if (basis.columns.empty()) return verdicts;

  THAW_ASSIGN_OR_RETURN(const std::vector<Rotation> mates, PointGroup(screen.symmetry));
  THAW_ASSIGN_OR_RETURN(Pass symmetric, Pass::Start(context.device(), basis));
  const auto turn = [&](int first, const Slices& slices) -> absl::Status {
    THAW_ASSIGN_OR_RETURN(const std::vector<float> products,
                          ProductsAtMates(symmetric, slices, mates, screen.relaxation.columns()));
    const size_t record = products.size() / slices.size();
#pragma omp parallel for
    for (int i = 0; i < slices.size(); ++i)
      verdicts[first + i].mate =
          screen.relaxation.BestMate(std::span(products).subspan(i * record));
    return absl::OkStatus();
  };
  THAW_RETURN_IF_ERROR(ForEachLoad(context, batch, SamplerFor(basis.frame), show_progress, turn));
  return verdicts;
}

absl::Status TurnPoses(const Screening& screening, io::ParticleTable& table) {
  THAW_ASSIGN_OR_RETURN(const std::vector<Rotation> mates, PointGroup(screening.symmetry));
  if (table.rows.size() != screening.rows.size())
    return io::BadInput(table.star.name(), "has changed since the job began");
  // The commonest mate keeps its pose, and so the molecule its frame.
  std::vector<int64_t> counts(mates.size());
  for (size_t row = 0; row < table.rows.size(); ++row)
    counts[screening.rows[row].mate] += table.Keeps(row) && !screening.IsDropped(row);
  const int commonest = std::ranges::max_element(counts) - counts.begin();
  const Rotation back = Transposed(mates[commonest]);
  for (size_t row = 0; row < table.rows.size(); ++row) {
    const int mate = screening.rows[row].mate;
    if (table.Keeps(row) && mate != commonest)
      table.rows[row].pose = AtMate(table.rows[row].pose, mates[mate] * back);
  }
  return absl::OkStatus();
}

}  // namespace thaw::subspace
