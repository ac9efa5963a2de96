#pragma once

// Finds a job's input files on the user's machine.

#include "absl/status/statusor.h"
#include "proto/service.pb.h"

namespace thaw::cli {

// Each local file is described as lying in place, under its real path. One that is not there, is
// not a regular file or cannot be read gives kInvalidArgument.

// The files on the command line, and those that their options want from beside them. If `remote`,
// "server:PATH" and "job:ID/NAME" are left for the server to find, as is a step's "step:STEP/NAME".
absl::StatusOr<api::InputList> FindNamedFiles(const google::protobuf::Message& options, bool remote,
                                              bool is_step = false);

// Where a local folder stands for a file in it, puts that file's own path into the options.
absl::Status NameFilesInFolders(google::protobuf::Message& options);

// The working directory, and the root that the options name.
absl::StatusOr<api::Origin> FindOrigin(const google::protobuf::Message& options, bool remote);

// The files that a table refers to. A relative name is sought under the origin's root, in the
// table's folder, in each of that folder's ancestors, and then in the origin's working directory. A
// server chooses these names, so `images_only` keeps it from asking for the user's other files.
absl::StatusOr<api::InputList> FindReferencedFiles(const api::MissingFiles& missing,
                                                   bool images_only);

}  // namespace thaw::cli
