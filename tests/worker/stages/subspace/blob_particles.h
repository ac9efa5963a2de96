#pragma once

// Particle files made from the analytic transforms of blobs, and the means to read a job's results.

#include <functional>
#include <random>
#include <string>
#include <vector>

#include "tests/support/blob_scene.h"
#include "tests/support/local_job.h"
#include "worker/io/npy.h"

namespace thaw {

struct BlobParticles {
  static constexpr double kPixelAngstrom = 4;

  // particles.star and particles.mrcs. `molecule` is called once for each particle, in order.
  LocalJobSettings Files(const std::function<Blobby(int particle)>& molecule) const;

  int count = 600;
  int box = 20;
  double noise = 0.02;            // Per pixel; a blob has unit mass.
  std::vector<double> contrasts;  // For each particle. 1 if empty.
  int repeats = 1;                // Of the table's rows.
  double greatest_tilt_degrees = 180;
};

absl::StatusOr<LocalJobResult> RunMapJob(const std::string& kind,
                                         const google::protobuf::Message& options,
                                         const LocalJobSettings& settings);

Volume ResultMap(const LocalJobResult& result, const std::string& name);
io::NpyArray ResultArray(const LocalJobResult& result, const std::string& name);

template <typename A, typename B>
double Correlation(const A& a, const B& b) {
  double sum_a = 0, sum_b = 0, aa = 0, bb = 0, ab = 0;
  const double n = a.size();
  for (size_t i = 0; i < a.size(); ++i) {
    sum_a += a[i];
    sum_b += b[i];
    aa += a[i] * a[i];
    bb += b[i] * b[i];
    ab += a[i] * b[i];
  }
  return (n * ab - sum_a * sum_b) / std::sqrt((n * aa - sum_a * sum_a) * (n * bb - sum_b * sum_b));
}

}  // namespace thaw
