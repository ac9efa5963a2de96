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

// The most that the server takes in one message.
constexpr int kMaxMessageBytes = 64 << 20;
// How often each side makes sure that the other is still there, and how long it gives it.
constexpr int kKeepaliveMilliseconds = 10'000;

// Call it before any other use of gRPC. It keeps gRPC from shutting down before the process ends,
// which can take ten seconds, and from logging what the calls' errors say anyway.
void StartGrpc();

// Thread-safe. A call fails with kUnavailable if the server cannot be reached.
class Connection {
 public:
  // Gives a blob's bytes from an offset on, in pieces of any size.
  using Producer = std::function<absl::Status(int64_t offset, const ChunkSink&)>;

  // A server that has answered once is waited for: a call that loses it is repeated or resumed for
  // up to `patience`, and `on_loss` is told. Claim, Heartbeat, Leave and Cancel are tried once.
  explicit Connection(const Profile& profile, absl::Duration patience = absl::ZeroDuration(),
                      std::function<void()> on_loss = nullptr);
  ~Connection();

  bool WaitUntilReachable(absl::Duration patience) const;

  // Gives the request an id if it has none.
  absl::StatusOr<int64_t> Submit(api::JobRequest request) const;
  absl::StatusOr<api::JobStatus> Get(int64_t job) const;
  // Shows each status until `show` returns false, or the job has ended or needs files. Returns the
  // last. `seen` counts the events, so that none is shown twice.
  absl::StatusOr<api::JobStatus> Watch(
      int64_t job, int64_t& seen, const std::function<bool(const api::JobStatus&)>& show) const;
  absl::Status Supply(const api::SupplyRequest& request) const;
  absl::StatusOr<api::JobList> List(const api::JobFilter& filter) const;
  absl::StatusOr<api::Log> ReadLog(int64_t job, int64_t after) const;
  absl::Status Prioritize(int64_t job, int priority) const;
  absl::Status Cancel(int64_t job) const;
  absl::Status Retry(int64_t job) const;
  absl::Status Delete(int64_t job) const;

  absl::StatusOr<api::Lease> Claim(const api::ClaimRequest& request) const;
  absl::StatusOr<api::InputList> ListInputs(const std::string& lease) const;
  absl::Status Heartbeat(const api::TaskProgress& progress) const;
  absl::StatusOr<api::Lease> Complete(const api::Completion& completion) const;
  absl::Status Leave(const api::Worker& worker) const;

  absl::StatusOr<api::Uploads> Prepare(const api::Uploads& uploads) const;
  // From the upload's offset on. kDataLoss if the bytes have another digest.
  absl::Status Upload(api::Upload upload, const Producer& produce) const;
  absl::Status Read(api::ReadRequest range, const ChunkSink& sink) const;
  // A whole blob, small or stored, checked against its digest.
  absl::Status Download(int64_t job, const api::Blob& blob, const ChunkSink& sink) const;

  absl::StatusOr<api::WorkerList> ListWorkers() const;
  absl::StatusOr<api::AccountList> ListAccounts() const;
  absl::StatusOr<api::WorkerList> Drain(const api::DrainRequest& request) const;
  absl::StatusOr<api::Account> PutAccount(const api::AccountChange& change) const;
  absl::StatusOr<api::Credentials> IssueToken(const api::TokenRequest& request) const;
  absl::StatusOr<api::Account> Revoke(const api::TokenRequest& request) const;
  absl::Status Backup(const api::BackupRequest& request) const;

 private:
  struct Stubs;
  std::unique_ptr<Stubs> stubs_;
};

// OK if `sha256` is the blob's digest. Otherwise the error says how to mend the server's store.
absl::Status CheckDownload(const api::Blob& blob, const std::string& sha256);

}  // namespace thaw
