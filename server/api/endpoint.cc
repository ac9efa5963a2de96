#include "server/api/endpoint.h"

#include <grpcpp/grpcpp.h>
#include <openssl/crypto.h>
#include <spdlog/spdlog.h>
#include <sys/socket.h>
#include <sys/un.h>

#include "absl/strings/str_cat.h"
#include "proto/connection.h"
#include "proto/profile.h"
#include "proto/service.grpc.pb.h"
#include "proto/status_macros.h"

namespace thaw::server {
namespace {

using google::protobuf::Empty;
using grpc::ServerContext;

constexpr char kAdmin[] = "admin";
// After this long without a task, a worker's claim returns, and it frees what it has prepared.
constexpr absl::Duration kClaimTime = absl::Seconds(30);
// How often a watcher hears of the progress within tasks.
constexpr absl::Duration kProgressTime = absl::Milliseconds(200);

absl::Status Stopping() { return absl::UnavailableError("the server is stopping"); }

struct Backend {
  Tokens tokens;
  Queue& queue;
  const BlobStore& store;
};

enum class Role { kClient, kWorker, kEither };

bool Bears(const ServerContext& context, const std::string& token) {
  const std::string expected = "Bearer " + token;
  const auto given = context.client_metadata().find("authorization");
  return given != context.client_metadata().end() && given->second.size() == expected.size() &&
         CRYPTO_memcmp(given->second.data(), expected.data(), expected.size()) == 0;
}

// Runs `body` for a caller in this role.
template <typename Body>
grpc::Status Serve(const Backend& backend, const ServerContext* context, Role role,
                   const Body& body) {
  const bool is_client = Bears(*context, backend.tokens.admin);
  if (!is_client && !Bears(*context, backend.tokens.worker)) {
    return {grpc::UNAUTHENTICATED, "the server does not know this profile's token"};
  }
  if (role == (is_client ? Role::kWorker : Role::kClient)) {
    return {grpc::PERMISSION_DENIED, is_client ? "a worker needs worker.toml as its profile"
                                               : "a client needs admin.toml as its profile"};
  }
  const absl::Status status = body();
  return {static_cast<grpc::StatusCode>(status.raw_code()), std::string(status.message())};
}

class JobService final : public api::Jobs::Service {
 public:
  explicit JobService(const Backend& backend) : backend_(backend), queue_(backend.queue) {}

  grpc::Status Submit(ServerContext* context, const api::JobRequest* request,
                      api::JobId* response) override {
    return Serve(backend_, context, Role::kClient, [&] {
      THAW_ASSIGN_OR_RETURN(const int64_t job, queue_.Submit(kAdmin, *request));
      spdlog::info("job {}: {} submitted", job, request->command());
      response->set_id(job);
      return absl::OkStatus();
    });
  }

  grpc::Status Watch(ServerContext* context, const api::JobId* job,
                     grpc::ServerWriter<api::JobStatus>* writer) override {
    return Serve(backend_, context, Role::kClient, [&] {
      std::string sent;
      while (!context->IsCancelled()) {
        const int64_t revision = queue_.revision();
        THAW_ASSIGN_OR_RETURN(const api::JobStatus status, queue_.StatusOf(kAdmin, job->id()));
        if (std::string bytes = status.SerializeAsString(); bytes != sent) {
          writer->Write(status);
          sent = std::move(bytes);
        }
        if (status.state() != api::JobStatus::RUNNING) return absl::OkStatus();
        if (!queue_.WaitForChange(revision, kProgressTime)) break;
      }
      return Stopping();
    });
  }

  grpc::Status Supply(ServerContext* context, const api::SupplyRequest* request,
                      Empty* /*response*/) override {
    return Serve(backend_, context, Role::kClient, [&] { return queue_.Supply(kAdmin, *request); });
  }

  grpc::Status Cancel(ServerContext* context, const api::JobId* job, Empty* /*response*/) override {
    return Serve(backend_, context, Role::kClient,
                 [&] { return queue_.Cancel(kAdmin, job->id()); });
  }

 private:
  const Backend& backend_;
  Queue& queue_;
};

class TaskService final : public api::Tasks::Service {
 public:
  explicit TaskService(const Backend& backend) : backend_(backend), queue_(backend.queue) {}

  grpc::Status Claim(ServerContext* context, const api::Worker* worker,
                     api::Lease* lease) override {
    return Serve(backend_, context, Role::kWorker, [&] {
      const absl::Time deadline = absl::Now() + kClaimTime;
      while (!context->IsCancelled()) {
        const int64_t revision = queue_.revision();
        THAW_ASSIGN_OR_RETURN(*lease, queue_.Claim(*worker));
        if (lease->has_id() || absl::Now() >= deadline) return absl::OkStatus();
        if (!queue_.WaitForChange(revision, kTickTime)) break;
      }
      return Stopping();
    });
  }

