#pragma once

// The particles of a job that returns to them in every iteration.

#include <vector>

#include "worker/stages/alignment/sites.h"
#include "worker/stages/particles/intake.h"

namespace thaw::alignment {

// What intake found, so that later tasks need only the table.
struct Layout {
  double box_angstrom() const { return box_pixels * pixel_angstrom; }

  int box_pixels = 0, uncropped_box_pixels = 0;
  double pixel_angstrom = 0;
  int64_t table_rows = 0;
  int64_t particles = 0;
  bool has_sites = false;
};
THAW_FIELDS(Layout, box, uncropped, pixel, table_rows, particles, has_sites)

struct Dataset {
  // Rows without a site lie on no vesicle.
  Site SiteOf(int64_t row) const { return sites.empty() ? Site() : sites[row]; }
  std::vector<Site> SitesOf(const particles::Batch& batch) const;
  Layout layout() const;

  particles::ParticleSet set;
  std::vector<Site> sites;  // By row, or empty.
};

// In a job's first task. Images are cropped to `largest_box` in Fourier space.
absl::StatusOr<Dataset> Admit(const ParticleOptions& options, int largest_box, bool with_sites,
                              TaskContext& context);

absl::StatusOr<Dataset> Reopen(const ParticleOptions& options, const Inputs& inputs,
                               const Layout& layout);

}  // namespace thaw::alignment
