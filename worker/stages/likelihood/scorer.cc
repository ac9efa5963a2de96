#include "worker/stages/likelihood/scorer.h"

#include <algorithm>
#include <cmath>
#include <utility>

#include "proto/status_macros.h"
#include "worker/compute/cpu/image_filter.h"
#include "worker/compute/parallel.h"
#include "worker/compute/spectrum.h"
#include "worker/stages/likelihood/particle_search.h"
#include "worker/stages/likelihood/search_plan.h"

namespace thaw::likelihood {
namespace {

// Adds the models of one tile to a score. Returns whether the best so far is among them.
bool Record(const ParticleIntegral& integral, const Pose& prior, int first_model,
            ParticleScore& score) {
  if (integral.poses.is_blank()) return false;
  const std::vector<float>& logs = integral.poses.log_likelihood;
  std::ranges::copy(logs, score.log_likelihood.begin() + first_model);
  const search::Hypothesis& best = integral.poses.peak.best;
  if (first_model > 0 && logs[best.model] <= score.log_likelihood[score.best_model]) return false;

  const auto pose_of = [&](const search::Hypothesis& hypothesis) {
    Pose pose = hypothesis.pose;
    pose.origin_x_angstrom += prior.origin_x_angstrom;
    pose.origin_y_angstrom += prior.origin_y_angstrom;
    return pose;
  };
  score.best_model = first_model + best.model;
  score.pose = pose_of(best);
  score.draws.clear();
  for (const search::Hypothesis& draw : integral.poses.draws) {
    score.draws.push_back({first_model + draw.model, pose_of(draw)});
  }
  score.signal_to_noise = best.SignalToNoise();
  score.defocus_change_angstrom = integral.defocus_change_angstrom;
  return true;
}

const ModelBlock& BlockOf(std::span<const ModelBlock> blocks, int model) {
  return *std::ranges::find_if(blocks, [&](const ModelBlock& block) {
    return model < block.first_model + block.model_count;
  });
}

}  // namespace

struct Scorer::Tile {
  std::vector<ModelBlock> blocks;
  search::Plan plan;
  std::unique_ptr<const search::Searcher> searcher;
};

Scorer::Scorer(Settings settings, Calibration calibration, Models models, Survey survey,
               const Device& device)
    : settings_(std::move(settings)),
      calibration_(std::move(calibration)),
      models_(std::move(models)),
      survey_(std::move(survey)),
      device_(device),
      fft_(settings_.box_pixels),
      meter_(settings_, calibration_, survey_),
      tiles_(PlanTiles(survey_, Band(), settings_.template_bytes)) {}

absl::StatusOr<std::unique_ptr<Scorer>> Scorer::Create(const Settings& settings,
                                                       const Calibration& calibration,
                                                       const Models& models, const Device& device) {
  THAW_ASSIGN_OR_RETURN(Survey survey, SurveyModels(settings, models, calibration.fit));
  std::unique_ptr<Scorer> scorer(
      new Scorer(settings, calibration, models, std::move(survey), device));
  if (scorer->tiles_.size() == 1) {
    THAW_ASSIGN_OR_RETURN(scorer->resident_, scorer->BuildTile(scorer->tiles_.front()));
    std::ranges::fill(scorer->survey_.bodies, nullptr);
  }
  return scorer;
}

absl::StatusOr<std::shared_ptr<const Scorer::Tile>> Scorer::BuildTile(
    std::span<const int> listed) const {
  auto tile = std::make_shared<Tile>();
  THAW_ASSIGN_OR_RETURN(tile->blocks, BuildBlocks(settings_, models_, survey_, listed, Band()));
  const double grid_bytes = tile->blocks.size() * Projector::Bytes(survey_.ExtentFor(Band()));
  THAW_ASSIGN_OR_RETURN(tile->plan,
                        PlanSearch(settings_, calibration_, survey_, tile->blocks,
                                   std::max(0.0, settings_.template_bytes - grid_bytes)));
  THAW_ASSIGN_OR_RETURN(tile->searcher, device_.Get<PoseSearch>().Prepare(tile->plan));
  return tile;
}

absl::StatusOr<std::vector<ParticleScore>> Scorer::Score(std::span<const Particle> particles,
                                                         const ProgressCallback& progress) const {
  std::vector<search::Query> queries;
  queries.reserve(particles.size());
  for (const Particle& particle : particles) {
    queries.push_back(QueryFor(settings_, calibration_, particle));
  }
  std::vector<ParticleScore> scores(particles.size(),
                                    {std::vector<double>(models_.names.size(), NAN)});
  for (size_t index = 0; index < tiles_.size(); ++index) {
    std::shared_ptr<const Tile> tile = resident_;
    if (!tile) {
      THAW_ASSIGN_OR_RETURN(tile, BuildTile(tiles_[index]));
    }
    // How many rounds the defocus will take is not known, so each has a share of what is left.
    const double round_share = settings_.defocus ? 0.3 : 1;
    double left = 1;
    const auto integrate = [&](std::span<const search::Query> round) {
      const double start = 1 - std::exchange(left, left * (1 - round_share));
      return tile->searcher->Integrate(round, [&](int done) {
        return progress((index + std::lerp(start, 1 - left, 1.0 * done / round.size())) /
                        tiles_.size());
      });
    };
    THAW_ASSIGN_OR_RETURN(const std::vector<ParticleIntegral> integrals,
                          IntegrateParticles(settings_.defocus, queries, integrate));
    THAW_RETURN_IF_ERROR(ParallelFor(scores.size(), [&](int i) {
      if (Record(integrals[i], queries[i].prior, tiles_[index].front(), scores[i]) &&
          settings_.measure_misfit) {
        MeasureMisfit(*tile, queries[i], integrals[i], scores[i]);
      }
      return absl::OkStatus();
    }));
  }
  return scores;
}

void Scorer::MeasureMisfit(const Tile& tile, const search::Query& query,
                           const ParticleIntegral& integral, ParticleScore& score) const {
  const std::optional<HalfSpectrum> spectrum = cpu::PrepareSpectrum(
      fft_, query.image, calibration_.contrast_sign, {}, settings_.pixel_angstrom);
  if (!spectrum) return;
  const int model = integral.poses.peak.best.model;
  const ModelBlock& block = BlockOf(tile.blocks, model);
  score.misfit = meter_
                     .Measure(*spectrum, block, model - block.first_model, score.pose,
                              WithDefocusChange(query.ctf, score.defocus_change_angstrom))
                     .misfit;
}

std::vector<float> Scorer::Render(const Particle& particle, const ParticleScore& score) const {
  HalfSpectrum spectrum(settings_.box_pixels);
  const auto lattice =
      FrequencyLattice::Square(settings_.box_pixels * settings_.pixel_angstrom, Band());
  const Ctf ctf = WithDefocusChange(QueryFor(settings_, calibration_, particle).ctf,
                                    score.defocus_change_angstrom);
  const auto paint = [&](const ModelBlock& block, int lane) {
    std::vector<std::complex<float>> values = Project(block, lane, lattice, score.pose);
    ApplyCtf(ctf, lattice, values);
    for (size_t i = 1; i < values.size(); ++i) {
      const auto [x, y] = lattice.points[i];
      SetValue(spectrum, x, y, values[i] * static_cast<float>(calibration_.contrast_sign));
    }
  };
  if (resident_) {
    const ModelBlock& block = BlockOf(resident_->blocks, score.best_model);
    paint(block, score.best_model - block.first_model);
  } else if (const absl::StatusOr<std::vector<ModelBlock>> blocks =
                 BuildBlocks(settings_, models_, survey_, std::span(&score.best_model, 1), Band());
             blocks.ok()) {
    paint(blocks->front(), 0);
  }
  return fft_.Inverse(std::move(spectrum));
}

}  // namespace thaw::likelihood
