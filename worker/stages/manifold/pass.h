#pragma once

// Particles of one half set against the maps of the other.

#include <memory>
#include <span>
#include <vector>

#include "worker/compute/basis_slicer.h"
#include "worker/stages/manifold/judge.h"
#include "worker/stages/manifold/setting.h"

namespace thaw::manifold {

struct Symmetry {
  std::vector<Rotation> imposed = {Rotation()}, relaxed = {Rotation()};
};
THAW_FIELDS(Symmetry, imposed, relaxed)

// What a pass found, but for its maps. With v = E[a φ], sums are over the particles that fit.
struct Tally {
  void Add(const Tally& other);

  double tried = 0, fitting = 0;
  double contrast = 0;                                       // Σ E[a]
  double free_contrast = 0, free_contrast2 = 0, error2 = 0;  // See Judge::Posterior.
  double misfit = 0, misfit2 = 0;
  std::vector<double> known, total;         // Σ v vᵀ and Σ E[a² φ φᵀ].
  std::vector<double> shares;               // By node.
  std::vector<double> noise, noise_weight;  // By shell; their ratio is the noise.
};
THAW_FIELDS(Tally, tried, fitting, contrast, free_contrast, free_contrast2, error2, misfit, misfit2,
            known, total, shares, noise, noise_weight)

struct Sums {
  void Add(const Sums& other);

  Tally tally;
  Maps gradient;                // Of the log likelihood.
  std::vector<float> coverage;  // By voxel: Σ a² ctf² / noise, for one insertion of each particle.
};
THAW_FIELDS(Sums, tally, gradient, coverage)

// For one thread, and uses all cores. Slices must be sampled up to the setting's band.
class Pass {
 public:
  // Whom Add takes: the embedded particles where they were seeded, or where the model has them; or
  // all that fit the model.
  enum Scope { kSeeds, kEmbedded, kAll };

  // The setting must outlive this. A particle's mate, and whether it counts as junk, are drawn by
  // `key` and its row.
  static absl::StatusOr<Pass> Start(const Device& device, const Setting& setting,
                                    const Symmetry& symmetry, const Model& model, const Maps& maps,
                                    uint64_t key);

  // `seeds` goes with the slices, and may be empty for kAll.
  absl::Status Add(const Slices& slices, std::span<const int64_t> rows, std::span<const Seed> seeds,
                   Scope scope);
  absl::StatusOr<Sums> Finish();

  absl::StatusOr<std::vector<Placement>> Place(const Slices& slices, std::span<const int64_t> rows);

 private:
  struct Verdict;

  Pass(const Setting& setting, Symmetry symmetry, const Model& model, uint64_t key);

  // By mate, then particle.
  absl::StatusOr<std::vector<float>> Products(const Slices& slices, int mates);
  void Decide(const Slices& slices, int index, int64_t row, std::span<const float> products,
              const Seed* seed, Verdict& verdict) const;
  absl::Status Insert(const Slices& slices, std::span<const int> mates,
                      std::span<const float> moments);

  const Setting& setting_;
  Symmetry symmetry_;
  Judge judge_;
  Lattice lattice_;
  uint64_t key_;
  SliceFrequencies frequencies_;
  std::vector<float> whitening_;
  std::vector<float> misfit_weights_;  // They give the mean whitened power within the view band.
  double misfit_terms_ = 0;
  std::unique_ptr<BasisSlicer> slicer_;
  Tally tally_;
};

}  // namespace thaw::manifold
