#include "worker/stages/subspace/pass.h"

#include <algorithm>
#include <cmath>
#include <functional>

#include "worker/compute/parallel.h"
#include "worker/imaging/reconstruction.h"
#include "worker/physics/orientation_prior.h"
#include "worker/stages/subspace/posterior.h"

namespace thaw::subspace {
namespace {

SliceFrequencies FrequenciesOf(const Frame& frame) {
  return {frame.box_pixels, static_cast<double>(frame.band()), false};
}

// Twofold padding takes longer, and changes no result.
int PeriodFor(int size) { return size * 3 / 2; }

std::vector<Rotation> RotationsOf(const Slices& slices) {
  std::vector<Rotation> rotations(slices.size());
  for (int i = 0; i < slices.size(); ++i) rotations[i] = RotationOf(slices.entries[i].pose);
  return rotations;
}

template <typename T>
void AddTo(std::vector<T>& sums, const std::vector<T>& terms) {
  sums.resize(terms.size());
  std::ranges::transform(sums, terms, sums.begin(), std::plus());
}

}  // namespace

void PassSums::Add(const PassSums& other) {
  particles += other.particles;
  contrast += other.contrast;
  contrast_uncertainty += other.contrast_uncertainty;
  AddTo(moments, other.moments);
  AddTo(misfit, other.misfit);
  AddTo(misfit_weight, other.misfit_weight);
  gradient.resize(other.gradient.size());
  for (size_t j = 0; j < gradient.size(); ++j) AddTo(gradient[j], other.gradient[j]);
}

particles::Batch Thinned(const particles::Batch& batch, int count) {
  particles::Batch thinned = batch;
  count = std::min(count, batch.size());
  for (int64_t i = 0; i < count; ++i) {
    thinned.rows[i] = batch.rows[i * batch.size() / count];
    thinned.row_numbers[i] = batch.row_numbers[i * batch.size() / count];
  }
  thinned.rows.resize(count);
  thinned.row_numbers.resize(count);
  return thinned;
}

ImageSampler SamplerFor(const Frame& frame) {
  return {FrequenciesOf(frame), frame.pixel_angstrom, ImageSampler::Scale::kUnitNoise};
}

absl::Status ForEachLoad(const TaskContext& context, const particles::Batch& batch,
                         const ImageSampler& sampler, bool show_progress,
                         absl::FunctionRef<absl::Status(int, const Slices&)> take) {
  // The more there are at once, the more alike their neighbours' views, and the cache gains.
  constexpr int kSamplesPerLoad = 1 << 24;  // 256 MB.
  const int per_load = kSamplesPerLoad / sampler.frequencies().size();
  Slices slices;
  for (int begin = 0; begin < batch.size(); begin += slices.size()) {
    const int end = std::min(batch.size(), begin + per_load);
    THAW_RETURN_IF_ERROR(LoadSlices(context.inputs(), batch, begin, end, sampler, slices));
    THAW_RETURN_IF_ERROR(take(begin, slices));
    if (!context.Progress(show_progress ? end : 0, show_progress ? batch.size() : 1)) {
      return absl::CancelledError("the job was cancelled");
    }
  }
  return absl::OkStatus();
}

Pass::Pass(const Basis& basis)
    : columns_(basis.columns.size()),
      contrast_variance_(basis.contrast_variance),
      frequencies_(FrequenciesOf(basis.frame)),
      fft_(VolumeFft::ForSlices(basis.frame.size, PeriodFor(basis.frame.size), basis.frame.band())),
      whitening_(frequencies_.size()) {
  // So that the real and imaginary parts each have unit variance.
  for (int i = 0; i < frequencies_.count; ++i) {
    whitening_[i] = std::sqrt(2 / basis.noise[SquareOf(frequencies_, i)]);
  }
  sums_.moments.resize(columns_ * columns_);
  sums_.misfit.resize(basis.noise.size());
  sums_.misfit_weight.resize(basis.noise.size());
}

absl::StatusOr<Pass> Pass::Start(const Device& device, const Basis& basis) {
  Pass pass(basis);
  const int columns = pass.columns_;
  BasisGrid grid(pass.fft_.grid(), columns);
  constexpr int kAtOnce = BasisGrid::kColumnMultiple;
  for (int first = 0; first < columns; first += kAtOnce) {
    std::array<VolumeSpectrum, kAtOnce> spectra;
    for (int j = 0; j < kAtOnce; ++j) spectra[j] = pass.fft_.Forward(basis.columns[first + j]);
#pragma omp parallel for schedule(dynamic)
    for (int z = 0; z <= grid.grid.radius; ++z) {
      ForEachVoxelInPlane(grid.grid, z, grid.grid.radius + 2, [&](int64_t index, int, int, int) {
        float* voxel = &grid.values[index * 2 * columns + first];
        for (int j = 0; j < kAtOnce; ++j) {
          voxel[j] = spectra[j][index].real();
          voxel[columns + j] = spectra[j][index].imag();
        }
      });
    }
  }
  THAW_ASSIGN_OR_RETURN(pass.slicer_, device.Get<BasisSlicing>().Start(
                                          pass.frequencies_, pass.whitening_, std::move(grid)));
  return pass;
}

absl::StatusOr<std::vector<float>> Pass::Products(const Slices& slices,
                                                  const std::optional<Rotation>& mate) {
  std::vector<Rotation> rotations = RotationsOf(slices);
  for (Rotation& rotation : rotations) rotation = mate ? rotation * *mate : rotation;
  std::vector<float> products(slices.size() * (columns_ + 1) * columns_);
  THAW_RETURN_IF_ERROR(slicer_->Correlate(slices.samples, rotations, products));
  return products;
}

absl::Status Pass::Add(const Slices& slices) {
  const int k = columns_;
  const int record = (k + 1) * k;
  std::vector<double> kept(slices.size() * (k + 1));  // v, then the variance of a.
  const auto respond = [&](int first, std::span<const float> products, std::span<float> moments) {
    const int count = products.size() / record;
    const auto solve = [&](int i) {
      const Posterior posterior(products.subspan(i * record, record), k, contrast_variance_, 1);
      float* own = &moments[i * record];
      for (int j = 0; j < k * k; ++j) own[j] = posterior.SecondMoment(j / k, j % k);
      std::copy_n(posterior.mean, k, own + k * k);
      double* end = std::copy_n(posterior.mean, k, &kept[(first + i) * (k + 1)]);
      *end = posterior.covariance[0][0];
    };
    if (count == 1) return solve(0);
#pragma omp parallel for
    for (int i = 0; i < count; ++i) solve(i);
  };
  THAW_RETURN_IF_ERROR(slicer_->AddResiduals(slices.samples, RotationsOf(slices), respond));

  for (int particle = 0; particle < slices.size(); ++particle) {
    if (slices.entries[particle].blank) continue;
    const double* v = &kept[particle * (k + 1)];
    sums_.particles += 1;
    sums_.contrast += v[0];
    sums_.contrast_uncertainty += v[k];
    for (int i = 0; i < k; ++i) {
      for (int j = 0; j < k; ++j) sums_.moments[i * k + j] += v[i] * v[j];
    }
  }
  return absl::OkStatus();
}

absl::StatusOr<PassSums> Pass::Finish() {
  THAW_ASSIGN_OR_RETURN(const Residuals residuals, slicer_->TakeResiduals());
  slicer_.reset();
  // Weighted by ctf², as the gradient is: noise that follows the CTF then leaves no bias in it.
  for (int i = 0; i < frequencies_.count; ++i) {
    const int square = SquareOf(frequencies_, i);
    sums_.misfit[square] += residuals.misfit[i] / (whitening_[i] * whitening_[i]);
    sums_.misfit_weight[square] += residuals.weight[i];
  }

  const SliceGrid& grid = fft_.grid();
  const float cells = std::pow(grid.padding, 3);
  constexpr int kAtOnce = BasisGrid::kColumnMultiple;
  for (int first = 0; first < columns_; first += kAtOnce) {
    std::array<VolumeSpectrum, kAtOnce> spectra;
    spectra.fill(VolumeSpectrum(grid.voxels()));
#pragma omp parallel for schedule(dynamic)
    for (int z = 0; z <= grid.radius; ++z) {
      // The inverse transform averages the central plane with its mirror image.
      const float scale = z == 0 ? 2 * cells : cells;
      ForEachVoxelInPlane(grid, z, grid.radius + 2, [&](int64_t index, int, int, int) {
        const float* voxel = &residuals.gradient.values[index * 2 * columns_ + first];
        for (int j = 0; j < kAtOnce; ++j) {
          spectra[j][index] = {scale * voxel[j], scale * voxel[columns_ + j]};
        }
      });
    }
    for (const VolumeSpectrum& spectrum : spectra) sums_.gradient.push_back(fft_.Inverse(spectrum));
  }
  return std::move(sums_);
}

absl::StatusOr<Survey> SurveyParticles(const TaskContext& context, const particles::Batch& batch,
                                       const Frame& widest, std::span<const float> weights) {
  const ImageSampler sampler = SamplerFor(widest);
  const SliceFrequencies& frequencies = sampler.frequencies();
  const SliceGrid grid{widest.size / 2 - 1, 1};
  THAW_ASSIGN_OR_RETURN(const auto projector,
                        context.device().Get<BackProjection>().Start(frequencies, grid, 1));
  std::vector<double> power(frequencies.count);
  const auto take = [&](int first, const Slices& slices) {
    std::vector<Insertion> insertions(slices.size());
    for (int i = 0; i < slices.size(); ++i) {
      insertions[i] = {.image = i,
                       .weight = weights.empty() ? 1 : weights[first + i],
                       .rotation = RotationOf(slices.entries[i].pose)};
      const SliceSample* image = &slices.samples[i * frequencies.size()];
      for (int j = 0; j < frequencies.count; ++j) {
        power[j] += image[j].real * image[j].real + image[j].imaginary * image[j].imaginary;
      }
    }
    return projector->Add(slices.samples, insertions);
  };
  THAW_RETURN_IF_ERROR(ForEachLoad(context, batch, sampler, false, take));

  THAW_ASSIGN_OR_RETURN(GridSums sums, projector->Take(0));
  CompleteCentralPlane(grid, sums);
  Survey survey{std::vector<float>(sums.size()),
                std::vector<float>(3 * grid.radius * grid.radius + 1)};
  for (size_t i = 0; i < sums.size(); ++i) survey.coverage[i] = sums[i].weight / batch.size();
  std::vector<int> counts(survey.power.size());
  for (int j = 0; j < frequencies.count; ++j) {
    survey.power[SquareOf(frequencies, j)] += power[j] / batch.size();
    ++counts[SquareOf(frequencies, j)];
  }
  // Frequencies that a filter has emptied must not count as free of noise.
  const float least = 1e-4F * widest.box_pixels * widest.box_pixels;
  for (size_t square = 1; square < counts.size(); ++square) {
    float& value = survey.power[square];
    value = counts[square] > 0 ? std::max(value / counts[square], least) : survey.power[square - 1];
  }
  survey.power[0] = survey.power[1];
  return survey;
}

}  // namespace thaw::subspace
