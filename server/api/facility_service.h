#pragma once

#include <algorithm>
#include <utility>

#include "proto/log.h"
#include "proto/profile.h"
#include "server/api/service_base.h"

namespace thaw::server {

class FacilityService final : public api::Facility::Service, ServiceBase {
 public:
  using ProfileMaker = std::function<Profile(const std::string& token)>;

  FacilityService(Facility& facility, api::ServerInfo info, ProfileMaker profile_with)
      : ServiceBase(facility), info_(std::move(info)), profile_with_(std::move(profile_with)) {}

  grpc::Status Describe(Context* context, const Empty*, api::ServerInfo* info) override {
    return Serve(context, Access::kUser,
                 [&](Caller) { return Reply<api::ServerInfo>(info_, info); });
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
      credentials->set_profile(ProfileText(profile_with_(credentials->token())));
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

  const api::ServerInfo info_;
  const ProfileMaker profile_with_;
};

}  // namespace thaw::server
