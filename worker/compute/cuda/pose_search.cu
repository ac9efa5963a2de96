// The pose search on a GPU. A batch of images is filtered, and its first level scored, by
// whole-batch kernels and tensor-core products. Then each block takes one image after another
// through the rest of the search, so the host sees nothing between the pixels and the likelihoods.

#include <mutex>

#include "worker/compute/cuda/search_filter.cuh"
#include "worker/compute/cuda/search_first_level.cuh"
#include "worker/compute/cuda/search_team.cuh"
#include "worker/compute/pose_search.h"
#include "worker/compute/search/search.h"

namespace thaw::cuda::pose_search {
namespace {

// A slice takes 64 registers a thread, so these fill a multiprocessor.
constexpr int kTeamThreads = 512;
// Beyond these, a larger batch gains little and delays progress and cancelling.
constexpr int kLargestBatch = 1024;
constexpr int64_t kMostBatchBytes = 3e9;
constexpr int64_t kMostWorkspaceBytes = 8e9;

// Where the whole-batch kernels left their results.
struct BatchView {
  int count;
  const Request* requests;
  const ImageFacts* facts;
  const float4* knots;
  KnotLayout knot_layout;
  const float* weights;
  const float *log_mass, *log_row_mass, *row_peak;

  __device__ ImageView Image(int64_t image) const {
    return {knots + image * knot_layout.count(), knot_layout, facts[image].mean_weight};
  }
};

// A block to an image.
__global__ void SampleImages(const search::Space* space, BatchView batch, float2* values,
                             float* weights) {
  const int points = space->kx.size();
  for (int point = threadIdx.x; point < points; point += blockDim.x) {
    const float3 sample =
        SampleImage(*space, batch.Image(blockIdx.x), point, space->kx[point], space->ky[point]);
    values[int64_t{blockIdx.x} * points + point] = make_float2(sample.x, sample.y);
    weights[int64_t{blockIdx.x} * points + point] = sample.z;
  }
}

struct Workspaces {
  char* memory;  // A share for each block.
  size_t bytes_each;
  int* images_taken;
};

__global__ void __launch_bounds__(kTeamThreads)
    SearchImages(const search::Space* space, const GridView* grids, BatchView batch,
                 Workspaces workspaces, float* log_likelihoods, search::Peak* peaks,
                 search::Hypothesis* draws) {
  // As bytes, since a shared variable cannot have a constructor.
  __shared__ __align__(16) char work_bytes[sizeof(search::Workspace)];
  __shared__ int taken;
  auto& work = *reinterpret_cast<search::Workspace*>(work_bytes);
  const int64_t orientations = int64_t{space->first_rows()} * kLanes;
  if (threadIdx.x == 0)
    LayOut(*space, workspaces.memory + blockIdx.x * workspaces.bytes_each, work);
  while (true) {
    __syncthreads();
    if (threadIdx.x == 0) taken = atomicAdd(workspaces.images_taken, 1);
    __syncthreads();
    const int64_t image = taken;
    if (image >= batch.count) return;
    float* log_likelihood = log_likelihoods + image * space->model_count;
    const Request& request = batch.requests[image];
    const int64_t start = image * orientations;
    Team team({*space, work, request.brief, batch.weights + image * space->kx.size(),
               draws + image * search::kMostDraws},
              grids, batch.Image(image),
              {batch.log_mass + start * space->first_shifts.size(),
               reinterpret_cast<const Lanes*>(batch.log_row_mass + start), batch.row_peak + start,
               batch.count * orientations});
    if (batch.facts[image].blank) {
      team.ForEach(space->model_count, [&](int model) { log_likelihood[model] = NAN; });
      team.Once([&] { peaks[image] = {}; });
    } else {
      IntegratePoses(team, log_likelihood, peaks[image]);
    }
  }
}

// Keeps the GPU's copies of tables.
class Uploader {
 public:
  Uploader(Stream& stream, std::vector<Buffer<char>>& kept) : stream_(stream), kept_(kept) {}

  template <class Table>
  auto operator()(const Table& table) const {
    using Element = std::remove_cvref_t<decltype(*table.data())>;
    kept_.push_back(stream_.Upload(
        std::span(reinterpret_cast<const char*>(table.data()), table.size() * sizeof(Element))));
    return std::span(reinterpret_cast<const Element*>(kept_.back().data()), table.size());
  }

