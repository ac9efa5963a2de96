#pragma once

// Each image's posterior over 2D classes, turns and shifts, as draws from it.
//
// With F the image times 2 · CTF over the noise power, W the CTF² over the noise power and T a
// turned class, the log-likelihood is Σ Re(F · conj T) − Σ W |T|². Both sums are matrix products.
// Half a turn conjugates T, so the products of the real parts and of the imaginary parts give two
// turns at once, as their sum and their difference.

#include <array>
#include <memory>
#include <vector>

#include "absl/status/statusor.h"
#include "worker/compute/aligned_vector.h"
#include "worker/compute/device.h"
#include "worker/physics/host_device.h"

namespace thaw {

// A column is one class at one of the turns below 180°.
struct ClassTemplates {
  static constexpr int kColumnMultiple = 16;
  static constexpr float kImpossible = -1e30F;  // The log prior of a column that only fills up.

  int frequencies = 0, columns = 0, shifts = 0;
  int half_turns = 0;                              // Column c has turn c modulo this.
  AlignedVector<float> real, imaginary, power;     // [frequency][column]
  AlignedVector<float> log_prior;                  // [column]
  AlignedVector<float> ramp_real, ramp_imaginary;  // [shift][frequency]: these centre an image.
};

struct ClassImages {
  int count = 0;
  AlignedVector<float> real, imaginary, weight;  // [image][frequency]: F and W.
  AlignedVector<float> turn_log_prior;           // [image][2 · half_turns]
  AlignedVector<float> shift_log_prior;          // [image][shift]
  AlignedVector<float> uniform;                  // [image]: a random number below 1.
};

// Cells are numbered by shift, then by half-turn, then by column.
struct ClassCell {
  THAW_HOST_DEVICE ClassCell(int cell, int columns, int half_turns)
      : shift(cell / (2 * columns)),
        column(cell % columns),
        turn(cell / columns % 2 * half_turns + column % half_turns) {}

  int shift, column, turn;
};

struct ClassPosterior {
  static constexpr int kDraws = 32;

  float log_evidence = 0;  // Relative to noise alone.
  int best_cell = 0;
  // Evenly spaced in the cumulative posterior, so equal cells are neighbours.
  std::array<int, kDraws> cells{};
};

// For one thread, and uses the whole device.
class ClassSearcher {
 public:
  virtual ~ClassSearcher() = default;
  virtual absl::StatusOr<std::vector<ClassPosterior>> Search(const ClassImages& images) = 0;
};

class ClassSearch : public Family {
 public:
  static constexpr char kName[] = "class search";
  static const ClassSearch& OnCpu();

  // The templates must outlive the searcher.
  virtual absl::StatusOr<std::unique_ptr<ClassSearcher>> Prepare(
      const ClassTemplates& templates) const = 0;
};

}  // namespace thaw
