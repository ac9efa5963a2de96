# Writes OUTPUT, the definitions for version.h, from the sources under ROOT.
file(GLOB_RECURSE sources RELATIVE ${ROOT} ${ROOT}/worker/* ${ROOT}/proto/*)
# Editors' backups are not sources.
list(FILTER sources EXCLUDE REGEX "(/[.#]|~$)")
foreach(source CMakeLists.txt ${sources})
  file(SHA256 ${ROOT}/${source} hash)
  string(APPEND listing "${hash} ${source}\n")
endforeach()
string(SHA256 hash "${listing}")
# Leaves the file alone if nothing has changed.
file(CONFIGURE OUTPUT ${OUTPUT} CONTENT [[
#include "proto/version.h"
const char* thaw::Version() { return "@VERSION@"; }
const char* thaw::SourceHash() { return "@hash@"; }
]] @ONLY)
