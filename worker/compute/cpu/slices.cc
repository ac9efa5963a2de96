#include "worker/compute/cpu/slices.h"

#include <cmath>

#undef HWY_TARGET_INCLUDE
#define HWY_TARGET_INCLUDE "worker/compute/cpu/slices.cc"
#include "hwy/foreach_target.h"
#include "hwy/highway.h"
#include "worker/compute/cpu/trilinear-inl.h"

HWY_BEFORE_NAMESPACE();
namespace thaw::cpu::HWY_NAMESPACE {
namespace {

// One chunk of the image, turned.
struct TurnedChunk {
  alignas(64) std::array<float, kChunk> kx, ky, real, imaginary, weight;
};

void Turn(const FilteredImage& image, const Frequencies& frequencies, int chunk, float cos_psi,
          float sin_psi, TurnedChunk& turned) {
  const Floats d;
  const int start = chunk * kChunk;
  PackedChunk corner;
  alignas(64) float spline[8][kChunk];  // Four weights along x, then four along y.
  alignas(64) float signs[kChunk];
  for (int i = 0; i < kChunk; i += kWidth) {
    const Vector u = hn::LoadU(d, &frequencies.x[start + i]);
    const Vector v = hn::LoadU(d, &frequencies.y[start + i]);
    const Vector kx = hn::MulAdd(u, Splat(cos_psi), v * Splat(sin_psi));
    const Vector ky = hn::NegMulAdd(u, Splat(sin_psi), v * Splat(cos_psi));
    const Vector sign = hn::CopySignToAbs(Splat(1), kx);
    hn::StoreU(kx, d, &turned.kx[i]);
    hn::StoreU(ky, d, &turned.ky[i]);
    hn::StoreU(sign, d, &signs[i]);
    const auto split = [&](Vector frequency, int first, Vector scale) HWY_ATTR {
      const Vector position = frequency * sign * Splat(image.layout.period_angstrom);
      const Vector floor = hn::Floor(position);
      const Vector t = position - floor;
      hn::StoreU(Polynomial(t, 1.0F, -3.0F, 3.0F, -1.0F) * scale, d, &spline[first][i]);
      hn::StoreU(Polynomial(t, 4.0F, 0.0F, -6.0F, 3.0F) * scale, d, &spline[first + 1][i]);
      hn::StoreU(Polynomial(t, 1.0F, 3.0F, 3.0F, -3.0F) * scale, d, &spline[first + 2][i]);
      hn::StoreU(t * t * t * scale, d, &spline[first + 3][i]);
      return hn::NearestInt(floor);
    };
    const IntVector x = split(kx, 0, hn::LoadU(d, &frequencies.area[start + i]));
    const IntVector y = split(ky, 4, Splat(1.0F / 36));
    hn::StoreU(y * hn::Set(Ints(), image.layout.radius + 2) + x +
                   hn::Set(Ints(), image.layout.Index(-1, -1)),
               Ints(), &corner[i]);
  }

  // Four knots of a row fill as many lanes as sixteen models do.
  const hn::Full128<float> knot;
  alignas(64) float columns[kChunk][kLanes];
  const int row = 4 * (image.layout.radius + 2);
  for (int i = 0; i < kChunk; ++i) {
    const float* first = &image.knots[corner[i]].real;
    THAW_UNROLL
    for (int lane = 0; lane < kLanes; lane += kWidth) {
      Vector sum = hn::LoadU(d, first + lane) * Splat(spline[4][i]);
      THAW_UNROLL
      for (int y = 1; y < 4; ++y) {
        sum = hn::MulAdd(hn::LoadU(d, first + y * row + lane), Splat(spline[4 + y][i]), sum);
      }
      hn::StoreU(sum, d, &columns[i][lane]);
    }
  }
  alignas(64) float values[kChunk][4];
  for (int i = 0; i < kChunk; ++i) {
    auto sum = hn::LoadU(knot, columns[i]) * hn::Set(knot, spline[0][i]);
    THAW_UNROLL
    for (int x = 1; x < 4; ++x) {
      sum = hn::MulAdd(hn::LoadU(knot, &columns[i][4 * x]), hn::Set(knot, spline[x][i]), sum);
    }
    hn::StoreU(sum, knot, values[i]);
  }
  for (int i = 0; i < kChunk; i += kWidth) {
    Vector real, imaginary, weight, unused;
    hn::LoadInterleaved4(d, values[i], real, imaginary, weight, unused);
    hn::StoreU(real, d, &turned.real[i]);
    hn::StoreU(imaginary * hn::LoadU(d, &signs[i]), d, &turned.imaginary[i]);
    hn::StoreU(weight, d, &turned.weight[i]);
  }
  if (chunk == 0) turned.weight[0] -= image.mean_weight;
}

// The size of a count in the rounded image: the smallest for which no 32-bit sum over the chunk
// can overflow.
float ImageUnit(const TurnedChunk& turned) {
  const Floats d;
  Vector sum = hn::Zero(d);
  Vector largest = Splat(1e-30F);
  for (int i = 0; i < kChunk; i += kWidth) {
    const Vector re = hn::LoadU(d, &turned.real[i]);
    const Vector im = hn::LoadU(d, &turned.imaginary[i]);
    const Vector modulus = hn::Sqrt(hn::MulAdd(re, re, im * im));
    sum = sum + modulus;
    largest = hn::Max(largest, modulus);
  }
  constexpr float kLargestSum = 2.1e9F / (1.4143F * FourierGrid::kLargestValue);
  return std::max(SumOf(sum) / kLargestSum, MaxOf(largest) / 32700);
}

HWY_INLINE void ShiftAndRound(const TurnedChunk& turned, const Shift& shift, float counts_per_unit,
                              PackedChunk& packed) {
  const Floats d;
  THAW_UNROLL
  for (int i = 0; i < kChunk; i += kWidth) {
    const Vector re = hn::LoadU(d, &turned.real[i]) * Splat(counts_per_unit);
    const Vector im = hn::LoadU(d, &turned.imaginary[i]) * Splat(counts_per_unit);
    const auto [cos, sin] =
        CosSinOfTurns(hn::MulAdd(hn::LoadU(d, &turned.kx[i]), Splat(shift.x_angstrom),
                                 hn::LoadU(d, &turned.ky[i]) * Splat(shift.y_angstrom)));
    hn::StoreU(Pack(hn::NearestInt(hn::MulAdd(re, cos, im * sin)),
                    hn::NearestInt(hn::NegMulAdd(re, sin, im * cos))),
               Ints(), &packed[i]);
  }
}

// One chunk of one view: from the cache if it is there, or else cut from the grid. It is planned
// one view ahead, so that its memory can be fetched while the view before it is correlated.
class PlannedSlice {
 public:
  HWY_INLINE void Plan(const FourierGrid& grid, const Frequencies& frequencies, int chunk,
                       const Schedule& schedule, size_t index) {
    const Schedule::View& view = schedule.views[index];
    grid_ = &grid;
    cache_ = schedule.cache;
    key_ = view.cache_key;
    chunk_ = chunk;
    fetched_ = 0;
    cached_ = cache_ != nullptr ? cache_->Find(key_, chunk) : nullptr;
    if (cached_ != nullptr) return;
    Locate(grid, &frequencies.x[chunk * kChunk], &frequencies.y[chunk * kChunk], *view.rotation,
           stencils_);
  }

