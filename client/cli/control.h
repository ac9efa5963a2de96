#pragma once

// The commands of control.proto, which talk to a shared server.

#include "absl/status/status.h"
#include "absl/synchronization/mutex.h"
#include "proto/control.pb.h"
#include "proto/programs.pb.h"

namespace thaw::cli {

// `command` is one of the fields of `commands`. `publishing` is held while results are moved into
// place.
absl::Status RunControl(const ClientOptions& client, const ControlCommands& commands,
                        const google::protobuf::Message* command, absl::Mutex& publishing);

}  // namespace thaw::cli
