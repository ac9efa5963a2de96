#include "worker/stages/likelihood/scorer.h"

#include <atomic>
#include <cmath>
#include <utility>

#include "proto/status_macros.h"
#include "worker/compute/parallel.h"
#include "worker/imaging/spectrum.h"
#include "worker/stages/likelihood/particle_search.h"

namespace thaw::likelihood {
namespace {

// Some of the models, ready to be searched.
struct Tile {
  std::vector<ModelBlock> blocks;
  std::optional<SearchSpace> space;
};

class CpuScorer : public Scorer {
 public:
  CpuScorer(Settings settings, Calibration calibration, Models models, Survey survey,
            double memory_bytes)
      : settings_(std::move(settings)),
        calibration_(std::move(calibration)),
        models_(std::move(models)),
        survey_(std::move(survey)),
        fft_(settings_.box_pixels),
        tiles_(PlanTiles(survey_, Band(), memory_bytes)) {}

  // Models that all fit in memory are transformed once; others, tile by tile for every batch.
  absl::Status KeepIfOneTile() {
    if (tiles_.size() > 1) return absl::OkStatus();
    THAW_ASSIGN_OR_RETURN(resident_, BuildTile(tiles_.front()));
    return absl::OkStatus();
  }

  absl::StatusOr<std::vector<ParticleScore>> Score(
      std::span<const Particle> particles, const ProgressCallback& progress) const override {
    std::vector<ParticleScore> scores(particles.size(),
                                      {std::vector<double>(models_.names.size(), NAN)});
    std::atomic<int64_t> done = 0;
    for (const std::vector<int>& listed : tiles_) {
      std::shared_ptr<const Tile> tile = resident_;
      if (!tile) {
        THAW_ASSIGN_OR_RETURN(tile, BuildTile(listed));
      }
      THAW_RETURN_IF_ERROR(ParallelFor(particles.size(), [&](int index) {
        ScoreOne(*tile->space, listed.front(), particles[index], scores[index]);
        const double share = static_cast<double>(++done) / (particles.size() * tiles_.size());
        return progress(share) ? absl::OkStatus() : absl::CancelledError("cancelled");
      }));
    }
    return scores;
  }

  std::vector<float> Render(const Particle& particle, const ParticleScore& score) const override {
    HalfSpectrum spectrum(settings_.box_pixels);
    const auto lattice =
        FrequencyLattice::Square(settings_.box_pixels * settings_.pixel_angstrom, Band());
    const auto paint = [&](const ModelBlock& block, int lane) {
      const std::vector<std::complex<float>> values =
          Project(block, lane, lattice, score.pose,
                  WithDefocusChange(particle.ctf, score.defocus_change_angstrom));
      for (size_t i = 1; i < values.size(); ++i) {
        const auto [x, y] = lattice.points[i];
        SetValue(spectrum, x, y, values[i] * static_cast<float>(calibration_.contrast_sign));
      }
    };
    if (resident_) {
      for (const ModelBlock& block : resident_->blocks) {
        const int lane = score.best_model - block.first_model;
        if (lane >= 0 && lane < block.model_count) paint(block, lane);
      }
    } else if (const absl::StatusOr<std::vector<ModelBlock>> blocks = BuildBlocks(
                   settings_, models_, survey_, std::span(&score.best_model, 1), Band());
               blocks.ok()) {
      paint(blocks->front(), 0);
    }
    return fft_.Inverse(std::move(spectrum));
  }

 private:
  double Band() const { return 1 / calibration_.band_limit_angstrom; }

  absl::StatusOr<std::shared_ptr<const Tile>> BuildTile(std::span<const int> listed) const {
    auto tile = std::make_shared<Tile>();
    THAW_ASSIGN_OR_RETURN(tile->blocks, BuildBlocks(settings_, models_, survey_, listed, Band()));
    const double grid_bytes = tile->blocks.size() * Projector::Bytes(survey_.ExtentFor(Band()));
    THAW_ASSIGN_OR_RETURN(
        tile->space, SearchSpace::Create(settings_, calibration_, survey_, tile->blocks,
                                         std::max(0.0, settings_.template_bytes - grid_bytes)));
    return tile;
  }

  void ScoreOne(const SearchSpace& space, int first_model, const Particle& particle,
                ParticleScore& score) const {
    const std::optional<HalfSpectrum> spectrum =
        PrepareSpectrum(settings_, calibration_.contrast_sign, fft_, particle);
    if (!spectrum) return;
    const ParticleIntegral integral = IntegrateParticle(space, *spectrum, particle, nullptr);
    const std::vector<double>& logs = integral.poses.log_likelihood;
    std::copy(logs.begin(), logs.end(), score.log_likelihood.begin() + first_model);
    const Hypothesis& best = integral.poses.best;
    if (first_model > 0 && logs[best.model] <= score.log_likelihood[score.best_model]) return;

    score.best_model = first_model + best.model;
    score.pose = best.pose;
    if (settings_.local_sigma_degrees) {
      score.pose.origin_x_angstrom += particle.pose->origin_x_angstrom;
      score.pose.origin_y_angstrom += particle.pose->origin_y_angstrom;
    }
    score.signal_to_noise = best.SignalToNoise();
    score.defocus_change_angstrom = integral.defocus_change_angstrom;
  }

  Settings settings_;
  Calibration calibration_;
  Models models_;
  Survey survey_;
  ImageFft fft_;
  std::vector<std::vector<int>> tiles_;
  std::shared_ptr<const Tile> resident_;
};

}  // namespace

absl::StatusOr<std::unique_ptr<Scorer>> Scorer::Create(const Settings& settings,
                                                       const Calibration& calibration,
                                                       const Models& models) {
  THAW_ASSIGN_OR_RETURN(Survey survey, SurveyModels(settings, models));
  auto scorer = std::make_unique<CpuScorer>(settings, calibration, models, std::move(survey),
                                            settings.template_bytes);
  THAW_RETURN_IF_ERROR(scorer->KeepIfOneTile());
  return scorer;
}

}  // namespace thaw::likelihood
