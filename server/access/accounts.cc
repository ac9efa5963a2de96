#include "server/access/accounts.h"

#include <algorithm>
#include <set>

#include "absl/strings/ascii.h"
#include "proto/digest.h"
#include "proto/status_macros.h"
#include "server/clock.h"

namespace thaw::server {
namespace {

namespace fs = std::filesystem;

constexpr int kTokenIdDigits = 8;

// It names a folder too.
bool IsAccountName(const std::string& name) {
  return !name.empty() && name.size() <= 32 && absl::ascii_isalnum(name[0]) &&
         name.find_first_not_of("abcdefghijklmnopqrstuvwxyz0123456789._-") == std::string::npos;
}

}  // namespace

absl::StatusOr<std::unique_ptr<Accounts>> Accounts::Open(Database& database, fs::path state) {
  std::unique_ptr<Accounts> opened(new Accounts(database, std::move(state)));
  const absl::MutexLock lock(&opened->mutex_);
  for (const auto& [name, role] : {std::pair(kAdminAccount + 0, api::Account::ADMIN),
                                   std::pair(kWorkerAccount + 0, api::Account::WORKER)}) {
    auto account = std::make_shared<api::Account>();
    account->set_name(name);
    account->set_role(role);
    opened->accounts_[name] = std::move(account);
  }
  THAW_RETURN_IF_ERROR(database.Transact([&] {
    for (Rows rows = database.Query("SELECT name, account FROM accounts"); rows.Next();) {
      opened->accounts_[rows.Text(0)] = std::make_shared<api::Account>(rows.Parse<api::Account>(1));
    }
    Rows rows = database.Query("SELECT sha256, account, issued, in_state FROM tokens");
    while (rows.Next()) {
      opened->tokens_[rows.Text(0)] = {rows.Text(1), rows.Real(2),
                                       rows.Int(3) ? Kind::kInState : Kind::kIssued};
    }
    return absl::OkStatus();
  }));
  return opened;
}

absl::StatusOr<AccountHandle> Accounts::Authenticate(std::string_view token) const {
  const std::string digest = Sha256Of(token);
  const absl::ReaderMutexLock lock(&mutex_);
  const auto found = tokens_.find(digest);
  if (found != tokens_.end()) return accounts_.at(found->second.account);
  return absl::UnauthenticatedError("the server does not know this profile's token");
}

absl::StatusOr<AccountHandle> Accounts::Find(const std::string& name) const {
  const absl::ReaderMutexLock lock(&mutex_);
  const auto found = accounts_.find(name);
  if (found != accounts_.end()) return found->second;
  return absl::NotFoundError("there is no account '" + name + "'");
}

api::AccountList Accounts::List() const {
  const absl::ReaderMutexLock lock(&mutex_);
  api::AccountList list;
  std::map<std::string, api::Account*> listed;
  for (const auto& [name, account] : accounts_) listed[name] = &(*list.add_accounts() = *account);
  for (const auto& [digest, token] : tokens_) {
    if (token.kind == Kind::kTransient) continue;
    api::Account::Token& entry = *listed.at(token.account)->add_tokens();
    entry.set_id(digest.substr(0, kTokenIdDigits));
    entry.set_issued(token.issued);
  }
  return list;
}

absl::Status Accounts::ChangeRoots(const api::AccountChange& change, api::Account& account) const {
  std::set<std::string> roots(account.roots().begin(), account.roots().end());
  std::error_code error;
  for (const std::string& root : change.withdrawn_roots()) {
    if (roots.erase(root) + roots.erase(fs::canonical(root, error)) > 0) continue;
    return absl::InvalidArgumentError(root + " is not granted to " + account.name());
  }
  for (const std::string& root : change.account().roots()) {
    const fs::path real = fs::canonical(root, error);
    if (!root.starts_with('/') || !fs::is_directory(real, error)) {
      return absl::InvalidArgumentError(root + " is not the full path of a folder on the server");
    }
    if (IsWithin(real, state_) || IsWithin(state_, real)) {
      return absl::InvalidArgumentError(root +
                                        " cannot be granted: it overlaps the server's state");
    }
    roots.insert(real);
  }
  account.mutable_roots()->Assign(roots.begin(), roots.end());
  return absl::OkStatus();
}

absl::StatusOr<AccountHandle> Accounts::Put(const api::AccountChange& change) {
  api::Account settings = change.account();
  if (!IsAccountName(settings.name())) {
    return absl::InvalidArgumentError(
        "an account's name has up to 32 small letters, digits, dots, dashes and underscores, and "
        "starts with a letter or digit");
  }
  if (!(settings.share() >= 1e-3 && settings.share() <= 1e3) || settings.storage_bytes() < 0 ||
      settings.max_workers() < 0 || settings.max_jobs() < 0) {
    return absl::InvalidArgumentError("a share is from 0.001 to 1000, and no limit is negative");
  }
  const absl::MutexLock put_lock(&put_mutex_);
  auto account = std::make_shared<api::Account>();
  account->set_role(api::Account::USER);
  if (const absl::StatusOr<AccountHandle> known = Find(settings.name()); known.ok()) {
    *account = **known;
    if (settings.has_role() && settings.role() != account->role()) {
      return absl::InvalidArgumentError("an account keeps its role; create another");
    }
  }
  settings.clear_roots();
  settings.clear_tokens();
  settings.clear_stored_bytes();
  account->MergeFrom(settings);
  THAW_RETURN_IF_ERROR(ChangeRoots(change, *account));
  THAW_RETURN_IF_ERROR(database_.Transact([&] {
    database_.Run("REPLACE INTO accounts VALUES (?, ?)", account->name(), *account);
    return absl::OkStatus();
  }));
  {
    const absl::MutexLock lock(&mutex_);
    accounts_[account->name()] = account;
  }
  THAW_RETURN_IF_ERROR(database_.Flush());
  return account;
}

absl::Status Accounts::RemoveTokens(
    const std::function<bool(const std::string&, const Token&)>& matches) {
  const auto is_doomed = [&](const auto& entry) {
    return entry.second.kind != Kind::kTransient && matches(entry.first, entry.second);
  };
  THAW_RETURN_IF_ERROR(database_.Transact([&] {
    for (const auto& entry : tokens_) {
      if (is_doomed(entry)) database_.Run("DELETE FROM tokens WHERE sha256 = ?", entry.first);
    }
    return absl::OkStatus();
  }));
  std::erase_if(tokens_, is_doomed);
  return absl::OkStatus();
}

absl::StatusOr<std::string> Accounts::IssueToken(const std::string& name, Kind kind) {
  THAW_RETURN_IF_ERROR(Find(name).status());
  std::string token = RandomToken() + RandomToken();
  const std::string digest = Sha256Of(token);
  const Token record = {name, DateOf(absl::Now()), kind};
  const absl::MutexLock lock(&mutex_);
  if (kind == Kind::kInState) {
    THAW_RETURN_IF_ERROR(RemoveTokens([&](const std::string& /*digest*/, const Token& old) {
      return old.account == name && old.kind == kind;
    }));
  }
  if (kind != Kind::kTransient) {
    THAW_RETURN_IF_ERROR(database_.Transact([&] {
      database_.Run("INSERT INTO tokens VALUES (?, ?, ?, ?)", digest, name, record.issued,
                    int{kind == Kind::kInState});
      return absl::OkStatus();
    }));
    THAW_RETURN_IF_ERROR(database_.Flush());
  }
  tokens_[digest] = record;
  return token;
}

absl::Status Accounts::Revoke(const api::TokenRequest& request) {
  THAW_RETURN_IF_ERROR(Find(request.account()).status());
  const absl::MutexLock lock(&mutex_);
  const size_t before = tokens_.size();
  THAW_RETURN_IF_ERROR(RemoveTokens([&](const std::string& digest, const Token& token) {
    return token.account == request.account() &&
           (!request.has_token_id() || digest.substr(0, kTokenIdDigits) == request.token_id());
  }));
  if (request.has_token_id() && tokens_.size() == before) {
    return absl::NotFoundError(request.account() + " has no token " + request.token_id());
  }
  return database_.Flush();
}

}  // namespace thaw::server
