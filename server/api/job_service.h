#pragma once

#include "absl/strings/str_cat.h"
#include "proto/log.h"
#include "server/api/service_base.h"

namespace thaw::server {

// How often a watcher hears of the progress within a stage.
constexpr absl::Duration kProgressTime = absl::Milliseconds(200);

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

}  // namespace thaw::server
