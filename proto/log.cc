#include "proto/log.h"

#include <spdlog/sinks/stdout_color_sinks.h>
#include <spdlog/spdlog.h>

#include <cstdlib>

#include "proto/wording.h"

namespace thaw {
namespace {

spdlog::logger* logger = nullptr;

void Log(spdlog::level::level_enum level, const std::string& line) {
  if (logger != nullptr && logger->should_log(level)) logger->log(level, Printable(line));
}

}  // namespace

void StartLog(const std::string& program, bool quiet) {
  const char* no_color = std::getenv("NO_COLOR");
  const auto mode = no_color != nullptr && *no_color != '\0' ? spdlog::color_mode::never
                                                             : spdlog::color_mode::automatic;
  logger = spdlog::stderr_color_mt(program, mode).get();  // spdlog's registry keeps it.
  logger->set_level(quiet ? spdlog::level::err : spdlog::level::info);
}

void LogInfo(const std::string& line) { Log(spdlog::level::info, line); }
void LogWarning(const std::string& line) { Log(spdlog::level::warn, line); }
void LogError(const std::string& line) { Log(spdlog::level::err, line); }

}  // namespace thaw
