#include "worker/stages/subtraction/job/job.h"

#include <algorithm>
#include <atomic>

#include "proto/micrographs.pb.h"
#include "worker/compute/parallel.h"
#include "worker/io/mrc.h"
#include "worker/stages/micrographs/output_table.h"
#include "worker/stages/subtraction/job/model_file.h"
#include "worker/stages/subtraction/job/pictures.h"
#include "worker/stages/subtraction/job/report_section.h"
#include "worker/stages/subtraction/job/vesicle_table.h"
#include "worker/stages/subtraction/micrograph_fit.h"

namespace thaw::subtraction {
namespace {

using micrographs::Entry;
using Items = std::vector<Item>;

constexpr char kFolder[] = "subtracted";
constexpr int kPicturedMicrographs = 4;

std::vector<Entry> EntriesOf(const Items& items) {
  std::vector<Entry> entries;
  entries.reserve(items.size());
  for (const Item& item : items) entries.push_back(item.entry);
  return entries;
}

// A task for each shard of up to `count` usable micrographs.
std::vector<Task> Shard(const std::string& kind, const SubtractOptions& options, const Items& items,
                        int count, const VesicleModel& model) {
  const std::vector<Entry> entries = EntriesOf(items);
  const Blob packed_model = Pack(model);
  std::vector<Task> tasks;
  for (const std::vector<int>& shard :
       micrographs::Shards(entries, micrographs::Spread(entries, count))) {
    Items part;
    part.reserve(shard.size());
    for (const int index : shard) part.push_back(items[index]);
    tasks.emplace_back(kind, options, Blobs{{"items", Pack(part)}, {"model", packed_model}},
                       part.size());
  }
  return tasks;
}

void ForkSubtraction(const SubtractOptions& options, const Items& items, const Training& training,
                     TaskContext& context) {
  context.Foresee(0);
  context.Fork(
      Shard("subtract.apply", options, items, items.size(), training.model),
      Task("subtract.finish", options, {{"items", Pack(items)}, {"training", Pack(training)}}));
}

absl::StatusOr<Items> ReadItems(const SubtractOptions& options, TaskContext& context) {
  const auto& files = options.input().micrographs();
  THAW_ASSIGN_OR_RETURN(
      std::vector<Entry> entries,
      micrographs::Intake(std::vector(files.begin(), files.end()), options.input(), context));
  micrographs::LeaveOutMovies(entries);
  THAW_RETURN_IF_ERROR(micrographs::RequireAny(entries));
  Items items(entries.size());
  for (int i = 0; i < std::ssize(items); ++i) items[i] = {i, entries[i]};
  for (const int index : micrographs::Spread(entries, kPicturedMicrographs))
    items[index].pictured = true;
  if (!options.has_vesicles()) return items;

  THAW_ASSIGN_OR_RETURN(const io::FileHandle file, context.inputs().Open(options.vesicles()));
  THAW_ASSIGN_OR_RETURN(VesicleList list, ReadVesicleList(file, entries));
  for (Item& item : items) item.listed = std::move(list.by_entry[item.index]);
  if (list.unmatched > 0) {
    context.Warn(
        absl::StrCat(options.vesicles(), ": ", list.unmatched, " rows name other micrographs"));
  }
  return items;
}

absl::StatusOr<VesicleModel> ReadTrained(const SubtractOptions& options, bool has_ctf,
                                         const Inputs& inputs) {
  THAW_ASSIGN_OR_RETURN(const io::FileHandle file, inputs.Open(options.trained()));
  THAW_ASSIGN_OR_RETURN(VesicleModel model, ReadModel(file));
  if (model.before_ctf && !has_ctf) {
    return io::BadInput(file->name(), "was trained with CTF values, which these micrographs lack");
  }
  if (options.has_model() && model.spherical != (options.model() == SubtractOptions::PHYSICAL)) {
    return io::BadInput(file->name(), "holds the ", model.spherical ? "physical" : "statistical",
                        " model, and --model asks for the other");
  }
  return model;
}

absl::Status Intake(const SubtractOptions& options, TaskContext& context) {
  if (options.min_radius() > options.max_radius()) {
    return absl::InvalidArgumentError("--min-radius is larger than --max-radius");
  }
  THAW_ASSIGN_OR_RETURN(Items items, ReadItems(options, context));
  const bool has_ctf = std::ranges::all_of(
      items, [](const Item& item) { return item.entry.has_ctf || !item.entry.fault.empty(); });
  if (options.has_trained()) {
    THAW_ASSIGN_OR_RETURN(const VesicleModel model,
                          ReadTrained(options, has_ctf, context.inputs()));
    ForkSubtraction(options, items, {model}, context);
    return absl::OkStatus();
  }
  VesicleModel model = TextbookModel(has_ctf);
  model.spherical = options.model() == SubtractOptions::PHYSICAL;
  const int count = options.has_training_micrographs() ? options.training_micrographs()
                                                       : std::clamp<int>(items.size() / 4, 4, 16);
  const Blobs arguments = {{"items", Pack(items)}, {"model", Pack(model)}};
  for (Item& item : items) {
    if (options.has_vesicles() && item.listed.empty()) item.entry.fault = "has nothing to teach";
  }
  SubtractOptions for_learning = options;  // So that another strength finds the lessons remembered.
  for_learning.clear_strength();
  context.Foresee(std::max(1.0, 1.0 * items.size() / count));
  context.Fork(Shard("subtract.learn", for_learning, items, count, model),
               Task("subtract.train", options, arguments));
  return absl::OkStatus();
}

Transfer TransferOf(const Entry& entry, const VesicleModel& model) {
  if (!model.before_ctf) return [](float) { return 1.0F; };
  MergeRecord record = micrographs::MergeRecordOf(entry);
  if (auto& second = record.second) {
    second->defocus_u_angstrom = (second->defocus_u_angstrom + second->defocus_v_angstrom) / 2;
    second->defocus_v_angstrom = second->defocus_u_angstrom;
  }
  return [ctf = MergedCtf(Isotropic(entry.ctf), record)](float k) { return ctf(k, 0); };
}

// What a learning or subtracting task does to each of its micrographs first.
class Batch {
 public:
  static absl::StatusOr<Batch> Begin(const SubtractOptions& options, const TaskContext& context) {
    Batch batch(options, context);
    THAW_ASSIGN_OR_RETURN(batch.items, Unpack<Items>(context.arguments(), "items"));
    THAW_ASSIGN_OR_RETURN(batch.model, Unpack<VesicleModel>(context.arguments(), "model"));
    return batch;
  }

