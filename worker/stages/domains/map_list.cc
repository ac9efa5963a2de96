#include "worker/stages/domains/map_list.h"

#include <algorithm>
#include <filesystem>
#include <map>
#include <set>

#include "absl/strings/str_cat.h"
#include "proto/domains.pb.h"
#include "worker/io/gzip.h"

namespace thaw::domains {
namespace {

// The tree takes time with the cube of the first, and each map and domain 60 kB to the end.
constexpr int kMaxCompared = 2000;
constexpr int kMaxEntries = 10000;
// Boxes whose sides differ by more than this factor are taken to have a wrong voxel size.
constexpr double kLargestBoxRatio = 2.5;

absl::StatusOr<double> VoxelSize(const DomainTransferOptions& options, const std::string& name,
                                 double stated_angstrom) {
  if (options.has_pixel_angstrom()) return options.pixel_angstrom();
  if (stated_angstrom >= 0.01 && stated_angstrom <= 1000) return stated_angstrom;
  return io::BadInput(name, "its header has no usable voxel size; give --pixel-size");
}

// Files of the same name are told apart by their folders, or else by a number.
void NameUniquely(std::vector<MapEntry>& entries) {
  std::map<std::string, int> uses;
  const auto path = [](const MapEntry& entry) {
    return entry.reference.empty() ? entry.file : entry.reference;
  };
  for (const MapEntry& entry : entries) ++uses[Stem(path(entry))];
  std::set<std::string> taken;
  for (MapEntry& entry : entries) {
    std::string base = Stem(path(entry));
    const std::string folder = std::filesystem::path(path(entry)).parent_path().filename();
    if (uses[base] > 1 && !folder.empty() && folder[0] != '.')
      base = absl::StrCat(folder, "_", base);
    entry.name = base;
    for (int copy = 2; !taken.insert(entry.name).second; ++copy) {
      entry.name = absl::StrCat(base, "_", copy);
    }
  }
}

absl::StatusOr<int> CheckHeader(const DomainTransferOptions& options, const Inputs& inputs,
                                const MapEntry& entry, const Volume& reference) {
  THAW_ASSIGN_OR_RETURN(const io::FileHandle file,
                        inputs.OpenReferenced(entry.file, entry.reference));
  THAW_ASSIGN_OR_RETURN(const io::FileHandle plain, io::Unzipped(file));
  THAW_ASSIGN_OR_RETURN(const io::MrcHeader header, io::ReadMrcHeader(*plain));
  THAW_ASSIGN_OR_RETURN(const double voxel,
                        VoxelSize(options, file->name(), header.voxel_angstrom[0]));
  const int size = std::max({header.columns, header.rows, header.sections});
  const double ratio = size * voxel / (reference.size * reference.voxel_angstrom);
  // A voxel of exactly 1 is what programs write when they do not know.
  const bool unknown = (voxel == 1) != (reference.voxel_angstrom == 1) && size == reference.size;
  if (unknown || std::max(ratio, 1 / ratio) > kLargestBoxRatio) {
    return io::BadInput(file->name(), "has ", size, " voxels of ", voxel,
                        " A a side, but the reference has ", reference.size, " of ",
                        reference.voxel_angstrom, " A; if a header is wrong, give --pixel-size");
  }
  return size;
}

}  // namespace

std::string Stem(const std::string& file) {
  std::filesystem::path path = std::filesystem::path(file).filename();
  if (path.extension() == ".gz") path = path.stem();
  std::string stem = path.stem();
  stem.erase(0, stem.find_first_not_of('.'));
  return stem.empty() ? "map" : stem;
}

absl::StatusOr<io::LandscapeIndex> ReadIndex(const DomainTransferOptions& options,
                                             const Inputs& inputs) {
  if (!options.has_landscape()) return io::LandscapeIndex{};
  THAW_ASSIGN_OR_RETURN(const io::FileHandle file, inputs.Open(options.landscape()));
  return io::ReadLandscapeIndex(file);
}

absl::StatusOr<MapList> ListMaps(const DomainTransferOptions& options, const std::string& baseline,
                                 const Volume& reference, TaskContext& context) {
  THAW_ASSIGN_OR_RETURN(const io::LandscapeIndex index, ReadIndex(options, context.inputs()));
  if (options.has_landscape() && index.volumes.empty()) {
    return io::BadInput(options.landscape(), "lists no volumes; give thaw landscape --particles");
  }
  MapList list;
  std::vector<Reference> wanted;
  const auto add_from_landscape = [&](const std::string& name) {
    list.entries.push_back({.file = options.landscape(), .reference = name});
    wanted.push_back({name, "its list of volumes"});
  };
  for (const std::string& map : options.maps()) list.entries.push_back({.file = map});
  for (const std::string& volume : index.volumes) add_from_landscape(volume);
  if (list.entries.empty()) return absl::InvalidArgumentError("Give --maps or --landscape");
  if (!baseline.empty()) {
    list.baseline =
        std::ranges::find(list.entries, baseline, &MapEntry::file) - list.entries.begin();
    if (list.baseline == std::ssize(list.entries)) list.entries.push_back({.file = baseline});
  }
  list.compared = list.entries.size();
  NameUniquely(list.entries);
  for (size_t path = 0; path < index.paths.size(); ++path) {
    for (const io::LandscapeIndex::Frame& frame : index.paths[path].frames) {
      add_from_landscape(frame.file);
      list.entries.back().name = Stem(index.paths[path].name + ".path") + "/" + Stem(frame.file);
    }
  }
  if (list.compared > kMaxCompared || list.entries.size() > kMaxEntries) {
    return absl::InvalidArgumentError(absl::StrCat("A job takes at most ", kMaxCompared,
                                                   " maps, and ", kMaxEntries, " with the frames"));
  }
  if (!wanted.empty()) THAW_RETURN_IF_ERROR(context.RequireReferenced(options.landscape(), wanted));
  for (const MapEntry& entry : list.entries) {
    THAW_ASSIGN_OR_RETURN(const int size, CheckHeader(options, context.inputs(), entry, reference));
    list.largest_size = std::max(list.largest_size, size);
  }
  return list;
}

absl::StatusOr<io::PlacedMap> ReadMap(const DomainTransferOptions& options, const Inputs& inputs,
                                      const std::string& file, const std::string& reference) {
  THAW_ASSIGN_OR_RETURN(const io::FileHandle handle, inputs.OpenReferenced(file, reference));
  THAW_ASSIGN_OR_RETURN(io::PlacedMap map, io::ReadPlacedMap(handle));
  const double stated = map.volume.voxel_angstrom;
  THAW_ASSIGN_OR_RETURN(map.volume.voxel_angstrom, VoxelSize(options, handle->name(), stated));
  for (double& along : map.origin_angstrom) {
    if (stated > 0) along *= map.volume.voxel_angstrom / stated;
  }
  return map;
}

Centre StatedCentre(const io::PlacedMap& map) {
  if (map.origin_angstrom == std::array<double, 3>{}) return std::nullopt;
  const int central_voxel = map.volume.size / 2;
  const auto along = [&](int axis) -> float {
    return map.origin_angstrom[axis] + central_voxel * map.volume.voxel_angstrom;
  };
  return Vector3{along(0), along(1), along(2)};
}

Vector3 Offset(const io::PlacedMap& map, const Centre& frame) {
  const Centre own = StatedCentre(map);
  return own && frame ? *own - *frame : Vector3{};
}

Cleaning CleaningOf(const DomainTransferOptions& options) {
  Cleaning cleaning;
  if (options.preset() == DomainTransferOptions::PAPER) cleaning = {.bin = 2, .dust_voxels = 100};
  if (options.has_bin()) cleaning.bin = options.bin();
  if (options.has_level()) cleaning.level = options.level();
  if (options.has_dust()) cleaning.dust_voxels = options.dust();
  return cleaning;
}

}  // namespace thaw::domains
