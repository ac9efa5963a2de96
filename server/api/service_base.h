#pragma once

// What every service does with a call: check its token, its role and its rate.

#include <functional>
#include <string>
#include <string_view>

#include "absl/cleanup/cleanup.h"
#include "proto/service.grpc.pb.h"
#include "proto/status_macros.h"
#include "server/facility.h"

namespace thaw::server {

inline grpc::Status ToGrpc(const absl::Status& status) {
  // gRPC carries an error in a header, and drops a call whose headers pass 8 KiB once escaped.
  constexpr size_t kMaxErrorBytes = 2000;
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

class ServiceBase {
 public:
  explicit ServiceBase(Facility& facility) : facility(facility), queue(*facility.queue) {}

 protected:
  using Caller = Queue::Caller;
  using Context = grpc::ServerContext;
  using Empty = google::protobuf::Empty;
  using Body = std::function<absl::Status(Caller)>;

  // Who may make a call.
  enum class Access { kUser, kAdmin, kWorker, kUserTransfer };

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

}  // namespace thaw::server
