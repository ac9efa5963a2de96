#pragma once

// Chooses how much detail the likelihood compares.

#include <optional>
#include <span>
#include <vector>

#include "absl/status/statusor.h"
#include "worker/stages/likelihood/model_grids.h"

namespace thaw::likelihood {

// Sums over each shell of the particles' box, estimated from three projections of each model.
struct ModelSpectra {
  std::vector<double> power;
  // Of the difference between consecutive models. For a single model, of its gradient.
  std::vector<double> difference_power;
  // Per model: the B-factor that would make the sharpest one as blurred. 0 where that is slight.
  std::vector<double> blur_angstrom2;
};

absl::StatusOr<ModelSpectra> MeasureModelSpectra(const Settings& settings, const Models& models,
                                                 const Survey& survey, std::span<const int> listed);

// The shell up to which nearly all the information on which model it is lies. `gain` is the mean
// of CTF² over noise power, by shell.
int InformativeShell(const ModelSpectra& spectra, std::span<const double> gain);

// Sums over one shell, in units of the noise, of an image times its best projection and of that
// projection squared.
struct ShellEvidence {
  // What the shell adds to the log-likelihood.
  double Gain() const { return 2 * correlation - norm; }
  void operator+=(const ShellEvidence& more) { correlation += more.correlation, norm += more.norm; }

  double correlation = 0;
  double norm = 0;
};

struct DetailEvidence {
  std::vector<ShellEvidence> shells;
  int model = 0;
  double model_blur_angstrom2 = 0;
};

struct DetailFit {
  double b_factor_angstrom2 = 0;
  double contrast_factor = 1;  // Makes up for the change of B-factor.
  size_t last_shell = 0;       // That is worth including.
};

// Detail that the images lack favours whichever model has least of it, and turns the posterior over
// poses into needles that no search can find. So the sharpest model is blurred until the images
// bear it out, and shells where they still have under half of it are dropped if `may_drop_shells`.
// A best pose fits some of the noise, so this errs on the side of detail.
DetailFit FitDetail(std::span<const DetailEvidence> particles, double present_b_factor_angstrom2,
                    double box_angstrom, bool may_drop_shells);

struct Envelope {
  double b_factor_angstrom2 = 0;
  double solvent = 0;  // See ModelFit.
  double contrast_factor = 1;
};

// The envelope that suits evidence from drawn poses, which is unbiased; so this can also sharpen
// models that are blurrier than the images. Nothing unless the change is significant and large
// enough to matter.
std::optional<Envelope> FitEnvelope(std::span<const DetailEvidence> particles,
                                    const Envelope& present, double box_angstrom);

// Sharpening may raise the finest detail by no more than this many nats.
inline constexpr double kMostSharpeningNats = 3;

}  // namespace thaw::likelihood
