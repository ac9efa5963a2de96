#include "client/cli/control.h"

#include <iostream>

#include "absl/strings/str_cat.h"
#include "client/cli/listings.h"
#include "client/cli/session.h"
#include "proto/flags.h"
#include "proto/json.h"
#include "proto/status_macros.h"

namespace thaw::cli {
namespace {

using JobIds = google::protobuf::RepeatedField<int64_t>;

class Control {
 public:
  Control(const ClientOptions& client, const Profile& profile, absl::Mutex& publishing)
      : client_(client),
        publishing_(publishing),
        session_(client, profile, display_),
        server_(session_.connection()) {}
  ~Control() { display_.Clear(); }

  absl::Status Run(const ControlCommands& all, const google::protobuf::Message* command) {
    if (command == &all.jobs()) return ListJobs(all.jobs());
    if (command == &all.watch()) return Receive(all.watch().job(), /*wait=*/true);
    if (command == &all.fetch()) return Receive(all.fetch().job(), /*wait=*/false);
    if (command == &all.logs()) return PrintLog(all.logs().job());
    if (command == &all.cancel()) return Change(all.cancel().jobs(), &Control::Cancel);
    if (command == &all.retry()) return Change(all.retry().jobs(), &Control::Retry);
    if (command == &all.delete_()) return Change(all.delete_().jobs(), &Control::Delete);
    if (command == &all.prioritize()) {
      if (!client_.has_priority()) return absl::InvalidArgumentError("--priority is required");
      return Change(all.prioritize().jobs(), &Control::Prioritize);
    }
    if (command == &all.workers()) return Print(server_.ListWorkers());
    if (command == &all.users()) return Print(server_.ListAccounts());
    if (command == &all.user()) return PutUser(all.user());
    if (command == &all.revoke()) return Revoke(all.revoke());
    if (command == &all.drain()) return Drain(all.drain());
    return Backup(all.backup());
  }

 private:
  template <typename Message>
  absl::Status Print(const absl::StatusOr<Message>& answer) const {
    if (answer.ok()) std::cout << (client_.json() ? ToJson(*answer) + "\n" : Listing(*answer));
    return answer.status();
  }

  absl::Status ListJobs(const JobsCommand& command) const {
    if (!command.jobs().empty()) {
      api::JobList list;
      for (const int64_t job : command.jobs()) {
        THAW_ASSIGN_OR_RETURN(*list.add_jobs(), server_.Get(job));
        if (!client_.json()) std::cout << Listing(*list.jobs().rbegin());
      }
      return client_.json() ? Print<api::JobList>(list) : absl::OkStatus();
    }
    api::JobFilter filter;
    filter.set_all_users(command.all_users());
    filter.set_unfinished(command.unfinished());
    filter.set_limit(command.limit());
    if (command.has_before()) filter.set_before(command.before());
    return Print(server_.List(filter));
  }

  absl::Status Receive(int64_t id, bool wait) {
    if (!wait && !client_.has_out()) return absl::InvalidArgumentError("--out is required");
    THAW_ASSIGN_OR_RETURN(api::JobStatus job, server_.Get(id));
    if (!wait && !job.has_ended()) {
      return absl::FailedPreconditionError(
          absl::StrCat("job ", id, " has not ended; 'thaw watch ", id, " --out DIR' waits for it"));
    }
    std::optional<OutFolder> out;
    if (client_.has_out() && HasResults(job)) {
      THAW_ASSIGN_OR_RETURN(out, OutFolder::Open(client_.out()));
    }
    if (wait) {
      THAW_ASSIGN_OR_RETURN(job, session_.Follow(id, Session::Until::kEnd));
    }
    if (out && HasResults(job)) THAW_RETURN_IF_ERROR(session_.Deliver(job, *out, publishing_));
    return session_.Conclude(job);
  }

  absl::Status PrintLog(int64_t job) const {
    api::Log log;
    while (true) {
      const int64_t seen = log.events().empty() ? 0 : log.events().rbegin()->number();
      THAW_ASSIGN_OR_RETURN(const api::Log page, server_.ReadLog(job, seen));
      if (page.events().empty()) return Print<api::Log>(log);
      log.MergeFrom(page);
    }
  }

  // Each gives the job as it then stands.
  using Changer = absl::StatusOr<api::JobStatus> (Control::*)(int64_t);

  absl::StatusOr<api::JobStatus> Cancel(int64_t job) {
    THAW_RETURN_IF_ERROR(server_.Cancel(job));
    return server_.Get(job);
  }

  absl::StatusOr<api::JobStatus> Retry(int64_t job) {
    THAW_RETURN_IF_ERROR(server_.Retry(job));
    return session_.Follow(job, Session::Until::kInputsAreIn);
  }

