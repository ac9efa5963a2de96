#include "server/api/endpoint.h"

#include <grpcpp/ext/proto_server_reflection_plugin.h>
#include <grpcpp/grpcpp.h>
#include <sys/socket.h>
#include <sys/un.h>

#include "absl/synchronization/notification.h"
#include "proto/connection.h"
#include "server/api/facility_service.h"
#include "server/api/health_service.h"
#include "server/api/job_service.h"
#include "server/api/store_service.h"
#include "server/api/task_service.h"

namespace thaw::server {
namespace {

constexpr int kMaxIdleThreads = 128;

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
  Services(Facility& facility, EndpointSettings given)
      : settings(std::move(given)),
        queue(*facility.queue),
        jobs(facility),
        tasks(facility),
        store(facility),
        administration(facility, settings.info,
                       [this](const std::string& token) { return ProfileWith(token); }) {}

  Profile ProfileWith(const std::string& token) const {
    port_is_set.WaitForNotification();
    Profile profile = settings.trust;
    profile.address = settings.advertised.ToString();
    profile.token = token;
    return profile;
  }

  EndpointSettings settings;
  absl::Notification port_is_set;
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
  services->settings.advertised.port = port;
  services->port_is_set.Notify();
  if (services->server == nullptr) return refusal;
  return std::unique_ptr<Endpoint>(new Endpoint(std::move(services)));
}

Profile Endpoint::ProfileWith(const std::string& token) const {
  return services_->ProfileWith(token);
}

Endpoint::~Endpoint() {
  services_->queue.Close();
  services_->server->Shutdown(std::chrono::system_clock::now());
}

}  // namespace thaw::server
