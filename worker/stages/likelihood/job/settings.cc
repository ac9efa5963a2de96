#include "worker/stages/likelihood/job/settings.h"

#include <algorithm>
#include <optional>

#include "absl/strings/ascii.h"
#include "proto/likelihood.pb.h"

namespace thaw::likelihood {
namespace {

constexpr double kAngstromsPerMicrometre = 1e4;
constexpr double kKnownDefocusWidthMicrometres = 0.3;  // As in cryo-BIFE.
constexpr double kUnknownDefocusWidthMicrometres = 1;
constexpr double kUnknownDefocusCentreMicrometres = 2;

std::optional<double> IfGiven(bool given, double value) {
  return given ? std::optional(value) : std::nullopt;
}

}  // namespace

absl::Status CheckCombinations(const LikelihoodOptions& options) {
  if (!options.integrate_defocus() &&
      (options.has_defocus_width_micrometres() || options.has_defocus_centre_micrometres())) {
    return absl::InvalidArgumentError(
        "--defocus-width and --defocus-centre need --integrate-defocus");
  }
  if (!options.local_search() && options.local_width_degrees() !=
                                     LikelihoodOptions::default_instance().local_width_degrees()) {
    return absl::InvalidArgumentError("--local-width needs --local-search");
  }
  if (!options.local_search() && options.pseudo_symmetry() != "C1") {
    return absl::InvalidArgumentError(
        "--pseudo-symmetry needs --local-search; a global one visits every pose");
  }
  return absl::OkStatus();
}

particles::Needs NeedsOf(const LikelihoodOptions& options) {
  return {.poses_for = options.local_search() ? "--local-search" : "", .defocus = false};
}

absl::Status SupplyDefocus(const LikelihoodOptions& options, io::ParticleTable& table) {
  const std::string& name = options.particle_input().particles();
  if (table.has_defocus) {
    if (!options.has_defocus_centre_micrometres()) return absl::OkStatus();
    return io::BadInput(name, "has its own defocus, so --defocus-centre does not apply");
  }
  if (!options.integrate_defocus()) {
    return io::BadInput(
        name,
        "has no defocus (rlnDefocusU and rlnDefocusV are missing); estimate the CTF, "
        "or give --integrate-defocus");
  }
  const double centre = options.has_defocus_centre_micrometres()
                            ? options.defocus_centre_micrometres()
                            : kUnknownDefocusCentreMicrometres;
  for (io::ParticleRow& row : table.rows) {
    row.ctf.defocus_u_angstrom = row.ctf.defocus_v_angstrom = centre * kAngstromsPerMicrometre;
  }
  return absl::OkStatus();
}

Settings SettingsFor(const LikelihoodOptions& options, const Plan& plan) {
  const bool as_bioem = options.formula() == LikelihoodOptions::BIOEM;
  Settings settings{
      .box_pixels = plan.box_pixels,
      .pixel_angstrom = plan.pixel_angstrom,
      .symmetry = absl::AsciiStrToUpper(options.symmetry()),
      .local_sigma_degrees = IfGiven(options.local_search(), options.local_width_degrees()),
      .band_limit_angstrom =
          IfGiven(options.has_band_limit_angstrom(), options.band_limit_angstrom()),
      .pseudo_symmetry = absl::AsciiStrToUpper(options.pseudo_symmetry()),
      .fit_models = options.fit_models() && !as_bioem,
      .measure_misfit = options.allow_junk() && !as_bioem,
      .as_bioem = as_bioem,
      .effort = options.has_effort() ? options.effort() : DefaultEffort(plan.particle_count),
      .seed = options.seed(),
      .particle_count = plan.particle_count};
  if (options.integrate_defocus()) {
    double width =
        plan.table_has_defocus ? kKnownDefocusWidthMicrometres : kUnknownDefocusWidthMicrometres;
    if (options.has_defocus_width_micrometres()) width = options.defocus_width_micrometres();
    settings.defocus = DefocusPrior{width * kAngstromsPerMicrometre};
  }
  return settings;
}

}  // namespace thaw::likelihood
