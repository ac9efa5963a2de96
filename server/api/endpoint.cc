#include "server/api/endpoint.h"

#include <grpcpp/ext/proto_server_reflection_plugin.h>
#include <grpcpp/grpcpp.h>
#include <sys/socket.h>
#include <sys/un.h>

#include "absl/cleanup/cleanup.h"
#include "absl/strings/str_cat.h"
#include "absl/synchronization/notification.h"
#include "proto/connection.h"
#include "proto/log.h"
#include "proto/service.grpc.pb.h"
#include "proto/status_macros.h"
#include "server/api/health_service.h"

namespace thaw::server {
namespace {

using google::protobuf::Empty;
using Caller = Queue::Caller;
using Context = grpc::ServerContext;

// How often a watcher hears of the progress within a stage.
constexpr absl::Duration kProgressTime = absl::Milliseconds(200);
constexpr int kMaxIdleThreads = 128;
// gRPC carries an error in a header, and drops a call whose headers pass 8 KiB once escaped.
constexpr size_t kMaxErrorBytes = 2000;

// Who may make a call.
enum class Access { kUser, kAdmin, kWorker, kUserTransfer };

grpc::Status ToGrpc(const absl::Status& status) {
  return {static_cast<grpc::StatusCode>(status.raw_code()),
          std::string(status.message().substr(0, kMaxErrorBytes))};
}

template <typename Metadata>
absl::StatusOr<AccountHandle> Identify(const Accounts& accounts, const Metadata& metadata) {
  constexpr std::string_view kScheme = "Bearer ";
  const auto header = metadata.find("authorization");
  std::string_view value;
  if (header != metadata.end()) value = {header->second.data(), header->second.size()};
  if (value.starts_with(kScheme)) return accounts.Authenticate(value.substr(kScheme.size()));
  return absl::UnauthenticatedError("a call needs the header 'authorization: Bearer TOKEN'");
}

// Turns strangers away before their messages are read, and so from reflection too.
class Gate final : public grpc::AuthMetadataProcessor {
 public:
  explicit Gate(const Accounts& accounts) : accounts_(accounts) {}

  bool IsBlocking() const override { return false; }

  grpc::Status Process(const InputMetadata& metadata, grpc::AuthContext* /*context*/,
                       OutputMetadata* /*consumed*/, OutputMetadata* /*response*/) override {
    return ToGrpc(Identify(accounts_, metadata).status());
  }

 private:
  const Accounts& accounts_;
};

}  // namespace

class ServiceBase {
 public:
  explicit ServiceBase(Facility& facility) : facility(facility), queue(*facility.queue) {}

 protected:
  using Body = std::function<absl::Status(Caller)>;

  grpc::Status Serve(const Context* context, Access access, const Body& body) const {
    return ToGrpc(Admit(*context, access, body));
  }

  // For a call that lasts: false once it is cancelled, or its token is revoked.
  bool IsLive(const Context* context) const {
    return !context->IsCancelled() && Identify(*facility.accounts, context->client_metadata()).ok();
  }

  template <typename Message>
  static absl::Status Reply(absl::StatusOr<Message> answer, Message* response) {
    if (!answer.ok()) return answer.status();
    *response = *std::move(answer);
    return absl::OkStatus();
  }

  Facility& facility;
  Queue& queue;

 private:
  absl::Status Admit(const Context& context, Access access, const Body& body) const {
    THAW_ASSIGN_OR_RETURN(const AccountHandle caller,
                          Identify(*facility.accounts, context.client_metadata()));
    const bool is_worker = caller->role() == api::Account::WORKER;
    if (is_worker != (access == Access::kWorker)) {
      return absl::PermissionDeniedError(is_worker
                                             ? "a client needs a user's profile, not a worker's"
                                             : "a worker needs worker.toml as its profile");
    }
    if (access == Access::kAdmin && caller->role() != api::Account::ADMIN) {
      return absl::PermissionDeniedError("only an administrator can do that");
    }
    if (is_worker) return body(*caller);
    THAW_RETURN_IF_ERROR(facility.throttle.Enter(caller->name(), access != Access::kUserTransfer));
    const absl::Cleanup leave = [&] { facility.throttle.Leave(caller->name()); };
    return body(*caller);
  }
};

class JobService final : public api::Jobs::Service, ServiceBase {
 public:
  using ServiceBase::ServiceBase;

