#include "worker/compute/basis_slicer.h"

#include <optional>

#include "worker/compute/cpu/slabs.h"

#undef HWY_TARGET_INCLUDE
#define HWY_TARGET_INCLUDE "worker/compute/cpu/basis_slicer.cc"
#include "hwy/foreach_target.h"
#include "hwy/highway.h"
#include "worker/compute/cpu/slabs-inl.h"

HWY_BEFORE_NAMESPACE();
namespace thaw::cpu::HWY_NAMESPACE {

constexpr int kBlock = BasisGrid::kColumnMultiple;
constexpr int kFloatsPerCacheLine = 16;

// Signs for the floats of a voxel: to leave it as it is, and to conjugate it.
struct Conjugations {
  explicit Conjugations(int columns) {
    for (int i = 0; i < 2 * columns; ++i) {
      signs[0][i] = 1;
      signs[1][i] = i < columns ? 1 : -1;
    }
  }

  float signs[2][2 * BasisGrid::kMostColumns];
};

HWY_INLINE void PrefetchStencil(const float* first, int64_t row, int64_t plane, int floats) {
  for (int i = 0; i < 2 * floats; i += kFloatsPerCacheLine) {
    __builtin_prefetch(first + i);
    __builtin_prefetch(first + row + i);
    __builtin_prefetch(first + plane + i);
    __builtin_prefetch(first + plane + row + i);
  }
}

// Fills Q and y, each with two rows for a frequency.
void CutBasis(const BasisGrid& basis, const SliceFrequencies& frequencies, const float* whitening,
              const SliceSample* image, const Rotation& rotation, Stencils& stencils, float* q,
              float* y) {
  const Floats d;
  const int count = frequencies.size();
  const int64_t floats = 2 * basis.columns;
  const int64_t row = basis.grid.side() * floats;
  const int64_t plane = basis.grid.plane() * floats;
  const int64_t rows[4] = {0, row, plane, plane + row};
  const float* values = basis.values.data();
  const Conjugations conjugations(basis.columns);
  LocateSamples(basis.grid, rotation, frequencies.x.data(), frequencies.y.data(), count, stencils);
  for (int i = 0; i < count; ++i) {
    const int ahead = std::min(i + Stencils::kLookAhead, count - 1);
    PrefetchStencil(values + stencils.first[ahead] * floats, row, plane, floats);
    const float* first = values + stencils.first[i] * floats;
    const float* signs = conjugations.signs[stencils.sign[i] < 0];
    const Vector factor = Splat(whitening[i] * image[i].transfer);
    for (int lane = 0; lane < floats; lane += kWidth) {
      Vector near = Splat(0);
      Vector far = Splat(0);
      THAW_UNROLL
      for (int r = 0; r < 4; ++r) {
        const Vector weight = Splat(stencils.row[r][i]);
        near = hn::MulAdd(hn::LoadU(d, first + rows[r] + lane), weight, near);
        far = hn::MulAdd(hn::LoadU(d, first + rows[r] + floats + lane), weight, far);
      }
      const Vector value = hn::MulAdd(far - near, Splat(stencils.fraction_x[i]), near);
      hn::StoreU(value * factor * hn::LoadU(d, signs + lane), d, q + i * floats + lane);
    }
    y[2 * i] = whitening[i] * image[i].real;
    y[2 * i + 1] = whitening[i] * image[i].imaginary;
  }
}

void MultiplySlices(int rows, int columns, const float* q, const float* y, float* products) {
  const Eights d;
  for (int column = 0; column < columns; column += kEightWidth) {
    for (int block = 0; block <= column; block += kBlock) {
      Eight sums[kBlock + 1];
      THAW_UNROLL
      for (Eight& sum : sums) sum = hn::Zero(d);
      for (int r = 0; r < rows; ++r) {
        const float* row = q + r * columns;
        const Eight values = hn::LoadU(d, row + column);
        THAW_UNROLL
        for (int j = 0; j < kBlock; ++j) {
          sums[j] = hn::MulAdd(values, hn::Set(d, row[block + j]), sums[j]);
        }
        sums[kBlock] = hn::MulAdd(values, hn::Set(d, y[r]), sums[kBlock]);
      }
      THAW_UNROLL
      for (int j = 0; j < kBlock; ++j) {
        hn::StoreU(sums[j], d, products + (block + j) * columns + column);
      }
      hn::StoreU(sums[kBlock], d, products + columns * columns + column);
    }
  }
  for (int i = 0; i < columns; ++i) {
    for (int j = 0; j < i; ++j) products[i * columns + j] = products[j * columns + i];
  }
}

// With g = y·vᵀ − Q·T, a row's expected misfit is y² − Q·(y·v + g).
void FormGradient(int samples, int columns, const float* whitening, const SliceSample* image,
                  const float* q, const float* y, const float* moments, float* gradient,
                  std::pair<float, float>* misfits) {
  constexpr int kRun = 4;  // Samples at a time, to keep the multipliers busy.
  const Eights d;
  for (int first = 0; first < samples; first += kRun) {
    const float* own_q = q + 2 * first * columns;
    const float* own_y = y + 2 * first;
    Eight explained[kRun];
    THAW_UNROLL
    for (Eight& sum : explained) sum = hn::Zero(d);
    for (int column = 0; column < columns; column += kEightWidth) {
      const Eight mean = hn::LoadU(d, moments + columns * columns + column);
      Eight g[2 * kRun];
      THAW_UNROLL
      for (int r = 0; r < 2 * kRun; ++r) g[r] = mean * hn::Set(d, own_y[r]);
      for (int j = 0; j < columns; ++j) {
        const Eight moment = hn::LoadU(d, moments + j * columns + column);
        THAW_UNROLL
        for (int r = 0; r < 2 * kRun; ++r) {
          g[r] = hn::NegMulAdd(moment, hn::Set(d, own_q[r * columns + j]), g[r]);
        }
      }
      THAW_UNROLL
      for (int r = 0; r < 2 * kRun; ++r) {
        const int sample = first + r / 2;
        explained[r / 2] =
            hn::MulAdd(hn::LoadU(d, own_q + r * columns + column),
                       hn::MulAdd(mean, hn::Set(d, own_y[r]), g[r]), explained[r / 2]);
        hn::StoreU(g[r] * hn::Set(d, whitening[sample] * image[sample].transfer), d,
                   gradient + (2 * first + r) * columns + column);
      }
    }
    THAW_UNROLL
    for (int i = 0; i < kRun; ++i) {
      const float weight = image[first + i].transfer * image[first + i].transfer;
      const float power = own_y[2 * i] * own_y[2 * i] + own_y[2 * i + 1] * own_y[2 * i + 1];
      misfits[first + i] = {weight * (power - hn::GetLane(hn::SumOfLanes(d, explained[i]))),
                            weight};
    }
  }
}

void ScatterIntoSlab(const SliceFrequencies& frequencies, std::span<const Rotation> rotations,
                     const float* slices, const Slab& slab, BasisGrid& sums) {
  const Floats d;
  const int64_t floats = 2 * sums.columns;
  const int64_t row = sums.grid.side() * floats;
  const int64_t plane = sums.grid.plane() * floats;
  const Conjugations conjugations(sums.columns);
  float* values = sums.values.data();
  Stencils stencils(frequencies);
  AlignedVector<float> discarded(row + 2 * floats);
  for (const Rotation& rotation : rotations) {
    LocateInSlab(sums.grid, frequencies, rotation, slab, stencils);
    for (int i = 0, count = stencils.count; i < count; ++i) {
      const int ahead = std::min(i + Stencils::kLookAhead, count - 1);
      __builtin_prefetch(slices + stencils.sample[ahead] * floats);
      PrefetchStencil(values + stencils.first[ahead] * floats, row, plane, floats);
      float* first = values + stencils.first[i] * floats;
      float* lower = stencils.plane[i] >= slab.first ? first : discarded.data();
      float* upper = stencils.plane[i] + 1 < slab.end ? first + plane : discarded.data();
      float* const rows[4] = {lower, lower + row, upper, upper + row};
      const float* signs = conjugations.signs[stencils.sign[i] < 0];
      for (int lane = 0; lane < floats; lane += kWidth) {
        const Vector value =
            hn::LoadU(d, slices + stencils.sample[i] * floats + lane) * hn::LoadU(d, signs + lane);
        const Vector far = value * Splat(stencils.fraction_x[i]);
        const Vector near = value - far;
        THAW_UNROLL
        for (int r = 0; r < 4; ++r) {
          const Vector weight = Splat(stencils.row[r][i]);
          float* to = rows[r] + lane;
          hn::StoreU(hn::MulAdd(near, weight, hn::LoadU(d, to)), d, to);
          hn::StoreU(hn::MulAdd(far, weight, hn::LoadU(d, to + floats)), d, to + floats);
        }
      }
    }
    slices += frequencies.size() * floats;
  }
}

}  // namespace thaw::cpu::HWY_NAMESPACE
HWY_AFTER_NAMESPACE();

