#include "worker/daemon/daemon.h"
#include "worker/stages/all_stages.h"

int main(int argc, char** argv) { return thaw::daemon::WorkerMain(argc, argv, thaw::AllStages()); }
