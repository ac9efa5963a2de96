#pragma once

// The log of the server or a worker, on standard error. It keeps spdlog out of the other files.

#include <string>

namespace thaw {

// Nothing is logged until this is called. If `quiet`, only errors are.
void StartLog(const std::string& program, bool quiet);

// Control characters are escaped, so a line may quote users.
void LogInfo(const std::string& line);
void LogWarning(const std::string& line);
void LogError(const std::string& line);

}  // namespace thaw