  grpc::Status Submit(Context* context, const api::JobRequest* request, api::JobId* job) override {
    return Serve(context, Access::kUser, [&](Caller caller) {
      THAW_ASSIGN_OR_RETURN(const int64_t id, queue.Submit(caller, *request));
      job->set_id(id);
      return absl::OkStatus();
    });
  }

  grpc::Status Get(Context* context, const api::JobId* job, api::JobStatus* status) override {
    return Serve(context, Access::kUser,
                 [&](Caller caller) { return Reply(queue.StatusOf(caller, job->id()), status); });
  }

  grpc::Status Watch(Context* context, const api::LogRequest* request,
                     grpc::ServerWriter<api::JobStatus>* writer) override {
    return Serve(context, Access::kUser, [&](Caller caller) {
      std::string sent;
      for (int64_t seen = request->after(); IsLive(context);) {
        const int64_t revision = queue.RevisionOf(request->job());
        THAW_ASSIGN_OR_RETURN(api::JobStatus status, queue.StatusOf(caller, request->job(), seen));
        if (status.SerializeAsString() != sent) writer->Write(status);
        if (status.has_ended() || status.has_missing()) return absl::OkStatus();
        if (!status.events().empty()) seen = status.events().rbegin()->number();
        status.clear_events();
        sent = status.SerializeAsString();
        if (!queue.AwaitChange(request->job(), revision, kProgressTime)) break;
      }
      return absl::UnavailableError("the watch was cut off");
    });
  }

  grpc::Status Supply(Context* context, const api::SupplyRequest* request, Empty*) override {
    return Serve(context, Access::kUser,
                 [&](Caller caller) { return queue.Supply(caller, *request); });
  }

  grpc::Status List(Context* context, const api::JobFilter* filter, api::JobList* list) override {
    return Serve(context, Access::kUser,
                 [&](Caller caller) { return Reply(queue.List(caller, *filter), list); });
  }

  grpc::Status ReadLog(Context* context, const api::LogRequest* request, api::Log* log) override {
    return Serve(context, Access::kUser,
                 [&](Caller caller) { return Reply(queue.ReadLog(caller, *request), log); });
  }

  grpc::Status Prioritize(Context* context, const api::Priority* request, Empty*) override {
    return Serve(context, Access::kUser, [&](Caller caller) {
      return queue.Prioritize(caller, request->job(), request->priority());
    });
  }

  grpc::Status Cancel(Context* context, const api::JobId* job, Empty*) override {
    return Serve(context, Access::kUser,
                 [&](Caller caller) { return queue.Cancel(caller, job->id()); });
  }

  grpc::Status Retry(Context* context, const api::JobId* job, Empty*) override {
    return Serve(context, Access::kUser,
                 [&](Caller caller) { return queue.Retry(caller, job->id()); });
  }

  grpc::Status Delete(Context* context, const api::JobId* job, Empty*) override {
    return Serve(context, Access::kUser, [&](Caller caller) {
      THAW_RETURN_IF_ERROR(queue.OwnerOf(caller, job->id()).status());
      THAW_RETURN_IF_ERROR(facility.ledger->Delete(job->id()));
      LogInfo(absl::StrCat("job ", job->id(), ": deleted by ", caller.name()));
      return absl::OkStatus();
    });
  }
};

class TaskService final : public api::Tasks::Service, ServiceBase {
 public:
  using ServiceBase::ServiceBase;

  grpc::Status Claim(Context* context, const api::ClaimRequest* request,
                     api::Lease* lease) override {
    return Serve(context, Access::kWorker, [&](Caller) {
      return Reply(queue.Claim(*request, [&] { return IsLive(context); }), lease);
    });
  }