  grpc::Status ListInputs(ServerContext* context, const api::LeaseId* lease,
                          api::InputList* inputs) override {
    return Serve(backend_, context, Role::kWorker, [&] {
      THAW_ASSIGN_OR_RETURN(*inputs, queue_.ListInputs(lease->id()));
      inputs->set_store_folder(backend_.store.folder());
      return absl::OkStatus();
    });
  }

  grpc::Status Heartbeat(ServerContext* context, const api::TaskProgress* progress,
                         Empty* /*response*/) override {
    return Serve(backend_, context, Role::kWorker, [&] { return queue_.Heartbeat(*progress); });
  }

  grpc::Status Complete(ServerContext* context, const api::Completion* completion,
                        Empty* /*response*/) override {
    return Serve(backend_, context, Role::kWorker, [&] { return queue_.Complete(*completion); });
  }

 private:
  const Backend& backend_;
  Queue& queue_;
};

class StoreService final : public api::Store::Service {
 public:
  explicit StoreService(const Backend& backend) : backend_(backend), store_(backend.store) {}

  grpc::Status FindAbsent(ServerContext* context, const api::Digests* digests,
                          api::Digests* absent) override {
    return Serve(backend_, context, Role::kEither, [&] {
      for (const std::string& sha256 : digests->sha256()) {
        if (!store_.Has(sha256)) absent->add_sha256(sha256);
      }
      return absl::OkStatus();
    });
  }

  grpc::Status Upload(ServerContext* context, grpc::ServerReader<api::Chunk>* reader,
                      Empty* /*response*/) override {
    return Serve(backend_, context, Role::kEither, [&] {
      api::Chunk chunk;
      reader->Read(&chunk);
      const std::string sha256 = chunk.sha256();
      return store_.Put(sha256, [&](const ChunkSink& sink) {
        do {
          THAW_RETURN_IF_ERROR(sink(chunk.data()));
        } while (reader->Read(&chunk));
        return absl::OkStatus();
      });
    });
  }

  grpc::Status Read(ServerContext* context, const api::ReadRequest* request,
                    api::Chunk* chunk) override {
    return Serve(backend_, context, request->has_lease() ? Role::kWorker : Role::kClient, [&] {
      const std::string& sha256 = request->sha256();
      THAW_RETURN_IF_ERROR(request->has_lease()
                               ? backend_.queue.CheckRead(request->lease(), sha256)
                               : backend_.queue.CheckRead(kAdmin, request->job(), sha256));
      THAW_ASSIGN_OR_RETURN(*chunk->mutable_data(),
                            store_.Read(sha256, request->offset(), request->size()));
      return absl::OkStatus();
    });
  }

 private:
  const Backend& backend_;
  const BlobStore& store_;
};

// gRPC would silently replace the socket of a running program.
bool SocketIsInUse(const std::string& path) {
  sockaddr_un address = {.sun_family = AF_UNIX};
  path.copy(address.sun_path, sizeof(address.sun_path) - 1);
  const Descriptor probe(socket(AF_UNIX, SOCK_STREAM | SOCK_CLOEXEC, 0));
  return connect(probe.get(), reinterpret_cast<sockaddr*>(&address), sizeof(address)) == 0;
}

}  // namespace

struct Endpoint::Services {
  Backend backend;
  JobService jobs{backend};
  TaskService tasks{backend};
  StoreService store{backend};
  std::unique_ptr<grpc::Server> server;
};

Endpoint::Endpoint(std::unique_ptr<Services> services, std::string address)
    : services_(std::move(services)), address_(std::move(address)) {}

absl::StatusOr<std::unique_ptr<Endpoint>> Endpoint::Listen(const std::string& address,
                                                           const Tokens& tokens, Queue& queue,
                                                           const BlobStore& store) {
  THAW_ASSIGN_OR_RETURN(std::string local, LocalAddress(address));
  const std::optional<std::string> socket = SocketPath(local);
  absl::Status refusal =
      absl::UnavailableError("cannot listen on " + local + ": is another program using it?");
  if (socket && SocketIsInUse(*socket)) return refusal;

  KeepGrpcRunning();
  std::unique_ptr<Services> services(new Services{{tokens, queue, store}});
  grpc::ServerBuilder builder;
  int port = 0;
  builder.AddListeningPort(GrpcTarget(local), grpc::InsecureServerCredentials(), &port);
  builder.AddChannelArgument(GRPC_ARG_ALLOW_REUSEPORT, 0);
  builder.SetMaxReceiveMessageSize(-1);
  builder.RegisterService(&services->jobs);
  builder.RegisterService(&services->tasks);
  builder.RegisterService(&services->store);
  services->server = builder.BuildAndStart();
  if (services->server == nullptr) return refusal;
  if (!socket) local = absl::StrCat(local.substr(0, local.rfind(':') + 1), port);
  return std::unique_ptr<Endpoint>(new Endpoint(std::move(services), std::move(local)));
}

Endpoint::~Endpoint() {
  services_->backend.queue.Close();
  services_->server->Shutdown(std::chrono::system_clock::now());
}

}  // namespace thaw::server
