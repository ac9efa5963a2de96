#include "worker/stages/manifold/results.h"

#include <algorithm>
#include <cmath>
#include <nlohmann/json.hpp>

#include "absl/strings/str_format.h"
#include "absl/strings/str_join.h"
#include "worker/io/npy.h"

namespace thaw::manifold {
namespace {

using Json = nlohmann::ordered_json;

constexpr int kMoviesInReport = 36;
constexpr int kMapSide = 101;  // Of the joint arrays, from −0.25 to 1.25.

std::array<double, 2> MeanAndDeviation(std::span<const Trial> trials, const auto& value) {
  double sum = 0, squares = 0;
  for (const Trial& trial : trials) {
    sum += value(trial);
    squares += value(trial) * value(trial);
  }
  const double mean = sum / trials.size();
  return {mean, std::sqrt(std::max(0.0, squares / trials.size() - mean * mean))};
}

std::string DirectionsTable(const Findings& findings) {
  constexpr std::array kAnchors = {"", "automatic", "user"};
  const Propagated& propagated = findings.propagated;
  const int coordinates = std::max(1, findings.dimensions);
  std::string text = "direction,rot,tilt,particles,embedded";
  for (int c = 0; c < coordinates; ++c) {
    for (const char* column : {"movie", "strength", "belief", "agreement", "anchor"}) {
      absl::StrAppend(&text, c == 0 ? ",first_" : ",second_", column);
    }
  }
  for (size_t d = 0; d < propagated.directions.size(); ++d) {
    const DirectionFacts& facts = propagated.directions[d];
    absl::StrAppendFormat(&text, "\n%d,%.2f,%.2f,%d,%d", d + 1, facts.rot_degrees,
                          facts.tilt_degrees, facts.particles, facts.embedded);
    for (int c = 0; c < coordinates; ++c) {
      const Label& label = propagated.labellings[c].labels[d];
      absl::StrAppendFormat(&text, ",%d,%.2f,%.4f,%.3f,%s", label.SignedMovie(),
                            label.state < 0 ? 0 : facts.strengths[label.state / 2], label.belief,
                            label.agreement, kAnchors[label.anchor]);
    }
  }
  return text + "\n";
}

std::string OccupancyTable(const Occupancy& occupancy) {
  std::string text =
      "coordinate,position,occupancy,q05,q95,raw_occupancy,free_energy,free_energy_error\n";
  for (size_t c = 0; c < occupancy.profiles.size(); ++c) {
    const Profile& profile = occupancy.profiles[c];
    const double top = std::ranges::max(profile.density);
    for (size_t i = 0; i < profile.positions.size(); ++i) {
      const double density = profile.density[i],
                   spread = std::exp(kIntervalInErrors * profile.log_deviation[i]);
      absl::StrAppendFormat(&text, "%d,%.4f,%.5g,%.5g,%.5g,%.5g,%.4f,%.4f\n", c + 1,
                            profile.positions[i], density, density / spread, density * spread,
                            profile.raw_density[i],
                            std::min<double>(landscape::kCeilingKt, std::log(top / density)),
                            profile.log_deviation[i]);
    }
  }
  return text;
}

std::string PathTable(const Findings& findings, std::span<const NodeVolume> volumes) {
  const std::vector<Spot>& path = findings.occupancy.path;
  std::string text = absl::StrCat("s,first,", findings.dimensions > 1 ? "second," : "",
                                  "free_energy,volume,resolution\n");
  const size_t step = (path.size() - 1) / (volumes.size() - 1);
  for (size_t i = 0; i < path.size(); ++i) {
    absl::StrAppendFormat(&text, "%.4f,", i / (path.size() - 1.0));
    for (int c = 0; c < findings.dimensions; ++c)
      absl::StrAppendFormat(&text, "%.4f,", path[i].point[c]);
    const NodeVolume& volume = volumes[i / step];
    absl::StrAppendFormat(
        &text, "%.4f,%s\n", path[i].energy_kt,
        i % step == 0 ? absl::StrFormat("%s,%.2f", volume.file, volume.resolution_angstrom) : ",");
  }
  return text;
}

void WriteJointMaps(const landscape::Density& joint, TaskContext& context) {
  const std::vector<float> energy = landscape::FreeEnergy(joint.shares);
  std::vector<double> energies(kMapSide * kMapSide), shares(energies.size());
  const auto position = [](int step) { return 1.5 * step / (kMapSide - 1) - 0.25; };
  double total = 0;
  for (int i = 0; i < kMapSide * kMapSide; ++i) {
    energies[i] = EnergyAt(joint, energy, {position(i / kMapSide), position(i % kMapSide)});
    total += shares[i] = std::exp(-energies[i]);
  }
  for (double& share : shares) share /= total;
  context.Result("occupancy_2d.npy", Blob(io::EncodeNpy(shares, {kMapSide, kMapSide})));
  context.Result("free_energy_2d.npy", Blob(io::EncodeNpy(energies, {kMapSide, kMapSide})));
}

Json Summary(const Findings& findings, std::span<const NodeVolume> volumes) {
  const Propagated& propagated = findings.propagated;
  Json summary = {{"particles", findings.particles},
                  {"placed", findings.placed},
                  {"misfits", findings.misfits},
                  {"counted", findings.occupancy.counted},
                  {"directions", propagated.directions.size()},
                  {"thin_directions", propagated.thin_directions},
                  {"direction_width_degrees", propagated.width_degrees},
                  {"resolution_angstrom", propagated.resolution_angstrom},
                  {"coordinates", Json::array()},
                  {"wells", Json::array()},
                  {"volumes", Json::array()}};
  for (int c = 0; c < findings.dimensions; ++c) {
    const Labelling& labelling = propagated.labellings[c];
    Json entry = {{"seeing_directions", findings.Seeing(c)},
                  {"components", labelling.components},
                  {"sweeps", labelling.sweeps},
                  {"converged", labelling.converged}};
    if (!propagated.trials.empty()) entry["stability"] = findings.Stability(c)[0];
    if (!findings.published) {
      entry["half_set_correlation"] = findings.correlations[c];
      entry["signal_to_noise"] = findings.signals[c];
      entry["error"] = findings.occupancy.profiles[c].error;
    }
    summary["coordinates"].push_back(std::move(entry));
  }
  if (!propagated.trials.empty()) summary["trials_nrmse"] = findings.Nrmse()[0];
  for (const Spot& well : findings.occupancy.wells) {
    summary["wells"].push_back(
        {{"position", std::vector(well.point.begin(), well.point.begin() + findings.dimensions)},
         {"free_energy_kt", well.energy_kt},
         {"share", well.share}});
  }
  for (const NodeVolume& volume : volumes) {
    summary["volumes"].push_back(
        {{"file", volume.file}, {"resolution_angstrom", volume.resolution_angstrom}});
  }
  return summary;
}

void Conclude(const Findings& findings, TaskContext& context) {
  if (findings.dimensions == 0) {
    context.Warn(
        "The half sets agree on no motion, so there are no coordinates, and the one volume is the "
        "consensus");
    return;
  }
  context.Conclude(absl::StrFormat(
      "Placed %d of %d particles along %s; %d of %d directions see the first motion",
      findings.placed, findings.particles,
      findings.dimensions == 1 ? "one coordinate" : "two coordinates", findings.Seeing(0),
      findings.propagated.directions.size()));
  std::vector<std::string> wells;
  for (const Spot& well : findings.occupancy.wells) {
    const std::string second =
        findings.dimensions > 1 ? absl::StrFormat(", %.2f", well.point[1]) : "";
    wells.push_back(
        absl::StrFormat("%.0f%% about (%.2f%s)", 100 * well.share, well.point[0], second));
  }
  context.Conclude(wells.size() > 1 ? "The wells hold " + absl::StrJoin(wells, ", ")
                                    : "No barrier divides the occupancy into wells");
  for (int c = 0; c < findings.dimensions; ++c) {
    const Labelling& labelling = findings.propagated.labellings[c];
    if (!labelling.converged) {
      context.Warn(absl::StrCat("The propagation of coordinate ", c + 1,
                                " did not converge; try more --damping"));
    }
    if (labelling.components > 1) {
      context.Warn(absl::StrCat("The directions fall into ", labelling.components,
                                " groups that no edge joins, so coordinate ", c + 1,
                                " may differ in sense between them; check their anchors' movies"));
    }
  }
}

}  // namespace

int Findings::Seeing(int coordinate) const {
  return std::ranges::count_if(propagated.labellings[coordinate].labels, &Label::sees);
}

std::array<double, 2> Findings::Stability(int coordinate) const {
  return MeanAndDeviation(propagated.trials,
                          [&](const Trial& trial) { return trial.same[coordinate]; });
}

std::array<double, 2> Findings::Nrmse() const {
  return MeanAndDeviation(propagated.trials, [](const Trial& trial) { return trial.nrmse; });
}

std::vector<DirectionFacts> WriteDirections(std::span<const Portrait> portraits,
                                            const Labelling& first, int64_t rows,
                                            TaskContext& context) {
  const int64_t movies = portraits[0].movies.size();
  std::vector<double> numbers(rows, NAN), places(rows * movies, NAN);
  std::vector<DirectionFacts> all(portraits.size());
  const size_t step = (portraits.size() + kMoviesInReport - 1) / kMoviesInReport;
  int anchors = 0;
  for (size_t d = 0; d < portraits.size(); ++d) {
    const Portrait& portrait = portraits[d];
    const Vector3& view = portrait.frame.z;
    all[d] = {Degrees(std::atan2(view.y, view.x)),
              Degrees(std::acos(std::clamp(view.z, -1.0F, 1.0F))), portrait.particles,
              static_cast<int>(portrait.rows.size())};
    const bool anchor = first.labels[d].anchor != Label::kNone && ++anchors <= kMoviesInReport;
    if (anchor || d % step == 0) all[d].animation = portrait.animation;
    context.Result(absl::StrFormat("movies/%04d.png", d + 1), Blob(portrait.animation));
    for (int k = 0; k < movies; ++k) {
      all[d].strengths.push_back(portrait.movies[k].strength);
      for (size_t i = 0; i < portrait.rows.size(); ++i) {
        numbers[portrait.rows[i]] = d + 1;
        places[portrait.rows[i] * movies + k] = (portrait.movies[k].places[i] + 1) / 2;
      }
    }
  }
  context.Result("directions.npy", Blob(io::EncodeNpy(numbers, {rows})));
  context.Result("movie_places.npy", Blob(io::EncodeNpy(places, {rows, movies})));
  return all;
}

void WritePlacements(std::span<const Placement> placements, int dimensions, bool published,
                     TaskContext& context) {
  const int64_t columns = std::max(1, dimensions);
  const auto write = [&](const char* name, std::vector<int64_t> shape, const auto& value) {
    const int each = shape.size() == 2 ? columns * columns : shape.size() == 1 ? columns : 1;
    std::vector<double> values(placements.size() * each);
    for (size_t i = 0; i < values.size(); ++i) {
      const Placement& placement = placements[i / each];
      values[i] = std::isnan(placement.best[0]) ? NAN : value(placement, i % each);
    }
    shape.insert(shape.begin(), placements.size());
    context.Result(name, Blob(io::EncodeNpy(values, shape)));
  };
  write("coordinates.npy", {columns}, [](const Placement& p, int i) { return p.best[i]; });
  if (published || dimensions == 0) return;
  write("unbiased_coordinates.npy", {columns},
        [](const Placement& p, int i) { return p.unbiased[i]; });
  write("precisions.npy", {columns, columns},
        [](const Placement& p, int i) { return p.precision[i]; });
  write("uncertainty.npy", {}, [](const Placement& p, int) { return p.usual_variance; });
  write("contrast.npy", {}, [](const Placement& p, int) { return p.contrast; });
  write("fit.npy", {}, [](const Placement& p, int) { return p.fit; });
  write("junk.npy", {}, [](const Placement& p, int) { return 1 - p.fit; });
}

void WriteFindings(const Findings& findings, std::span<const NodeVolume> volumes,
                   const std::string& table, TaskContext& context) {
  context.Result("directions.csv", Blob(DirectionsTable(findings)));
  if (findings.dimensions > 0) {
    context.Result("occupancy.csv", Blob(OccupancyTable(findings.occupancy)));
    context.Result("path.csv", Blob(PathTable(findings, volumes)));
    std::string script = "open";
    for (const NodeVolume& volume : volumes) absl::StrAppend(&script, " ", volume.file);
    context.Result("path.cxc", Blob(script + " vseries true\n"));
  }
  if (findings.dimensions > 1) WriteJointMaps(findings.occupancy.joint, context);
  context.Result("report.html", Blob(report::RenderHtml("Manifold embedding", table,
                                                        ReportSections(findings, volumes))));
  context.Summarize("manifold", Summary(findings, volumes));
  Conclude(findings, context);
}

}  // namespace thaw::manifold