  grpc::Status ListInputs(Context* context, const api::LeaseId* lease,
                          api::InputList* inputs) override {
    return Serve(context, Access::kWorker,
                 [&](Caller) { return Reply(queue.ListInputs(lease->id()), inputs); });
  }

  grpc::Status Heartbeat(Context* context, const api::TaskProgress* progress, Empty*) override {
    return Serve(context, Access::kWorker, [&](Caller) { return queue.Heartbeat(*progress); });
  }

  grpc::Status Complete(Context* context, const api::Completion* completion,
                        api::Lease* next) override {
    return Serve(context, Access::kWorker,
                 [&](Caller) { return Reply(queue.Complete(*completion), next); });
  }

  grpc::Status Leave(Context* context, const api::Worker* worker, Empty*) override {
    return Serve(context, Access::kWorker, [&](Caller) {
      queue.Leave(worker->id());
      return absl::OkStatus();
    });
  }
};

class StoreService final : public api::Store::Service, ServiceBase {
 public:
  using ServiceBase::ServiceBase;

  grpc::Status Prepare(Context* context, const api::Uploads* uploads,
                       api::Uploads* absent) override {
    const api::Upload& first =
        uploads->uploads().empty() ? api::Upload::default_instance() : uploads->uploads(0);
    return ServeUpload(context, first, [&](Caller owner) {
      return Reply(facility.ledger->Reserve(owner, *uploads), absent);
    });
  }

  grpc::Status Upload(Context* context, grpc::ServerReader<api::Chunk>* reader, Empty*) override {
    api::Chunk chunk;
    reader->Read(&chunk);
    api::Uploads one;
    const api::Upload& upload = *one.add_uploads() = chunk.upload();
    return ServeUpload(context, upload, [&](Caller owner) {
      THAW_RETURN_IF_ERROR(facility.ledger->Reserve(owner, one).status());
      const auto produce = [&](const ChunkSink& sink) {
        do {
          THAW_RETURN_IF_ERROR(sink(chunk.data()));
        } while (IsLive(context) && reader->Read(&chunk));
        return absl::OkStatus();
      };
      return facility.store->Put({owner.name(), upload.sha256()}, upload.size(), upload.offset(),
                                 produce);
    });
  }

  grpc::Status Read(Context* context, const api::ReadRequest* request,
                    grpc::ServerWriter<api::Chunk>* writer) override {
    const bool leased = request->has_lease();
    return Serve(context, leased ? Access::kWorker : Access::kUserTransfer, [&](Caller caller) {
      THAW_ASSIGN_OR_RETURN(const BlobId blob,
                            leased ? queue.BlobOfLease(request->lease(), request->sha256())
                                   : queue.BlobOfJob(caller, request->job(), request->sha256()));
      THAW_ASSIGN_OR_RETURN(const int64_t whole, facility.store->Size(blob));
      const int64_t size =
          request->has_size() ? request->size() : whole - std::max<int64_t>(request->offset(), 0);
      api::Chunk chunk;
      return facility.store->Read(blob, request->offset(), size, [&](std::string_view bytes) {
        chunk.mutable_data()->assign(bytes);
        return IsLive(context) && writer->Write(chunk)
                   ? absl::OkStatus()
                   : absl::UnavailableError("the read was cut off");
      });
    });
  }

 private:
  // Gives `body` the account whose store it is.
  grpc::Status ServeUpload(const Context* context, const api::Upload& upload, const Body& body) {
    if (!upload.has_lease()) return Serve(context, Access::kUserTransfer, body);
    return Serve(context, Access::kWorker, [&](Caller) {
      THAW_ASSIGN_OR_RETURN(const AccountHandle owner, queue.OwnerOfLease(upload.lease()));
      return body(*owner);
    });
  }
};

class FacilityService final : public api::Facility::Service, ServiceBase {
 public:
  FacilityService(Facility& facility, EndpointSettings settings)
      : ServiceBase(facility), settings_(std::move(settings)) {}

  void SetPort(int port) {
    settings_.advertised.port = port;
    port_is_set_.Notify();
  }

