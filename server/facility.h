#pragma once

// All that a server keeps in its state folder.

#include <filesystem>
#include <memory>

#include "server/access/accounts.h"
#include "server/access/throttle.h"
#include "server/queue/queue.h"
#include "server/store/ledger.h"

namespace thaw::server {

// Each part is thread-safe.
struct Facility {
  static absl::StatusOr<std::unique_ptr<Facility>> Open(const std::filesystem::path& state,
                                                        const QueueSettings& settings,
                                                        Retention retention = {},
                                                        bool is_temporary = false);

  // Makes `folder`, which must be new, a state from which a server can start. It is whole once it
  // has its name.
  absl::Status Backup(const std::filesystem::path& folder) const;

  std::filesystem::path state;
  std::unique_ptr<Database> database;
  std::unique_ptr<BlobStore> store;
  std::unique_ptr<Accounts> accounts;
  std::unique_ptr<Ledger> ledger;
  std::unique_ptr<Queue> queue;
  Throttle throttle;
};

}  // namespace thaw::server
