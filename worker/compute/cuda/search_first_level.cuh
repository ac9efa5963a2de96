#pragma once

// The exhaustive first level, for a batch of images. Where the CPU sums harmonics, this turns each
// view's coefficients to every in-plane angle, so that all the correlations are one matrix product.

#include <cfloat>

#include "worker/compute/cuda/search_scoring.cuh"
#include "worker/compute/search/plan.h"

namespace thaw::cuda::pose_search {

// A HarmonicBank.
struct BankView {
  int points, rings, coefficients, turns, shifts;
  int orientations;  // [view block][turn][view]
  int pitch;         // Of a list of coefficients, in complex numbers.
  const int* harmonic_of_coefficient;
  const int* ring_of_point;
  const Lanes *templates, *ring_power, *log_weight;
  const float2* ramps;
  const float *projection, *shift_log_weight;
};

// A thread to each orientation and coefficient. Conjugated, so that a real dot product with an
// image's coefficients is the real part of the complex one.
static __global__ void TurnTemplates(BankView bank, float2* turned) {
  const int64_t index = ThreadIndex();
  const int orientation = index / bank.pitch;
  const int coefficient = index % bank.pitch;
  if (orientation >= bank.orientations) return;
  turned[index] = make_float2(0, 0);
  if (coefficient >= bank.coefficients) return;
  const int row = orientation / kLanes;
  const Lanes* value = bank.templates + 2 * (row / bank.turns * bank.coefficients + coefficient);
  const int half_steps = bank.harmonic_of_coefficient[coefficient] * (2 * (row % bank.turns) + 1);
  float2 wave;
  sincospif(static_cast<float>(half_steps % (2 * bank.turns)) / bank.turns, &wave.y, &wave.x);
  const float2 product =
      Times(make_float2(value[0][orientation % kLanes], value[1][orientation % kLanes]), wave);
  turned[index] = make_float2(product.x, -product.y);
}

// A block to an image. `values` and `weights` are [image][point of the whole lattice].
static __global__ void ShiftImages(BankView bank, const float2* values, const float* weights,
                                   int all_points, float2* shifted, float* ring_weights) {
  const int64_t image = blockIdx.x;
  for (int i = threadIdx.x; i < bank.shifts * bank.points; i += blockDim.x) {
    shifted[image * bank.shifts * bank.points + i] =
        Times(bank.ramps[i], values[image * all_points + i % bank.points]);
  }
  for (int ring = threadIdx.x; ring < bank.rings; ring += blockDim.x) {
    float sum = 0;
    for (int point = 0; point < bank.points; ++point) {
      if (bank.ring_of_point[point] == ring) sum += weights[image * all_points + point];
    }
    ring_weights[image * bank.rings + ring] = sum;
  }
}

// A thread to each orientation of image blockIdx.y. Turns `cells`, which is
// [image][shift][orientation], from correlations into masses.
static __global__ void WeighFirstLevel(const search::Space* space, BankView bank,
                                       const float* ring_weights, float* cells, float* log_row_mass,
                                       float* row_peak) {
  const int orientation = ThreadIndex();
  if (orientation >= bank.orientations) return;
  const int64_t image = blockIdx.y;
  const int block = orientation / kLanes / bank.turns;
  const int lane = orientation % kLanes;
  float norm = 0;
  for (int ring = 0; ring < bank.rings; ++ring) {
    norm +=
        bank.ring_power[block * bank.rings + ring][lane] * ring_weights[image * bank.rings + ring];
  }
  const ContrastIntegral integral(*space, norm);
  const float log_weight = bank.log_weight[block][lane];
  float peak = -HUGE_VALF, largest = -FLT_MAX, sum = 0;
  for (int shift = 0; shift < bank.shifts; ++shift) {
    float& cell = cells[(image * bank.shifts + shift) * bank.orientations + orientation];
    const float likelihood = integral(cell);
    const float log_mass = likelihood + log_weight + bank.shift_log_weight[shift];
    cell = log_mass;
    peak = fmaxf(peak, likelihood);
    const float ratio = __expf(-fabsf(log_mass - largest));
    sum = log_mass > largest ? sum * ratio + 1 : sum + ratio;
    largest = fmaxf(largest, log_mass);
  }
  log_row_mass[image * bank.orientations + orientation] = largest + logf(fmaxf(sum, 1));
  row_peak[image * bank.orientations + orientation] = peak;
}

class FirstLevelScorer {
 public:
  // What a batch needs. The last three are [group][image]….
  struct Buffers {
    Buffer<float2> shifted, coefficients;
    Buffer<float> ring_weights, log_mass, log_row_mass, row_peak;
  };

