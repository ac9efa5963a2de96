#include "proto/connection.h"

#include <grpc/support/log.h>
#include <grpcpp/grpcpp.h>

#include <atomic>
#include <cstdlib>

#include "absl/strings/match.h"
#include "absl/strings/str_cat.h"
#include "absl/synchronization/mutex.h"
#include "absl/time/clock.h"
#include "proto/digest.h"
#include "proto/service.grpc.pb.h"
#include "proto/status_macros.h"

namespace thaw {
namespace {

using google::protobuf::Empty;
using Facility = api::Facility::Stub;
using Jobs = api::Jobs::Stub;
using Store = api::Store::Stub;
using Tasks = api::Tasks::Stub;

// For the calls that must not hold up their thread: a heartbeat, and those on the way out.
constexpr absl::Duration kShortDeadline = absl::Seconds(3);
constexpr absl::Duration kRetryPause = absl::Milliseconds(100);

std::shared_ptr<grpc::Channel> Dial(const Profile& profile) {
  StartGrpc();
  grpc::ChannelArguments arguments;
  arguments.SetMaxReceiveMessageSize(-1);
  // A proxy from the environment is meant for the web, and seldom reaches a cluster.
  arguments.SetInt(GRPC_ARG_ENABLE_HTTP_PROXY, 0);
  arguments.SetInt(GRPC_ARG_SERVICE_CONFIG_DISABLE_RESOLUTION, 1);
  arguments.SetInt(GRPC_ARG_DNS_MIN_TIME_BETWEEN_RESOLUTIONS_MS, 1000);
  arguments.SetInt(GRPC_ARG_ENABLE_RETRIES, 0);
  arguments.SetInt(GRPC_ARG_USE_LOCAL_SUBCHANNEL_POOL, 1);
  arguments.SetInt(GRPC_ARG_INITIAL_RECONNECT_BACKOFF_MS, 100);
  arguments.SetInt(GRPC_ARG_MAX_RECONNECT_BACKOFF_MS, 1000);
  const Address address = Address::Parse(profile.address).value_or(Address());
  if (!address.socket.empty()) {
    return grpc::CreateCustomChannel(address.ToGrpcTarget(), grpc::InsecureChannelCredentials(),
                                     arguments);
  }
  arguments.SetInt(GRPC_ARG_KEEPALIVE_TIME_MS, kKeepaliveMilliseconds);
  arguments.SetInt(GRPC_ARG_KEEPALIVE_TIMEOUT_MS, kKeepaliveMilliseconds);
  arguments.SetInt(GRPC_ARG_HTTP2_MAX_PINGS_WITHOUT_DATA, 0);
  if (!profile.server_name.empty()) arguments.SetSslTargetNameOverride(profile.server_name);
  return grpc::CreateCustomChannel(address.ToGrpcTarget(),
                                   grpc::SslCredentials({.pem_root_certs = profile.certificate}),
                                   arguments);
}

// A server that stops cancels its calls, and gRPC has two more ways to report a broken connection.
bool MeansLoss(const grpc::Status& status) {
  const grpc::StatusCode code = status.error_code();
  return code == grpc::UNAVAILABLE || code == grpc::CANCELLED || code == grpc::DEADLINE_EXCEEDED ||
         (code == grpc::UNKNOWN && status.error_message().starts_with("Stream removed")) ||
         (code == grpc::INTERNAL && status.error_message().starts_with("Received RST_STREAM"));
}

api::JobId IdOf(int64_t job) {
  api::JobId id;
  id.set_id(job);
  return id;
}

api::LogRequest LogOf(int64_t job, int64_t after) {
  api::LogRequest request;
  request.set_job(job);
  request.set_after(after);
  return request;
}

}  // namespace

void StartGrpc() {
  if (std::getenv("GRPC_VERBOSITY") == nullptr) gpr_set_log_function([](gpr_log_func_args*) {});
  // Debian builds Abseil with this check, which makes each of gRPC's many locks slow.
  absl::SetMutexDeadlockDetectionMode(absl::OnDeadlockCycle::kIgnore);
  grpc_init();
}

struct Connection::Stubs {
  Profile profile;
  absl::Duration patience;
  std::function<void()> on_loss;
  std::shared_ptr<grpc::Channel> channel = Dial(profile);
  Jobs jobs{channel};
  Tasks tasks{channel};
  Store store{channel};
  Facility facility{channel};
  std::atomic<int64_t> answers = 0;

