#pragma once

// The threads of a block as a team: see search/team.h.

#include <cfloat>

#include "worker/compute/cuda/kernel.h"
#include "worker/compute/cuda/search_scoring.cuh"
#include "worker/compute/search/team.h"

namespace thaw::cuda::pose_search {

// One image's first level, as WeighFirstLevel left it. Each array is [group], with this step
// between groups, and then as in FirstScores.
struct FirstLevel {
  const float* log_mass;
  const Lanes* log_row_mass;
  const float* row_peak;  // The largest log-likelihood of each orientation.
  int64_t orientations_per_group;
};

class Team : public search::Assignment {
 public:
  __device__ Team(const search::Assignment& assignment, const GridView* grids,
                  const ImageView& image, const FirstLevel& first_level)
      : Assignment(assignment), grids_(grids), image_(image), first_level_(first_level) {}

  template <class Body>
  __device__ void ForEach(int count, const Body& body) {
    __syncthreads();
#pragma unroll 1
    for (int i = threadIdx.x; i < count; i += blockDim.x) body(i);
    __syncthreads();
  }

  template <class Body>
  __device__ void Once(const Body& body) {
    ForEach(1, [&](int) { body(); });
  }

  template <class T, class Term, class Combine>
  __device__ T Reduce(int count, T total, const Term& term, const Combine& combine) {
    ForEach(count, [&](int i) { total = combine(total, term(i)); });
    return BlockReduce(total, combine);
  }

  // Each thread counts what its item adds, and then writes it after what the others add.
  template <class Generate>
  __device__ bool Append(search::Poses& poses, int count, const Generate& generate) {
    __syncthreads();
    search::Counts end = poses.size;
    for (int first = 0; first < count; first += blockDim.x) {
      const int i = first + threadIdx.x;
      search::Counts start;
#pragma unroll 1
      for (int pass = 0; pass < 2; ++pass) {
        search::PoseWriter writer(poses, start, pass == 0 ? search::Counts() : space.capacity);
        if (i < count) generate(i, writer);
        if (pass == 0) start = Place(writer.end(), end);
      }
      if (!end.Within(space.capacity)) break;
    }
    const bool fits = end.Within(space.capacity);
    Once([&] {
      if (fits) poses.size = end;
    });
    return fits;
  }

  // By rank, since the lists are short.
  __device__ void Sort(const search::Wish* from, int count, search::Wish* to) {
    ForEach(count, [&](int i) {
      const search::Wish wish = from[i];
      int rank = 0;
      for (int j = 0; j < count; ++j) rank += j < i ? !(wish < from[j]) : from[j] < wish;
      to[rank] = wish;
    });
  }

  __device__ int Increment(int& counter) { return atomicAdd(&counter, 1); }
  __device__ void Or(uint64_t& bits, uint64_t more) {
    atomicOr(reinterpret_cast<unsigned long long*>(&bits), more);
  }

  THAW_STEP LogSum SumLanes(std::span<const Lanes> values) {
    const int lane = threadIdx.x % kLanes;
    const auto over_rows = [&](float total, const auto& term, const auto& combine) {
      ForEach(values.size() * kLanes,
              [&](int i) { total = combine(total, term(values[i / kLanes][lane])); });
      return ReduceEachLane(total, combine);
    };
    LogSum sum;
    sum.largest = over_rows(-FLT_MAX, [](float value) { return value; }, Larger());
    const float largest = sum.largest[lane];
    sum.total = over_rows(0, [&](float value) { return __expf(value - largest); }, Plus());
#pragma unroll 1
    for (int i = 0; i < kLanes; ++i) sum.total[i] = sum.largest[i] + logf(sum.total[i]);
    return sum;
  }

  __device__ void Shares(std::span<const Lanes> values, float reference, Lanes* shares) {
    ForEach(values.size() * kLanes, [&](int i) {
      shares[i / kLanes][i % kLanes] = Share(values[i / kLanes][i % kLanes] - reference);
    });
  }

