#include "worker/stages/all_stages.h"

#include "worker/stages/classify/classify.h"
#include "worker/stages/compare/compare.h"
#include "worker/stages/domains/domains.h"
#include "worker/stages/extract/extract.h"
#include "worker/stages/free_energy/free_energy.h"
#include "worker/stages/inspect/inspect.h"
#include "worker/stages/landscape/landscape.h"
#include "worker/stages/likelihood/job/job.h"
#include "worker/stages/manifold/manifold.h"
#include "worker/stages/many/many.h"
#include "worker/stages/merging/job.h"
#include "worker/stages/path/path.h"
#include "worker/stages/reconstruct/reconstruct.h"
#include "worker/stages/refine/refine.h"
#include "worker/stages/sampling/sampling_stage.h"
#include "worker/stages/select/select.h"
#include "worker/stages/simulate/simulate.h"
#include "worker/stages/subspace/subspace.h"
#include "worker/stages/subtraction/job/job.h"

namespace thaw {

Registry AllStages() {
  Registry registry;
  sampling::RegisterSampling(registry);
  likelihood::RegisterLikelihood(registry);
  RegisterFreeEnergy(registry);
  path::RegisterPath(registry);
  many::RegisterMany(registry);
  landscape::RegisterLandscape(registry);
  domains::RegisterDomains(registry);
  RegisterSelect(registry);
  RegisterInspect(registry);
  simulate::RegisterSimulate(registry);
  reconstruct::RegisterReconstruct(registry);
  subspace::RegisterSubspace(registry);
  manifold::RegisterManifold(registry);
  compare::RegisterCompare(registry);
  merging::RegisterMerging(registry);
  subtraction::RegisterSubtraction(registry);
  extract::RegisterExtract(registry);
  classify::RegisterClassify(registry);
  refine::RegisterRefine(registry);
  return registry;
}

}  // namespace thaw
