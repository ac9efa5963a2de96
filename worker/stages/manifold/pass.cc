#include "worker/stages/manifold/pass.h"

#include <algorithm>
#include <cmath>
#include <functional>

#include "worker/physics/orientation_prior.h"

namespace thaw::manifold {
namespace {

// The last column is this at every voxel, and its moment is −a² over it. Its gradient is then the
// coverage, by the very weights that the maps' gradients have.
constexpr float kProbe = 1e-3F;
constexpr int kParticlesPerTally = 128;
constexpr int kSamplesPerInsertion = 1 << 21;
constexpr int kMostImposedMates = 6;  // Of a larger group, each particle is inserted at so many.

template <typename Values>
void AddValues(Values& sums, const Values& terms) {
  sums.resize(std::max(sums.size(), terms.size()));
  std::ranges::transform(terms, sums, sums.begin(), std::plus());
}

// From 0 to 1, by SplitMix64's mixing.
double Chance(uint64_t key, int64_t row, int purpose) {
  uint64_t bits = key * 0xD1342543DE82EF95 + (4 * row + purpose + 1) * 0x9E3779B97F4A7C15;
  bits = (bits ^ bits >> 30) * 0xBF58476D1CE4E5B9;
  bits = (bits ^ bits >> 27) * 0x94D049BB133111EB;
  return (bits >> 11) * 0x1p-53;
}

}  // namespace

void Tally::Add(const Tally& other) {
  for (double Tally::* member :
       {&Tally::tried, &Tally::fitting, &Tally::contrast, &Tally::free_contrast,
        &Tally::free_contrast2, &Tally::error2, &Tally::misfit, &Tally::misfit2}) {
    this->*member += other.*member;
  }
  for (std::vector<double> Tally::* member :
       {&Tally::known, &Tally::total, &Tally::shares, &Tally::noise, &Tally::noise_weight}) {
    AddValues(this->*member, other.*member);
  }
}

void Sums::Add(const Sums& other) {
  tally.Add(other.tally);
  gradient.resize(other.gradient.size());
  for (size_t j = 0; j < gradient.size(); ++j) AddValues(gradient[j], other.gradient[j]);
  AddValues(coverage, other.coverage);
}

struct Pass::Verdict {
  Judge::Posterior posterior, other;
  const float* products = nullptr;
  int mate = 0;
  double misfit = 0;
};

Pass::Pass(const Setting& setting, Symmetry symmetry, const Model& model, uint64_t key)
    : setting_(setting),
      symmetry_(std::move(symmetry)),
      judge_(model),
      lattice_(model.lattice),
      key_(key),
      frequencies_(setting.box_pixels, setting.band, false),
      whitening_(frequencies_.size()),
      misfit_weights_(frequencies_.size()) {
  const std::vector<int> shells = ShellsOf(frequencies_);
  for (int k = 0; k < frequencies_.count; ++k) {
    // So that the real and imaginary parts each have unit variance.
    whitening_[k] = std::sqrt(2 / model.noise[shells[k]]);
    if (shells[k] > setting.view_band) continue;
    misfit_weights_[k] = whitening_[k] * whitening_[k];
    misfit_terms_ += 2;
  }
}

absl::StatusOr<Pass> Pass::Start(const Device& device, const Setting& setting,
                                 const Symmetry& symmetry, const Model& model, const Maps& maps,
                                 uint64_t key) {
  Pass pass(setting, symmetry, model, key);
  const int columns = model.lattice.columns();
  BasisGrid basis(setting.grid(), columns);
#pragma omp parallel for
  for (int64_t i = 0; i < basis.grid.voxels(); ++i) {
    float* voxel = &basis.values[i * 2 * columns];
    for (size_t j = 0; j < maps.size(); ++j) {
      voxel[j] = maps[j][i].real();
      voxel[columns + j] = maps[j][i].imag();
    }
    voxel[columns - 1] = kProbe;
  }
  THAW_ASSIGN_OR_RETURN(pass.slicer_, device.Get<BasisSlicing>().Start(
                                          pass.frequencies_, pass.whitening_, std::move(basis)));
  return pass;
}

absl::StatusOr<std::vector<float>> Pass::Products(const Slices& slices, int mates) {
  const int64_t each = int64_t{slices.size()} * lattice_.record_size();
  std::vector<float> products(mates * each);
  std::vector<Rotation> rotations(slices.size());
  for (int mate = 0; mate < mates && each > 0; ++mate) {
    for (int i = 0; i < slices.size(); ++i) {
      rotations[i] = RotationOf(slices.entries[i].pose) * symmetry_.relaxed[mate];
    }
    THAW_RETURN_IF_ERROR(slicer_->Correlate(slices.samples, rotations,
                                            std::span(products).subspan(mate * each, each)));
  }
  return products;
}

// The mate is drawn from its posterior, by Gumbel's trick. The likeliest would favour the noise.
void Pass::Decide(const Slices& slices, int index, int64_t row, std::span<const float> products,
                  const Seed* seed, Verdict& verdict) const {
  const int mates = products.size() / lattice_.record_size() / slices.size();
  double best = 0;
  for (int64_t mate = 0; mate < mates; ++mate) {
    const float* own = &products[(mate * slices.size() + index) * lattice_.record_size()];
    judge_.Weigh(own, seed, verdict.other);
    const double score =
        verdict.other.log_evidence - std::log(-std::log(Chance(key_ + (mate << 32), row, 0)));
    if (mate > 0 && !(score > best)) continue;
    best = score;
    std::swap(verdict.posterior, verdict.other);
    verdict.products = own;
    verdict.mate = mate;
  }
  const SliceSample* image = &slices.samples[int64_t{index} * frequencies_.size()];
  float power = 0;
#pragma omp simd reduction(+ : power)
  for (int k = 0; k < frequencies_.size(); ++k) {
    power += misfit_weights_[k] *
             (image[k].real * image[k].real + image[k].imaginary * image[k].imaginary);
  }
  const Judge::Posterior& posterior = verdict.posterior;
  verdict.misfit = (power - std::pow(posterior.free_contrast, 2) * posterior.power) / misfit_terms_;
}

absl::Status Pass::Add(const Slices& slices, std::span<const int64_t> rows,
                       std::span<const Seed> seeds, Scope scope) {
  THAW_ASSIGN_OR_RETURN(const std::vector<float> products,
                        Products(slices, scope == kSeeds ? 1 : symmetry_.relaxed.size()));
  std::vector<float> moments(int64_t{slices.size()} * lattice_.record_size());
  std::vector<int> mates(slices.size(), -1);
  const int maps = lattice_.maps(), columns = lattice_.columns(), nodes = lattice_.nodes();
  std::vector<Tally> tallies(slices.size() / kParticlesPerTally + 1,
                             {.known = std::vector<double>(maps * maps),
                              .total = std::vector<double>(maps * maps),
                              .shares = std::vector<double>(nodes)});
#pragma omp parallel for schedule(dynamic)
  for (int part = 0; part < std::ssize(tallies); ++part) {
    Tally& tally = tallies[part];
    Verdict verdict;
    const Judge::Posterior& posterior = verdict.posterior;
    const int end = std::min(slices.size(), (part + 1) * kParticlesPerTally);
    for (int i = part * kParticlesPerTally; i < end; ++i) {
      if (slices.entries[i].blank || (scope != kAll && !seeds[i].embedded())) continue;
      Decide(slices, i, rows[i], products, scope == kSeeds ? &seeds[i] : nullptr, verdict);
      ++tally.tried;
      if (scope == kAll &&
          Chance(key_, rows[i], 1) >= judge_.ChanceOfFit(posterior, verdict.misfit))
        continue;
      mates[i] = verdict.mate;
      float* own = &moments[int64_t{i} * lattice_.record_size()];
      judge_.Moments(posterior, own);
      const float* mean = own + columns * columns;
      for (int j = 0; j < maps; ++j) {
        for (int k = 0; k < maps; ++k) {
          tally.known[j * maps + k] += mean[j] * mean[k];
          tally.total[j * maps + k] += own[j * columns + k];
        }
      }
      for (int g = 0; g < nodes; ++g) tally.shares[g] += posterior.shares[g];
      tally.Add({.fitting = 1,
                 .contrast = mean[0],
                 .free_contrast = posterior.free_contrast,
                 .free_contrast2 = std::pow(posterior.free_contrast, 2),
                 .error2 = 1 / posterior.power,
                 .misfit = verdict.misfit,
                 .misfit2 = std::pow(verdict.misfit, 2)});
      own[columns * columns - 1] = -mean[0] * mean[0] / kProbe;
    }
  }
  for (const Tally& tally : tallies) tally_.Add(tally);
  return Insert(slices, mates, moments);
}

// A negative mate leaves the particle out.
absl::Status Pass::Insert(const Slices& slices, std::span<const int> mates,
                          std::span<const float> moments) {
  const int64_t each = frequencies_.size();
  const int order = symmetry_.imposed.size(), copies = std::min(order, kMostImposedMates);
  AlignedVector<SliceSample> images;
  for (int next = 0; next < slices.size();) {
    std::vector<int64_t> taken;
    for (; next < slices.size() && std::ssize(taken) * each < kSamplesPerInsertion; ++next) {
      if (mates[next] >= 0) taken.push_back(next);
    }
    images.resize(taken.size() * each);
    std::vector<Rotation> rotations(taken.size());
    const auto respond = [&](int first, std::span<const float> /*products*/, std::span<float> out) {
      for (size_t i = 0; i < out.size() / lattice_.record_size(); ++i) {
        std::copy_n(&moments[taken[first + i] * lattice_.record_size()], lattice_.record_size(),
                    &out[i * lattice_.record_size()]);
      }
    };
    for (int copy = 0; copy < copies && !taken.empty(); ++copy) {
#pragma omp parallel for
      for (size_t i = 0; i < taken.size(); ++i) {
        if (copy == 0) std::copy_n(&slices.samples[taken[i] * each], each, &images[i * each]);
        const Rotation pose = RotationOf(slices.entries[taken[i]].pose);
        rotations[i] = pose * symmetry_.relaxed[mates[taken[i]]] *
                       symmetry_.imposed[(taken[i] * copies + copy) % order];
      }
      THAW_RETURN_IF_ERROR(slicer_->AddResiduals(images, rotations, respond));
    }
  }
  return absl::OkStatus();
}

absl::StatusOr<Sums> Pass::Finish() {
  THAW_ASSIGN_OR_RETURN(const Residuals residuals, slicer_->TakeResiduals());
  const SliceGrid grid = setting_.grid();
  const int maps = lattice_.maps(), columns = lattice_.columns();
  Sums sums{tally_, Maps(maps, VolumeSpectrum(grid.voxels())), std::vector<float>(grid.voxels())};
  const float share = 1.0F / std::min<int>(symmetry_.imposed.size(), kMostImposedMates);
#pragma omp parallel for
  for (int64_t i = 0; i < grid.voxels(); ++i) {
    const auto add = [&](int64_t from, float conjugation) {
      const float* voxel = &residuals.gradient.values[from * 2 * columns];
      for (int j = 0; j < maps; ++j) {
        sums.gradient[j][i] += share * std::complex(voxel[j], conjugation * voxel[columns + j]);
      }
      sums.coverage[i] += share * voxel[columns - 1];
    };
    add(i, 1);
    if (i < grid.plane()) add(grid.plane() - 1 - i, -1);
  }
  const std::vector<int> shells = ShellsOf(frequencies_);
  sums.tally.noise_weight = sums.tally.noise = std::vector<double>(setting_.band + 1);
  for (int k = 0; k < frequencies_.count; ++k) {
    sums.tally.noise[shells[k]] += residuals.misfit[k] / (whitening_[k] * whitening_[k]);
    sums.tally.noise_weight[shells[k]] += residuals.weight[k];
  }
  return sums;
}

absl::StatusOr<std::vector<Placement>> Pass::Place(const Slices& slices,
                                                   std::span<const int64_t> rows) {
  THAW_ASSIGN_OR_RETURN(const std::vector<float> products,
                        Products(slices, symmetry_.relaxed.size()));
  std::vector<Placement> placements(slices.size());
  Verdict verdict;
#pragma omp parallel for schedule(dynamic, 64) firstprivate(verdict)
  for (int i = 0; i < slices.size(); ++i) {
    if (slices.entries[i].blank) continue;
    Decide(slices, i, rows[i], products, nullptr, verdict);
    placements[i] = judge_.Place(verdict.products, verdict.posterior);
    placements[i].fit = judge_.ChanceOfFit(verdict.posterior, verdict.misfit);
    placements[i].mate = verdict.mate;
  }
  return placements;
}

}  // namespace thaw::manifold