  void Authorize(grpc::ClientContext& context) const {
    context.AddMetadata("authorization", "Bearer " + profile.token);
  }

  absl::Status Convert(const grpc::Status& status) {
    if (status.ok()) ++answers;
    if (!MeansLoss(status)) {
      return {static_cast<absl::StatusCode>(status.error_code()), status.error_message()};
    }
    const std::string detail = status.error_message();
    if (absl::StrContains(detail, "handshake failed") || absl::StrContains(detail, "Peer name")) {
      return absl::UnavailableError("the server at " + profile.address +
                                    " does not have the certificate that the profile expects");
    }
    return absl::UnavailableError("no server answers at " + profile.address);
  }

  // Patience runs from the server's last answer.
  absl::Status Persist(const std::function<absl::Status()>& attempt) const {
    int64_t answers_at_loss = 0;
    absl::Time deadline;
    while (true) {
      absl::Status status = attempt();
      if (!absl::IsUnavailable(status) || answers == 0) return status;
      if (const int64_t now = answers; std::exchange(answers_at_loss, now) != now) {
        deadline = absl::Now() + patience;
        if (on_loss) on_loss();
      }
      if (absl::Now() >= deadline) return status;
      absl::SleepFor(kRetryPause);
      channel->WaitForConnected(absl::ToChronoTime(deadline));
    }
  }

  template <typename Stub, typename Request, typename Response>
  absl::StatusOr<Response> Once(
      Stub& stub, grpc::Status (Stub::*method)(grpc::ClientContext*, const Request&, Response*),
      const Request& request, absl::Duration deadline = absl::InfiniteDuration(),
      bool await_connection = false) {
    grpc::ClientContext context;
    context.set_wait_for_ready(await_connection);
    Authorize(context);
    context.set_deadline(absl::ToChronoTime(absl::Now() + deadline));
    Response response;
    THAW_RETURN_IF_ERROR(Convert((stub.*method)(&context, request, &response)));
    return response;
  }

  template <typename Stub, typename Request, typename Response>
  absl::StatusOr<Response> Call(Stub& stub,
                                grpc::Status (Stub::*method)(grpc::ClientContext*, const Request&,
                                                             Response*),
                                const Request& request) {
    absl::StatusOr<Response> response;
    Persist([&] { return (response = Once(stub, method, request)).status(); }).IgnoreError();
    return response;
  }

