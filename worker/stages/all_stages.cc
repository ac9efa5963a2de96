#include "worker/stages/all_stages.h"

#include "worker/stages/sampling/sampling_stage.h"

namespace thaw {

Registry AllStages() {
  Registry registry;
  sampling::RegisterSampling(registry);
  return registry;
}

}  // namespace thaw