  Profile ProfileWith(const std::string& token) const {
    port_is_set_.WaitForNotification();
    Profile profile = settings_.trust;
    profile.address = settings_.advertised.ToString();
    profile.token = token;
    return profile;
  }

  grpc::Status Describe(Context* context, const Empty*, api::ServerInfo* info) override {
    return Serve(context, Access::kUser,
                 [&](Caller) { return Reply<api::ServerInfo>(settings_.info, info); });
  }

  grpc::Status ListWorkers(Context* context, const Empty*, api::WorkerList* list) override {
    return Serve(context, Access::kUser, [&](Caller caller) {
      return Reply<api::WorkerList>(queue.ListWorkers(caller), list);
    });
  }

  grpc::Status ListAccounts(Context* context, const Empty*, api::AccountList* list) override {
    return Serve(context, Access::kUser, [&](Caller caller) {
      const api::AccountList all = facility.accounts->List();
      for (const api::Account& account : all.accounts()) {
        if (!MaySee(caller, account.name())) continue;
        THAW_RETURN_IF_ERROR(Fill(account.name(), all, list->add_accounts()));
      }
      return absl::OkStatus();
    });
  }

  grpc::Status Drain(Context* context, const api::DrainRequest* request,
                     api::WorkerList* list) override {
    return Administer(context, (request->undo() ? "undrained " : "drained ") + request->name(),
                      [&](Caller caller) {
                        THAW_RETURN_IF_ERROR(queue.Drain(*request));
                        *list = queue.ListWorkers(caller, request->name());
                        return absl::OkStatus();
                      });
  }

  grpc::Status PutAccount(Context* context, const api::AccountChange* change,
                          api::Account* account) override {
    return Administer(context, "set " + change->ShortDebugString(), [&](Caller) {
      THAW_ASSIGN_OR_RETURN(const AccountHandle changed, facility.accounts->Put(*change));
      queue.UpdateLimits(*changed);
      return Fill(changed->name(), facility.accounts->List(), account);
    });
  }

  grpc::Status IssueToken(Context* context, const api::TokenRequest* request,
                          api::Credentials* credentials) override {
    return Administer(context, "issued a token for " + request->account(), [&](Caller) {
      THAW_ASSIGN_OR_RETURN(
          *credentials->mutable_token(),
          facility.accounts->IssueToken(request->account(), Accounts::Kind::kIssued));
      credentials->set_profile(ProfileText(ProfileWith(credentials->token())));
      return absl::OkStatus();
    });
  }

  grpc::Status Revoke(Context* context, const api::TokenRequest* request,
                      api::Account* account) override {
    return Administer(context, "revoked " + request->ShortDebugString(), [&](Caller) {
      THAW_RETURN_IF_ERROR(facility.accounts->Revoke(*request));
      return Fill(request->account(), facility.accounts->List(), account);
    });
  }

  grpc::Status Backup(Context* context, const api::BackupRequest* request, Empty*) override {
    return Administer(context, "backed up to " + request->folder(),
                      [&](Caller) { return facility.Backup(request->folder()); });
  }

 private:
  // Logs the deed, once it is done.
  grpc::Status Administer(const Context* context, const std::string& deed, const Body& body) const {
    return Serve(context, Access::kAdmin, [&](Caller caller) {
      THAW_RETURN_IF_ERROR(body(caller));
      LogInfo(caller.name() + " " + deed);
      return absl::OkStatus();
    });
  }

  absl::Status Fill(const std::string& name, const api::AccountList& all,
                    api::Account* account) const {
    *account = *std::ranges::find(all.accounts(), name, &api::Account::name);
    THAW_ASSIGN_OR_RETURN(const int64_t bytes, facility.ledger->BytesOf(name));
    account->set_stored_bytes(bytes);
    return absl::OkStatus();
  }