  __device__ void LargestShares(std::span<const Lanes> values, const Lanes& reference,
                                float* shares) {
    ForEach(values.size(), [&](int row) {
      float largest = -FLT_MAX;
      for (int lane = 0; lane < kLanes; ++lane) {
        largest = fmaxf(largest, values[row][lane] - reference[lane]);
      }
      shares[row] = Share(largest);
    });
  }

  __device__ search::FirstScores ScoreFirstLevel(int group) {
    const int64_t start = group * first_level_.orientations_per_group;
    const int rows = space.first_rows();
    const float peak = Reduce(
        rows * kLanes, -FLT_MAX, [&](int i) { return first_level_.row_peak[start + i]; }, Larger());
    return {first_level_.log_mass + start * space.first_shifts.size(),
            kLanes,
            int64_t{rows} * kLanes,
            {first_level_.log_row_mass + start / kLanes, static_cast<size_t>(rows)},
            peak};
  }

  THAW_STEP float Score(search::Frontier& frontier, const search::Counts& from, int first_chunk) {
    const search::Counts size = frontier.poses.size;
    const auto clear = [&](Lanes* sums, int first, int end) {
      ForEach((end - first) * kLanes, [&](int i) { sums[first + i / kLanes][i % kLanes] = 0; });
    };
    if (first_chunk == 0) {
      clear(frontier.norm, from.orientations, size.orientations);
      clear(frontier.correlation, from.cells, size.cells);
    }
    const GridView* grids = grids_ + frontier.group->block * space.chunks();
    ForEach((size.views - from.views) * kWarp, [&](int i) {
      for (int chunk = first_chunk; chunk < frontier.chunks; ++chunk) {
        AddCorrelations(space, grids[chunk], image_, chunk, frontier, from.views + i / kWarp);
      }
    });
    const Weigher weigh(space, frontier);
    return Reduce((size.orientations - from.orientations) * kLanes, -FLT_MAX,
                  [&](int i) { return weigh(from.orientations + i / kLanes, i % kLanes); },
                  Larger());
  }

 private:
  // Exactly one for a leading cell.
  __device__ static float Share(float nats) { return nats >= 0 ? 1 : __expf(nats); }

  // Combines the values of the threads that have the same lane.
  template <class Combine>
  __device__ static Lanes ReduceEachLane(float value, const Combine& combine) {
    __shared__ float of_warp[kWarp][kLanes];
    value = combine(value, __shfl_xor_sync(kWholeWarp, value, kLanes));
    if (threadIdx.x % kWarp < kLanes) of_warp[threadIdx.x / kWarp][threadIdx.x % kLanes] = value;
    __syncthreads();
    Lanes totals;
#pragma unroll 1
    for (int lane = 0; lane < kLanes; ++lane) {
      totals[lane] = of_warp[0][lane];
      for (unsigned warp = 1; warp < blockDim.x / kWarp; ++warp) {
        totals[lane] = combine(totals[lane], of_warp[warp][lane]);
      }
    }
    return totals;
  }

  // Returns where this thread's share starts, and moves `end` past the whole block's.
  THAW_STEP static search::Counts Place(const search::Counts& own, search::Counts& end) {
    __shared__ int of_warp[kWarp][3];
    int counts[3] = {own.views, own.orientations, own.cells};
    const int lane = threadIdx.x % kWarp;
    for (int& count : counts) {
      for (int distance = 1; distance < kWarp; distance *= 2) {
        const int before = __shfl_up_sync(kWholeWarp, count, distance);
        if (lane >= distance) count += before;
      }
    }
    __syncthreads();  // The last call's readers are done.
    if (lane == kWarp - 1) {
      for (int i = 0; i < 3; ++i) of_warp[threadIdx.x / kWarp][i] = counts[i];
    }
    __syncthreads();
    search::Counts start{counts[0] - own.views, counts[1] - own.orientations,
                         counts[2] - own.cells};
    for (unsigned warp = 0; warp < blockDim.x / kWarp; ++warp) {
      if (warp == threadIdx.x / kWarp) start = start + end;
      end = end + search::Counts{of_warp[warp][0], of_warp[warp][1], of_warp[warp][2]};
    }
    return start;
  }

  const GridView* grids_;  // [block][chunk]
  ImageView image_;
  FirstLevel first_level_;
};

}  // namespace thaw::cuda::pose_search
