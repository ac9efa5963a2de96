#include "worker/stages/refine/references.h"

#include <algorithm>

#include "absl/strings/str_format.h"
#include "worker/compute/fft.h"
#include "worker/imaging/body.h"
#include "worker/imaging/map_filters.h"

namespace thaw::refine {
namespace {

// What a particle's correlation with a blurred map is taken to be, in deviations of the noise.
constexpr double kTypicalSignal = 6;

// 1 up to a shell before `edge`, and 0 from a shell after it.
double LowPass(double shell, double edge) { return std::clamp((edge + 1 - shell) / 2, 0.0, 1.0); }

// A mask that stays clear of the box's faces, as the search requires.
Volume MaskOf(const Volume& map) {
  Volume mask = SolventMask(map);
  const int size = map.size, centre = size / 2;
  for (int64_t i = 0; i < std::ssize(mask.values); ++i) {
    const int x = i % size - centre, y = i / size % size - centre, z = i / size / size - centre;
    mask.values[i] *=
        std::clamp((0.49F - std::sqrt(1.0F * (x * x + y * y + z * z)) / size) / 0.06F, 0.0F, 1.0F);
  }
  return mask;
}

Volume WithoutSolvent(Volume map, const Volume& mask) {
  const Volume sphere = SphereMask(map.size, map.voxel_angstrom);
  double sum = 0, volume = 1e-9;
  for (size_t i = 0; i < map.values.size(); ++i) {
    if (sphere.values[i] < 1) continue;
    sum += (1 - mask.values[i]) * map.values[i];
    volume += 1 - mask.values[i];
  }
  const float level = sum / volume;
  for (size_t i = 0; i < map.values.size(); ++i) {
    map.values[i] = (map.values[i] - level) * mask.values[i];
  }
  return map;
}

}  // namespace

absl::StatusOr<Volume> StartingMap(const Plan& plan, const Volume& reference) {
  const double box_angstrom = plan.layout.box_angstrom();
  const BodyShape shape = MeasureBody(reference);
  if (shape.radius_angstrom == 0) return io::BadInput(plan.reference_name, "has no density");
  if (shape.solid_radius_angstrom > 0.55 * box_angstrom) {
    return io::BadInput(plan.reference_name,
                        absl::StrFormat("reaches %.0f A from its centre, and the particles' box "
                                        "only %.0f A; check both pixel sizes",
                                        shape.solid_radius_angstrom, box_angstrom / 2));
  }
  const int size = std::max(32, FastFftSize(2 * plan.shared_shell + 6));
  const int radius = plan.shared_shell + 1;
  const AlignedVector<std::complex<float>> values =
      Transform(CutOutBody(reference, shape.solvent_level, box_angstrom / 2),
                {box_angstrom, {radius, radius, radius}});
  const VolumeFft fft(size, radius);
  VolumeSpectrum spectrum(fft.grid().voxels());
  ForEachVoxel(fft.grid(), radius, [&](int index, int x, int y, int z) {
    const int sign = x < 0 ? -1 : 1;
    const std::complex<float> value =
        values[((sign * z + radius) * (2 * radius + 1) + sign * y + radius) * (radius + 1) +
               sign * x];
    spectrum[index] = (x < 0 ? std::conj(value) : value) *
                      static_cast<float>(LowPass(std::hypot(x, y, z), plan.shared_shell) /
                                         std::pow(box_angstrom, 3));
  });
  Volume map{size, box_angstrom / size, fft.Inverse(spectrum)};
  if (Skew(map) < 0) {
    for (float& value : map.values) value = -value;
  }
  map = WithoutSolvent(map, MaskOf(map));

  const std::vector<double> signal = ProjectedPower(plan, map);
  double norm = 0;
  for (size_t shell = 1; shell < std::min(signal.size(), plan.power.power.size()); ++shell) {
    norm +=
        2 * kPi * shell * signal[shell] * plan.power.ctf_squared[shell] / plan.power.power[shell];
  }
  for (float& value : map.values) value *= kTypicalSignal / std::sqrt(norm);
  return map;
}

MaskedHalves::MaskedHalves(const Reconstruction& result)
    : mask(MaskOf(result.map)),
      halves{WithoutSolvent(result.halves[0], mask), WithoutSolvent(result.halves[1], mask)},
      fsc(ShellCorrelation(halves[0], halves[1])) {}

std::array<Volume, 2> NextReferences(const Plan& plan, const MaskedHalves& masked,
                                     double opening_shell) {
  const bool is_opening = opening_shell > 0;
  const double last =
      is_opening ? opening_shell : std::max(plan.shared_shell, ResolutionShell(masked.fsc) + 1);
  std::vector<float> own(masked.fsc.size()), other(own.size());
  for (size_t shell = 0; shell < own.size(); ++shell) {
    // One or two voxels cannot judge themselves.
    const double fsc = std::max(masked.fsc[shell], shell < 3 ? 0.9 : 0.01);
    const bool shared = is_opening || shell <= plan.shared_shell;
    own[shell] = LowPass(shell, last) * (shared ? fsc / (1 + fsc) : fsc);
    other[shell] = shared ? own[shell] : 0;
  }
  std::array<Volume, 2> references;
  for (const int half : {0, 1}) {
    references[half] = FilteredByShell(masked.halves[half], own);
    const Volume borrowed = FilteredByShell(masked.halves[1 - half], other);
    std::vector<float>& values = references[half].values;
    for (size_t i = 0; i < values.size(); ++i) {
      // The filter rings beyond the mask, and the search's cost grows with a map's reach.
      values[i] = (values[i] + borrowed.values[i]) * std::min(1.0F, 4 * masked.mask.values[i]);
      if (is_opening) values[i] = std::max(values[i], 0.0F);
    }
  }
  return references;
}

std::vector<double> ProjectedPower(const Plan& plan, const Volume& map) {
  const int last = map.size / 2;
  const VolumeFft fft(map.size, last);
  const VolumeSpectrum spectrum = fft.Forward(map.values);
  std::vector<double> power = ShellProducts(fft.grid(), spectrum, spectrum, last);
  for (int shell = 0; shell <= last; ++shell) {
    power[shell] *= std::pow(plan.layout.box_pixels, 6) / (4 * kPi * shell * shell + 1);
  }
  return power;
}

}  // namespace thaw::refine
