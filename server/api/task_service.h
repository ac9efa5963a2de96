#pragma once

#include "server/api/service_base.h"

namespace thaw::server {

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

}  // namespace thaw::server
