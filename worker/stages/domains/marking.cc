#include "worker/stages/domains/marking.h"

#include <algorithm>
#include <cmath>
#include <numeric>
#include <set>

#include "absl/strings/str_replace.h"
#include "proto/domains.pb.h"
#include "worker/io/text.h"
#include "worker/stages/domains/residues.h"

namespace thaw::domains {
namespace {

constexpr int kMaxDomains = 16;
constexpr int kLeastDomainVoxels = 4;
// Masks may overlap at their edges, by up to this share of a domain.
constexpr double kLargestOverlap = 0.3;

absl::StatusOr<std::vector<std::string>> DomainNames(const DomainTransferOptions& options) {
  std::vector<std::string> names;
  for (const std::string& mask : options.mask()) names.push_back(Stem(mask));
  for (const std::string& ranges : options.residues()) {
    names.push_back(absl::StrReplaceAll(ranges, {{":", "_"}, {",", "_"}, {"/", ""}, {" ", ""}}));
  }
  const int count = names.size();
  const auto fault = [](const auto&... parts) {
    return absl::InvalidArgumentError(absl::StrCat(parts...));
  };
  if (count == 0) return fault("Give --mask, or --model and --residues");
  if (options.has_model() == options.residues().empty()) {
    return fault("--model and --residues go together");
  }
  if (count > kMaxDomains) return fault("A job takes at most ", kMaxDomains, " domains");
  if (options.reference_size() != 1 && options.reference_size() != count) {
    return fault("Give one --reference, or one for each of the ", count, " domains");
  }
  if (!options.names().empty()) names.assign(options.names().begin(), options.names().end());
  if (std::ssize(names) != count) return fault("--names needs ", count, ": one for each domain");
  std::set<std::string> seen;
  for (const std::string& name : names) {
    if (name.empty() || name[0] == '.' || name.size() > 200 ||
        name.find('/') != std::string::npos) {
      return fault(io::Quoted(name), " cannot name a domain's folder; give other --names");
    }
    if (!seen.insert(name).second) {
      return fault("Two domains are called ", io::Quoted(name), "; give other --names");
    }
  }
  return names;
}

// The mask on the reference's own voxels.
std::vector<float> Resampled(io::PlacedMap mask, const io::PlacedMap& reference) {
  const Volume& to = reference.volume;
  Volume& from = mask.volume;
  Vector3 offset = Offset(mask, StatedCentre(reference));
  // Scripts that write masks often leave the voxel size at 1.
  if (from.size == to.size && from.voxel_angstrom == 1) from.voxel_angstrom = to.voxel_angstrom;
  const float scale = to.voxel_angstrom / from.voxel_angstrom;
  offset = offset * (1 / from.voxel_angstrom);
  if (from.size == to.size && std::abs(scale - 1) < 1e-3 && Dot(offset, offset) < 1e-2) {
    return std::move(from.values);
  }
  const int from_centre = from.size / 2;
  const int to_centre = to.size / 2;
  const auto along = [&](int voxel) { return (voxel - to_centre) * scale + from_centre; };
  std::vector<float> values;
  values.reserve(to.values.size());
  for (int z = 0; z < to.size; ++z) {
    for (int y = 0; y < to.size; ++y) {
      for (int x = 0; x < to.size; ++x) {
        values.push_back(
            Interpolate(from.values, from.size, Vector3{along(x), along(y), along(z)} - offset));
      }
    }
  }
  return values;
}

// A mask drawn at a high contour leaves out its domain's faint rim, which would then be expected to
// stay behind. So voxels fainter than nearly all of the mask's follow their densest neighbour.
void AddRim(const CleanMap& clean, std::vector<float>& shares) {
  const float* weights = clean.voxels.weights();
  std::vector<int> order(shares.size());
  std::iota(order.begin(), order.end(), 0);
  std::ranges::stable_sort(order, std::greater(), [&](int i) { return weights[i]; });
  std::vector<int> inside = order;
  std::erase_if(inside, [&](int i) { return shares[i] < 0.5F; });
  if (inside.empty()) return;
  const float faint = weights[inside[inside.size() * 49 / 50]];
  const int size = clean.grid.size;
  const std::vector<float> density = clean.OnGrid({weights, shares.size()});
  std::vector<float> on_grid = clean.OnGrid(shares);
  for (const int i : order) {
    if (weights[i] >= faint) continue;
    const int cell = clean.cells[i];
    int uphill = cell;
    for (const int stride : {1, size, size * size}) {
      const int along = cell / stride % size;
      if (along > 0 && density[cell - stride] > density[uphill]) uphill = cell - stride;
      if (along + 1 < size && density[cell + stride] > density[uphill]) uphill = cell + stride;
    }
    on_grid[cell] = shares[i] = std::max(shares[i], on_grid[uphill]);
  }
}

// A mask is cut at half its height. But if, above that, it is more like a multiple of the reference
// than like a constant, it is the domain's own density, and counts by its ratio to the reference.
std::vector<float> SharesOfMask(std::vector<float> mask, const Volume& reference,
                                const CleanMap& clean) {
  const float half = std::ranges::max(mask) / 2;
  std::vector<float> density = reference.values;
  double count = 0, sum = 0, product = 0, norm = 0;
  for (size_t i = 0; i < mask.size(); ++i) {
    density[i] = std::max(0.0F, density[i] - clean.solvent);
    if (mask[i] <= half) continue;
    ++count;
    sum += mask[i];
    product += static_cast<double>(mask[i]) * density[i];
    norm += static_cast<double>(density[i]) * density[i];
  }
  const bool is_density = product * product * count > sum * sum * norm;
  for (size_t i = 0; i < mask.size(); ++i) {
    if (is_density) {
      mask[i] = std::clamp<float>(mask[i] * norm / product, 0, density[i]);
    } else {
      mask[i] = mask[i] > half ? density[i] : 0;
    }
  }
  const std::vector<float> inside = Binned(mask, reference.size, clean.grid.bin);
  const std::vector<float> all = Binned(density, reference.size, clean.grid.bin);
  std::vector<float> shares;
  shares.reserve(clean.cells.size());
  for (const int cell : clean.cells) shares.push_back(inside[cell] / all[cell]);
  AddRim(clean, shares);
  return shares;
}

absl::StatusOr<std::vector<io::Atom>> ReadAtoms(const Inputs& inputs, const std::string& name) {
  THAW_ASSIGN_OR_RETURN(const io::FileHandle file, inputs.Open(name));
  THAW_ASSIGN_OR_RETURN(const std::string text, io::ReadText(file));
  THAW_ASSIGN_OR_RETURN(std::optional<io::Structure> structure, io::ParseStructure(name, text));
  if (!structure || !structure->has_coordinates)
    return io::BadInput(name, "is neither PDB nor mmCIF");
  return std::move(structure->models[0]);
}

// `offset` is where the reference's central voxel was put.
absl::StatusOr<std::vector<float>> SharesOf(int domain, const DomainTransferOptions& options,
                                            const Inputs& inputs, const io::PlacedMap& reference,
                                            const Vector3& offset, const CleanMap& clean) {
  if (domain < options.mask_size()) {
    THAW_ASSIGN_OR_RETURN(const io::FileHandle file, inputs.Open(options.mask(domain)));
    THAW_ASSIGN_OR_RETURN(io::PlacedMap mask, io::ReadPlacedMap(file));
    if (options.has_pixel_angstrom() || mask.volume.voxel_angstrom == 0) {
      if (mask.volume.size != reference.volume.size) {
        return io::BadInput(file->name(), "needs the reference's box, or its own voxel size");
      }
      mask = {{mask.volume.size, reference.volume.voxel_angstrom, std::move(mask.volume.values)}};
    }
    return SharesOfMask(Resampled(std::move(mask), reference), reference.volume, clean);
  }
  THAW_ASSIGN_OR_RETURN(const std::vector<io::Atom> atoms, ReadAtoms(inputs, options.model()));
  THAW_ASSIGN_OR_RETURN(const std::vector<bool> selected,
                        SelectAtoms(atoms, options.residues(domain - options.mask_size())));
  // A model is placed as the header says, or about the box's centre.
  const int central_voxel = reference.volume.size / 2;
  const float half = central_voxel * reference.volume.voxel_angstrom;
  const Vector3 centre = StatedCentre(reference).value_or(Vector3{half, half, half});
  THAW_ASSIGN_OR_RETURN(const PointSet placed,
                        PlaceAtoms(options.model(), atoms, clean, {offset - centre, offset}));
  return SharesOfAtoms(clean, placed, selected);
}

// Divides each voxel among the domains that claim it.
absl::Status ResolveOverlaps(MarkedMap& reference, std::span<const std::string> names) {
  std::vector<float> claims(reference.map.cells.size());
  for (const std::vector<float>& shares : reference.shares) {
    for (size_t i = 0; i < claims.size(); ++i) claims[i] += shares[i];
  }
  for (size_t domain = 0; domain < reference.shares.size(); ++domain) {
    double claimed = 0;
    double kept = 0;
    for (size_t i = 0; i < claims.size(); ++i) {
      float& share = reference.shares[domain][i];
      claimed += share;
      kept += share /= std::max(1.0F, claims[i]);
    }
    if (claimed < kLeastDomainVoxels) {
      return io::BadInput(names[domain], "this domain covers none of its reference's density, or ",
                          "fewer than ", kLeastDomainVoxels, " binned voxels of it");
    }
    if (kept < (1 - kLargestOverlap) * claimed) {
      return io::BadInput(names[domain],
                          "this domain lies largely within another; to follow each "
                          "on its own, name the --reference once for each");
    }
  }
  return absl::OkStatus();
}

}  // namespace

absl::StatusOr<Marking> ReadMarking(const DomainTransferOptions& options, const Inputs& inputs) {
  Marking marking;
  THAW_ASSIGN_OR_RETURN(marking.names, DomainNames(options));
  const int each = marking.names.size() / options.reference_size();
  for (int r = 0; r < options.reference_size(); ++r) {
    THAW_ASSIGN_OR_RETURN(const io::PlacedMap map, ReadMap(options, inputs, options.reference(r)));
    if (r == 0) {
      marking.shape = {map.volume.size, map.volume.voxel_angstrom};
      marking.frame = StatedCentre(map);
    }
    const Vector3 offset = Offset(map, marking.frame);
    MarkedMap reference{Clean(map.volume, CleaningOf(options), offset)};
    if (reference.map.cells.empty()) {
      return io::BadInput(options.reference(r), "has no density, besides dust, above the level of ",
                          reference.map.level);
    }
    for (int domain = r * each; domain < (r + 1) * each; ++domain) {
      THAW_ASSIGN_OR_RETURN(reference.shares.emplace_back(),
                            SharesOf(domain, options, inputs, map, offset, reference.map));
    }
    THAW_RETURN_IF_ERROR(ResolveOverlaps(reference, std::span(marking.names).subspan(r * each)));
    marking.references.push_back(std::move(reference));
  }
  return marking;
}

}  // namespace thaw::domains
