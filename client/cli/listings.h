#pragma once

// The server's answers as text for a terminal. Each ends with a new line.

#include <string>

#include "proto/service.pb.h"

namespace thaw::cli {

std::string Listing(const api::JobList& list);
std::string Listing(const api::JobStatus& job);
std::string Listing(const api::Log& log);
std::string Listing(const api::WorkerList& list);
std::string Listing(const api::AccountList& list);
std::string Listing(const api::Account& account);

}  // namespace thaw::cli
