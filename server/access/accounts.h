#pragma once

// Who may call: accounts and their tokens. Only a token's digest is stored.

#include <filesystem>
#include <map>
#include <memory>
#include <string>

#include "absl/status/statusor.h"
#include "absl/synchronization/mutex.h"
#include "proto/service.pb.h"
#include "server/store/database.h"

namespace thaw::server {

// The accounts that every server has.
constexpr char kAdminAccount[] = "admin";
constexpr char kWorkerAccount[] = "worker";

// As it was at some moment.
using AccountHandle = std::shared_ptr<const api::Account>;

// Thread-safe. An account is never removed, so its name never passes to somebody else.
class Accounts {
 public:
  // No root may overlap `state`, the server's own folder.
  static absl::StatusOr<std::unique_ptr<Accounts>> Open(Database& database,
                                                        std::filesystem::path state);

  // kUnauthenticated unless the token is in force.
  absl::StatusOr<AccountHandle> Authenticate(std::string_view token) const;
  absl::StatusOr<AccountHandle> Find(const std::string& name) const;
  // With their tokens.
  api::AccountList List() const;

  absl::StatusOr<AccountHandle> Put(const api::AccountChange& change);

  enum class Kind {
    kIssued,
    kInState,    // That of the account's profile in the state. It replaces the last such token.
    kTransient,  // For this run of the server. It is not listed, and cannot be revoked.
  };
  absl::StatusOr<std::string> IssueToken(const std::string& name, Kind kind);
  absl::Status Revoke(const api::TokenRequest& request);

 private:
  struct Token {
    std::string account;
    double issued;
    Kind kind;
  };

  Accounts(Database& database, std::filesystem::path state)
      : database_(database), state_(std::move(state)) {}

  absl::Status ChangeRoots(const api::AccountChange& change, api::Account& account) const;
  absl::Status RemoveTokens(const std::function<bool(const std::string&, const Token&)>& matches)
      ABSL_EXCLUSIVE_LOCKS_REQUIRED(mutex_);

  Database& database_;
  const std::filesystem::path state_;
  absl::Mutex put_mutex_;  // Held while an account is changed, which may wait for a slow disk.
  mutable absl::Mutex mutex_;
  std::map<std::string, AccountHandle> accounts_ ABSL_GUARDED_BY(mutex_);
  std::map<std::string, Token> tokens_ ABSL_GUARDED_BY(mutex_);  // By digest.
};

inline bool MaySee(const api::Account& caller, const std::string& owner) {
  return caller.name() == owner || caller.role() == api::Account::ADMIN;
}

}  // namespace thaw::server
