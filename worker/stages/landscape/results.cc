#include "worker/stages/landscape/results.h"

#include <nlohmann/json.hpp>

#include "absl/strings/str_format.h"
#include "absl/strings/str_join.h"
#include "worker/io/landscape_index.h"
#include "worker/io/npy.h"

namespace thaw::landscape {
namespace {

using Json = nlohmann::ordered_json;

constexpr int kPathsInFindings = 6;

std::string SpotHeader(const Survey& survey) {
  std::string header = "free_energy,raw_free_energy,neighbour_distance2";
  for (size_t a = 1; a <= survey.landmarks[0].spot.point.size(); ++a)
    absl::StrAppend(&header, ",z", a);
  return header + "\n";
}

std::string SpotCells(const Spot& spot) {
  return absl::StrFormat("%.4f,%.4f,%.6g,%s\n", spot.energy_kt, spot.raw_energy_kt,
                         spot.neighbour_distance2, absl::StrJoin(spot.point, ","));
}

void WriteTables(const Survey& survey, TaskContext& context) {
  std::string centres = "name,share," + SpotHeader(survey);
  std::string peaks = centres;
  for (int i = 0; i < std::ssize(survey.landmarks); ++i) {
    const Landmark& landmark = survey.landmarks[i];
    absl::StrAppend(i < survey.centres ? &centres : &peaks, landmark.name, ",", landmark.share, ",",
                    SpotCells(landmark.spot));
  }
  context.Result("centres.csv", Blob(std::move(centres)));
  context.Result("peaks.csv", Blob(std::move(peaks)));
  std::string paths = "path,frame," + SpotHeader(survey);
  for (const Path& path : survey.paths) {
    for (size_t frame = 0; frame < path.frames.size(); ++frame) {
      absl::StrAppend(&paths, path.name, ",", frame, ",", SpotCells(path.frames[frame]));
    }
  }
  context.Result("paths.csv", Blob(std::move(paths)));
  context.Result("labels.npy", Blob(io::EncodeNpy(survey.labels, {survey.input_rows})));

  const Density& density = survey.density;
  const auto write_grid = [&](const char* name, const std::vector<float>& values) {
    context.Result(name,
                   Blob(io::EncodeNpy(std::vector<double>(values.begin(), values.end()),
                                      {density.grid.sizes.begin(), density.grid.sizes.end()})));
  };
  write_grid("density.npy", density.shares);
  write_grid("raw_density.npy", density.raw_shares);
  write_grid("free_energy.npy", FreeEnergy(density.shares));
}

void WriteVolumes(const Survey& survey, const std::vector<VolumeResult>& volumes,
                  TaskContext& context) {
  io::LandscapeIndex index;
  for (size_t i = 0; i < survey.landmarks.size() && !volumes.empty(); ++i) {
    index.volumes.push_back("volumes/" + survey.landmarks[i].name + ".mrc");
    context.Result(index.volumes.back(), volumes[survey.landmarks[i].spot.volume].mrc);
  }
  for (size_t i = 0; i < survey.paths.size() && !volumes.empty(); ++i) {
    const Path& path = survey.paths[i];
    index.paths.push_back(
        {path.name, path.representativity, path.middle_representativity, path.representative});
    std::string script = "open";
    for (int frame = 0; frame < std::ssize(path.frames); ++frame) {
      const Spot& spot = path.frames[frame];
      if (spot.volume < 0) continue;
      const std::string file = absl::StrFormat("%s/frame_%04d.mrc", path.name, frame);
      context.Result("paths/" + file, volumes[spot.volume].mrc);
      index.paths.back().frames.push_back({frame, spot.neighbour_distance2, "paths/" + file});
      script += " " + file;
    }
    context.Result("paths/" + path.name + ".cxc", Blob(script + " vseries true\n"));
  }
  context.Result(io::kLandscapeIndexName, Blob(io::EncodeLandscapeIndex(index)));
}

Json Summary(const Survey& survey, const std::vector<VolumeResult>& volumes) {
  const Density& density = survey.density;
  const auto along_axes = [&](const Place& values) {
    return std::vector(values.begin(), values.begin() + density.grid.dimensions());
  };
  Json summary = {{"particles", survey.input_rows},
                  {"kept", survey.kept_rows},
                  {"dimensions", survey.landmarks[0].spot.point.size()},
                  {"clusters", survey.centres},
                  {"inertias", survey.inertias},
                  {"peaks", survey.landmarks.size() - survey.centres},
                  {"density",
                   {{"deconvolved", !survey.errors_from.empty()},
                    {"iterations", density.iterations},
                    {"noise_kt", density.noise_kt},
                    {"error", along_axes(density.error)},
                    {"smoothing", along_axes(density.smoothing)},
                    {"axes", density.grid.axes},
                    {"first", density.grid.first},
                    {"steps", density.grid.steps}}},
                  {"paths", Json::array()}};
  for (const Path& path : survey.paths) {
    const Barrier barrier = path.BarrierOf(&Spot::energy_kt);
    const Barrier raw = path.BarrierOf(&Spot::raw_energy_kt);
    summary["paths"].push_back({{"name", path.name},
                                {"cost", path.cost},
                                {"representativity", path.representativity},
                                {"middle_representativity", path.middle_representativity},
                                {"representative", path.representative},
                                {"barrier_kt", {barrier.forward_kt, barrier.backward_kt}},
                                {"raw_barrier_kt", {raw.forward_kt, raw.backward_kt}}});
  }
  for (size_t i = 0; i < survey.landmarks.size() && !volumes.empty(); ++i) {
    const Landmark& landmark = survey.landmarks[i];
    summary["resolutions_angstrom"][landmark.name] =
        volumes[landmark.spot.volume].resolution_angstrom;
  }
  return summary;
}

void Conclude(const Survey& survey, TaskContext& context) {
  std::vector<std::string> shares;
  for (size_t i = survey.centres; i < survey.landmarks.size(); ++i) {
    shares.push_back(absl::StrFormat("%.0f%%", 100 * survey.landmarks[i].share));
  }
  context.Conclude(absl::StrFormat("%d particles in %d clusters; the density's peaks hold %s",
                                   survey.kept_rows, survey.centres, absl::StrJoin(shares, ", ")));
  if (survey.errors_from.empty()) {
    context.Conclude("The coordinates came without errors, so the density is not deconvolved");
  }
  if (survey.paths.size() > kPathsInFindings) {
    context.Conclude(absl::StrCat(std::ranges::count(survey.paths, true, &Path::representative),
                                  " of the ", survey.paths.size(), " paths are representative"));
    return;
  }
  for (const Path& path : survey.paths) {
    const Barrier barrier = path.BarrierOf(&Spot::energy_kt);
    context.Conclude(absl::StrFormat("%s rises by %.1f kT forward and %.1f kT back", path.name,
                                     barrier.forward_kt, barrier.backward_kt));
  }
}

}  // namespace

void WriteResults(const Survey& survey, const std::vector<VolumeResult>& volumes,
                  TaskContext& context) {
  WriteTables(survey, context);
  WriteVolumes(survey, volumes, context);
  const std::string subtitle = absl::StrFormat("%d particles in %d dimensions", survey.kept_rows,
                                               survey.landmarks[0].spot.point.size());
  context.Result("report.html", Blob(report::RenderHtml("thaw: conformational landscape", subtitle,
                                                        ReportSections(survey, volumes))));
  context.Summarize("landscape", Summary(survey, volumes));
  for (const std::string& warning : survey.warnings) context.Warn(warning);
  Conclude(survey, context);
}

}  // namespace thaw::landscape