  // Starts to fetch the next few frequencies.
  HWY_INLINE void Prefetch(int count) {
    const int64_t row = grid_->radius + 1;
    const int64_t plane = row * (2 * grid_->radius + 1);
    const int end = std::min(fetched_ + count, kChunk);
    if (cached_ != nullptr) {
      for (int i = fetched_; i < end; ++i) __builtin_prefetch(&(*cached_)[i]);
    } else {
      for (int i = fetched_; i < end; ++i) {
        const Voxel* corner = &grid_->voxels[stencils_.corner[i]];
        THAW_UNROLL
        for (int j = 0; j < 8; ++j) {
          __builtin_prefetch(corner + j % 2 + j / 2 % 2 * row + j / 4 * plane, 0, 2);
        }
      }
    }
    fetched_ = end;
  }

  HWY_INLINE const Voxel* Get(SliceCache::Tile& scratch) const {
    if (cached_ != nullptr) return cached_->data();
    Interpolate(*grid_, stencils_, [&](int i, int lane, ShortVector value) HWY_ATTR {
      hn::StoreU(value, Shorts(), scratch[i].data() + 2 * lane);
    });
    if (cache_ != nullptr) cache_->Offer(key_, chunk_, scratch);
    return scratch.data();
  }

 private:
  const FourierGrid* grid_ = nullptr;
  SliceCache* cache_ = nullptr;
  int key_ = 0;
  int chunk_ = 0;
  int fetched_ = kChunk;
  const SliceCache::Tile* cached_ = nullptr;
  Stencils stencils_;
};

struct Rounded {
  AlignedVector<PackedChunk> images;  // Per variant.
  std::vector<float> units;           // Per turn.
};

template <int Count>
HWY_INLINE void CorrelateCells(const Voxel* slice, const Lanes& grid_unit, const Rounded& rounded,
                               const Schedule::Cell* cells, Lanes* correlation) {
  const Floats d;
  const int32_t* image[Count];
  THAW_UNROLL
  for (int c = 0; c < Count; ++c) {
    image[c] = rounded.images[cells[c].variant].data();
    __builtin_prefetch(&correlation[cells[c].cell]);
    THAW_UNROLL
    for (int i = 16; i < kChunk; i += 16) __builtin_prefetch(image[c] + i);
  }
  for (int lane = 0; lane < kLanes; lane += kWidth) {
    PairSums sums[Count];
    // GCC copies every sum twice per pass of this loop, so a pass takes several frequencies.
    for (int first = 0; first < kChunk; first += 8) {
      THAW_UNROLL
      for (int i = 0; i < 8; ++i) {
        const ShortVector value = LoadPairs(slice[first + i], lane);
        THAW_UNROLL
        for (int c = 0; c < Count; ++c) sums[c].Add(value, Broadcast(image[c][first + i]));
      }
    }
    THAW_UNROLL
    for (int c = 0; c < Count; ++c) {
      const Vector unit = hn::LoadU(d, &grid_unit[lane]) * Splat(rounded.units[cells[c].turn]);
      float* total = &correlation[cells[c].cell][lane];
      hn::StoreU(hn::MulAdd(sums[c].Total(), unit, hn::LoadU(d, total)), d, total);
    }
  }
}

// Takes the cells as many at a time as the registers hold.
template <int Count = 8, class Between>
HWY_INLINE void CorrelateAll(const Voxel* slice, const Lanes& grid_unit, const Rounded& rounded,
                             std::span<const Schedule::Cell> cells, Lanes* correlation,
                             const Between& between) {
  for (; cells.size() >= Count; cells = cells.subspan(Count)) {
    between();
    CorrelateCells<Count>(slice, grid_unit, rounded, cells.data(), correlation);
  }
  if constexpr (Count > 1) {
    CorrelateAll<Count / 2>(slice, grid_unit, rounded, cells, correlation, between);
  }
}

HWY_INLINE void Square(const Voxel* slice, Lanes* power) {
#pragma GCC unroll 4
  for (int i = 0; i < kChunk; ++i) {
    THAW_UNROLL
    for (int lane = 0; lane < kLanes; lane += kWidth) {
      PairSums square;
      square.Add(LoadPairs(slice[i], lane), LoadPairs(slice[i], lane));
      hn::StoreU(square.Total(), Floats(), &power[i][lane]);
    }
  }
}

HWY_INLINE void AddNorm(const Lanes* power, const float* weight, const Lanes& grid_unit,
                        Lanes& norm) {
  const Floats d;
  for (int lane = 0; lane < kLanes; lane += kWidth) {
    Vector sums[4] = {hn::Zero(d), hn::Zero(d), hn::Zero(d), hn::Zero(d)};
    for (int i = 0; i < kChunk; i += 4) {
      THAW_UNROLL
      for (int j = 0; j < 4; ++j) {
        sums[j] = hn::MulAdd(hn::LoadU(d, &power[i + j][lane]), Splat(weight[i + j]), sums[j]);
      }
    }
    const Vector unit = hn::LoadU(d, &grid_unit[lane]);
    const Vector sum = (sums[0] + sums[1]) + (sums[2] + sums[3]);
    hn::StoreU(hn::MulAdd(sum * unit, unit, hn::LoadU(d, &norm[lane])), d, &norm[lane]);
  }
}

}  // namespace

void AddCorrelations(const FourierGrid& grid, const Frequencies& frequencies,
                     const FilteredImage& image, const Schedule& schedule, int chunk,
                     search::Frontier& frontier) {
  thread_local AlignedVector<TurnedChunk> turned;
  thread_local Rounded rounded;
  turned.resize(std::max(turned.size(), schedule.turns.size()));
  rounded.images.resize(std::max<size_t>(rounded.images.size(), schedule.variant_shifts.size()));
  rounded.units.resize(schedule.turns.size());
  for (size_t t = 0, variant = 0; t < schedule.turns.size(); ++t) {
    const Schedule::Turn& turn = schedule.turns[t];
    Turn(image, frequencies, chunk, turn.cos, turn.sin, turned[t]);
    rounded.units[t] = ImageUnit(turned[t]);
    for (; variant < turn.variants_end; ++variant) {
      ShiftAndRound(turned[t], schedule.variant_shifts[variant], 1 / rounded.units[t],
                    rounded.images[variant]);
    }
  }

  PlannedSlice planned[2];
  SliceCache::Tile scratch;
  alignas(64) Lanes power[kChunk];
  planned[0].Plan(grid, frequencies, chunk, schedule, 0);
  for (size_t v = 0; v < schedule.views.size(); ++v) {
    const Schedule::View& view = schedule.views[v];
    PlannedSlice& next = planned[(v + 1) % 2];
    const bool last = v + 1 == schedule.views.size();
    if (!last) next.Plan(grid, frequencies, chunk, schedule, v + 1);
    const int steps = 1 + view.norms.size() / 2 + view.cells.size() / 8;
    const auto prefetch = [&]() HWY_ATTR {
      if (!last) next.Prefetch(kChunk / steps + 1);
    };

    const Voxel* slice = planned[v % 2].Get(scratch);
    prefetch();
    Square(slice, power);
    for (const Schedule::Norm& norm : view.norms) {
      prefetch();
      AddNorm(power, turned[norm.turn].weight.data(), grid.unit, frontier.norm[norm.orientation]);
    }
    CorrelateAll(slice, grid.unit, rounded, view.cells, frontier.correlation, prefetch);
  }
}

void SampleImage(const FilteredImage& image, const Frequencies& frequencies,
                 ImageSamples& samples) {
  TurnedChunk turned;
  for (int chunk = 0; chunk < frequencies.chunks(); ++chunk) {
    Turn(image, frequencies, chunk, 1, 0, turned);
    samples.real.insert(samples.real.end(), turned.real.begin(), turned.real.end());
    samples.imaginary.insert(samples.imaginary.end(), turned.imaginary.begin(),
                             turned.imaginary.end());
    samples.weight.insert(samples.weight.end(), turned.weight.begin(), turned.weight.end());
  }
}

void CutSlice(const FourierGrid& grid, const float* kx, const float* ky, const Rotation& rotation,
              Lanes* real, Lanes* imaginary) {
  const Floats d;
  Stencils stencils;
  Locate(grid, kx, ky, rotation, stencils);
  Interpolate(grid, stencils, [&](int i, int lane, ShortVector value) HWY_ATTR {
    const IntVector pairs = hn::BitCast(Ints(), value);
    const Vector unit = hn::LoadU(d, &grid.unit[lane]);
    hn::StoreU(hn::ConvertTo(d, hn::ShiftRight<16>(hn::ShiftLeft<16>(pairs))) * unit, d,
               &real[i][lane]);
    hn::StoreU(hn::ConvertTo(d, hn::ShiftRight<16>(pairs)) * unit, d, &imaginary[i][lane]);
  });
}

}  // namespace thaw::cpu::HWY_NAMESPACE
HWY_AFTER_NAMESPACE();

#if HWY_ONCE
namespace thaw::cpu {

HWY_EXPORT(AddCorrelations);
HWY_EXPORT(SampleImage);
HWY_EXPORT(CutSlice);

void AddCorrelations(const FourierGrid& grid, const Frequencies& frequencies,
                     const FilteredImage& image, const Schedule& schedule, int chunk,
                     search::Frontier& frontier) {
  HWY_DYNAMIC_DISPATCH(AddCorrelations)(grid, frequencies, image, schedule, chunk, frontier);
}

ImageSamples SampleImage(const FilteredImage& image, const Frequencies& frequencies) {
  ImageSamples samples;
  HWY_DYNAMIC_DISPATCH(SampleImage)(image, frequencies, samples);
  return samples;
}

void CutSlice(const FourierGrid& grid, const Frequencies& frequencies, int chunk,
              const Rotation& rotation, std::span<Lanes, kChunk> real,
              std::span<Lanes, kChunk> imaginary) {
  HWY_DYNAMIC_DISPATCH(CutSlice)
  (grid, &frequencies.x[chunk * kChunk], &frequencies.y[chunk * kChunk], rotation, real.data(),
   imaginary.data());
}

}  // namespace thaw::cpu
#endif