  absl::Status Send(const api::Upload& upload, const Producer& produce) {
    grpc::ClientContext context;
    Authorize(context);
    Empty response;
    const auto writer = store.Upload(&context, &response);
    api::Chunk chunk;
    *chunk.mutable_upload() = upload;
    bool open = writer->Write(chunk);
    chunk.clear_upload();
    const absl::Status produced = produce(upload.offset(), [&](std::string_view bytes) {
      for (size_t at = 0; open && at < bytes.size(); at += kChunkBytes) {
        chunk.mutable_data()->assign(bytes.substr(at, kChunkBytes));
        open = writer->Write(chunk);
      }
      return open ? absl::OkStatus() : absl::AbortedError("the server ended the upload");
    });
    writer->WritesDone();
    const absl::Status received = Convert(writer->Finish());
    return open && !produced.ok() ? produced : received;
  }
};

Connection::Connection(const Profile& profile, absl::Duration patience,
                       std::function<void()> on_loss)
    : stubs_(new Stubs{profile, patience, std::move(on_loss)}) {}

Connection::~Connection() = default;

bool Connection::WaitUntilReachable(absl::Duration patience) const {
  return stubs_->channel->WaitForConnected(absl::ToChronoTime(absl::Now() + patience));
}

absl::StatusOr<int64_t> Connection::Submit(api::JobRequest request) const {
  if (!request.has_request_id()) request.set_request_id(RandomToken());
  THAW_ASSIGN_OR_RETURN(const api::JobId job, stubs_->Call(stubs_->jobs, &Jobs::Submit, request));
  return job.id();
}

absl::StatusOr<api::JobStatus> Connection::Get(int64_t job) const {
  return stubs_->Call(stubs_->jobs, &Jobs::Get, IdOf(job));
}

absl::StatusOr<api::JobStatus> Connection::Watch(
    int64_t job, int64_t& seen, const std::function<bool(const api::JobStatus&)>& show) const {
  api::JobStatus last;
  THAW_RETURN_IF_ERROR(stubs_->Persist([&] {
    grpc::ClientContext context;
    stubs_->Authorize(context);
    const auto reader = stubs_->jobs.Watch(&context, LogOf(job, seen));
    while (reader->Read(&last)) {
      ++stubs_->answers;
      if (!last.events().empty()) seen = last.events().rbegin()->number();
      if (show(last)) continue;
      context.TryCancel();
      reader->Finish();
      return absl::OkStatus();
    }
    return stubs_->Convert(reader->Finish());
  }));
  return last;
}

absl::Status Connection::Supply(const api::SupplyRequest& request) const {
  return stubs_->Call(stubs_->jobs, &Jobs::Supply, request).status();
}

absl::StatusOr<api::JobList> Connection::List(const api::JobFilter& filter) const {
  return stubs_->Call(stubs_->jobs, &Jobs::List, filter);
}

absl::StatusOr<api::Log> Connection::ReadLog(int64_t job, int64_t after) const {
  return stubs_->Call(stubs_->jobs, &Jobs::ReadLog, LogOf(job, after));
}

absl::Status Connection::Prioritize(int64_t job, int priority) const {
  api::Priority request;
  request.set_job(job);
  request.set_priority(priority);
  return stubs_->Call(stubs_->jobs, &Jobs::Prioritize, request).status();
}

absl::Status Connection::Cancel(int64_t job) const {
  return stubs_->Once(stubs_->jobs, &Jobs::Cancel, IdOf(job), kShortDeadline).status();
}

absl::Status Connection::Retry(int64_t job) const {
  return stubs_->Call(stubs_->jobs, &Jobs::Retry, IdOf(job)).status();
}

absl::Status Connection::Delete(int64_t job) const {
  return stubs_->Call(stubs_->jobs, &Jobs::Delete, IdOf(job)).status();
}

absl::StatusOr<api::Lease> Connection::Claim(const api::ClaimRequest& request) const {
  return stubs_->Once(stubs_->tasks, &Tasks::Claim, request);
}

absl::StatusOr<api::InputList> Connection::ListInputs(const std::string& lease) const {
  api::LeaseId request;
  request.set_id(lease);
  return stubs_->Call(stubs_->tasks, &Tasks::ListInputs, request);
}

absl::Status Connection::Heartbeat(const api::TaskProgress& progress) const {
  // gRPC reconnects promptly only while a call waits for that, and the lease is running out.
  return stubs_
      ->Once(stubs_->tasks, &Tasks::Heartbeat, progress, kShortDeadline, /*await_connection=*/true)
      .status();
}

absl::StatusOr<api::Lease> Connection::Complete(const api::Completion& completion) const {
  return stubs_->Call(stubs_->tasks, &Tasks::Complete, completion);
}

absl::Status Connection::Leave(const api::Worker& worker) const {
  return stubs_->Once(stubs_->tasks, &Tasks::Leave, worker, kShortDeadline).status();
}

absl::StatusOr<api::Uploads> Connection::Prepare(const api::Uploads& uploads) const {
  return stubs_->Call(stubs_->store, &Store::Prepare, uploads);
}

absl::Status Connection::Upload(api::Upload upload, const Producer& produce) const {
  bool is_first = true;
  const auto attempt = [&] {
    if (!std::exchange(is_first, false)) {
      api::Uploads query;
      *query.add_uploads() = upload;
      THAW_ASSIGN_OR_RETURN(const api::Uploads rest,
                            stubs_->Once(stubs_->store, &Store::Prepare, query));
      if (rest.uploads().empty()) return absl::OkStatus();
      upload.set_offset(rest.uploads(0).offset());
    }
    return stubs_->Send(upload, produce);
  };
  absl::Status status = stubs_->Persist(attempt);
  // A power cut may have spoilt the part that the server had. It has now dropped that.
  if (absl::IsDataLoss(status) && upload.offset() > 0) status = stubs_->Persist(attempt);
  return status;
}

absl::Status Connection::Read(api::ReadRequest range, const ChunkSink& sink) const {
  return stubs_->Persist([&] {
    grpc::ClientContext context;
    stubs_->Authorize(context);
    const auto reader = stubs_->store.Read(&context, range);
    absl::Status taken;
    for (api::Chunk chunk; taken.ok() && reader->Read(&chunk);) {
      ++stubs_->answers;
      range.set_offset(range.offset() + chunk.data().size());
      range.set_size(range.size() - chunk.data().size());
      taken = range.size() < 0 ? absl::DataLossError("a read came back long") : sink(chunk.data());
    }
    if (!taken.ok()) context.TryCancel();
    const absl::Status status = stubs_->Convert(reader->Finish());
    if (status.ok() && range.size() > 0)
      taken.Update(absl::DataLossError("a read came back short"));
    return taken.ok() ? status : taken;
  });
}

absl::Status Connection::Download(int64_t job, const api::Blob& blob, const ChunkSink& sink) const {
  if (blob.has_content()) return sink(blob.content());
  api::ReadRequest range;
  range.set_job(job);
  range.set_sha256(blob.sha256());
  range.set_size(blob.size());
  Sha256 digest;
  THAW_RETURN_IF_ERROR(Read(std::move(range), [&](std::string_view chunk) {
    digest.Add(chunk);
    return sink(chunk);
  }));
  return CheckDownload(blob, digest.Finish());
}

absl::Status CheckDownload(const api::Blob& blob, const std::string& sha256) {
  if (sha256 == blob.sha256()) return absl::OkStatus();
  return absl::DataLossError(absl::StrCat("the stored copy of ", blob.name(),
                                          " is damaged: delete blobs/*/", blob.sha256(),
                                          " from the server's state, and it is computed again"));
}

absl::StatusOr<api::WorkerList> Connection::ListWorkers() const {
  return stubs_->Call(stubs_->facility, &Facility::ListWorkers, Empty());
}

absl::StatusOr<api::AccountList> Connection::ListAccounts() const {
  return stubs_->Call(stubs_->facility, &Facility::ListAccounts, Empty());
}

absl::StatusOr<api::WorkerList> Connection::Drain(const api::DrainRequest& request) const {
  return stubs_->Call(stubs_->facility, &Facility::Drain, request);
}

absl::StatusOr<api::Account> Connection::PutAccount(const api::AccountChange& change) const {
  return stubs_->Call(stubs_->facility, &Facility::PutAccount, change);
}

absl::StatusOr<api::Credentials> Connection::IssueToken(const api::TokenRequest& request) const {
  return stubs_->Once(stubs_->facility, &Facility::IssueToken, request);
}

absl::StatusOr<api::Account> Connection::Revoke(const api::TokenRequest& request) const {
  return stubs_->Call(stubs_->facility, &Facility::Revoke, request);
}

absl::Status Connection::Backup(const api::BackupRequest& request) const {
  return stubs_->Once(stubs_->facility, &Facility::Backup, request).status();
}

}  // namespace thaw
