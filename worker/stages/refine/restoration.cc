#include "worker/stages/refine/restoration.h"

#include <algorithm>
#include <map>

#include "worker/io/image_file.h"
#include "worker/io/text.h"

namespace thaw::refine {
namespace {

constexpr double kRimAngstrom = 30, kEdgeAngstrom = 12;

double DistanceFromAxis(const Volume& map, int64_t index) {
  const int x = index % map.size - map.size / 2, y = index / map.size % map.size - map.size / 2;
  return std::sqrt(x * x + y * y) * map.voxel_angstrom;
}

}  // namespace

absl::StatusOr<particles::ParticleSet> TwinsOf(particles::ParticleSet set) {
  io::ParticleTable& table = set.table;
  const std::optional<int> column = table.particles().Column(alignment::kTwinLabel);
  if (!column) return absl::NotFoundError("no twins");
  table.stacks.clear();
  std::map<std::string, int> numbers;
  std::vector<std::string_view> values;
  for (size_t row = 0; row < table.rows.size(); ++row) {
    io::SplitStarRow(table.particles().rows[row], values);
    const std::string_view name = values[*column];
    const size_t at = std::min(name.find('@'), name.size());
    const double section = io::ParseNumber(name.substr(0, at)).value_or(0);
    if (at + 1 >= name.size() || section < 1 || section > 1e9) {
      return io::BadInput(table.Locate(row), alignment::kTwinLabel, " is ", io::Quoted(name),
                          ", and must be like 12@stack.mrcs");
    }
    const auto [known, fresh] = numbers.emplace(name.substr(at + 1), table.stacks.size());
    if (fresh) table.stacks.push_back(known->first);
    table.rows[row].stack = known->second;
    table.rows[row].section = section - 1;
  }
  return set;
}

absl::StatusOr<bool> RequireTwins(const particles::ParticleSet& set, TaskContext& context) {
  const absl::StatusOr<particles::ParticleSet> twins = TwinsOf(set);
  if (absl::IsNotFound(twins.status())) return false;
  THAW_RETURN_IF_ERROR(twins.status());
  const io::ParticleTable& table = twins->table;
  std::vector<Reference> references;
  references.reserve(table.stacks.size());
  for (const std::string& stack : table.stacks) {
    references.push_back({stack, alignment::kTwinLabel, /*optional=*/true});
  }
  THAW_RETURN_IF_ERROR(context.RequireReferenced(set.file, references));
  std::vector<io::ImageShape> shapes;
  for (const std::string& stack : table.stacks) {
    if (!context.inputs().HasReferenced(set.file, stack)) {
      context.Warn(absl::StrCat(stack, " was not found, so the membrane is not restored"));
      return false;
    }
    THAW_ASSIGN_OR_RETURN(const io::FileHandle file,
                          context.inputs().OpenReferenced(set.file, stack));
    THAW_ASSIGN_OR_RETURN(const auto images, io::OpenImages(file));
    shapes.push_back(images->shape());
  }
  for (size_t number = 0; number < table.rows.size(); ++number) {
    const io::ParticleRow& row = table.rows[number];
    const io::ImageShape& shape = shapes[row.stack];
    const int box = table.groups[row.group].box_pixels;
    if (row.section < shape.count && shape.width == shape.height &&
        (box == 0 || shape.width == box))
      continue;
    return io::BadInput(table.Locate(number), table.stacks[row.stack], " has no image ",
                        row.section + 1, " of the particle's size");
  }
  return true;
}

double DiscDiameterFor(const Volume& map) {
  const float level = 0.3F * std::ranges::max(map.values);
  double radius = 0;
  for (int64_t i = 0; i < std::ssize(map.values); ++i) {
    if (map.values[i] > level) radius = std::max(radius, DistanceFromAxis(map, i));
  }
  return std::min(2 * (radius + kRimAngstrom), 0.85 * map.size * map.voxel_angstrom);
}

Volume MaskedToDisc(Volume map, double diameter_angstrom) {
  for (int64_t i = 0; i < std::ssize(map.values); ++i) {
    const double outside = (DistanceFromAxis(map, i) - diameter_angstrom / 2) / kEdgeAngstrom;
    if (outside > 0) map.values[i] *= outside < 1 ? (1 + std::cos(kPi * outside)) / 2 : 0;
  }
  return map;
}

}  // namespace thaw::refine
