#include "worker/stages/subtraction/job/pictures.h"

#include <algorithm>
#include <cmath>

#include "absl/strings/str_format.h"
#include "worker/stages/micrographs/thumbnail.h"

namespace thaw::subtraction {
namespace {

using micrographs::Dot;
using micrographs::Window;

constexpr int kWholePixels = 640, kCloseUpPixels = 112;
constexpr int kColours[] = {0x22b0ff, 0x00e090, 0xffe020, 0xff70d8, 0xff3010};  // By Standing.

void AddOutline(const Found& found, double pixel_angstrom, int points, float width_pixels,
                std::vector<Dot>& dots) {
  const Vesicle& vesicle = found.vesicle;
  const Matrix& harmonics = Harmonics(points);
  const std::vector<float> outline = Outline(vesicle, points);
  for (int i = 0; i < points; ++i) {
    for (const float offset : {-width_pixels / 2, width_pixels / 2}) {
      const float distance = outline[i] / pixel_angstrom + offset;
      dots.push_back({static_cast<float>(vesicle.x / pixel_angstrom + distance * harmonics(i, 1)),
                      static_cast<float>(vesicle.y / pixel_angstrom + distance * harmonics(i, 2)),
                      kColours[static_cast<int>(found.standing)]});
    }
  }
}

absl::StatusOr<Triptych> Draw(const Plane& before, const Plane& after, const Window& window,
                              std::span<const Dot> dots, std::string caption) {
  const Plane first = Thumbnail(before, window), last = Thumbnail(after, window);
  const micrographs::Contrast contrast = micrographs::ContrastOf(first);
  Plane model = first;
  AddTo(last, -1, model);
  std::vector<float> finite(last.values.begin(), last.values.end());
  std::erase_if(finite, [](float value) { return !std::isfinite(value); });
  const float ice = Median(finite);
  Triptych triptych{std::vector<std::string>(3), std::move(caption)};
  THAW_ASSIGN_OR_RETURN(triptych.pngs[0], Png(first, contrast, window, dots));
  THAW_ASSIGN_OR_RETURN(triptych.pngs[1],
                        micrographs::Png(model, {contrast.black - ice, contrast.white - ice}));
  THAW_ASSIGN_OR_RETURN(triptych.pngs[2], Png(last, contrast));
  return triptych;
}

}  // namespace

absl::StatusOr<std::vector<Triptych>> DrawPictures(const micrographs::Entry& entry,
                                                   const Plane& before, const Plane& after,
                                                   std::span<const Found> vesicles) {
  const double pixel = entry.pixel_angstrom;
  const Window whole = micrographs::WholeOf(before, kWholePixels);
  std::vector<Dot> dots;
  for (const Found& found : vesicles) AddOutline(found, pixel, 1024, 0.8F * whole.binning, dots);
  std::vector<Triptych> pictures(1);
  THAW_ASSIGN_OR_RETURN(pictures[0],
                        Draw(before, after, whole, dots,
                             absl::StrCat(entry.name(), ": ", vesicles.size(), " vesicles")));

  std::vector<Found> ranked(vesicles.begin(), vesicles.end());
  std::erase_if(ranked, [](const Found& found) { return found.vesicle.visible < 0.7F; });
  std::ranges::stable_sort(ranked, std::greater(),
                           [](const Found& found) { return found.vesicle.residual; });
  for (const size_t rank : {ranked.size() / 2, size_t{0}}) {
    if (ranked.size() < 2) break;
    const auto& [vesicle, contrast, standing] = ranked[rank];
    const int half = (1.2 * vesicle.radius + 70) / pixel;
    const Window window{static_cast<int>(vesicle.x / pixel) - half,
                        static_cast<int>(vesicle.y / pixel) - half, 2 * half, 2 * half,
                        std::max({1, static_cast<int>(6 / pixel), 2 * half / kCloseUpPixels})};
    dots.clear();
    AddOutline(ranked[rank], pixel, 48, 0, dots);
    THAW_ASSIGN_OR_RETURN(pictures.emplace_back(),
                          Draw(before, after, window, dots,
                               absl::StrFormat("%s of %s: %s, radius %.0f Å, residual %.3f",
                                               rank == 0 ? "Worst" : "Median", entry.stem,
                                               kStandingNames[static_cast<int>(standing)],
                                               vesicle.radius, vesicle.residual)));
  }
  return pictures;
}

}  // namespace thaw::subtraction
