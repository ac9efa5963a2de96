#pragma once

// cryoDRGN keeps poses and CTFs beside the images, in pickles with a row for each particle.

#include "absl/status/statusor.h"
#include "worker/io/particle_files.h"

namespace thaw::particles {

// Reads a STAR or .cs table whose defocus the array replaces. Its other optics stand in for those
// that the table lacks, as the user's would.
absl::StatusOr<io::ParticleTable> WithCtfArray(
    absl::FunctionRef<absl::StatusOr<io::ParticleTable>(const io::SuppliedOptics&)> read,
    const io::NpyArray& ctf, io::SuppliedOptics& supplied);

// `ctf` may be null, unless the table does not state its box.
absl::StatusOr<io::ParticleTable> WithPoses(const io::ParticleTable& table,
                                            const io::FileHandle& poses, const io::NpyArray* ctf,
                                            const io::SuppliedOptics& supplied);

}  // namespace thaw::particles
