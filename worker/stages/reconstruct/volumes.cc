#include "worker/stages/reconstruct/volumes.h"

#include <algorithm>

#include "absl/strings/str_cat.h"
#include "proto/particles.pb.h"
#include "worker/imaging/map_filters.h"
#include "worker/imaging/symmetry.h"
#include "worker/stages/reconstruct/placement.h"

namespace thaw {
THAW_FIELDS(Reconstruction, map, halves, fsc)
}

namespace thaw::reconstruct {
namespace {

constexpr double kGroupBytes = 2.5e9;
constexpr int kSmallestSize = 8;
constexpr int kLargestSize = 512;
// A shard's sums cost about as much to store and merge as 4,000 particles do to insert.
constexpr int64_t kRowsPerShard = 32768;
constexpr int64_t kMostShards = 32;

// Volumes whose grids are in memory together.
struct Group {
  VolumeSettings settings;
  int box_pixels = 0;
  double pixel_angstrom = 0;
  int first_volume = 0;
  int volumes = 0;
  std::vector<int> shard_sizes;
};
THAW_FIELDS(Group, settings, box, pixel, first_volume, volumes, shard_sizes)

struct Weight {
  int32_t particle;  // Within the shard.
  int32_t volume;    // Within the group.
  float value;
};

struct Shard {
  particles::Batch batch;
  std::vector<Weight> weights;           // By particle.
  std::vector<float> contrast;           // For each particle, or empty.
  std::vector<std::vector<Pose>> poses;  // Likewise.
};
THAW_FIELDS(Shard, batch, weights, contrast, poses)

using Rows = std::vector<int64_t>;
using Halves = std::array<GridSums, 2>;

std::string ShardName(int group, int shard) { return absl::StrCat("shard.", group, ".", shard); }
std::string VolumeName(int volume) { return absl::StrCat("volume.", volume); }
std::string SumsName(int grid) { return absl::StrCat("sums.", grid); }

absl::StatusOr<Reconstructor> ReconstructorFor(const Group& group) {
  const VolumeSettings& settings = group.settings;
  THAW_ASSIGN_OR_RETURN(const std::vector<Rotation> symmetry, PointGroup(settings.symmetry));
  return Reconstructor(group.box_pixels, group.pixel_angstrom, settings.size, settings.padding,
                       symmetry);
}

std::vector<Shard> CutIntoShards(const particles::ParticleSet& set, const VolumeRequest& request,
                                 const Group& group) {
  std::vector<Weight> weights;
  for (int volume = 0; volume < group.volumes; ++volume) {
    for (const Member& member : request.volumes[group.first_volume + volume]) {
      if (member.weight > 0 && set.table.Keeps(member.row))
        weights.push_back({member.row, volume, member.weight});
    }
  }
  std::ranges::stable_sort(weights, {}, &Weight::particle);
  Rows rows;
  for (const Weight& weight : weights) {
    if (rows.empty() || rows.back() != weight.particle) rows.push_back(weight.particle);
  }
  if (rows.empty()) return {Shard()};

  const int64_t largest = std::max(kRowsPerShard, std::ssize(rows) / kMostShards + 1);
  std::vector<Shard> shards;
  auto next = weights.begin();
  for (particles::Batch& batch : particles::Shards(set, rows, largest)) {
    Shard& shard = shards.emplace_back(std::move(batch));
    for (int i = 0; i < shard.batch.size(); ++i) {
      const int64_t row = shard.batch.row_numbers[i];
      for (; next != weights.end() && next->particle == row; ++next) {
        shard.weights.push_back({i, next->volume, next->value});
      }
      if (!request.contrast.empty()) shard.contrast.push_back(request.contrast[row]);
      if (!request.poses.empty()) shard.poses.push_back(request.poses[row]);
    }
  }
  return shards;
}

// Enough that a voxel is used several times while it is in cache.
int SlicesPerLoad(const SliceFrequencies& frequencies) {
  constexpr int kSamples = 1 << 22;  // 64 MB.
  return std::clamp(kSamples / frequencies.size(), 256, 2048);
}

// Between tasks, sums go without the grid's empty corners and the unused float.
using CompactSums = std::vector<std::array<float, 3>>;

Blob Compact(const SliceGrid& grid, const GridSums& sums) {
  CompactSums compact;
  compact.reserve(sums.size() * 0.55);
  ForEachVoxel(grid, grid.radius, [&](int index, int, int, int) {
    compact.push_back({sums[index].real, sums[index].imaginary, sums[index].weight});
  });
  return Pack(compact);
}

void AddCompact(const SliceGrid& grid, const CompactSums& compact, GridSums& sums) {
  auto next = compact.begin();
  ForEachVoxel(grid, grid.radius, [&](int index, int, int, int) {
    const auto [real, imaginary, weight] = *next++;
    sums[index].real += real;
    sums[index].imaginary += imaginary;
    sums[index].weight += weight;
  });
}

// Outputs each volume, and the sum of their skews.
absl::Status FinishGroup(const Group& group, const Reconstructor& reconstructor,
                         absl::FunctionRef<absl::StatusOr<GridSums>(int grid)> sums_of,
                         TaskContext& context) {
  double skew = 0;
  for (int volume = 0; volume < group.volumes; ++volume) {
    Halves halves;
    for (int half = 0; half < 2; ++half) {
      THAW_ASSIGN_OR_RETURN(halves[half], sums_of(2 * volume + half));
    }
    Reconstruction result = reconstructor.Finish(std::move(halves), group.settings.half_damping,
                                                 group.settings.fills_unmeasured);
    if (!group.settings.keep_halves) result.halves = {};
    skew += Skew(result.map);
    context.Output(VolumeName(group.first_volume + volume), Pack(result));
  }
  context.Output("skew", Pack(skew));
  return absl::OkStatus();
}

absl::Status Insert(const ParticleOptions& /*options*/, TaskContext& context) {
  THAW_ASSIGN_OR_RETURN(const Group group, Unpack<Group>(context.arguments(), "group"));
  THAW_ASSIGN_OR_RETURN(const Shard shard, Unpack<Shard>(context.arguments(), "shard"));
  THAW_ASSIGN_OR_RETURN(const Reconstructor reconstructor, ReconstructorFor(group));
  const ImageSampler sampler(
      reconstructor.Frequencies(), group.pixel_angstrom,
      group.settings.unit_noise ? ImageSampler::Scale::kUnitNoise : ImageSampler::Scale::kAsStored);
  const SliceFrequencies& frequencies = sampler.frequencies();
  THAW_ASSIGN_OR_RETURN(const auto projector,
                        context.device().Get<BackProjection>().Start(
                            frequencies, reconstructor.grid(), 2 * group.volumes));
  Slices slices;
  Placed placed;
  Rows blank_rows;
  auto next = shard.weights.begin();
  const int total = shard.batch.size();
  const int per_load = SlicesPerLoad(frequencies) / (shard.poses.empty() ? 1 : 4);
  for (int begin = 0; begin < total; begin += slices.size()) {
    const int end = std::min(total, begin + per_load);
    THAW_RETURN_IF_ERROR(LoadSlices(context.inputs(), shard.batch, begin, end, sampler, slices));
    for (int i = 0; i < slices.size() && !shard.contrast.empty(); ++i) {
      for (int j = 0; j < frequencies.count; ++j) {
        slices.samples[i * frequencies.size() + j].transfer *= shard.contrast[begin + i];
      }
    }
    if (shard.poses.empty()) {
      PlaceAsStated(slices, placed);
    } else {
      PlaceAtDraws(slices, std::span(shard.poses).subspan(begin), frequencies,
                   group.box_pixels * group.pixel_angstrom, placed);
    }
    std::vector<Insertion> insertions;
    for (int i = 0; i < slices.size(); ++i) {
      const Slices::Entry& entry = slices.entries[i];
      if (entry.blank) blank_rows.push_back(shard.batch.row_numbers[begin + i]);
      for (; next != shard.weights.end() && next->particle == begin + i; ++next) {
        for (const Placement& placement : placed.by_particle[i]) {
          for (const Rotation& rotation : reconstructor.Orientations(placement.pose)) {
            insertions.push_back({placement.image, 2 * next->volume + entry.half,
                                  next->value * placement.share, rotation});
          }
        }
      }
    }
    THAW_RETURN_IF_ERROR(projector->Add(placed.samples, insertions));
    if (!context.Progress(end, total)) return absl::CancelledError("the job was cancelled");
  }
  slices = {};
  placed = {};
  context.Output("blank_rows", Pack(blank_rows));

  if (group.shard_sizes.size() == 1) {
    return FinishGroup(
        group, reconstructor, [&](int grid) { return projector->Take(grid); }, context);
  }
  for (int grid = 0; grid < 2 * group.volumes; ++grid) {
    THAW_ASSIGN_OR_RETURN(const GridSums sums, projector->Take(grid));
    context.Output(SumsName(grid), Compact(reconstructor.grid(), sums));
  }
  return absl::OkStatus();
}

absl::StatusOr<Rows> BlankRowsOfChildren(const TaskContext& context) {
  Rows all;
  for (const Blobs& child : context.children()) {
    THAW_ASSIGN_OR_RETURN(const Rows rows, Unpack<Rows>(child, "blank_rows"));
    all.insert(all.end(), rows.begin(), rows.end());
  }
  std::ranges::sort(all);
  all.erase(std::unique(all.begin(), all.end()), all.end());
  return all;
}

absl::Status MergeShards(const ParticleOptions& /*options*/, TaskContext& context) {
  THAW_ASSIGN_OR_RETURN(const Group group, Unpack<Group>(context.arguments(), "group"));
  THAW_ASSIGN_OR_RETURN(const Reconstructor reconstructor, ReconstructorFor(group));
  THAW_ASSIGN_OR_RETURN(const Rows blank_rows, BlankRowsOfChildren(context));
  context.Output("blank_rows", Pack(blank_rows));
  const auto sums_of = [&](int grid) -> absl::StatusOr<GridSums> {
    GridSums sums(reconstructor.grid().voxels());
    for (const Blobs& child : context.children()) {
      THAW_ASSIGN_OR_RETURN(const CompactSums compact, Unpack<CompactSums>(child, SumsName(grid)));
      AddCompact(reconstructor.grid(), compact, sums);
    }
    return sums;
  };
  return FinishGroup(group, reconstructor, sums_of, context);
}

absl::Status ForkShards(const ParticleOptions& options, TaskContext& context) {
  THAW_ASSIGN_OR_RETURN(const Blob packed, context.arguments().Get("group"));
  THAW_ASSIGN_OR_RETURN(const Group group, Unpack<Group>(context.arguments(), "group"));
  std::vector<Task> shards;
  for (size_t i = 0; i < group.shard_sizes.size(); ++i) {
    THAW_ASSIGN_OR_RETURN(const Blob shard, context.arguments().Get(ShardName(0, i)));
    shards.emplace_back("volumes.insert", options, Blobs{{"group", packed}, {"shard", shard}},
                        group.shard_sizes[i]);
  }
  context.Fork(std::move(shards), Task("volumes.merge", options, {{"group", packed}}));
  return absl::OkStatus();
}

absl::Status ForkGroups(const ParticleOptions& options, TaskContext& context) {
  using Groups = std::vector<Group>;
  THAW_ASSIGN_OR_RETURN(const Groups groups, Unpack<Groups>(context.arguments(), "groups"));
  std::vector<Task> tasks;
  for (size_t number = 0; number < groups.size(); ++number) {
    const std::vector<int>& sizes = groups[number].shard_sizes;
    const bool whole = sizes.size() == 1;
    Task& task = tasks.emplace_back(whole ? "volumes.insert" : "volumes.shard", options,
                                    Blobs{{"group", Pack(groups[number])}}, whole ? sizes[0] : 0);
    for (size_t i = 0; i < sizes.size(); ++i) {
      THAW_ASSIGN_OR_RETURN(const Blob shard, context.arguments().Get(ShardName(number, i)));
      task.arguments.Set(whole ? "shard" : ShardName(0, i), shard);
    }
  }
  THAW_ASSIGN_OR_RETURN(const Blob sign, context.arguments().Get("sign"));
  context.Fork(std::move(tasks), Task("volumes.gather", options, {{"sign", sign}}));
  return absl::OkStatus();
}

absl::Status Gather(const ParticleOptions& /*options*/, TaskContext& context) {
  double total_skew = 0;
  for (const Blobs& child : context.children()) {
    THAW_ASSIGN_OR_RETURN(const double skew, Unpack<double>(child, "skew"));
    total_skew += skew;
    for (const auto& [name, blob] : child) {
      if (name.starts_with("volume.")) context.Output(name, blob);
    }
  }
  Findings findings;
  THAW_ASSIGN_OR_RETURN(findings.sign, Unpack<int>(context.arguments(), "sign"));
  if (findings.sign == 0) findings.sign = total_skew < 0 ? -1 : 1;
  THAW_ASSIGN_OR_RETURN(findings.blank_rows, BlankRowsOfChildren(context));
  context.Output("findings", Pack(findings));
  return absl::OkStatus();
}

}  // namespace

absl::StatusOr<Task> VolumesTask(const ParticleOptions& options, const particles::ParticleSet& set,
                                 const VolumeRequest& request) {
  Group group{request.settings, set.box_pixels, set.pixel_angstrom};
  int& size = group.settings.size;
  if (size == 0 || size > set.box_pixels) size = set.box_pixels;
  if (size < kSmallestSize || size > kLargestSize) {
    return io::BadInput(set.file, "maps must have ", kSmallestSize, " to ", kLargestSize,
                        " voxels a side, not ", size);
  }
  THAW_ASSIGN_OR_RETURN(const Reconstructor reconstructor, ReconstructorFor(group));
  const double volume_bytes = 2.0 * sizeof(VoxelSum) * reconstructor.grid().voxels();
  const int per_group = std::max(1.0, kGroupBytes / volume_bytes);

  Task task("volumes", options, {{"sign", Pack(request.settings.sign)}}, 0);
  std::vector<Group> groups;
  for (; group.first_volume < std::ssize(request.volumes); group.first_volume += per_group) {
    group.volumes = std::min<int>(per_group, request.volumes.size() - group.first_volume);
    group.shard_sizes.clear();
    for (const Shard& shard : CutIntoShards(set, request, group)) {
      task.arguments.Set(ShardName(groups.size(), group.shard_sizes.size()), Pack(shard));
      group.shard_sizes.push_back(shard.batch.size());
    }
    groups.push_back(group);
  }
  task.arguments.Set("groups", Pack(groups));
  return task;
}

VolumeRequest Consensus(const particles::ParticleSet& set, const VolumeSettings& settings) {
  std::vector<Member> members(set.table.rows.size());
  for (size_t row = 0; row < members.size(); ++row) members[row].row = row;
  return {settings, {std::move(members)}};
}

absl::StatusOr<Findings> ReadFindings(const Blobs& outputs) {
  return Unpack<Findings>(outputs, "findings");
}

absl::StatusOr<Reconstruction> ReadVolume(const Blobs& outputs, int volume) {
  THAW_ASSIGN_OR_RETURN(const Findings findings, ReadFindings(outputs));
  THAW_ASSIGN_OR_RETURN(Reconstruction result, Unpack<Reconstruction>(outputs, VolumeName(volume)));
  const auto orient = [&](Volume& map) {
    for (float& value : map.values) value *= findings.sign;
  };
  orient(result.map);
  std::ranges::for_each(result.halves, orient);
  return result;
}

absl::Status NoteBlankImages(const Findings& findings, const std::string& table, int64_t rows,
                             TaskContext& context) {
  const Rows& blank = findings.blank_rows;
  if (blank.empty()) return absl::OkStatus();
  if (std::ssize(blank) == rows) return io::BadInput(table, "every image is blank");
  context.Warn(
      absl::StrCat(table, ": row ", blank[0] + 1,
                   blank.size() > 1 ? absl::StrCat(" and ", blank.size() - 1, " more") : "",
                   ": the image is blank, and was left out"));
  return absl::OkStatus();
}

void RegisterVolumes(Registry& registry) {
  const auto inserting = [](const char* name, bool gpu) {
    return TaskKind{.name = name, .stage = "Back-projecting", .unit = "particles", .gpu = gpu};
  };
  registry.Add(inserting("volumes", false), ForkGroups);
  registry.Add(inserting("volumes.shard", false), ForkShards);
  registry.Add(inserting("volumes.insert", true), Insert);
  registry.Add({.name = "volumes.merge", .stage = "Making maps"}, MergeShards);
  registry.Add({.name = "volumes.gather", .stage = "Making maps"}, Gather);
}

}  // namespace thaw::reconstruct