#if HWY_ONCE
namespace thaw::cpu {
namespace {

constexpr int kFloatsPerRound = 1 << 21;  // Of gradients that wait in cache to be scattered.

HWY_EXPORT(CutBasis);
HWY_EXPORT(MultiplySlices);
HWY_EXPORT(FormGradient);
HWY_EXPORT(ScatterIntoSlab);

class CpuBasisSlicer : public BasisSlicer {
 public:
  CpuBasisSlicer(SliceFrequencies frequencies, std::span<const float> whitening, BasisGrid basis)
      : frequencies_(std::move(frequencies)),
        whitening_(whitening.begin(), whitening.end()),
        basis_(std::move(basis)),
        samples_(frequencies_.size()),
        slice_floats_(samples_ * 2 * basis_.columns) {}

  absl::Status Correlate(std::span<const SliceSample> images, std::span<const Rotation> rotations,
                         std::span<float> products) override {
    const std::vector<int> order = ByView(rotations);
#pragma omp parallel
    {
      Scratch scratch(*this);
#pragma omp for schedule(dynamic, 32)
      for (const int i : order) {
        Multiply(&images[i * samples_], rotations[i], scratch, &products[i * basis_.record_size()]);
      }
    }
    return absl::OkStatus();
  }

  absl::Status AddResiduals(std::span<const SliceSample> images,
                            std::span<const Rotation> rotations, Respond respond) override {
    const std::vector<int> order = ByView(rotations);
    const int round =
        std::max<int64_t>(kFloatsPerRound / slice_floats_, 16 * omp_get_max_threads());
    gradients_.resize(round * slice_floats_);
    misfits_.resize(round * samples_);
    std::vector<Rotation> own_rotations(round);
    Residuals& sums = residuals();
    const std::vector<Slab> slabs = CutIntoSlabs(basis_.grid, 1, 1);
#pragma omp parallel
    {
      Scratch scratch(*this);
      std::vector<float> products(basis_.record_size());
      std::vector<float> moments(products.size());
      for (int first = 0; first < std::ssize(order); first += round) {
        const int count = std::min<int>(round, order.size() - first);
#pragma omp for schedule(guided, 2)
        for (int i = 0; i < count; ++i) {
          const int number = order[first + i];
          const SliceSample* image = &images[number * samples_];
          own_rotations[i] = rotations[number];
          Multiply(image, rotations[number], scratch, products.data());
          respond(number, products, moments);
          HWY_DYNAMIC_DISPATCH(FormGradient)
          (samples_, basis_.columns, whitening_.data(), image, scratch.q.data(), scratch.y.data(),
           moments.data(), &gradients_[i * slice_floats_], &misfits_[i * samples_]);
        }
#pragma omp for schedule(dynamic)
        for (size_t piece = 0; piece <= slabs.size(); ++piece) {
          if (piece == slabs.size()) {
            AddMisfits(count, sums);
          } else {
            HWY_DYNAMIC_DISPATCH(ScatterIntoSlab)
            (frequencies_, std::span(own_rotations).first(count), gradients_.data(), slabs[piece],
             sums.gradient);
          }
        }
      }
    }
    return absl::OkStatus();
  }

