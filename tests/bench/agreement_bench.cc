// Compares the fast likelihood with the exhaustive integral on real particles.
//
//   agreement_bench trpv1|frh20 DATA_FOLDER CACHE_FOLDER [PARTICLES [CARE]]
//
// The calibration and the exhaustive values are kept in the cache folder, so a repeat runs only the
// fast search. CARE above 1 makes the exhaustive grid finer and its margins wider, to show that it
// has converged. The exit status is 1 if a difference is out of bounds at the default effort.

#include <algorithm>
#include <cmath>
#include <ctime>
#include <filesystem>
#include <fstream>
#include <iostream>

#include "absl/strings/str_format.h"
#include "proto/status_macros.h"
#include "tests/support/exhaustive_integral.h"
#include "worker/compute/parallel.h"
#include "worker/io/mrc.h"
#include "worker/io/particle_table.h"
#include "worker/stages/likelihood/job/payloads.h"
#include "worker/stages/models/scatterers.h"

namespace thaw::likelihood {
namespace {

namespace fs = std::filesystem;

struct DataSet {
  Settings settings;
  Models models;
  std::vector<Particle> particles;
  ExhaustiveGrid grid;
};

std::string Contents(const fs::path& file) {
  std::ifstream stream(file, std::ios::binary);
  return {std::istreambuf_iterator<char>(stream), {}};
}

absl::StatusOr<DataSet> ReadParticles(const fs::path& table_file, const fs::path& stack_file,
                                      const io::SuppliedOptics& optics) {
  THAW_ASSIGN_OR_RETURN(const io::FileHandle file, io::OpenFile(table_file));
  THAW_ASSIGN_OR_RETURN(const io::ParticleTable table, io::ReadParticleTable(file, optics));
  THAW_ASSIGN_OR_RETURN(const io::FileHandle stack, io::OpenFile(stack_file));
  THAW_ASSIGN_OR_RETURN(const io::MrcHeader header, io::ReadMrcHeader(*stack));
  DataSet set{{.box_pixels = header.columns, .pixel_angstrom = table.pixel_angstrom, .seed = 1}};
  for (const io::ParticleRow& row : table.rows) {
    Particle particle{std::ssize(set.particles), std::vector<float>(header.columns * header.rows),
                      row.ctf};
    THAW_RETURN_IF_ERROR(io::ReadMrcSections(*stack, header, row.section, particle.image));
    set.particles.push_back(std::move(particle));
  }
  return set;
}

// Plane j along the axis becomes the sum of weight(j, i) times plane i, both counted from the
// centre.
template <class Weight>
Volume MixPlanes(const Volume& map, int axis, const Weight& weight) {
  Volume mixed = map;
  const int stride = std::pow(map.size, axis);
  for (size_t index = 0; index < map.values.size(); ++index) {
    const int j = index / stride % map.size;
    double sum = 0;
    for (int i = 0; i < map.size; ++i) {
      sum += weight(j - map.size / 2, i - map.size / 2) * map.values[index + (i - j) * stride];
    }
    mixed.values[index] = sum;
  }
  return mixed;
}

// The map, a copy blurred by a Gaussian of one voxel, and a copy stretched by 5% along z.
absl::StatusOr<DataSet> Trpv1(const fs::path& data) {
  const fs::path folder = data / "formats/particles/trpv1";
  THAW_ASSIGN_OR_RETURN(DataSet set, ReadParticles(folder / "trpv1_small_stack.star",
                                                   folder / "batch_0_restacked.mrc", {}));
  THAW_ASSIGN_OR_RETURN(const io::FileHandle file, io::OpenFile(folder / "trpv1_volume.mrc"));
  THAW_ASSIGN_OR_RETURN(const Volume map, io::ReadMrcMap(file));
  Volume blurred = map;
  for (int axis = 0; axis < 3; ++axis) {
    blurred = MixPlanes(blurred, axis, [](int j, int i) {
      return std::exp(-0.5 * (j - i) * (j - i)) / std::sqrt(2 * kPi);
    });
  }
  const Volume stretched =
      MixPlanes(map, 2, [](int j, int i) { return std::max(0.0, 1 - std::abs(j / 1.05 - i)); });
  set.models = {{"map", "blurred", "stretched"},
                [maps = std::vector{map, blurred, stretched}](int index) { return maps[index]; }};
  // The map is C4 to within rounding. The fast search is not told.
  set.grid = {.rotation_degrees = 10,
              .shift_angstrom = 4,
              .margin_nats = 9,
              .coarse_margin_nats = 8,
              .tolerance_nats = 0.03,
              .twofold_about_z = true};
  return set;
}

// The stack states no optics, and the prior on defocus is the default for such a stack. The band is
// set, since at full detail the exhaustive integral is out of reach.
absl::StatusOr<DataSet> Frh20(const fs::path& data) {
  const fs::path folder = data / "bioem/frh20";
  THAW_ASSIGN_OR_RETURN(DataSet set, ReadParticles(folder / "particles.mrcs",
                                                   folder / "particles.mrcs", {1.32, 300, 2, 0.1}));
  for (Particle& particle : set.particles) {
    particle.ctf.defocus_u_angstrom = particle.ctf.defocus_v_angstrom = 20000;
  }
  set.settings.defocus = DefocusPrior{10000};
  set.settings.band_limit_angstrom = 8;
  set.models.names = {"MODEL_1", "MODEL_2"};
  std::vector<ScattererModel> models;
  std::vector<models::Outline> outlines;
  for (const std::string& name : set.models.names) {
    THAW_ASSIGN_OR_RETURN(const std::vector<io::Bead> beads,
                          io::ParseBeads(name, Contents(folder / name)));
    outlines.push_back(models::OutlineOf(models.emplace_back(models::BeadScatterers(beads))));
  }
  const models::Frame frame = models::CommonFrame(outlines, true);
  std::vector<Volume> maps;
  for (size_t index = 0; index < models.size(); ++index) {
    for (Scatterer& bead : models[index].scatterers) {
      auto& [x, y, z] = bead.position_angstrom;
      std::ranges::copy(frame.placements[index]({x, y, z}), bead.position_angstrom.begin());
    }
    maps.push_back(ModelDensity(models[index], 2 * set.settings.pixel_angstrom));
  }
  set.models.load = [maps](int index) { return maps[index]; };
  set.grid = {.rotation_degrees = 7.5,
              .shift_angstrom = 3,
              .defocus_angstrom = 2000,
              .margin_nats = 9,
              .coarse_margin_nats = 8,
              .tolerance_nats = 0.03};
  return set;
}

absl::StatusOr<Calibration> CachedCalibration(const DataSet& set, const fs::path& file) {
  if (!fs::exists(file)) {
    THAW_ASSIGN_OR_RETURN(
        const Calibration calibration,
        Calibrate(set.settings, set.models, set.particles, [](double) { return true; }));
    THAW_ASSIGN_OR_RETURN(const std::string bytes, Pack(calibration).Read());
    std::ofstream(file, std::ios::binary) << bytes;
  }
  return Unpack<Calibration>({{"calibration", Blob(Contents(file))}}, "calibration");
}

absl::StatusOr<std::vector<ParticleScore>> ScoreFast(const DataSet& set,
                                                     const Calibration& calibration,
                                                     double effort) {
  Settings settings = set.settings;
  settings.effort = effort;
  const std::clock_t start = std::clock();
  THAW_ASSIGN_OR_RETURN(const auto scorer, Scorer::Create(settings, calibration, set.models));
  auto scores = scorer->Score(set.particles, [](double) { return true; });
  std::cerr << absl::StrFormat("The fast search took %.1f CPU s at effort %g.\n",
                               1.0 * (std::clock() - start) / CLOCKS_PER_SEC, effort);
  return scores;
}

// By particle, then model. With defocus as a sixth dimension the whole grid is out of reach, so it
// covers all rotations, but only the origins and defoci near the fast search's peak.
absl::StatusOr<std::vector<ExhaustiveResult>> Judge(const DataSet& set,
                                                    const Calibration& calibration,
                                                    const std::vector<ParticleScore>& peaks,
                                                    const std::string& cache_prefix) {
  const int models = set.models.names.size();
  std::vector<ModelTransform> transforms;
  for (int model = 0; model < models; ++model) {
    THAW_ASSIGN_OR_RETURN(const Volume map, set.models.load(model));
    transforms.emplace_back(map, 1 / calibration.band_limit_angstrom);
  }
  std::vector<ExhaustiveResult> results(set.particles.size() * models);
  THAW_RETURN_IF_ERROR(ParallelFor(results.size(), [&](int index) {
    auto& [value, change, halvings] = results[index];
    const std::string file = absl::StrCat(cache_prefix, index);
    if (std::ifstream(file) >> value >> change >> halvings) return absl::OkStatus();
    ExhaustiveGrid grid = set.grid;
    if (set.settings.defocus) {
      const ParticleScore& peak = peaks[index / models];
      grid.region = {peak.pose.origin_x_angstrom, peak.pose.origin_y_angstrom, 9,
                     peak.defocus_change_angstrom, 6000};
    }
    results[index] = IntegrateExhaustively(set.settings, calibration, transforms[index % models],
                                           set.particles[index / models], grid);
    std::ofstream(file) << absl::StrFormat("%.4f %.4f %d\n", value, change, halvings);
    return absl::OkStatus();
  }));
  return results;
}

// Returns whether every difference from the first model is within bounds at the default effort.
absl::StatusOr<bool> Compare(const std::vector<std::string>& arguments) {
  const std::string& name = arguments[0];
  THAW_ASSIGN_OR_RETURN(DataSet set, name == "trpv1" ? Trpv1(arguments[1]) : Frh20(arguments[1]));
  const fs::path cache = fs::path(arguments[2]) / name;
  fs::create_directories(cache);
  THAW_ASSIGN_OR_RETURN(const Calibration calibration,
                        CachedCalibration(set, cache / "calibration"));
  const double effort = DefaultEffort(set.particles.size());
  if (arguments.size() > 3) {
    set.particles.resize(std::min<size_t>(std::stoi(arguments[3]), set.particles.size()));
  }
  const double care = arguments.size() > 4 ? std::stod(arguments[4]) : 1;
  set.grid.rotation_degrees /= care;
  set.grid.shift_angstrom /= care;
  set.grid.defocus_angstrom /= care;
  set.grid.margin_nats *= care;
  std::cout
      << absl::StrFormat(
             "%s: band %.2f A, B-factor %.0f A^2, shifts %.2f A, median signal over noise %.1f",
             name, calibration.band_limit_angstrom, calibration.b_factor_angstrom2,
             calibration.shift_scale_angstrom, calibration.signal_to_noise[1])
      << '\n'
      << std::flush;

  THAW_ASSIGN_OR_RETURN(const auto usual, ScoreFast(set, calibration, effort));
  THAW_ASSIGN_OR_RETURN(const auto quick, ScoreFast(set, calibration, 1));
  THAW_ASSIGN_OR_RETURN(const auto exact,
                        Judge(set, calibration, usual, cache / absl::StrCat("care", care, ".")));
  std::cout << absl::StrFormat(
      "In nats. Errors are of the value, then of its difference from the first model.\n"
      "particle model      exhaustive  last change  difference  allowed   effort %-10g effort 1\n",
      effort);
  const size_t models = set.models.names.size();
  std::array<int, 2> misses{};
  for (size_t index = 0; index < exact.size(); ++index) {
    const size_t particle = index / models;
    const size_t model = index % models;
    const double difference = exact[index].log_likelihood - exact[index - model].log_likelihood;
    std::cout << absl::StrFormat("%8d %-10s %10.3f %12.3f %11.3f %8.3f", particle + 1,
                                 set.models.names[model], exact[index].log_likelihood,
                                 exact[index].last_change_nats, difference,
                                 AllowedErrorNats(difference));
    for (int run = 0; run < 2; ++run) {
      const std::vector<double>& fast = (run == 0 ? usual : quick)[particle].log_likelihood;
      const double error = fast[model] - fast[0] - difference;
      const bool within = std::abs(error) <= AllowedErrorNats(difference);
      misses[run] += !within;
      std::cout << absl::StrFormat("  %+7.3f %+7.3f%c", fast[model] - exact[index].log_likelihood,
                                   error, within ? ' ' : '*');
    }
    std::cout << '\n';
  }
  std::cout << absl::StrFormat("Out of bounds (*): %d of %d at effort %g, %d at effort 1.\n",
                               misses[0], set.particles.size() * (models - 1), effort, misses[1]);
  return misses[0] == 0;
}

}  // namespace
}  // namespace thaw::likelihood

int main(int argc, char** argv) {
  const std::vector<std::string> arguments(argv + 1, argv + argc);
  if (arguments.size() < 3 || (arguments[0] != "trpv1" && arguments[0] != "frh20")) {
    std::cerr << "usage: agreement_bench trpv1|frh20 DATA_FOLDER CACHE_FOLDER [PARTICLES [CARE]]\n";
    return 2;
  }
  const absl::StatusOr<bool> agrees = thaw::likelihood::Compare(arguments);
  if (!agrees.ok()) std::cerr << agrees.status().message() << '\n';
  return agrees.ok() ? !*agrees : 2;
}
