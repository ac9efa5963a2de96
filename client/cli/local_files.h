#pragma once

// Finds a job's input files on the user's machine.

#include "absl/status/statusor.h"
#include "proto/service.pb.h"

namespace thaw::cli {

// Each file is described as lying in place, under its real path. A file that is not there, is not a
// regular file or cannot be read gives kInvalidArgument.

// The files on the command line, and those that their options want from beside them.
absl::StatusOr<api::InputList> FindNamedFiles(const google::protobuf::Message& options);

// The files that a table refers to. A relative name is sought in the table's folder, in each of
// that folder's ancestors, and then in the working directory. A server chooses these names, so
// `images_only` keeps it from asking for the user's other files.
absl::StatusOr<api::InputList> FindReferencedFiles(const api::MissingFiles& missing,
                                                   bool images_only);

}  // namespace thaw::cli