 private:
  Stream& stream_;
  std::vector<Buffer<char>>& kept_;
};

// [block][chunk]
std::vector<GridView> UploadGrids(const search::Plan& plan, const Uploader& upload) {
  std::vector<GridView> views;
  for (const std::span<const FourierGrid> grids : plan.grids) {
    const FourierGrid* last = nullptr;
    const int4* voxels = nullptr;
    for (int chunk = 0; chunk < plan.tables.chunks(); ++chunk) {
      const FourierGrid& grid = GridFor(grids, plan.tables.kx, plan.tables.ky, chunk);
      if (std::exchange(last, &grid) != &grid) {
        voxels = reinterpret_cast<const int4*>(upload(grid.voxels).data());
      }
      views.push_back({voxels, grid.Index(0, 0, 0), grid.period_angstrom, grid.radius, grid.unit});
    }
  }
  return views;
}

class GpuSearcher : public search::Searcher {
 public:
  GpuSearcher(Stream& stream, const search::Plan& plan)
      : gpu_(stream.gpu()),
        plan_(plan),
        filter_(stream, plan),
        first_level_(stream, plan.banks, Uploader(stream, tables_)) {
    const Uploader upload(stream, tables_);
    const search::Space space = Placed(plan.tables, upload);
    space_ = upload(std::span(&space, 1)).data();
    grids_ = upload(UploadGrids(plan, upload)).data();
    workspace_bytes_ =
        WorkspaceBytes(Placed(plan.tables, [](const auto& table) { return std::span(table); }));
  }

  absl::StatusOr<std::vector<search::Integral>> Integrate(
      std::span<const search::Query> queries,
      absl::FunctionRef<bool(int)> progress) const override {
    const std::lock_guard lock(mutex_);
    const size_t models = plan_.tables.model_count;
    std::vector<float> logs(queries.size() * models);
    std::vector<search::Peak> peaks(queries.size());
    std::vector<search::Hypothesis> draws(queries.size() * search::kMostDraws);
    const auto run = [&](int64_t batch) {
      absl::Status status = Run(batch, queries, progress, logs, peaks, draws);
      if (!status.ok()) buffers_.reset();
      return status;
    };
    if (queries.empty()) return std::vector<search::Integral>();
    // Allocating is slow, so the last call's buffers serve if they can.
    const bool reusable = buffers_ != nullptr && buffers_->asked >= std::ssize(queries);
    absl::Status reused = reusable ? run(buffers_->batch) : absl::ResourceExhaustedError("");
    if (absl::IsResourceExhausted(reused)) {
      buffers_.reset();
      THAW_RETURN_IF_ERROR(gpu_.WithLargestBatch(LargestBatch(queries), BytesPerImage(), run));
    } else if (!reused.ok()) {
      return reused;
    }
    std::vector<search::Integral> integrals(queries.size());
    for (size_t i = 0; i < integrals.size(); ++i) {
      const auto first_draw = draws.begin() + i * search::kMostDraws;
      integrals[i] = {{logs.begin() + i * models, logs.begin() + (i + 1) * models},
                      peaks[i],
                      {first_draw, first_draw + queries[i].draws}};
    }
    return integrals;
  }

 private:
  struct Buffers {
    int64_t asked = 0;  // The number of queries that they were made for.
    int64_t batch = 0;
    int teams = 0;
    ImageFilter::Buffers filter;
    FirstLevelScorer::Buffers first_level;
    Buffer<Request> requests;
    Buffer<float2> values;
    Buffer<float> weights, log_likelihoods;
    Buffer<search::Peak> peaks;
    Buffer<search::Hypothesis> draws;
    Buffer<char> workspaces;
    Buffer<int> images_taken;
  };

  int64_t Pixels() const { return int64_t{plan_.filter.image_size} * plan_.filter.image_size; }

  // See ImageFilter::Size.
  void Size(Buffers& buffers, const auto& allocate) const {
    filter_.Size(buffers.filter, allocate);
    first_level_.Size(buffers.first_level, allocate);
    allocate(buffers.requests, 1);
    allocate(buffers.values, plan_.tables.kx.size());
    allocate(buffers.weights, plan_.tables.kx.size());
    allocate(buffers.log_likelihoods, plan_.tables.model_count);
    allocate(buffers.peaks, 1);
    allocate(buffers.draws, search::kMostDraws);
  }

  // Apart from the workspaces.
  int64_t BytesPerImage() const {
    int64_t bytes = 2 * Pixels() * sizeof(float);
    Buffers unused;
    Size(unused, [&]<class T>(Buffer<T>&, int64_t count) { bytes += count * sizeof(T); });
    return bytes;
  }

  int64_t LargestBatch(std::span<const search::Query> queries) const {
    const int64_t brief = std::max<double>(kLargestBatch / std::max(queries.front().effort, 1.0),
                                           gpu_.limits().multiprocessors);
    return std::max<int64_t>(
        1, std::min({std::ssize(queries), brief, kMostBatchBytes / BytesPerImage()}));
  }

