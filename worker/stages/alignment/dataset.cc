#include "worker/stages/alignment/dataset.h"

#include "proto/particles.pb.h"

namespace thaw::alignment {
namespace {

constexpr int kSmallestBox = 16;
constexpr int64_t kFewestParticles = 20;

}  // namespace

std::vector<Site> Dataset::SitesOf(const particles::Batch& batch) const {
  std::vector<Site> own;
  own.reserve(batch.size());
  for (const int64_t row : batch.row_numbers) own.push_back(SiteOf(row));
  return own;
}

Layout Dataset::layout() const {
  return {set.box_pixels,
          set.uncropped_box_pixels,
          set.pixel_angstrom,
          std::ssize(set.table.rows),
          std::ssize(particles::AllRows(set.table)),
          !sites.empty()};
}

absl::StatusOr<Dataset> Admit(const ParticleOptions& options, int largest_box, bool with_sites,
                              TaskContext& context) {
  Dataset data;
  THAW_ASSIGN_OR_RETURN(data.set, particles::Intake(options, context));
  for (const std::string& note : data.set.notes) context.Warn(note);
  particles::Crop(largest_box, data.set);
  const Layout layout = data.layout();
  if (layout.box_pixels < kSmallestBox) {
    return io::BadInput(data.set.file, "its images have ", layout.box_pixels,
                        " pixels a side, and need at least ", kSmallestBox);
  }
  if (layout.particles < kFewestParticles) {
    return io::BadInput(data.set.file, "has ", layout.particles, " particles, and needs at least ",
                        kFewestParticles);
  }
  if (with_sites) {
    THAW_ASSIGN_OR_RETURN(data.sites, ReadSites(data.set.table));
  }
  return data;
}

absl::StatusOr<Dataset> Reopen(const ParticleOptions& options, const Inputs& inputs,
                               const Layout& layout) {
  Dataset data{{.file = options.particles(),
                .box_pixels = layout.box_pixels,
                .pixel_angstrom = layout.pixel_angstrom,
                .uncropped_box_pixels = layout.uncropped_box_pixels}};
  THAW_ASSIGN_OR_RETURN(data.set.table, particles::ReadTable(options, inputs));
  if (std::ssize(data.set.table.rows) != layout.table_rows) {
    return io::BadInput(data.set.file, "has changed since the job began");
  }
  if (layout.has_sites) {
    THAW_ASSIGN_OR_RETURN(data.sites, ReadSites(data.set.table));
  }
  return data;
}

}  // namespace thaw::alignment
