#include "worker/stages/likelihood/examination.h"

#include <algorithm>
#include <cmath>

#include "worker/compute/spectrum.h"
#include "worker/stages/likelihood/search_plan.h"

namespace thaw::likelihood {

// An image and a projection at each point of a lattice, both whitened.
struct Examiner::Match {
  std::vector<std::complex<float>> image, signal;
  std::vector<float> whitening;
  size_t searched = 0;              // How many of the points the hypothesis has met.
  float correlation = 0, norm = 0;  // Over all of them.
  float contrast = 0;
};

double ScaleStep(std::span<const Finding> findings, bool is_wrong) {
  constexpr double kLeast = 0.001, kLargest = 0.02;
  double slope = 0, squares = 0, information = 1e-30;
  for (const Finding& finding : findings) {
    slope += finding.enlargement.slope;
    squares += finding.enlargement.slope * finding.enlargement.slope;
    information += finding.enlargement.information;
  }
  const double step = std::clamp(slope / information, -kLargest, kLargest);
  return slope * slope > (is_wrong ? 3 : 12) * squares && std::abs(step) > kLeast ? step : 0;
}

Examiner::Examiner(const Settings& settings, const Calibration& calibration, const Survey& survey,
                   const ModelBlock& block, const search::Plan& plan)
    : settings_(settings),
      calibration_(calibration),
      block_(block),
      searcher_(plan),
      lattice_(FrequencyLattice::Square(settings.box_pixels * settings.pixel_angstrom,
                                        1 / calibration.band_limit_angstrom)),
      first_lattice_(FrequencyLattice::Square(
          lattice_.period_angstrom,
          std::min(CoarseBand(survey), 1 / calibration.band_limit_angstrom))),
      meter_(settings, calibration, survey),
      background_frequencies_(
          BackgroundFrequencies(settings, survey, 1 / calibration.band_limit_angstrom)) {}

Finding Examiner::Examine(const Observation& observation, uint64_t round, int noise_draws) const {
  const HalfSpectrum& spectrum = observation.spectrum;
  search::Query query = QueryFor(settings_, calibration_, observation.particle);
  query.seed ^= round << 56;
  Finding finding{&observation};
  Hypothesis best;
  Search(query, finding, best);
  const Ctf ctf = WithDefocusChange(query.ctf, finding.defocus_change_angstrom);
  for (Hypothesis& draw : finding.draws) {
    if (draw.band_per_angstrom > 0) continue;
    const Match match = Compare(spectrum, ctf, first_lattice_, draw);
    draw.correlation = match.correlation;
    draw.norm = match.norm;
  }

  const Hypothesis& draw = finding.draws.front();
  const Match match = CompareDraw(spectrum, ctf, draw);
  finding.residual_power = ResidualPower(spectrum, match);
  for (int i = 1; i < noise_draws; ++i) {
    const std::vector<double> power =
        ResidualPower(spectrum, CompareDraw(spectrum, ctf, finding.draws[i]));
    for (size_t shell = 0; shell < power.size(); ++shell) {
      finding.residual_power[shell] += (power[shell] - finding.residual_power[shell]) / (i + 1);
    }
  }
  finding.in_footprint = meter_.Measure(spectrum, block_, draw.model, draw.pose, ctf);
  finding.detail = Detail(match);
  if (settings_.fit_models) {
    finding.enlargement = Enlargement(match, ctf, draw);
    finding.leftover = LeftoverOf(match, ctf, draw.pose);
  }

  finding.best_detail = Detail(CompareDraw(spectrum, ctf, best));
  finding.best_detail.model = best.model;
  return finding;
}

void Examiner::Search(search::Query query, Finding& finding, Hypothesis& best) const {
  const HalfSpectrum& spectrum = finding.observation->spectrum;
  if (settings_.defocus) {
    search::Query exploring = query;
    exploring.effort = kExploringEffort;
    const auto integrate = [&](std::span<const search::Query> queries) {
      std::vector<search::Integral> integrals(queries.size());
      std::ranges::transform(queries, integrals.begin(), [&](const search::Query& one) {
        return searcher_.IntegrateOne(spectrum, one);
      });
      return integrals;
    };
    const ParticleIntegral explored =
        IntegrateParticles(settings_.defocus, {&exploring, 1}, integrate)->front();
    finding.log_likelihood.assign(explored.poses.log_likelihood.begin(),
                                  explored.poses.log_likelihood.end());
    finding.defocus_change_angstrom = explored.defocus_change_angstrom;
    query.ctf = WithDefocusChange(query.ctf, explored.defocus_change_angstrom);
  }
  query.draws = search::kMostDraws;
  search::Integral integral = searcher_.IntegrateOne(spectrum, query);
  if (!settings_.defocus) {
    finding.log_likelihood.assign(integral.log_likelihood.begin(), integral.log_likelihood.end());
  }
  finding.draws = std::move(integral.draws);
  best = integral.peak.best;
}

Examiner::Match Examiner::Compare(const HalfSpectrum& image, const Ctf& ctf,
                                  const FrequencyLattice& lattice,
                                  const Hypothesis& hypothesis) const {
  Match match{.signal = Project(block_, hypothesis.model, lattice, hypothesis.pose)};
  ApplyCtf(ctf, lattice, match.signal);
  for (size_t i = 0; i < match.signal.size(); ++i) {
    const auto [x, y] = lattice.points[i];
    const float whitening = i == 0 ? 0 : 1 / std::sqrt(calibration_.noise_spectrum[ShellOf(x, y)]);
    match.whitening.push_back(whitening);
    match.image.push_back(ValueAt(image, x, y) * whitening);
    match.signal[i] *= whitening;
    match.correlation += 2 * (match.image[i] * std::conj(match.signal[i])).real();
    match.norm += 2 * std::norm(match.signal[i]);
    match.searched += lattice.Magnitude(i) <= hypothesis.band_per_angstrom;
  }
  return match;
}

Examiner::Match Examiner::CompareDraw(const HalfSpectrum& image, const Ctf& ctf,
                                      Hypothesis draw) const {
  if (draw.band_per_angstrom == 0) {
    draw.band_per_angstrom = first_lattice_.Magnitude(first_lattice_.points.size() - 1);
  }
  Match match = Compare(image, ctf, lattice_, draw);
  match.contrast = MeanContrast(draw, calibration_.contrast);
  return match;
}

std::vector<double> Examiner::ResidualPower(HalfSpectrum image, const Match& match) const {
  for (size_t i = 1; i < match.searched; ++i) {
    SetValue(image, lattice_.points[i].x, lattice_.points[i].y,
             (match.image[i] - match.contrast * match.signal[i]) / match.whitening[i]);
  }
  return ShellPower(image);
}

DetailEvidence Examiner::Detail(const Match& match) const {
  DetailEvidence detail;
  detail.shells.resize(ShellOf(lattice_.points.back().x, lattice_.points.back().y) + 1);
  for (size_t i = 1; i < match.searched; ++i) {
    const std::complex<float> signal = match.contrast * match.signal[i];
    detail.shells[ShellOf(lattice_.points[i].x, lattice_.points[i].y)] +=
        {(match.image[i] * std::conj(signal)).real(), std::norm(signal)};
  }
  return detail;
}

// Each shell has its own contrast, so that a wrong envelope cannot pass for a wrong size.
Pull Examiner::Enlargement(const Match& match, const Ctf& ctf, const Hypothesis& hypothesis) const {
  constexpr float kStep = 0.004F;
  std::vector<std::complex<float>> smaller =
      Project(block_, hypothesis.model, lattice_, hypothesis.pose, 1 - kStep);
  ApplyCtf(ctf, lattice_, smaller);
  struct Sums {
    double signal2 = 1e-30, change2 = 0, signal_change = 0, image_signal = 0, image_change = 0;
  };
  std::vector<Sums> shells(calibration_.noise_spectrum.size());
  const auto dot = [](std::complex<float> a, std::complex<float> b) {
    return 2 * (a * std::conj(b)).real();
  };
  for (size_t i = 1; i < match.searched; ++i) {
    const std::complex<float> signal = match.signal[i];
    const std::complex<float> change = (signal - smaller[i] * match.whitening[i]) / kStep;
    Sums& sums = shells[ShellOf(lattice_.points[i].x, lattice_.points[i].y)];
    sums.signal2 += dot(signal, signal), sums.change2 += dot(change, change);
    sums.signal_change += dot(signal, change);
    sums.image_signal += dot(match.image[i], signal);
    sums.image_change += dot(match.image[i], change);
  }
  Pull pull;
  for (const Sums& sums : shells) {
    const double along = sums.signal_change / sums.signal2;
    pull.slope += match.contrast * (sums.image_change - along * sums.image_signal);
    pull.information +=
        match.contrast * match.contrast * (sums.change2 - along * sums.signal_change);
  }
  return pull;
}

Leftover Examiner::LeftoverOf(const Match& match, const Ctf& ctf, const Pose& pose) const {
  const SliceFrequencies& frequencies = background_frequencies_;
  HalfSpectrum residual(settings_.box_pixels);
  for (size_t i = 1; i < match.signal.size(); ++i) {
    SetValue(residual, lattice_.points[i].x, lattice_.points[i].y,
             match.image[i] - match.contrast * match.signal[i]);
  }
  Translate(residual, pose.origin_x_angstrom / settings_.pixel_angstrom,
            pose.origin_y_angstrom / settings_.pixel_angstrom);
  Leftover leftover{RotationOf(pose), std::vector<SliceSample>(frequencies.size()),
                    match.contrast * match.contrast * match.norm};
  const CtfFunction transfer(ctf);
  const double box = lattice_.period_angstrom;
  for (int i = 0; i < frequencies.count; ++i) {
    const int x = frequencies.x[i], y = frequencies.y[i];
    const std::complex<float> value = ValueAt(residual, x, y);
    const double gain = match.contrast * box * box * box * transfer(x / box, y / box) /
                        std::sqrt(calibration_.noise_spectrum[ShellOf(x, y)]);
    leftover.samples[i] = {value.real(), value.imag(), static_cast<float>(gain)};
  }
  return leftover;
}

}  // namespace thaw::likelihood
