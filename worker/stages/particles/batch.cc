#include "worker/stages/particles/batch.h"

#include <omp.h>

#include <algorithm>
#include <array>
#include <bit>
#include <cmath>
#include <map>
#include <mutex>
#include <numeric>
#include <utility>

#include "absl/functional/function_ref.h"
#include "proto/status_macros.h"
#include "worker/compute/parallel.h"
#include "worker/io/image_file.h"
#include "worker/stages/particles/image_cache.h"
#include "worker/stages/particles/plain_image.h"

namespace thaw::particles {
namespace {

constexpr int kLeastImagesPerRun = 8;  // Enough to repay opening a stack.
constexpr int kRunsPerThread = 4;

bool AllFinite(std::span<const float> image) {
  // Adding one to an exponent of all ones carries into the sign bit.
  uint32_t carries = 0;
#pragma omp simd reduction(| : carries)
  for (size_t i = 0; i < image.size(); ++i) {
    carries |= (std::bit_cast<uint32_t>(image[i]) & 0x7F800000U) + 0x00800000U;
  }
  return (carries & 0x80000000U) == 0;
}

uint64_t HashOf(const std::string& bytes) { return std::hash<std::string>()(bytes); }

template <typename... Values>
uint64_t HashOfAll(Values... values) {
  packing::Writer writer;
  (packing::Walk(writer, values), ...);
  return HashOf(writer.bytes);
}

// The side at which a batch's images are made plain, and kept.
int KeptBox(const Batch& batch) {
  constexpr int kLeast = 128;
  constexpr int kStep = 64;
  const int rounded = std::max(kLeast, (batch.box_pixels + kStep - 1) / kStep * kStep);
  return std::max(batch.box_pixels, std::min(batch.uncropped_box_pixels, rounded));
}

// Reads a batch's images for one thread.
class Reader {
 public:
  Reader(const Inputs& inputs, const Batch& batch) : inputs_(inputs), batch_(batch) {
    if (kept_box_ == batch.box_pixels) return;
    last_crop_.emplace(io::OpticsGroup{.pixel_angstrom = kept_pixel_angstrom_}, kept_box_,
                       batch.box_pixels, batch.pixel_angstrom);
  }

  absl::Status ReadStored(int index, std::vector<float>& image) {
    const io::ParticleRow& row = batch_.rows[index];
    THAW_RETURN_IF_ERROR(Open(row));
    const int box = images_->shape().width;
    image.resize(box * box);
    if (!images_->is_zipped() || !FetchUnzipped(row.section, image))
      THAW_RETURN_IF_ERROR(images_->Read(row.section, image));
    if (AllFinite(image)) return absl::OkStatus();
    const auto bad = std::ranges::find_if_not(image, [](float v) { return std::isfinite(v); });
    const int pixel = bad - image.begin();
    return io::BadInput(batch_.table, "row ", batch_.row_numbers[index] + 1, ": image ",
                        row.section + 1, " of ", batch_.stacks[row.stack], " has ",
                        std::isnan(*bad) ? "a NaN" : "an infinite", " pixel at x = ", pixel % box,
                        ", y = ", pixel / box);
  }

  absl::Status ReadPlain(int index, Particle& particle) {
    const io::ParticleRow& row = batch_.rows[index];
    THAW_RETURN_IF_ERROR(Open(row));
    const auto& [restorer, hash] = TreatmentFor(row.group);
    particle.row = batch_.row_numbers[index];
    particle.ctf = restorer.PlainCtf(row.ctf);
    particle.pose = restorer.PlainPose(row.pose);
    particle.half = row.half;

    const bool is_kept = restorer.changes_images() && identity_;
    const bool filtered = batch_.groups[row.group].filter != io::CtfFilter::kNone;
    const ImageCache::Key key{identity_.value_or(0), filtered ? HashOfAll(hash, row.ctf) : hash,
                              row.section};
    if (is_kept) particle.image.resize(kept_box_ * kept_box_);
    if (!is_kept || !cache_.Fetch(Shelf(), key, particle.image)) {
      THAW_RETURN_IF_ERROR(ReadStored(index, particle.image));
      restorer.Restore(particle.ctf, particle.image);
      if (is_kept) cache_.Store(Shelf(), key, particle.image);
    }
    if (last_crop_) last_crop_->Restore(particle.ctf, particle.image);
    return absl::OkStatus();
  }

 private:
  struct Treatment {
    ImageRestorer restorer;
    uint64_t hash;
  };

  absl::Status Open(const io::ParticleRow& row) {
    const std::string& stack = batch_.stacks[row.stack];
    if (std::exchange(stack_, row.stack) != row.stack) {
      THAW_ASSIGN_OR_RETURN(const io::FileHandle file,
                            OpenStack(inputs_, batch_.table, batch_.is_bare_stack, stack));
      THAW_ASSIGN_OR_RETURN(images_, io::OpenImages(file));
      identity_ = file->identity().empty() ? std::nullopt : std::optional(HashOf(file->identity()));
    }
    const io::ImageShape& shape = images_->shape();
    if (shape.height == shape.width && row.section < shape.count) return absl::OkStatus();
    return io::BadInput(stack, "has changed since the job began");
  }

