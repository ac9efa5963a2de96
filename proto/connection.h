#pragma once

// The calls of service.proto, for clients and workers, with gRPC kept out of sight.

#include <cstdint>
#include <functional>
#include <memory>
#include <string>

#include "absl/status/statusor.h"
#include "absl/time/time.h"
#include "proto/disk.h"
#include "proto/profile.h"
#include "proto/service.pb.h"

namespace thaw {

// Keeps gRPC from shutting down before the process ends. Its shutdown can wait ten seconds for an
// idle poller, if a large message has ever filled a socket.
void KeepGrpcRunning();

// Thread-safe. A call fails with kUnavailable if the server cannot be reached.
class Connection {
 public:
  explicit Connection(const Profile& profile);
  ~Connection();

  bool WaitUntilReachable(absl::Duration patience) const;

  absl::StatusOr<int64_t> Submit(const api::JobRequest& request) const;
  // Shows each status, and returns the first whose state is not RUNNING.
  absl::StatusOr<api::JobStatus> Watch(
      int64_t job, const std::function<void(const api::JobStatus&)>& show) const;
  absl::Status Supply(const api::SupplyRequest& request) const;
  absl::Status Cancel(int64_t job) const;

  absl::StatusOr<api::Lease> Claim(const api::Worker& worker) const;
  absl::StatusOr<api::InputList> ListInputs(const std::string& lease) const;
  absl::Status Heartbeat(const api::TaskProgress& progress) const;
  absl::Status Complete(const api::Completion& completion) const;

  absl::StatusOr<api::Digests> FindAbsent(const api::Digests& digests) const;
  // `produce` gives the bytes, in pieces of any size. kDataLoss if they have another digest.
  absl::Status Upload(const std::string& sha256,
                      const std::function<absl::Status(const ChunkSink&)>& produce) const;
  // The range may have any size.
  absl::Status Read(api::ReadRequest range, const ChunkSink& sink) const;
  // A whole blob, small or stored, checked against its digest. `grant` names a job or a lease.
  absl::Status Download(api::ReadRequest grant, const api::Blob& blob, const ChunkSink& sink) const;

 private:
  struct Stubs;
  std::unique_ptr<Stubs> stubs_;
};

}  // namespace thaw
