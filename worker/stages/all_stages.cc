#include "worker/stages/all_stages.h"

namespace thaw {

Registry AllStages() {
  Registry registry;
  return registry;
}

}  // namespace thaw
