#include "worker/stages/classify/classify.h"

#include <algorithm>

#include "proto/refine.pb.h"
#include "worker/imaging/reconstruction.h"
#include "worker/stages/classify/expectation.h"
#include "worker/stages/classify/results.h"
#include "worker/stages/classify/update.h"

namespace thaw::classify {
namespace {

using Assignments = std::vector<Assignment>;

constexpr int kLargestBox = 128;
constexpr int64_t kParticlesPerClass = 200, kMostDefaultClasses = 50;
// Each shard sends sums of every class.
constexpr int64_t kRowsPerShard = 4096, kMostShards = 32;

absl::Status Intake(const ClassifyOptions& options, TaskContext& context) {
  THAW_ASSIGN_OR_RETURN(
      const alignment::Dataset data,
      alignment::Admit(options.particle_input(), kLargestBox, !options.ignore_vesicles(), context));
  Plan plan{data.layout(), options.classes(), options.iterations(), 0.4, options.seed()};
  const int64_t count = plan.layout.particles;
  if (!options.has_classes()) {
    plan.classes = std::clamp<int64_t>(count / kParticlesPerClass, 1, kMostDefaultClasses);
  }
  if (kDealtPerClass * plan.classes > count) {
    return io::BadInput(data.set.file, "its ", count, " particles allow at most ",
                        count / kDealtPerClass, " classes");
  }
  if (options.has_diameter_angstrom()) {
    plan.radius_boxes = options.diameter_angstrom() / 2 / plan.layout.box_angstrom();
  }
  if (plan.radius_boxes > 0.5) {
    return io::BadInput(data.set.file, "its box is ", plan.layout.box_angstrom(),
                        " A wide, which is less than --diameter");
  }
  context.Fork({}, Task("classify.start", options, {{"plan", Pack(plan)}}));
  return absl::OkStatus();
}

Shard MakeShard(const alignment::Dataset& data, particles::Batch batch, const Assignments& by_row) {
  Shard shard{.sites = data.SitesOf(batch)};
  for (const int64_t row : batch.row_numbers) shard.previous.push_back(by_row[row]);
  shard.batch = std::move(batch);
  return shard;
}

void ForkIteration(const ClassifyOptions& options, const Plan& plan, const Model& model,
                   const alignment::Dataset& data, const Assignments& by_row,
                   TaskContext& context) {
  const int64_t count = ParticlesIn(plan, model.iteration);
  std::mt19937_64 random(plan.seed);
  const std::vector<int64_t> rows =
      particles::Draw(particles::AllRows(data.set.table), count, random);
  const Blobs common = {{"plan", Pack(plan)}, {"model", Pack(model)}};
  std::vector<Task> shards;
  for (particles::Batch& batch :
       particles::Shards(data.set, rows, std::max(kRowsPerShard, count / kMostShards + 1))) {
    Task& task = shards.emplace_back("classify.align", options, common, batch.size());
    task.arguments.Set("shard", Pack(MakeShard(data, std::move(batch), by_row)));
  }
  double later = 0;
  for (int i = model.iteration + 1; i < plan.iterations; ++i) later += ParticlesIn(plan, i);
  context.Foresee(later / count);
  context.Fork(std::move(shards), Task("classify.update", options, common));
}

absl::Status Start(const ClassifyOptions& options, TaskContext& context) {
  THAW_ASSIGN_OR_RETURN(Plan plan, Unpack<Plan>(context.arguments(), "plan"));
  THAW_ASSIGN_OR_RETURN(const alignment::Dataset data,
                        alignment::Reopen(options.particle_input(), context.inputs(), plan.layout));
  THAW_ASSIGN_OR_RETURN(plan.power, alignment::MeasurePower(context.inputs(), data.set));
  if (plan.layout.has_sites) plan.seating = alignment::FitSeating(data.sites);

  std::mt19937_64 random(plan.seed);
  const std::vector<int64_t> rows =
      particles::Draw(particles::AllRows(data.set.table), kDealtPerClass * plan.classes, random);
  const Assignments unseen(plan.layout.table_rows);
  THAW_ASSIGN_OR_RETURN(
      const Expectation dealt,
      Expect(plan, ModelForDealing(plan),
             MakeShard(data, particles::MakeBatch(data.set, rows), unseen), context));
  ForkIteration(options, plan, FirstModel(plan, dealt.sums), data, unseen, context);
  return absl::OkStatus();
}

absl::Status Align(const ClassifyOptions& /*options*/, TaskContext& context) {
  THAW_ASSIGN_OR_RETURN(const Plan plan, Unpack<Plan>(context.arguments(), "plan"));
  THAW_ASSIGN_OR_RETURN(const Model model, Unpack<Model>(context.arguments(), "model"));
  THAW_ASSIGN_OR_RETURN(const Shard shard, Unpack<Shard>(context.arguments(), "shard"));
  THAW_ASSIGN_OR_RETURN(const Expectation expectation, Expect(plan, model, shard, context));
  context.Output("sums", Pack(expectation.sums));
  context.Output("rows", Pack(shard.batch.row_numbers));
  context.Output("assignments", Pack(expectation.assignments));
  return absl::OkStatus();
}

void AddSums(Sums more, Sums& total) {
  if (total.planes.empty()) {
    total = std::move(more);
    return;
  }
  for (size_t plane = 0; plane < more.planes.size(); ++plane) {
    AddTo(more.planes[plane], total.planes[plane]);
  }
  std::ranges::transform(total.members, more.members, total.members.begin(), std::plus());
  total.particles += more.particles;
  total.log_evidence += more.log_evidence;
  total.shift_squares_angstrom2 += more.shift_squares_angstrom2;
}

absl::Status Update(const ClassifyOptions& options, TaskContext& context) {
  THAW_ASSIGN_OR_RETURN(const Plan plan, Unpack<Plan>(context.arguments(), "plan"));
  THAW_ASSIGN_OR_RETURN(const Model model, Unpack<Model>(context.arguments(), "model"));
  Sums total;
  Assignments by_row(plan.layout.table_rows);
  for (const Blobs& child : context.children()) {
    THAW_ASSIGN_OR_RETURN(Sums sums, Unpack<Sums>(child, "sums"));
    THAW_ASSIGN_OR_RETURN(const auto rows, Unpack<std::vector<int64_t>>(child, "rows"));
    THAW_ASSIGN_OR_RETURN(const Assignments found, Unpack<Assignments>(child, "assignments"));
    AddSums(std::move(sums), total);
    for (size_t i = 0; i < rows.size(); ++i) by_row[rows[i]] = found[i];
  }
  THAW_ASSIGN_OR_RETURN(const alignment::Dataset data,
                        alignment::Reopen(options.particle_input(), context.inputs(), plan.layout));
  if (total.particles == 0) return io::BadInput(data.set.file, "nearly every image is blank");
  const Model next = NextModel(plan, model, total);
  if (next.iteration == plan.iterations) return Publish(plan, next, data.set, by_row, context);
  ForkIteration(options, plan, next, data, by_row, context);
  return absl::OkStatus();
}

}  // namespace

void RegisterClassify(Registry& registry) {
  registry.Add({.name = "classify", .stage = "Reading inputs", .intake = true}, Intake);
  registry.Add({.name = "classify.start", .stage = "Starting classes"}, Start);
  registry.Add({.name = "classify.align", .stage = "Aligning", .unit = "particles", .gpu = true},
               Align);
  registry.Add({.name = "classify.update", .stage = "Averaging"}, Update);
}

}  // namespace thaw::classify
