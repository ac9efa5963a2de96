#include "worker/stages/domains/domains.h"

#include <algorithm>
#include <atomic>
#include <cmath>

#include "proto/domains.pb.h"
#include "worker/compute/parallel.h"
#include "worker/stages/domains/results.h"

namespace thaw::domains {
namespace {

constexpr const char* kMeasureTask = "domains.measure";
constexpr const char* kCompareTask = "domains.compare";
// A shard holds its maps and all their masks in memory.
constexpr double kShardVoxels = 2e8;
constexpr int kShardMaps = 32;
// The places of binned voxels must fit a Z-order code, and their number a kernel's memory.
constexpr int kLargestBinnedSize = 256;

absl::Status Intake(const DomainsOptions& options, TaskContext& context) {
  const DomainTransferOptions& transfer = options.transfer();
  if (transfer.has_regularisation() && transfer.preset() != DomainTransferOptions::PAPER) {
    return absl::InvalidArgumentError("--regularisation applies only to --preset paper");
  }
  THAW_ASSIGN_OR_RETURN(const Marking marking, ReadMarking(transfer, context.inputs()));
  THAW_ASSIGN_OR_RETURN(const MapList list,
                        ListMaps(transfer, options.baseline(), marking.shape, context));
  const int size = std::max(list.largest_size, marking.shape.size);
  if (const auto bin = CleaningOf(transfer).bin; bin && size > *bin * kLargestBinnedSize) {
    return absl::InvalidArgumentError(absl::StrCat("A binned map has at most ", kLargestBinnedSize,
                                                   " voxels a side; raise --bin"));
  }
  if (marking.shape.voxel_angstrom == 1 && !transfer.has_pixel_angstrom()) {
    context.Warn(
        "The reference's voxel size is exactly 1 A, which often means that it is unknown. "
        "If so, distances are in voxels; --pixel-size corrects that.");
  }

  const int most = std::clamp<double>(
      kShardVoxels / std::pow(list.largest_size, 3) / (marking.names.size() + 2), 1, kShardMaps);
  std::vector<Task> shards;
  for (size_t first = 0; first < list.entries.size(); first += most) {
    const std::vector<MapEntry> entries(
        list.entries.begin() + first,
        list.entries.begin() + std::min(first + most, list.entries.size()));
    // A shard names only its own maps, so that it is remembered when others are added.
    DomainTransferOptions own = transfer;
    own.clear_maps();
    for (const MapEntry& entry : entries) {
      if (entry.reference.empty()) own.add_maps(entry.file);
    }
    shards.emplace_back(kMeasureTask, own, Blobs{{"maps", Pack(entries)}}, entries.size());
  }
  context.Foresee(0);
  context.Fork(std::move(shards), Task(kCompareTask, options,
                                       {{"maps", Pack(list)}, {"domains", Pack(marking.names)}}));
  return absl::OkStatus();
}

absl::Status MeasureMaps(const DomainTransferOptions& options, TaskContext& context) {
  const auto prepare = [&]() -> absl::StatusOr<std::unique_ptr<Measurer>> {
    THAW_ASSIGN_OR_RETURN(Marking marking, ReadMarking(options, context.inputs()));
    return std::make_unique<Measurer>(options, std::move(marking));
  };
  THAW_ASSIGN_OR_RETURN(const auto measurer, context.Prepared<Measurer>(kMeasureTask, prepare));
  THAW_ASSIGN_OR_RETURN(const auto entries,
                        Unpack<std::vector<MapEntry>>(context.arguments(), "maps"));
  std::vector<Measured> measured(entries.size());
  std::atomic<int> done = 0;
  THAW_RETURN_IF_ERROR(ParallelFor(entries.size(), [&](int i) -> absl::Status {
    THAW_ASSIGN_OR_RETURN(const io::PlacedMap map, ReadMap(options, context.inputs(),
                                                           entries[i].file, entries[i].reference));
    THAW_ASSIGN_OR_RETURN(measured[i], (*measurer)(map));
    return context.Progress(++done, entries.size()) ? absl::OkStatus() : absl::CancelledError();
  }));

  const std::vector<std::string>& names = measurer->marking().names;
  std::vector<Measure> measures;
  for (size_t i = 0; i < entries.size(); ++i) {
    for (size_t domain = 0; domain < names.size(); ++domain) {
      const std::string folder = names.size() > 1 ? names[domain] + "/" : "";
      context.Result(absl::StrCat("masks/", folder, entries[i].name, ".mrc"),
                     Blob(std::move(measured[i].masks[domain])));
    }
    measures.push_back(std::move(measured[i].measure));
  }
  context.Output("measures", Pack(measures));
  return absl::OkStatus();
}

// For each route from one up through all down.
absl::Status CheckRoutes(const DomainsOptions& options, const Inputs& inputs, Analysis& analysis) {
  const auto clean = [&](int map) -> absl::StatusOr<CleanMap> {
    const MapEntry& entry = analysis.maps.entries[map];
    THAW_ASSIGN_OR_RETURN(const io::PlacedMap placed,
                          ReadMap(options.transfer(), inputs, entry.file, entry.reference));
    return Clean(placed.volume, CleaningOf(options.transfer()));
  };
  for (Route& route : analysis.routes) {
    const Course& course = route.densest();
    route.checked = course.closed_map >= 0 && analysis.states.UpCount(course.maps.front()) == 1;
    if (!route.checked) continue;
    THAW_ASSIGN_OR_RETURN(const CleanMap closed, clean(analysis.states.baseline));
    THAW_ASSIGN_OR_RETURN(const CleanMap start, clean(course.maps.front()));
    THAW_ASSIGN_OR_RETURN(const CleanMap intermediate, clean(course.closed_map));
    route.check = CheckTurnedAverage(closed, start, intermediate, analysis.pseudo_symmetry);
  }
  return absl::OkStatus();
}

absl::Status Compare(const DomainsOptions& options, TaskContext& context) {
  Analysis analysis{.pseudo_symmetry = options.pseudo_symmetry()};
  THAW_ASSIGN_OR_RETURN(analysis.maps, Unpack<MapList>(context.arguments(), "maps"));
  THAW_ASSIGN_OR_RETURN(analysis.domain_names,
                        Unpack<std::vector<std::string>>(context.arguments(), "domains"));
  THAW_ASSIGN_OR_RETURN(analysis.index, ReadIndex(options.transfer(), context.inputs()));
  std::vector<Measure> measures;
  for (const Blobs& child : context.children()) {
    THAW_ASSIGN_OR_RETURN(auto some, Unpack<std::vector<Measure>>(child, "measures"));
    std::ranges::move(some, std::back_inserter(measures));
  }
  StateSettings settings{analysis.maps.compared, analysis.maps.baseline, options.states()};
  if (options.has_least_distance_angstrom()) {
    settings.least_angstrom = options.least_distance_angstrom();
  }
  THAW_ASSIGN_OR_RETURN(analysis.states,
                        FindStates(std::move(measures), analysis.domain_names, settings));
  analysis.routes =
      FindRoutes(analysis.index, analysis.maps.compared, analysis.states, analysis.domain_names);
  THAW_RETURN_IF_ERROR(CheckRoutes(options, context.inputs(), analysis));
  WriteResults(analysis, context);
  return absl::OkStatus();
}

}  // namespace

void RegisterDomains(Registry& registry) {
  registry.Add({.name = "domains", .stage = "Reading inputs", .intake = true}, Intake);
  registry.Add({.name = kMeasureTask, .stage = "Carrying masks", .unit = "maps"}, MeasureMaps);
  registry.Add({.name = kCompareTask, .stage = "Comparing domains"}, Compare);
}

}  // namespace thaw::domains