  // Fits each micrograph on a thread of its own, and hands it to `use`. Returns the faults.
  absl::StatusOr<std::vector<std::string>> FitAll(
      absl::FunctionRef<absl::Status(int, const Plane&, MicrographFit&)> use) const {
    std::vector<std::string> faults(items.size());
    std::atomic<int> done = 0;
    THAW_RETURN_IF_ERROR(ParallelFor(items.size(), [&](int i) {
      absl::Status status =
          Fit(items[i], [&](const Plane& plane, MicrographFit& fit) { return use(i, plane, fit); });
      if (!status.ok() && !micrographs::IsFault(status)) return status;
      faults[i] = std::string(status.message());
      return context_.Progress(++done, items.size()) ? absl::OkStatus() : absl::CancelledError();
    }));
    return faults;
  }

  Items items;
  VesicleModel model;

 private:
  Batch(const SubtractOptions& options, const TaskContext& context)
      : options_(options), context_(context) {}

  absl::Status Fit(const Item& item,
                   absl::FunctionRef<absl::Status(const Plane&, MicrographFit&)> use) const {
    const Planes& planes = context_.device().Get<Planes>();
    THAW_ASSIGN_OR_RETURN(const auto reader,
                          micrographs::Reader::Open(context_.inputs(), item.entry));
    THAW_ASSIGN_OR_RETURN(const Plane micrograph, reader.Read(0));
    THAW_ASSIGN_OR_RETURN(WorkingImage image, Reduce(planes, micrograph, item.entry.pixel_angstrom,
                                                     kWorkingPixelAngstrom));
    if (image.unit == 0) return io::BadInput(item.entry.name(), "is blank");
    FitSettings settings{
        {static_cast<float>(options_.min_radius()), static_cast<float>(options_.max_radius())}};
    if (options_.has_vesicles()) settings.listed = item.listed;
    MicrographFit fit(planes, std::move(image), TransferOf(item.entry, model), model);
    THAW_RETURN_IF_ERROR(fit.Run(settings));
    return use(micrograph, fit);
  }

