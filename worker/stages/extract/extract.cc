#include "worker/stages/extract/extract.h"

#include <algorithm>
#include <atomic>

#include "proto/refine.pb.h"
#include "worker/compute/fft.h"
#include "worker/compute/parallel.h"
#include "worker/io/mrc.h"
#include "worker/stages/extract/coordinates.h"
#include "worker/stages/extract/picker.h"
#include "worker/stages/extract/results.h"
#include "worker/stages/micrographs/names.h"
#include "worker/stages/micrographs/output_table.h"
#include "worker/stages/subtraction/job/model_file.h"
#include "worker/stages/subtraction/job/vesicle_table.h"

namespace thaw::extract {
namespace {

using Entries = std::vector<micrographs::Entry>;

constexpr char kVesiclesBeside[] = "vesicles.csv";
constexpr char kModelBeside[] = "vesicle_model.json";
constexpr double kBoxDiameters = 1.8;
constexpr double kLargestStackBytes = 2e9;
constexpr int kPictured = 3;

// Each original's subtracted image. An original without a sound one gets a fault.
absl::StatusOr<Entries> MatchSubtracted(const ExtractOptions& options, Entries& originals,
                                        TaskContext& context) {
  const std::string& file = options.subtracted();
  THAW_ASSIGN_OR_RETURN(const Entries listed,
                        micrographs::Intake({&file, 1}, options.input(), context));
  THAW_ASSIGN_OR_RETURN(const io::MicrographTable table,
                        micrographs::ReadTable(file, options.input(), context.inputs()));
  const std::optional<int> source = table.rows().Column("thawSourceMicrograph");
  const micrographs::Names names(originals);
  Entries matched(originals.size());
  std::vector<std::string_view> values;
  for (size_t i = 0; i < listed.size(); ++i) {
    io::SplitStarRow(table.rows().rows[table.micrographs[i].first_row], values);
    THAW_ASSIGN_OR_RETURN(
        const std::optional<int> index,
        names.Find(source ? std::string(values[*source]) : listed[i].name(), file));
    if (index) matched[*index] = listed[i];
  }
  for (size_t i = 0; i < originals.size(); ++i) {
    micrographs::Entry& original = originals[i];
    if (!original.fault.empty()) continue;
    if (matched[i].file.empty()) {
      original.fault = absl::StrCat(original.name(), ": has no subtracted image in ", file);
    } else if (!matched[i].fault.empty()) {
      original.fault = matched[i].fault;
    } else if (matched[i].width != original.width || matched[i].height != original.height) {
      original.fault = absl::StrCat(original.name(), ": differs in size from ", matched[i].name());
    }
  }
  return matched;
}

// Null if there is no list.
absl::StatusOr<io::FileHandle> OpenVesicles(const ExtractOptions& options, const Inputs& inputs) {
  if (options.has_vesicles()) return inputs.Open(options.vesicles());
  if (!inputs.HasReferenced(options.subtracted(), kVesiclesBeside)) return nullptr;
  return inputs.OpenReferenced(options.subtracted(), kVesiclesBeside);
}

absl::StatusOr<int> SignOfProtein(const ExtractOptions& options, const Inputs& inputs) {
  if (options.protein() != AUTO) return options.protein() == BRIGHT ? 1 : -1;
  if (!inputs.HasReferenced(options.subtracted(), kModelBeside)) return -1;
  THAW_ASSIGN_OR_RETURN(const io::FileHandle file,
                        inputs.OpenReferenced(options.subtracted(), kModelBeside));
  THAW_ASSIGN_OR_RETURN(const subtraction::VesicleModel model, subtraction::ReadModel(file));
  return model.bright ? 1 : -1;
}

absl::StatusOr<Plan> MakePlan(const ExtractOptions& options, const micrographs::Entry& first,
                              const Inputs& inputs) {
  Plan plan{.box_pixels = options.box(), .has_twins = options.has_subtracted()};
  if (!options.has_box()) {
    const double half = kBoxDiameters / 2 * options.diameter_angstrom() / first.pixel_angstrom;
    plan.box_pixels = 2 * FastFftSize(std::max(8.0, half));
  }
  if (plan.box_pixels > std::min(first.width, first.height)) {
    return io::BadInput(first.name(), "is smaller than a box of ", plan.box_pixels,
                        " pixels; check --box and --diameter");
  }
  plan.stored_pixels = options.has_rescale() ? options.rescale() : plan.box_pixels;
  if (plan.stored_pixels > plan.box_pixels) {
    return absl::InvalidArgumentError(
        absl::StrCat("--rescale cannot exceed the box, which has ", plan.box_pixels, " pixels"));
  }
  THAW_ASSIGN_OR_RETURN(plan.sign, SignOfProtein(options, inputs));
  return plan;
}

absl::Status Intake(const ExtractOptions& options, TaskContext& context) {
  const auto& files = options.input().micrographs();
  THAW_ASSIGN_OR_RETURN(
      Entries entries,
      micrographs::Intake(std::vector(files.begin(), files.end()), options.input(), context));
  micrographs::LeaveOutMovies(entries);
  Entries subtracted(entries.size());
  if (options.has_subtracted()) {
    THAW_ASSIGN_OR_RETURN(subtracted, MatchSubtracted(options, entries, context));
  }
  THAW_RETURN_IF_ERROR(micrographs::RequireAny(entries));
  std::vector<int> usable = micrographs::Spread(entries, entries.size());
  THAW_ASSIGN_OR_RETURN(Plan plan, MakePlan(options, entries[usable[0]], context.inputs()));

  subtraction::VesicleList vesicles;
  vesicles.by_entry.resize(entries.size());
  THAW_ASSIGN_OR_RETURN(const io::FileHandle list, OpenVesicles(options, context.inputs()));
  plan.has_vesicles = list != nullptr;
  if (plan.has_vesicles) {
    THAW_ASSIGN_OR_RETURN(vesicles,
                          subtraction::ReadVesicleList(list, entries, /*with_outlines=*/true));
  }
  std::vector<std::vector<io::Pick>> picks(entries.size());
  if (!options.coordinates().empty()) {
    THAW_ASSIGN_OR_RETURN(picks, ReadCoordinates(options, entries, context));
    std::erase_if(usable, [&](int index) { return picks[index].empty(); });
  }

  const Blob packed_plan = Pack(plan);
  std::vector<Task> shards;
  int number = 0;
  for (const std::vector<int>& shard : micrographs::Shards(entries, usable)) {
    std::vector<Item> items;
    items.reserve(shard.size());
    for (const int i : shard) {
      const bool pictured = number++ % ((usable.size() + kPictured - 1) / kPictured) == 0;
      items.push_back({i, entries[i], subtracted[i], vesicles.by_entry[i], picks[i], pictured});
    }
    shards.emplace_back("extract.cut", options,
                        Blobs{{"plan", packed_plan}, {"items", Pack(items)}}, items.size());
  }
  context.Foresee(0);
  context.Fork(std::move(shards),
               Task("extract.write", options, {{"plan", packed_plan}, {"entries", Pack(entries)}}));
  return absl::OkStatus();
}

absl::StatusOr<Plane> ReadImage(const Inputs& inputs, const micrographs::Entry& entry) {
  THAW_ASSIGN_OR_RETURN(const auto reader, micrographs::Reader::Open(inputs, entry));
  return reader.Read(0);
}

absl::StatusOr<std::vector<Found>> Locate(const ExtractOptions& options, const Plan& plan,
                                          const Item& item, const Plane& micrograph,
                                          const Device& device) {
  std::vector<Found> particles(item.picks.size());
  for (size_t i = 0; i < particles.size(); ++i) particles[i].place = item.picks[i];
  if (item.picks.empty()) {
    THAW_ASSIGN_OR_RETURN(particles,
                          PickLumps(device.Get<Planes>(), micrograph, item.original,
                                    {options.diameter_angstrom(), options.threshold(), plan.sign}));
  }
  for (Found& particle : particles) {
    TieToVesicle(item.vesicles, item.original.pixel_angstrom, options.diameter_angstrom(),
                 particle);
  }
  if (item.picks.empty() && plan.has_vesicles) {
    std::erase_if(particles, [](const Found& particle) { return particle.vesicle == 0; });
  }
  if (4.0 * particles.size() * plan.stored_pixels * plan.stored_pixels > kLargestStackBytes) {
    return io::BadInput(item.original.name(), "its ", particles.size(),
                        " particles would take over 2 GB; see --rescale");
  }
  return particles;
}

// The bytes of a micrograph's stack and of its twin.
using StackFiles = std::array<std::string, 2>;

absl::Status CutOne(const ExtractOptions& options, const Plan& plan, const Item& item,
                    const TaskContext& context, Outcome& outcome, StackFiles& files) {
  THAW_ASSIGN_OR_RETURN(const Plane original, ReadImage(context.inputs(), item.original));
  Plane subtracted;
  if (plan.has_twins) {
    THAW_ASSIGN_OR_RETURN(subtracted, ReadImage(context.inputs(), item.subtracted));
  }
  const Plane& clean = plan.has_twins ? subtracted : original;
  THAW_ASSIGN_OR_RETURN(outcome.particles, Locate(options, plan, item, clean, context.device()));
  const Stacks stacks =
      CutOut(clean, plan.has_twins ? &original : nullptr, outcome.particles, plan);
  const double pixel = item.original.pixel_angstrom;
  const auto encode = [&](const std::vector<float>& images) {
    return images.empty() ? ""
                          : io::EncodeMrcStack(images, plan.stored_pixels,
                                               pixel * plan.box_pixels / plan.stored_pixels);
  };
  files = {encode(stacks.images), encode(stacks.twins)};
  if (!item.pictured) return absl::OkStatus();
  return DrawPictures(original, stacks, plan, 0.6 * options.diameter_angstrom() / pixel, outcome);
}

absl::Status CutShard(const ExtractOptions& options, TaskContext& context) {
  THAW_ASSIGN_OR_RETURN(const Plan plan, Unpack<Plan>(context.arguments(), "plan"));
  THAW_ASSIGN_OR_RETURN(const auto items, Unpack<std::vector<Item>>(context.arguments(), "items"));
  std::vector<Outcome> outcomes(items.size());
  std::vector<StackFiles> files(items.size());
  std::atomic<int> done = 0;
  THAW_RETURN_IF_ERROR(ParallelFor(items.size(), [&](int i) {
    absl::Status status = CutOne(options, plan, items[i], context, outcomes[i], files[i]);
    if (!status.ok() && !micrographs::IsFault(status)) return status;
    outcomes[i].index = items[i].index;
    outcomes[i].fault = std::string(status.message());
    return context.Progress(++done, items.size()) ? absl::OkStatus() : absl::CancelledError();
  }));
  for (size_t i = 0; i < items.size(); ++i) {
    for (const int twin : {0, 1}) {
      if (files[i][twin].empty()) continue;
      context.Result(StackName(twin ? kTwinFolder : kStackFolder, items[i].original),
                     Blob(std::move(files[i][twin])));
    }
  }
  context.Output("outcomes", Pack(outcomes));
  return absl::OkStatus();
}

absl::Status WriteTables(const ExtractOptions& options, TaskContext& context) {
  THAW_ASSIGN_OR_RETURN(const Plan plan, Unpack<Plan>(context.arguments(), "plan"));
  THAW_ASSIGN_OR_RETURN(Entries entries, Unpack<Entries>(context.arguments(), "entries"));
  std::vector<Outcome> outcomes;
  for (const Blobs& child : context.children()) {
    THAW_ASSIGN_OR_RETURN(const auto some, Unpack<std::vector<Outcome>>(child, "outcomes"));
    outcomes.insert(outcomes.end(), some.begin(), some.end());
  }
  for (const Outcome& outcome : outcomes) entries[outcome.index].fault = outcome.fault;
  if (std::ranges::all_of(outcomes, [](const Outcome& one) { return one.particles.empty(); })) {
    if (!outcomes[0].fault.empty()) return absl::InvalidArgumentError(outcomes[0].fault);
    return absl::InvalidArgumentError(
        absl::StrCat("no particle has a score of ", options.threshold(),
                     "; check --diameter, --protein and --threshold"));
  }
  micrographs::WarnOfFaults(entries, context);
  Publish(plan, entries, outcomes, context);
  return absl::OkStatus();
}

}  // namespace

void RegisterExtract(Registry& registry) {
  registry.Add({.name = "extract", .stage = "Reading inputs", .intake = true}, Intake);
  registry.Add({.name = "extract.cut", .stage = "Extracting", .unit = "micrographs", .gpu = true},
               CutShard);
  registry.Add({.name = "extract.write", .stage = "Writing results"}, WriteTables);
}

}  // namespace thaw::extract
