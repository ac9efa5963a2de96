#pragma once

// What is settled about each particle before the fit: whether it is junk (junk.h), and at which
// symmetry mate it belongs (relaxation.h).

#include <string>
#include <vector>

#include "worker/stages/subspace/junk.h"
#include "worker/stages/subspace/plan.h"
#include "worker/stages/subspace/relaxation.h"

namespace thaw::subspace {

// Learned from the subsets, and then frozen.
struct Screen {
  JunkGauge gauge;
  JunkModel junk;
  std::string symmetry = "C1";  // Imposed on the consensus, or seen in it.
  Basis symmetric_basis;        // Without columns unless the poses are to be relaxed.
  Relaxation relaxation;
};
THAW_FIELDS(Screen, gauge, junk, symmetry, symmetric_basis, relaxation)

// `consensus` has its halves, and `sign` is that of the images.
absl::StatusOr<Screen> LearnScreen(const SubspaceOptions& options, const Plan& plan,
                                   const Reconstruction& consensus, int sign,
                                   const std::array<particles::Batch, 2>& subsets,
                                   const TaskContext& context);

struct Screened {
  JunkVerdict junk{NAN, NAN};  // As for a row that was left out.
  int32_t mate = 0;
};

absl::StatusOr<std::vector<Screened>> ApplyScreen(const Screen& screen,
                                                  const particles::Batch& batch, bool show_progress,
                                                  const TaskContext& context);

// For the whole table.
struct Screening {
  bool IsDropped(int64_t row) const { return drops_junk && rows[row].junk.is_junk(); }

  std::vector<Screened> rows;
  bool drops_junk = false;
  std::string symmetry = "C1";
  bool relaxed = false;
};
THAW_FIELDS(Screening, rows, drops_junk, symmetry, relaxed)

// Turns each row's pose to its mate.
absl::Status TurnPoses(const Screening& screening, io::ParticleTable& table);

}  // namespace thaw::subspace