  const SubtractOptions& options_;
  const TaskContext& context_;
};

absl::Status Learn(const SubtractOptions& options, TaskContext& context) {
  THAW_ASSIGN_OR_RETURN(const Batch batch, Batch::Begin(options, context));
  std::vector<Lesson> lessons(batch.items.size());
  const auto learn = [&](int i, const Plane& /*micrograph*/, MicrographFit& fit) {
    lessons[i] = fit.TakeLesson();
    return absl::OkStatus();
  };
  THAW_RETURN_IF_ERROR(batch.FitAll(learn).status());  // Subtraction will meet the faults again.
  context.Output("lessons", Pack(lessons));
  return absl::OkStatus();
}

absl::Status TrainAndFork(const SubtractOptions& options, TaskContext& context) {
  THAW_ASSIGN_OR_RETURN(const Batch batch, Batch::Begin(options, context));
  std::vector<Lesson> lessons;
  for (const Blobs& child : context.children()) {
    THAW_ASSIGN_OR_RETURN(const auto some, Unpack<std::vector<Lesson>>(child, "lessons"));
    lessons.insert(lessons.end(), some.begin(), some.end());
  }
  ForkSubtraction(options, batch.items, Train(batch.model, lessons), context);
  return absl::OkStatus();
}

std::vector<Found> Describe(MicrographFit& fit) {
  const std::vector<Vesicle>& vesicles = fit.vesicles();
  std::vector<Found> described;
  described.reserve(vesicles.size());
  for (const Vesicle& vesicle : vesicles) {
    Standing standing = vesicle.visible < 1 ? Standing::kEdge : Standing::kWhole;
    for (const Vesicle& other : vesicles) {
      if (&other == &vesicle) continue;
      const float inside =
          std::max(ContactOf(vesicle, other, 0).inside, ContactOf(other, vesicle, 0).inside);
      if (inside > 0)
        standing = std::max(standing, inside > 0.9F ? Standing::kNested : Standing::kOverlapping);
    }
    if (fit.IsDoubtful(vesicle)) standing = Standing::kDoubtful;
    described.push_back({vesicle, fit.Contrast(vesicle), standing});
  }
  return described;
}

absl::Status Apply(const SubtractOptions& options, TaskContext& context) {
  THAW_ASSIGN_OR_RETURN(const Batch batch, Batch::Begin(options, context));
  std::vector<Outcome> outcomes(batch.items.size());
  std::vector<std::string> files(batch.items.size());
  const auto subtract = [&](int i, const Plane& before, MicrographFit& fit) -> absl::Status {
    const Entry& entry = batch.items[i].entry;
    THAW_ASSIGN_OR_RETURN(Plane after, fit.Membranes(before, entry.pixel_angstrom));
    const float strength = options.strength();
#pragma omp simd
    for (size_t j = 0; j < after.values.size(); ++j)
      after.values[j] = before.values[j] - strength * after.values[j];
    files[i] = io::EncodeMrcImage(after.values, after.width, after.height, entry.pixel_angstrom);
    outcomes[i].vesicles = Describe(fit);
    if (batch.items[i].pictured) {
      THAW_ASSIGN_OR_RETURN(outcomes[i].pictures,
                            DrawPictures(entry, before, after, outcomes[i].vesicles));
    }
    return absl::OkStatus();
  };
  THAW_ASSIGN_OR_RETURN(const std::vector<std::string> faults, batch.FitAll(subtract));
  for (size_t i = 0; i < outcomes.size(); ++i) {
    outcomes[i].index = batch.items[i].index;
    outcomes[i].fault = faults[i];
    if (!faults[i].empty()) continue;
    context.Result(micrographs::OutputName(kFolder, batch.items[i].entry),
                   Blob(std::move(files[i])));
  }
  context.Output("outcomes", Pack(outcomes));
  return absl::OkStatus();
}

absl::Status Finish(const SubtractOptions& options, TaskContext& context) {
  THAW_ASSIGN_OR_RETURN(const Items items, Unpack<Items>(context.arguments(), "items"));
  THAW_ASSIGN_OR_RETURN(const Training training, Unpack<Training>(context.arguments(), "training"));
  std::vector<Entry> entries = EntriesOf(items);
  std::vector<Outcome> outcomes;
  for (const Blobs& child : context.children()) {
    THAW_ASSIGN_OR_RETURN(const auto some, Unpack<std::vector<Outcome>>(child, "outcomes"));
    outcomes.insert(outcomes.end(), some.begin(), some.end());
  }
  for (const Outcome& outcome : outcomes) entries[outcome.index].fault = outcome.fault;
  THAW_RETURN_IF_ERROR(micrographs::RequireAny(entries));
  micrographs::WarnOfFaults(entries, context);

  THAW_ASSIGN_OR_RETURN(std::string star, micrographs::EncodeStar(entries, kFolder, options.input(),
                                                                  context.inputs()));
  context.Result("micrographs.star", Blob(std::move(star)));
  context.Result("vesicles.csv", Blob(EncodeVesicles(entries, outcomes)));
  context.Result("vesicle_model.json", Blob(EncodeModel(training.model)));
  Publish(entries, outcomes, training, context);
  return absl::OkStatus();
}

}  // namespace

void RegisterSubtraction(Registry& registry) {
  registry.Add({.name = "subtract", .stage = "Reading inputs", .intake = true}, Intake);
  registry.Add(
      {.name = "subtract.learn", .stage = "Studying vesicles", .unit = "micrographs", .gpu = true},
      Learn);
  registry.Add({.name = "subtract.train", .stage = "Training the model"}, TrainAndFork);
  registry.Add(
      {.name = "subtract.apply", .stage = "Subtracting", .unit = "micrographs", .gpu = true},
      Apply);
  registry.Add({.name = "subtract.finish", .stage = "Writing results"}, Finish);
}

}  // namespace thaw::subtraction
