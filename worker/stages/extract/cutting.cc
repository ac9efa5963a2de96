#include "worker/stages/extract/cutting.h"

#include <algorithm>
#include <cmath>

#include "worker/compute/fft.h"

namespace thaw::extract {
namespace {

class Cutter {
 public:
  explicit Cutter(const Plan& plan)
      : box_(plan.box_pixels), stored_(plan.stored_pixels), box_fft_(box_), stored_fft_(stored_) {}

  // Less the mean of its sound pixels, which is returned.
  double Cut(const Plane& micrograph, const io::Pick& centre, std::span<float> result) const {
    const int left = static_cast<int>(centre.x) - box_ / 2;
    const int top = static_cast<int>(centre.y) - box_ / 2;
    const int first = std::max(0, left), end = std::min(micrograph.width, left + box_);
    std::vector<float> image(box_ * box_, NAN);
    for (int y = std::max(0, top); y < std::min(micrograph.height, top + box_); ++y) {
      std::copy(micrograph.row(y) + first, micrograph.row(y) + end,
                &image[(y - top) * box_ + first - left]);
    }
    double sum = 0, count = 0;
    for (const float value : image) {
      if (std::isfinite(value)) sum += value, count += 1;
    }
    const float mean = sum / std::max(count, 1.0);
    for (float& value : image) value = std::isfinite(value) ? value - mean : 0;
    std::ranges::copy(stored_ == box_ ? std::move(image) : Shrunk(image), result.begin());
    return mean;
  }

 private:
  std::vector<float> Shrunk(std::span<const float> image) const {
    const HalfSpectrum whole = box_fft_.Forward(image);
    HalfSpectrum part(stored_);
    const int last = (stored_ - 1) / 2;
    for (int y = -last; y <= last; ++y) {
      for (int x = 0; x <= last; ++x) part(x, y) = whole(x, y) / static_cast<float>(box_ * box_);
    }
    return stored_fft_.Inverse(std::move(part));
  }

  int box_, stored_;
  ImageFft box_fft_, stored_fft_;
};

struct Background {
  double mean = 0, deviation = 0;
};

Background BackgroundOf(std::span<const float> image, int size) {
  double sum = 0, squares = 0, count = 0;
  for (int y = 0; y < size; ++y) {
    for (int x = 0; x < size; ++x) {
      const int across = x - size / 2, down = y - size / 2;
      if (64 * (across * across + down * down) < 9 * size * size) continue;
      const double value = image[y * size + x];
      sum += value, squares += value * value, count += 1;
    }
  }
  return {sum / count, std::sqrt(std::max(0.0, squares / count - std::pow(sum / count, 2)))};
}

}  // namespace

Stacks CutOut(const Plane& micrograph, const Plane* unsubtracted, std::span<const Found> particles,
              const Plan& plan) {
  const size_t each = plan.stored_pixels * plan.stored_pixels;
  Stacks stacks{std::vector<float>(particles.size() * each)};
  if (unsubtracted != nullptr) stacks.twins = stacks.images;
  const Cutter cutter(plan);
  for (size_t i = 0; i < particles.size(); ++i) {
    const std::span<float> image(&stacks.images[i * each], each);
    const double level = cutter.Cut(micrograph, particles[i].place, image);
    const Background background = BackgroundOf(image, plan.stored_pixels);
    const float gain = background.deviation > 0 ? plan.sign / background.deviation : 0;
    const auto normalise = [&](std::span<float> values, float offset) {
      for (float& value : values) value = (value - offset) * gain;
    };
    normalise(image, background.mean);
    if (unsubtracted == nullptr) continue;
    const std::span<float> twin(&stacks.twins[i * each], each);
    const double twin_level = cutter.Cut(*unsubtracted, particles[i].place, twin);
    normalise(twin, background.mean + level - twin_level);
  }
  return stacks;
}

}  // namespace thaw::extract
