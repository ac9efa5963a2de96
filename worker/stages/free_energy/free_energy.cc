#include "worker/stages/free_energy/free_energy.h"

#include "proto/free_energy.pb.h"
#include "worker/stages/likelihood/job/job.h"
#include "worker/stages/models/model_set.h"
#include "worker/stages/sampling/sampling_stage.h"

namespace thaw {
namespace {

absl::Status Intake(const FreeEnergyOptions& options, TaskContext& context) {
  const auto& files = options.likelihood().model_input().models();
  THAW_ASSIGN_OR_RETURN(const int64_t nodes,
                        models::CountModels(options.likelihood().model_input(), context.inputs()));
  THAW_RETURN_IF_ERROR(sampling::CheckNodeCount(files.size() == 1 ? files[0] : "--models", nodes));
  context.Fork({Task("likelihood", options.likelihood(), {{likelihood::kPathArgument, Blob("")}})},
               Task(sampling::kDrawTask, options.sampler()));
  return absl::OkStatus();
}

}  // namespace

void RegisterFreeEnergy(Registry& registry) {
  registry.Add({.name = "free-energy", .stage = "Reading inputs", .intake = true}, Intake);
}

}  // namespace thaw