  EndpointSettings settings_;
  absl::Notification port_is_set_;
};

namespace {

// gRPC would silently replace the socket of a running program.
bool SocketIsInUse(const std::string& path) {
  sockaddr_un address = {.sun_family = AF_UNIX};
  path.copy(address.sun_path, sizeof(address.sun_path) - 1);
  const Descriptor probe(socket(AF_UNIX, SOCK_STREAM | SOCK_CLOEXEC, 0));
  return connect(probe.get(), reinterpret_cast<sockaddr*>(&address), sizeof(address)) == 0;
}

void AddPort(const Address& address, const Certificate& certificate, const Accounts& accounts,
             grpc::ServerBuilder& builder, int* port) {
  if (!address.socket.empty()) {
    builder.AddListeningPort(address.ToGrpcTarget(), grpc::InsecureServerCredentials());
    return;
  }
  grpc::SslServerCredentialsOptions tls;
  tls.pem_key_cert_pairs.push_back({certificate.key, certificate.chain});
  const auto credentials = grpc::SslServerCredentials(tls);
  credentials->SetAuthMetadataProcessor(std::make_shared<Gate>(accounts));
  builder.AddListeningPort(address.ToString(), credentials, port);
}

}  // namespace

struct Endpoint::Services {
  Services(Facility& facility, EndpointSettings settings)
      : queue(*facility.queue),
        jobs(facility),
        tasks(facility),
        store(facility),
        administration(facility, std::move(settings)) {}

  Queue& queue;
  HealthService health;
  JobService jobs;
  TaskService tasks;
  StoreService store;
  FacilityService administration;
  std::unique_ptr<grpc::Server> server;
};

Endpoint::Endpoint(std::unique_ptr<Services> services) : services_(std::move(services)) {}

absl::StatusOr<std::unique_ptr<Endpoint>> Endpoint::Listen(EndpointSettings settings,
                                                           Facility& facility) {
  const Address own = {.socket = settings.private_socket};
  const std::optional<Address> shared = settings.shared;
  absl::Status refusal =
      absl::UnavailableError("cannot listen on " + shared.value_or(own).ToString() +
                             ": is another program using it, or is it no address of this machine?");
  if (shared && !shared->socket.empty() && SocketIsInUse(shared->socket)) return refusal;

  StartGrpc();
  grpc::reflection::InitProtoReflectionServerBuilderPlugin();
  grpc::ServerBuilder builder;
  int port = 0;
  if (shared) AddPort(*shared, settings.certificate, *facility.accounts, builder, &port);
  if (!own.socket.empty()) AddPort(own, {}, *facility.accounts, builder, nullptr);
  builder.AddChannelArgument(GRPC_ARG_ALLOW_REUSEPORT, 0);
  if (shared) {  // A private server's worker and client may be suspended for any time.
    builder.AddChannelArgument(GRPC_ARG_KEEPALIVE_TIME_MS, 2 * kKeepaliveMilliseconds);
    builder.AddChannelArgument(GRPC_ARG_KEEPALIVE_TIMEOUT_MS, kKeepaliveMilliseconds);
    builder.AddChannelArgument(GRPC_ARG_HTTP2_MAX_PINGS_WITHOUT_DATA, 0);
  }
  builder.AddChannelArgument(GRPC_ARG_HTTP2_MAX_PING_STRIKES, 0);
  // By default, gRPC starts and ends a thread for nearly every call.
  builder.SetSyncServerOption(grpc::ServerBuilder::MAX_POLLERS, kMaxIdleThreads);
  builder.SetMaxReceiveMessageSize(shared ? kMaxMessageBytes : -1);
  auto services = std::make_unique<Services>(facility, std::move(settings));
  builder.RegisterService(&services->health);
  builder.RegisterService(&services->jobs);
  builder.RegisterService(&services->tasks);
  builder.RegisterService(&services->store);
  builder.RegisterService(&services->administration);
  services->server = builder.BuildAndStart();
  services->administration.SetPort(port);
  if (services->server == nullptr) return refusal;
  return std::unique_ptr<Endpoint>(new Endpoint(std::move(services)));
}

Profile Endpoint::ProfileWith(const std::string& token) const {
  return services_->administration.ProfileWith(token);
}

Endpoint::~Endpoint() {
  services_->queue.Close();
  services_->server->Shutdown(std::chrono::system_clock::now());
}

}  // namespace thaw::server