  ImageCache::Shelf& Shelf() {
    if (shelf_ == nullptr) shelf_ = cache_.ShelfFor(batch_.table);
    return *shelf_;
  }

  // Gzip can only be read from the start, so the first reader keeps the whole stack for the others.
  bool FetchUnzipped(int section, std::span<float> image) {
    if (!identity_) return false;
    const auto key = [&](int number) { return ImageCache::Key{*identity_, 0, number}; };
    if (cache_.Fetch(Shelf(), key(section), image)) return true;
    static std::array<std::mutex, 64> unzipping;
    const std::lock_guard lock(unzipping[*identity_ % unzipping.size()]);
    if (cache_.Fetch(Shelf(), key(section), image)) return true;
    const int count = images_->shape().count;
    if (!cache_.MakeRoom(Shelf(), count * image.size_bytes())) return false;
    for (int number = 0; number < count; ++number) {
      if (!images_->Read(number, image).ok() || !cache_.Store(Shelf(), key(number), image)) break;
    }
    return cache_.Fetch(Shelf(), key(section), image);
  }

  // For the stack last opened.
  const Treatment& TreatmentFor(int number) {
    constexpr size_t kMostTreatments = 16;
    const int box = images_->shape().width;
    const auto known = treatments_.find({number, box});
    if (known != treatments_.end()) return known->second;
    if (treatments_.size() > kMostTreatments) treatments_.clear();
    const io::OpticsGroup& group = batch_.groups[number];
    Treatment made{{group, box, kept_box_, kept_pixel_angstrom_},
                   HashOfAll(group.pixel_angstrom, group.filter, group.aberrations, kept_box_,
                             kept_pixel_angstrom_)};
    return treatments_.emplace(std::pair(number, box), std::move(made)).first->second;
  }

  const Inputs& inputs_;
  const Batch& batch_;
  const int kept_box_ = KeptBox(batch_);
  // Single precision hides how the batch's own pixel was rounded.
  const double kept_pixel_angstrom_ =
      kept_box_ == batch_.uncropped_box_pixels && kept_box_ == batch_.box_pixels
          ? batch_.pixel_angstrom
          : static_cast<float>(batch_.pixel_angstrom * batch_.box_pixels / kept_box_);
  std::optional<ImageRestorer> last_crop_;
  ImageCache& cache_ = ImageCache::OfProcess();
  std::shared_ptr<ImageCache::Shelf> shelf_;

  int stack_ = -1;
  std::optional<uint64_t> identity_;
  std::unique_ptr<const io::ImageFile> images_;
  std::map<std::pair<int, int>, Treatment> treatments_;
};

// Images go in the order of their files, which suits disks and is the only quick one under gzip.
absl::Status ForEachImage(const Inputs& inputs, const Batch& batch, int begin, int end,
                          absl::FunctionRef<absl::Status(int, Reader&, Particle&)> take) {
  std::vector<int> order(end - begin);
  std::iota(order.begin(), order.end(), begin);
  std::ranges::sort(
      order, {}, [&](int i) { return std::tuple(batch.rows[i].stack, batch.rows[i].section, i); });
  const int64_t count = order.size();
  const int threads = omp_in_parallel() != 0 ? 1 : omp_get_max_threads();
  const int runs = std::min<int64_t>((count + kLeastImagesPerRun - 1) / kLeastImagesPerRun,
                                     threads == 1 ? 1 : kRunsPerThread * threads);
  return ParallelFor(runs, [&](int run) {
    Reader reader(inputs, batch);
    Particle particle;
    for (int64_t i = count * run / runs; i < count * (run + 1) / runs; ++i) {
      THAW_RETURN_IF_ERROR(take(order[i], reader, particle));
    }
    return absl::OkStatus();
  });
}

}  // namespace

absl::StatusOr<io::FileHandle> OpenStack(const Inputs& inputs, const std::string& table_file,
                                         bool is_bare_stack, const std::string& stack) {
  return is_bare_stack ? inputs.Open(table_file) : inputs.OpenReferenced(table_file, stack);
}

absl::Status ForEachParticle(const Inputs& inputs, const Batch& batch, int begin, int end,
                             absl::FunctionRef<void(int, Particle&)> take) {
  return ForEachImage(inputs, batch, begin, end, [&](int i, Reader& reader, Particle& particle) {
    THAW_RETURN_IF_ERROR(reader.ReadPlain(i, particle));
    take(i, particle);
    return absl::OkStatus();
  });
}

absl::Status ForEachParticle(const Inputs& inputs, const Batch& batch,
                             absl::FunctionRef<void(int, Particle&)> take) {
  return ForEachParticle(inputs, batch, 0, batch.size(), take);
}

absl::StatusOr<std::vector<Particle>> LoadParticles(const Inputs& inputs, const Batch& batch) {
  std::vector<Particle> particles(batch.size());
  THAW_RETURN_IF_ERROR(ForEachParticle(
      inputs, batch, [&](int i, Particle& particle) { particles[i] = std::move(particle); }));
  return particles;
}

absl::Status CheckImages(const Inputs& inputs, const Batch& batch) {
  return ForEachImage(inputs, batch, 0, batch.size(),
                      [](int i, Reader& reader, Particle& particle) {
                        return reader.ReadStored(i, particle.image);
                      });
}

}  // namespace thaw::particles
