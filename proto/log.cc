#include "proto/log.h"

#include <spdlog/sinks/stdout_color_sinks.h>
#include <spdlog/spdlog.h>

#include "proto/json.h"

namespace thaw {
namespace {

spdlog::logger* logger = nullptr;

void Log(spdlog::level::level_enum level, const std::string& line) {
  if (logger != nullptr && logger->should_log(level)) logger->log(level, Printable(line));
}

}  // namespace

void StartLog(const std::string& program, bool quiet) {
  logger = spdlog::stderr_color_mt(program).get();  // spdlog's registry keeps it.
  logger->set_level(quiet ? spdlog::level::err : spdlog::level::info);
}

void LogInfo(const std::string& line) { Log(spdlog::level::info, line); }
void LogWarning(const std::string& line) { Log(spdlog::level::warn, line); }
void LogError(const std::string& line) { Log(spdlog::level::err, line); }

}  // namespace thaw