  // upload(table) returns a span of the GPU's copy.
  FirstLevelScorer(Stream& stream, std::span<const search::HarmonicBank> banks,
                   const auto& upload) {
    for (const search::HarmonicBank& bank : banks) {
      const int count = bank.coefficient_count();
      // Tensor cores want rows of a multiple of eight floats.
      const int pitch = count / 4 * 4 + 4;
      const int points = bank.ring_of_point.size();
      std::vector<float> projection(2 * points * 2 * pitch);
      for (int row = 0; row < 2 * points; ++row) {
        std::copy_n(bank.projection.data() + row * 2 * count, 2 * count,
                    &projection[row * 2 * pitch]);
      }
      std::vector<int> harmonics;
      for (size_t n = 0; n < bank.harmonic_end.size(); ++n)
        harmonics.resize(bank.harmonic_end[n], n);
      banks_.push_back({points, bank.rings(), count, bank.turns,
                        static_cast<int>(bank.shift_log_weight.size()),
                        bank.view_blocks() * bank.turns * kLanes, pitch, upload(harmonics).data(),
                        upload(bank.ring_of_point).data(), upload(bank.coefficients).data(),
                        upload(bank.ring_power).data(), upload(bank.log_weight).data(),
                        reinterpret_cast<const float2*>(upload(bank.ramps).data()),
                        upload(projection).data(), upload(bank.shift_log_weight).data()});
      widest_pitch_ = std::max(widest_pitch_, pitch);
    }
    if (!banks_.empty()) turned_ = stream.Allocate<float2>(orientations() * widest_pitch_);
  }

  int64_t orientations() const { return banks_.empty() ? 0 : banks_.front().orientations; }

  // See ImageFilter::Size.
  void Size(Buffers& buffers, const auto& allocate) const {
    if (banks_.empty()) return;
    const BankView& bank = banks_.front();
    allocate(buffers.shifted, bank.shifts * bank.points);
    allocate(buffers.coefficients, bank.shifts * widest_pitch_);
    allocate(buffers.ring_weights, bank.rings);
    allocate(buffers.log_mass, banks_.size() * orientations() * bank.shifts);
    allocate(buffers.log_row_mass, banks_.size() * orientations());
    allocate(buffers.row_peak, banks_.size() * orientations());
  }

  void Score(Stream& stream, const search::Space* space, const float2* values, const float* weights,
             int all_points, int count, const Buffers& buffers) const {
    if (banks_.empty()) return;
    // The banks share their points and shifts.
    stream.Launch(ShiftImages, {dim3(count), dim3(256)}, banks_.front(), values, weights,
                  all_points, buffers.shifted.data(), buffers.ring_weights.data());
    const auto floats = [](const Buffer<float2>& buffer) {
      return reinterpret_cast<float*>(buffer.data());
    };
    for (size_t group = 0; group < banks_.size(); ++group) {
      const BankView& bank = banks_[group];
      const int64_t start = group * count * orientations();
      float* cells = buffers.log_mass.data() + start * bank.shifts;
      stream.Multiply({count * bank.shifts, 2 * bank.pitch, 2 * bank.points},
                      floats(buffers.shifted), bank.projection, floats(buffers.coefficients));
      stream.Launch(TurnTemplates, Cover(orientations() * bank.pitch), bank, turned_.data());
      stream.Multiply({.rows = count * bank.shifts,
                       .columns = bank.orientations,
                       .depth = 2 * bank.pitch,
                       .right_transposed = true},
                      floats(buffers.coefficients), floats(turned_), cells);
      stream.Launch(WeighFirstLevel, {dim3(BlocksFor(bank.orientations, 256), count), dim3(256)},
                    space, bank, buffers.ring_weights.data(), cells,
                    buffers.log_row_mass.data() + start, buffers.row_peak.data() + start);
    }
  }

 private:
  std::vector<BankView> banks_;
  int widest_pitch_ = 0;
  Buffer<float2> turned_;  // One group's at a time, since hundreds would not fit.
};

}  // namespace thaw::cuda::pose_search
