#pragma once

// cryoSPARC's fields under RELION's labels.

#include <string>
#include <vector>

#include "absl/status/statusor.h"
#include "worker/io/cs.h"
#include "worker/io/relion_fields.h"
#include "worker/io/star.h"

namespace thaw::io {

// A field without a RELION label goes into a STAR file under its name after this.
inline constexpr const char* kCsPrefix = "cs/";

// Optics groups follow from the distinct optics. The user's values stand in for missing fields.
// The fields that have no label are left out, to keep a large table small: see UnlabelledFields.
absl::StatusOr<StarFile> ParticlesToStar(const CsTable& cs, const SuppliedOptics& supplied);
std::vector<const CsColumn*> UnlabelledFields(const CsTable& cs);
std::string StarLabelOf(const CsColumn& column);

// For micrographs, movies or picks. It keeps every field.
absl::StatusOr<StarFile> MicrographsToStar(const CsTable& cs);

// "has no FIELD; give the job's passthrough file ...".
absl::Status LacksField(const std::string& name, const std::string& field);

}  // namespace thaw::io
