#include "worker/stages/free_energy/free_energy.h"

#include "proto/free_energy.pb.h"
#include "worker/stages/models/model_set.h"
#include "worker/stages/sampling/sampling_stage.h"

namespace thaw {
namespace {

absl::Status Intake(const FreeEnergyOptions& options, TaskContext& context) {
  const auto& files = options.likelihood().model_input().models();
  int64_t nodes = 0;
  for (const std::string& file : files) {
    THAW_ASSIGN_OR_RETURN(const int count, models::CountModels(context.inputs(), file));
    nodes += count;
  }
  THAW_RETURN_IF_ERROR(sampling::CheckNodeCount(files.size() == 1 ? files[0] : "--models", nodes));
  context.Fork({Task("likelihood", options.likelihood())},
               Task(sampling::kDrawTask, options.sampler()));
  return absl::OkStatus();
}

}  // namespace

void RegisterFreeEnergy(Registry& registry) {
  registry.Add({.name = "free-energy", .stage = "Reading inputs", .intake = true}, Intake);
}

}  // namespace thaw
