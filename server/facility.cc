#include "server/facility.h"

#include <fcntl.h>
#include <unistd.h>

#include "absl/cleanup/cleanup.h"
#include "proto/status_macros.h"

namespace thaw::server {
namespace {

namespace fs = std::filesystem;

constexpr char kDatabaseName[] = "queue.sqlite";
constexpr char kBlobsName[] = "blobs";

}  // namespace

absl::StatusOr<std::unique_ptr<Facility>> Facility::Open(const fs::path& state,
                                                         const QueueSettings& settings,
                                                         Retention retention, bool is_temporary) {
  auto opened = std::make_unique<Facility>();
  THAW_ASSIGN_OR_RETURN(opened->store, BlobStore::Open(state / kBlobsName, is_temporary));
  std::error_code error;
  opened->state = fs::canonical(state, error);
  if (error) return DiskError("open", state, error);
  const Durability durability = is_temporary        ? Durability::kTemporary
                                : settings.embedded ? Durability::kConsistent
                                                    : Durability::kFlushed;
  THAW_ASSIGN_OR_RETURN(opened->database,
                        Database::Open(opened->state / kDatabaseName, durability));
  Database& database = *opened->database;
  THAW_ASSIGN_OR_RETURN(opened->accounts, Accounts::Open(database, opened->state));
  opened->ledger = std::make_unique<Ledger>(database, *opened->store, retention, settings.clock);
  THAW_ASSIGN_OR_RETURN(opened->queue,
                        Queue::Open(database, *opened->store, *opened->accounts, settings));
  return opened;
}

absl::Status Facility::Backup(const fs::path& folder) const {
  std::error_code error;
  const fs::path whole = fs::weakly_canonical(folder / "", error).parent_path();
  if (!folder.is_absolute() || error || IsPresent(whole) || IsWithin(whole, state)) {
    return absl::InvalidArgumentError(
        "a backup needs the full path of a new folder on the server, outside its state");
  }
  const api::AccountList known = accounts->List();
  for (const api::Account& account : known.accounts()) {
    if (!IsGranted(account, whole)) continue;
    return absl::InvalidArgumentError("a backup there could be read by " + account.name());
  }
  std::string part = whole.string() + ".unfinished-XXXXXX";
  THAW_RETURN_IF_ERROR(MakeFolders(whole.parent_path()));
  if (mkdtemp(part.data()) == nullptr) return DiskError("create the folder", whole);
  const absl::Cleanup remove_part = [&] { fs::remove_all(part, error); };

  // Every blob that the copy of the database names is older than it, and so is still there.
  THAW_RETURN_IF_ERROR(ledger->WhileFrozen([&] {
    THAW_RETURN_IF_ERROR(database->CopyTo(fs::path(part) / kDatabaseName));
    return store->CopyTo(fs::path(part) / kBlobsName);
  }));
  for (const char* name : {"certificate.pem", "key.pem", "admin.toml", "worker.toml"}) {
    if (!IsPresent(state / name) || fs::copy_file(state / name, fs::path(part) / name, error))
      continue;
    return DiskError("copy", state / name, error);
  }
  const Descriptor written(open(part.c_str(), O_RDONLY | O_CLOEXEC));
  if (syncfs(written.get()) != 0 || rename(part.c_str(), whole.c_str()) != 0) {
    return DiskError("write", whole);
  }
  SyncFolder(whole.parent_path());
  return absl::OkStatus();
}

}  // namespace thaw::server