  absl::StatusOr<api::JobStatus> Prioritize(int64_t job) {
    THAW_RETURN_IF_ERROR(server_.Prioritize(job, client_.priority()));
    return server_.Get(job);
  }

  absl::StatusOr<api::JobStatus> Delete(int64_t job) {
    THAW_ASSIGN_OR_RETURN(api::JobStatus last, server_.Get(job));
    THAW_RETURN_IF_ERROR(server_.Delete(job));
    return last;
  }

  // One that fails does not stop the others.
  absl::Status Change(const JobIds& jobs, Changer change) {
    api::JobList changed;
    absl::Status status;
    for (const int64_t job : jobs) {
      const absl::StatusOr<api::JobStatus> after = (this->*change)(job);
      if (!after.ok()) {
        if (!status.ok()) display_.Line(absl::StrCat("thaw: ", status.message()));
        status = after.status();
        continue;
      }
      *changed.add_jobs() = *after;
      changed.mutable_jobs()->rbegin()->clear_result();
      if (change == &Control::Delete && !client_.json()) std::cout << "Deleted job " << job << '\n';
    }
    display_.Clear();
    if (client_.json() || (change != &Control::Delete && !changed.jobs().empty())) {
      status.Update(Print<api::JobList>(changed));
    }
    return status;
  }

  absl::Status PutUser(const UserCommand& command) {
    if (command.has_save() && IsPresent(command.save())) {
      return absl::InvalidArgumentError(command.save() + " exists; name a new file");
    }
    // First, so that no token is issued that cannot be saved.
    std::optional<PendingFile> saved;
    if (command.has_save()) {
      const std::filesystem::path folder = std::filesystem::absolute(command.save()).parent_path();
      THAW_ASSIGN_OR_RETURN(PendingFile file, PendingFile::Create(folder, 0600));
      saved.emplace(std::move(file));
    }
    api::AccountChange change;
    api::Account& account = *change.mutable_account();
    account.set_name(command.name());
    if (command.has_role()) account.set_role(static_cast<api::Account::Role>(command.role()));
    if (command.has_share()) account.set_share(command.share());
    if (command.has_storage_gb()) account.set_storage_bytes(std::ceil(command.storage_gb() * 1e9));
    if (command.has_max_workers()) account.set_max_workers(command.max_workers());
    if (command.has_max_jobs()) account.set_max_jobs(command.max_jobs());
    *account.mutable_roots() = command.grant();
    *change.mutable_withdrawn_roots() = command.withdraw();
    THAW_ASSIGN_OR_RETURN(const api::Account changed, server_.PutAccount(change));
    if (!saved) return Print<api::Account>(changed);

    api::TokenRequest request;
    request.set_account(command.name());
    THAW_ASSIGN_OR_RETURN(const api::Credentials credentials, server_.IssueToken(request));
    THAW_RETURN_IF_ERROR(saved->Append(credentials.profile()));
    THAW_RETURN_IF_ERROR(saved->Commit(command.save()));
    display_.Line(absl::StrCat("Give ", command.save(), " to ", command.name(),
                               " alone: it holds the only copy of the token"));
    change.Clear();
    change.mutable_account()->set_name(command.name());
    return Print(server_.PutAccount(change));  // It changes nothing, but lists the new token.
  }

  absl::Status Revoke(const RevokeCommand& command) const {
    api::TokenRequest request;
    request.set_account(command.name());
    if (command.has_token()) request.set_token_id(command.token());
    return Print(server_.Revoke(request));
  }

  absl::Status Drain(const DrainCommand& command) const {
    api::DrainRequest request;
    request.set_name(command.name());
    request.set_undo(command.undo());
    return Print(server_.Drain(request));
  }

  absl::Status Backup(const BackupCommand& command) const {
    api::BackupRequest request;
    request.set_folder(command.folder());
    THAW_RETURN_IF_ERROR(server_.Backup(request));
    std::cout << (client_.json() ? ToJson(request) : "The backup is in " + command.folder())
              << '\n';
    return absl::OkStatus();
  }

  const ClientOptions& client_;
  absl::Mutex& publishing_;
  ProgressDisplay display_{std::cerr, TerminalColumns};
  Session session_;
  const Connection& server_;
};

}  // namespace

absl::Status RunControl(const ClientOptions& client, const ControlCommands& commands,
                        const google::protobuf::Message* command, absl::Mutex& publishing) {
  if (!client.has_profile()) {
    return absl::InvalidArgumentError("'thaw " + CommandOf(*command).name() +
                                      "' needs a server: give --profile");
  }
  THAW_ASSIGN_OR_RETURN(const Profile profile, ReadProfile(client.profile()));
  const absl::Status status = Control(client, profile, publishing).Run(commands, command);
  // It is the user who named it.
  return absl::IsNotFound(status) ? absl::InvalidArgumentError(status.message()) : status;
}

}  // namespace thaw::cli
