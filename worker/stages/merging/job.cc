#include "worker/stages/merging/job.h"

#include <algorithm>
#include <atomic>

#include "proto/micrographs.pb.h"
#include "worker/compute/parallel.h"
#include "worker/io/mrc.h"
#include "worker/stages/merging/merge.h"
#include "worker/stages/merging/payloads.h"
#include "worker/stages/micrographs/output_table.h"
#include "worker/stages/micrographs/thumbnail.h"

namespace thaw::merging {
namespace {

using micrographs::Entry;

constexpr char kFolder[] = "merged";
constexpr int kMostFrames = 1000;
constexpr int kPicturedMicrographs = 4, kPicturePixels = 640;

// Fills in what only the options give.
absl::Status Supply(const MergeOptions& options, Entry& entry) {
  if (options.has_dose()) entry.frame_dose = options.dose();
  if (entry.has_ctf || !options.has_defocus_angstrom()) return absl::OkStatus();
  if (entry.voltage_kv == 0) return absl::InvalidArgumentError("--defocus needs --voltage too");
  const MicrographOptions& optics = options.input();
  entry.has_ctf = true;
  entry.ctf = {.defocus_u_angstrom = options.defocus_angstrom(),
               .defocus_v_angstrom = options.defocus_angstrom(),
               .voltage_kv = entry.voltage_kv};
  if (optics.has_spherical_aberration_mm())
    entry.ctf.spherical_aberration_mm = optics.spherical_aberration_mm();
  if (optics.has_amplitude_contrast()) entry.ctf.amplitude_contrast = optics.amplitude_contrast();
  return absl::OkStatus();
}

// Completes the second exposure's CTF and dose. An error is in the options, not in this pair.
absl::Status CompletePair(const MergeOptions& options, const Entry& first, Entry& second) {
  if (!first.has_ctf) {
    return io::BadInput(
        first.name(), "a focal pair needs its defocus; give a table with CTF values, or --defocus");
  }
  if (!second.has_ctf) {
    if (!options.has_jump_angstrom()) {
      return io::BadInput(second.name(), "the second exposure has no defocus; give --defocus-jump");
    }
    second.ctf = first.ctf;
    second.ctf.defocus_u_angstrom += options.jump_angstrom();
    second.ctf.defocus_v_angstrom += options.jump_angstrom();
  }
  if (options.has_second_dose()) second.frame_dose = options.second_dose();
  if (second.frame_dose > 0 && first.frame_dose == 0) {
    return io::BadInput(first.name(), "only the second exposure has a dose; give --dose");
  }
  // One frame's dose says nothing of a whole exposure's, nor the other way round.
  if (second.frame_dose == 0 && (first.frames == 1) != (second.frames == 1)) {
    return io::BadInput(second.name(),
                        "a movie and a single image need both --dose and --second-dose");
  }
  if (second.frame_dose == 0) second.frame_dose = first.frame_dose;
  return absl::OkStatus();
}

// Empty if the sources can be merged.
std::string FaultOf(const std::vector<Source>& sources) {
  const Entry& first = sources[0].entry;
  for (const auto& [entry, first_frame, frames] : sources) {
    if (!entry.fault.empty()) return entry.fault;
    const auto fault = [&](const auto&... cause) {
      return absl::StrCat(entry.name(), ": ", cause...);
    };
    if (frames < 1) return fault("has only ", entry.frames, " frames, fewer than --jump-frame");
    if (frames > kMostFrames) return fault("has ", frames, " frames; the limit is ", kMostFrames);
    if (!entry.merge_columns.empty()) return fault("has been merged already");
    if (entry.width != first.width || entry.height != first.height ||
        std::abs(entry.pixel_angstrom / first.pixel_angstrom - 1) > 0.01) {
      return fault("differs in size or pixel size from its partner, ", first.name());
    }
  }
  if (sources.size() == 2 && Isotropic(sources[1].entry.ctf).defocus_u_angstrom <=
                                 Isotropic(first.ctf).defocus_u_angstrom) {
    return absl::StrCat(sources[1].entry.name(),
                        ": the second exposure must have the higher defocus");
  }
  return "";
}

absl::StatusOr<std::vector<Entry>> ReadSeconds(const MergeOptions& options, size_t count,
                                               TaskContext& context) {
  if (options.second().empty()) return std::vector<Entry>();
  THAW_ASSIGN_OR_RETURN(
      std::vector<Entry> seconds,
      micrographs::Intake(std::vector(options.second().begin(), options.second().end()),
                          options.input(), context));
  if (seconds.size() == count) return seconds;
  return absl::InvalidArgumentError(absl::StrCat("--micrographs has ", count,
                                                 " exposures and --second has ", seconds.size(),
                                                 "; they are paired in order"));
}

absl::Status Intake(const MergeOptions& options, TaskContext& context) {
  const bool paired = options.has_jump_frame() || !options.second().empty();
  if (options.has_jump_frame() && !options.second().empty()) {
    return absl::InvalidArgumentError("give --second or --jump-frame, not both");
  }
  if (!paired && (options.has_jump_angstrom() || options.has_second_dose())) {
    return absl::InvalidArgumentError(
        "--defocus-jump and --second-dose need --second or --jump-frame");
  }
  const auto& files = options.input().micrographs();
  THAW_ASSIGN_OR_RETURN(
      std::vector<Entry> entries,
      micrographs::Intake(std::vector(files.begin(), files.end()), options.input(), context));
  THAW_ASSIGN_OR_RETURN(const std::vector<Entry> seconds,
                        ReadSeconds(options, entries.size(), context));
  std::vector<Item> items(entries.size());
  for (int i = 0; i < std::ssize(entries); ++i) {
    Entry& entry = entries[i];
    if (!entry.fault.empty()) continue;
    THAW_RETURN_IF_ERROR(Supply(options, entry));
    items[i] = {i, {{entry, 0, entry.frames}}};
    std::vector<Source>& sources = items[i].sources;
    if (options.has_jump_frame()) {
      sources[0].frames = options.jump_frame() - 1;
      sources.push_back({entry, sources[0].frames, entry.frames - sources[0].frames});
      sources[1].entry.has_ctf = false;
    } else if (paired) {
      sources.push_back({seconds[i], 0, seconds[i].frames});
    }
    if (paired && sources[1].entry.fault.empty())
      THAW_RETURN_IF_ERROR(CompletePair(options, entry, sources[1].entry));
    entry.fault = FaultOf(sources);
  }
  THAW_RETURN_IF_ERROR(micrographs::RequireAny(entries));
  const std::vector<int> usable = micrographs::Spread(entries, entries.size());
  if (std::ranges::any_of(usable, [&](int i) { return entries[i].frame_dose == 0; })) {
    context.Warn("No dose is known, so all frames count alike and damage is ignored; see --dose");
  }
  if (!paired && std::ranges::all_of(usable, [&](int i) { return entries[i].frames == 1; })) {
    context.Warn("Each file holds one image and there is no --second, so they are only copied");
  }
  for (const int index : micrographs::Spread(entries, kPicturedMicrographs))
    items[index].pictured = true;

  std::vector<Task> tasks;
  for (const std::vector<int>& shard : micrographs::Shards(entries, usable)) {
    std::vector<Item> part;
    part.reserve(shard.size());
    for (const int index : shard) part.push_back(items[index]);
    tasks.emplace_back("merge.apply", options, Blobs{{"items", Pack(part)}}, part.size());
  }
  context.Foresee(0);
  context.Fork(std::move(tasks), Task("merge.finish", options, {{"entries", Pack(entries)}}));
  return absl::OkStatus();
}

absl::StatusOr<std::vector<std::string>> DrawPictures(std::span<const Exposure> exposures,
                                                      const Plane& merged) {
  const micrographs::Window window = micrographs::WholeOf(merged, kPicturePixels);
  std::vector<Plane> thumbnails;
  for (const Exposure& exposure : exposures) {
    THAW_ASSIGN_OR_RETURN(const Plane frame, exposure.read(0));
    thumbnails.push_back(Thumbnail(frame, window));
  }
  thumbnails.push_back(Thumbnail(merged, window));
  std::vector<std::string> pngs;
  for (const Plane& thumbnail : thumbnails) {
    THAW_ASSIGN_OR_RETURN(pngs.emplace_back(), Png(thumbnail, micrographs::ContrastOf(thumbnail)));
  }
  return pngs;
}

// Returns the merged image's file.
absl::StatusOr<std::string> MergeOne(const Item& item, const TaskContext& context,
                                     absl::FunctionRef<bool()> goes_on, Outcome& outcome) {
  std::vector<Exposure> exposures;
  for (const Source& source : item.sources) {
    THAW_ASSIGN_OR_RETURN(const auto reader,
                          micrographs::Reader::Open(context.inputs(), source.entry));
    const auto read = [reader, &source, goes_on](int frame) -> absl::StatusOr<Plane> {
      if (!goes_on()) return absl::CancelledError();
      return reader.Read(source.first_frame + frame);
    };
    const double dose = source.entry.frame_dose;
    exposures.push_back({read,
                         exposures.empty()
                             ? DoseSeries::Of(source.frames, dose, source.entry.earlier_dose)
                             : exposures[0].series.Then(source.frames, dose),
                         source.entry.ctf, source.entry.name()});
  }
  const double pixel = outcome.entry.pixel_angstrom;
  THAW_ASSIGN_OR_RETURN(const Merged merged, Merge(context.device(), pixel, exposures));
  outcome.entry.merge_columns = micrographs::MergeColumns(merged.record);
  outcome.placements = merged.placements;
  if (item.pictured) {
    THAW_ASSIGN_OR_RETURN(outcome.pngs, DrawPictures(exposures, merged.image));
  }
  return io::EncodeMrcImage(merged.image.values, merged.image.width, merged.image.height, pixel);
}

absl::Status Apply(const MergeOptions& /*options*/, TaskContext& context) {
  THAW_ASSIGN_OR_RETURN(const auto items, Unpack<std::vector<Item>>(context.arguments(), "items"));
  std::vector<Outcome> outcomes(items.size());
  std::vector<std::string> files(items.size());
  std::atomic<int> done = 0;
  const auto goes_on = [&] { return context.Progress(done, items.size()); };
  THAW_RETURN_IF_ERROR(ParallelFor(items.size(), [&](int i) {
    outcomes[i] = {items[i].index, items[i].sources[0].entry};
    absl::StatusOr<std::string> file = MergeOne(items[i], context, goes_on, outcomes[i]);
    if (!file.ok() && !micrographs::IsFault(file.status())) return file.status();
    outcomes[i].entry.fault = std::string(file.status().message());
    files[i] = std::move(file).value_or("");
    ++done;
    return absl::OkStatus();
  }));
  for (size_t i = 0; i < items.size(); ++i) {
    if (!outcomes[i].entry.fault.empty()) continue;
    context.Result(micrographs::OutputName(kFolder, outcomes[i].entry), Blob(std::move(files[i])));
  }
  context.Output("outcomes", Pack(outcomes));
  return absl::OkStatus();
}

absl::Status Finish(const MergeOptions& options, TaskContext& context) {
  THAW_ASSIGN_OR_RETURN(auto entries, Unpack<std::vector<Entry>>(context.arguments(), "entries"));
  std::vector<Outcome> outcomes;
  for (const Blobs& child : context.children()) {
    THAW_ASSIGN_OR_RETURN(const auto some, Unpack<std::vector<Outcome>>(child, "outcomes"));
    for (const Outcome& outcome : some) {
      entries[outcome.index] = outcome.entry;
      if (outcome.entry.fault.empty()) outcomes.push_back(outcome);
    }
  }
  THAW_RETURN_IF_ERROR(micrographs::RequireAny(entries));
  micrographs::WarnOfFaults(entries, context);
  THAW_ASSIGN_OR_RETURN(std::string star, micrographs::EncodeStar(entries, kFolder, options.input(),
                                                                  context.inputs()));
  context.Result("micrographs.star", Blob(std::move(star)));
  Publish(entries, outcomes, context);
  return absl::OkStatus();
}

}  // namespace

void RegisterMerging(Registry& registry) {
  registry.Add({.name = "merge", .stage = "Reading inputs", .intake = true}, Intake);
  registry.Add({.name = "merge.apply", .stage = "Merging", .unit = "micrographs", .gpu = true},
               Apply);
  registry.Add({.name = "merge.finish", .stage = "Writing results"}, Finish);
}

}  // namespace thaw::merging