  absl::StatusOr<Residuals> TakeResiduals() override { return std::move(residuals()); }

 private:
  struct Scratch {
    explicit Scratch(const CpuBasisSlicer& slicer)
        : stencils(slicer.frequencies_), q(slicer.slice_floats_), y(2 * slicer.samples_) {}

    Stencils stencils;
    AlignedVector<float> q, y;
  };

  Residuals& residuals() {
    if (!residuals_) {
      residuals_ = {BasisGrid(basis_.grid, basis_.columns), std::vector<double>(samples_),
                    std::vector<double>(samples_)};
    }
    return *residuals_;
  }

  void Multiply(const SliceSample* image, const Rotation& rotation, Scratch& scratch,
                float* products) const {
    HWY_DYNAMIC_DISPATCH(CutBasis)
    (basis_, frequencies_, whitening_.data(), image, rotation, scratch.stencils, scratch.q.data(),
     scratch.y.data());
    HWY_DYNAMIC_DISPATCH(MultiplySlices)
    (2 * samples_, basis_.columns, scratch.q.data(), scratch.y.data(), products);
  }

  void AddMisfits(int count, Residuals& sums) const {
    for (int image = 0; image < count; ++image) {
      for (int i = 0; i < samples_; ++i) {
        sums.misfit[i] += misfits_[image * samples_ + i].first;
        sums.weight[i] += misfits_[image * samples_ + i].second;
      }
    }
  }

  SliceFrequencies frequencies_;
  std::vector<float> whitening_;
  BasisGrid basis_;
  int64_t samples_;
  int64_t slice_floats_;
  // Of the images of one round.
  AlignedVector<float> gradients_;
  std::vector<std::pair<float, float>> misfits_;  // Weighted, and their weights.
  std::optional<Residuals> residuals_;
};

class CpuBasisSlicing : public BasisSlicing {
 public:
  absl::StatusOr<std::unique_ptr<BasisSlicer>> Start(const SliceFrequencies& frequencies,
                                                     std::span<const float> whitening,
                                                     BasisGrid basis) const override {
    return std::make_unique<CpuBasisSlicer>(frequencies, whitening, std::move(basis));
  }
};

}  // namespace
}  // namespace thaw::cpu

const thaw::BasisSlicing& thaw::BasisSlicing::OnCpu() {
  static const cpu::CpuBasisSlicing family;
  return family;
}
#endif