  void Allocate(Stream& stream, int64_t asked, int64_t batch) const {
    buffers_ = std::make_unique<Buffers>(asked, batch);
    Size(*buffers_, [&]<class T>(Buffer<T>& buffer, int64_t count) {
      buffer = stream.Allocate<T>(count * batch);
    });
    buffers_->images_taken = stream.Allocate<int>(1);
    const int64_t affordable =
        std::min(kMostWorkspaceBytes, gpu_.FreeBytes() / 2) / workspace_bytes_;
    buffers_->teams =
        std::max<int64_t>(1, std::min<int64_t>({batch, gpu_.limits().multiprocessors, affordable}));
    buffers_->workspaces = stream.Allocate<char>(buffers_->teams * workspace_bytes_);
  }

  Request RequestFor(const search::Query& query) const {
    const int centre = plan_.filter.image_size / 2;
    const double pixel_angstrom = plan_.filter.pixel_angstrom;
    return {CtfFunction(query.ctf),
            make_float2(query.prior.origin_x_angstrom / pixel_angstrom - centre,
                        query.prior.origin_y_angstrom / pixel_angstrom - centre),
            query.BriefFor(plan_.tables)};
  }

  absl::Status Run(int64_t batch, std::span<const search::Query> queries,
                   absl::FunctionRef<bool(int)> progress, std::span<float> logs,
                   std::span<search::Peak> peaks, std::span<search::Hypothesis> draws) const {
    Stream stream(gpu_);
    if (buffers_ == nullptr) Allocate(stream, queries.size(), batch);
    Feed<float> feed(stream, batch * Pixels());
    const int models = plan_.tables.model_count;
    std::vector<float> pixels;
    for (size_t first = 0; first < queries.size() && stream.status().ok(); first += batch) {
      const size_t count = std::min<size_t>(batch, queries.size() - first);
      std::vector<Request> requests;
      pixels.clear();
      for (const search::Query& query : queries.subspan(first, count)) {
        requests.push_back(RequestFor(query));
        pixels.insert(pixels.end(), query.image.begin(), query.image.end());
      }
      // These travel while the batch before them is searched.
      const float* images = feed.Next(pixels);
      THAW_RETURN_IF_ERROR(stream.Finish());
      if (!progress(first)) return absl::CancelledError("cancelled");
      stream.Upload(requests, buffers_->requests.data());
      Launch(stream, images, count);
      stream.Download(buffers_->log_likelihoods.data(),
                      logs.subspan(first * models, count * models));
      stream.Download(buffers_->peaks.data(), peaks.subspan(first, count));
      if (std::ranges::any_of(queries.subspan(first, count), &search::Query::draws)) {
        stream.Download(buffers_->draws.data(),
                        draws.subspan(first * search::kMostDraws, count * search::kMostDraws));
      }
    }
    return stream.Finish();
  }

  void Launch(Stream& stream, const float* images, int count) const {
    const Buffers& buffers = *buffers_;
    const FirstLevelScorer::Buffers& first = buffers.first_level;
    const BatchView batch{count,
                          buffers.requests.data(),
                          buffers.filter.facts.data(),
                          buffers.filter.knots.data(),
                          plan_.filter.knots,
                          buffers.weights.data(),
                          first.log_mass.data(),
                          first.log_row_mass.data(),
                          first.row_peak.data()};
    filter_.Apply(stream, images, batch.requests, count, buffers.filter);
    stream.Launch(SampleImages, {dim3(count), dim3(256)}, space_, batch, buffers.values.data(),
                  buffers.weights.data());
    first_level_.Score(stream, space_, buffers.values.data(), batch.weights, plan_.tables.kx.size(),
                       count, first);
    stream.Zero(buffers.images_taken.data(), 1);
    stream.Launch(SearchImages, {dim3(std::min(count, buffers.teams)), dim3(kTeamThreads)}, space_,
                  grids_, batch,
                  {buffers.workspaces.data(), static_cast<size_t>(workspace_bytes_),
                   buffers.images_taken.data()},
                  buffers.log_likelihoods.data(), buffers.peaks.data(), buffers.draws.data());
  }

  const Gpu& gpu_;
  const search::Plan& plan_;
  std::vector<Buffer<char>> tables_;
  ImageFilter filter_;
  FirstLevelScorer first_level_;
  const search::Space* space_;
  const GridView* grids_;
  int64_t workspace_bytes_;
  mutable std::mutex mutex_;
  mutable std::unique_ptr<Buffers> buffers_;  // Guarded by mutex_.
};

class GpuPoseSearch : public PoseSearch {
 public:
  explicit GpuPoseSearch(const Gpu& gpu) : gpu_(gpu) {}

  absl::StatusOr<std::unique_ptr<const search::Searcher>> Prepare(
      const search::Plan& plan) const override {
    Stream stream(gpu_);
    auto searcher = std::make_unique<const GpuSearcher>(stream, plan);
    THAW_RETURN_IF_ERROR(stream.Finish());
    return searcher;
  }

 private:
  const Gpu& gpu_;
};

const Registration<GpuPoseSearch> registration;

}  // namespace
}  // namespace thaw::cuda::pose_search
