#include "proto/connection.h"

#include <grpcpp/grpcpp.h>

#include <algorithm>

#include "absl/strings/str_cat.h"
#include "absl/time/clock.h"
#include "proto/digest.h"
#include "proto/service.grpc.pb.h"
#include "proto/status_macros.h"

namespace thaw {
namespace {

// For the calls that must not hold up their thread: a heartbeat, and cancelling on the way out.
constexpr absl::Duration kShortDeadline = absl::Seconds(3);

std::shared_ptr<grpc::Channel> Dial(const std::string& address) {
  grpc::ChannelArguments arguments;
  arguments.SetMaxReceiveMessageSize(-1);
  // A proxy from the environment would be handed the token and the data.
  arguments.SetInt(GRPC_ARG_ENABLE_HTTP_PROXY, 0);
  arguments.SetInt(GRPC_ARG_INITIAL_RECONNECT_BACKOFF_MS, 100);
  arguments.SetInt(GRPC_ARG_MAX_RECONNECT_BACKOFF_MS, 1000);
  return grpc::CreateCustomChannel(GrpcTarget(address), grpc::InsecureChannelCredentials(),
                                   arguments);
}

}  // namespace

void KeepGrpcRunning() { grpc_init(); }

struct Connection::Stubs {
  Profile profile;
  std::shared_ptr<grpc::Channel> channel = Dial(profile.address);
  api::Jobs::Stub jobs{channel};
  api::Tasks::Stub tasks{channel};
  api::Store::Stub store{channel};

  void Authorize(grpc::ClientContext& context) const {
    context.AddMetadata("authorization", "Bearer " + profile.token);
  }

  absl::Status Convert(const grpc::Status& status) const {
    // A server that stops cancels its calls.
    if (status.error_code() == grpc::UNAVAILABLE || status.error_code() == grpc::CANCELLED) {
      return absl::UnavailableError("no server answers at " + profile.address);
    }
    return {static_cast<absl::StatusCode>(status.error_code()), status.error_message()};
  }

  template <typename Stub, typename Request, typename Response>
  absl::StatusOr<Response> Call(
      Stub& stub, grpc::Status (Stub::*method)(grpc::ClientContext*, const Request&, Response*),
      const Request& request, absl::Duration deadline = absl::InfiniteDuration()) const {
    grpc::ClientContext context;
    Authorize(context);
    context.set_deadline(absl::ToChronoTime(absl::Now() + deadline));
    Response response;
    THAW_RETURN_IF_ERROR(Convert((stub.*method)(&context, request, &response)));
    return response;
  }
};

Connection::Connection(const Profile& profile) : stubs_(new Stubs{profile}) { KeepGrpcRunning(); }
Connection::~Connection() = default;

bool Connection::WaitUntilReachable(absl::Duration patience) const {
  return stubs_->channel->WaitForConnected(absl::ToChronoTime(absl::Now() + patience));
}

absl::StatusOr<int64_t> Connection::Submit(const api::JobRequest& request) const {
  THAW_ASSIGN_OR_RETURN(const api::JobId job,
                        stubs_->Call(stubs_->jobs, &api::Jobs::Stub::Submit, request));
  return job.id();
}

absl::StatusOr<api::JobStatus> Connection::Watch(
    int64_t job, const std::function<void(const api::JobStatus&)>& show) const {
  grpc::ClientContext context;
  stubs_->Authorize(context);
  api::JobId request;
  request.set_id(job);
  const auto reader = stubs_->jobs.Watch(&context, request);
  api::JobStatus last;
  while (reader->Read(&last)) show(last);
  THAW_RETURN_IF_ERROR(stubs_->Convert(reader->Finish()));
  return last;
}

absl::Status Connection::Supply(const api::SupplyRequest& request) const {
  return stubs_->Call(stubs_->jobs, &api::Jobs::Stub::Supply, request).status();
}

absl::Status Connection::Cancel(int64_t job) const {
  api::JobId request;
  request.set_id(job);
  return stubs_->Call(stubs_->jobs, &api::Jobs::Stub::Cancel, request, kShortDeadline).status();
}

absl::StatusOr<api::Lease> Connection::Claim(const api::Worker& worker) const {
  return stubs_->Call(stubs_->tasks, &api::Tasks::Stub::Claim, worker);
}

absl::StatusOr<api::InputList> Connection::ListInputs(const std::string& lease) const {
  api::LeaseId request;
  request.set_id(lease);
  return stubs_->Call(stubs_->tasks, &api::Tasks::Stub::ListInputs, request);
}

absl::Status Connection::Heartbeat(const api::TaskProgress& progress) const {
  return stubs_->Call(stubs_->tasks, &api::Tasks::Stub::Heartbeat, progress, kShortDeadline)
      .status();
}

absl::Status Connection::Complete(const api::Completion& completion) const {
  return stubs_->Call(stubs_->tasks, &api::Tasks::Stub::Complete, completion).status();
}

absl::StatusOr<api::Digests> Connection::FindAbsent(const api::Digests& digests) const {
  return stubs_->Call(stubs_->store, &api::Store::Stub::FindAbsent, digests);
}

absl::Status Connection::Upload(
    const std::string& sha256, const std::function<absl::Status(const ChunkSink&)>& produce) const {
  grpc::ClientContext context;
  stubs_->Authorize(context);
  google::protobuf::Empty response;
  const auto writer = stubs_->store.Upload(&context, &response);
  api::Chunk chunk;
  chunk.set_sha256(sha256);
  bool open = writer->Write(chunk);
  chunk.clear_sha256();
  const absl::Status produced = produce([&](std::string_view bytes) {
    for (size_t at = 0; open && at < bytes.size(); at += kChunkBytes) {
      chunk.mutable_data()->assign(bytes.substr(at, kChunkBytes));
      open = writer->Write(chunk);
    }
    return open ? absl::OkStatus() : absl::AbortedError("the server ended the upload");
  });
  writer->WritesDone();
  const absl::Status received = stubs_->Convert(writer->Finish());
  return open && !produced.ok() ? produced : received;
}

absl::Status Connection::Read(api::ReadRequest range, const ChunkSink& sink) const {
  const int64_t end = range.offset() + range.size();
  for (; range.offset() < end; range.set_offset(range.offset() + range.size())) {
    range.set_size(std::min(kChunkBytes, end - range.offset()));
    THAW_ASSIGN_OR_RETURN(const api::Chunk chunk,
                          stubs_->Call(stubs_->store, &api::Store::Stub::Read, range));
    if (chunk.data().size() != range.size()) return absl::DataLossError("a read came back short");
    THAW_RETURN_IF_ERROR(sink(chunk.data()));
  }
  return absl::OkStatus();
}

absl::Status Connection::Download(api::ReadRequest grant, const api::Blob& blob,
                                  const ChunkSink& sink) const {
  if (blob.has_content()) return sink(blob.content());
  grant.set_sha256(blob.sha256());
  grant.set_size(blob.size());
  Sha256 digest;
  THAW_RETURN_IF_ERROR(Read(std::move(grant), [&](std::string_view chunk) {
    digest.Add(chunk);
    return sink(chunk);
  }));
  if (digest.Finish() == blob.sha256()) return absl::OkStatus();
  return absl::DataLossError(absl::StrCat("the stored copy of ", blob.name(),
                                          " is damaged: delete blobs/", blob.sha256(),
                                          " from the server's state, and it is computed again"));
}

}  // namespace thaw
