#include "client/cli/progress.h"

#include <sys/ioctl.h>
#include <unistd.h>

#include <algorithm>
#include <cmath>
#include <cstdlib>

#include "absl/strings/str_cat.h"
#include "absl/strings/str_format.h"
#include "absl/strings/str_join.h"
#include "proto/wording.h"

namespace thaw::cli {
namespace {

constexpr absl::Duration kBarInterval = absl::Milliseconds(100);
constexpr absl::Duration kFirstLineDelay = absl::Seconds(2);
constexpr absl::Duration kLineInterval = absl::Seconds(10);
// A rate taken over less time than this says little.
constexpr double kRateSeconds = 0.5;
constexpr int kLongestBar = 30;
constexpr int kShortestBar = 8;
// Kept for the figures, so that the bar's length holds still while they change.
constexpr int kFigureColumns = 48;
constexpr char kClearLine[] = "\r\033[K";

std::string RateText(double per_second) {
  return absl::StrFormat("%.*f/s", per_second < 10 ? 1 : 0, per_second);
}

std::string Bar(double share, int width) {
  if (width < kShortestBar) return "";
  const int filled = static_cast<int>(share * width);
  return absl::StrCat(" [", std::string(filled, '#'), std::string(width - filled, '-'), "]");
}

}  // namespace

void ProgressDisplay::Show(const api::JobStatus& status) {
  for (const api::Event& event : status.events()) Line("Note: " + Printable(event.text()));
  const std::string awaited = absl::StrJoin(status.awaited(), ", ");
  if (std::exchange(awaited_, awaited) != awaited && !awaited.empty()) {
    Line("Waiting for the results of job " + awaited);
  }
  const api::StageStatus* current = nullptr;
  for (const api::StageStatus& stage : status.stages()) {
    if (stage.tasks_left() == 0) ShowEnded(stage);
    if (stage.tasks_running() > 0) current = &stage;
  }
  if (status.lacks_worker() && !lacks_worker_) Line("Waiting for a worker: none is connected");
  lacks_worker_ = status.lacks_worker();
  if (current != nullptr) ShowRunning(*current);
}

void ProgressDisplay::ShowRunning(const api::StageStatus& stage) {
  const std::scoped_lock lock(mutex_);
  const absl::Time now = clock_();
  const int columns = columns_();
  const double fresh = stage.done() - stage.reused();
  Seen& seen =
      running_.try_emplace(stage.name(), now, fresh, columns > 0 ? now : now + kFirstLineDelay)
          .first->second;
  if (now < seen.next_draw) return;
  seen.next_draw = now + (columns > 0 ? kBarInterval : kLineInterval);

  const double share = stage.total() > 0 ? std::clamp(stage.done() / stage.total(), 0.0, 1.0) : 0;
  std::string figures = absl::StrFormat(" %.0f%%", std::floor(100 * share));
  if (!stage.unit().empty()) {
    absl::StrAppendFormat(&figures, ", %.0f/%.0f %s", stage.done(), stage.total(), stage.unit());
  }
  const double seconds = absl::ToDoubleSeconds(now - seen.start);
  if (seconds >= kRateSeconds && fresh > seen.fresh_at_start) {
    const double rate = (fresh - seen.fresh_at_start) / seconds;
    if (!stage.unit().empty()) absl::StrAppend(&figures, ", ", RateText(rate));
    absl::StrAppend(&figures, ", ", TimeText((1 - share) * stage.total() / rate), " left");
  }
  if (columns == 0) return Line(absl::StrCat(stage.name(), ":", figures));

  const int room = columns - static_cast<int>(stage.name().size()) - kFigureColumns - 4;
  const std::string line = stage.name() + Bar(share, std::min(room, kLongestBar)) + figures;
  out_ << kClearLine + line.substr(0, columns - 1) << std::flush;
  bar_is_drawn_ = true;
}

void ProgressDisplay::ShowEnded(const api::StageStatus& stage) {
  const auto seen = running_.extract(stage.name());
  if (!ended_.insert(stage.name()).second || hides_stages_) return;
  if (stage.reused() >= stage.total()) return Line(stage.name() + ": reused from an earlier run");

  // Several workers make the wall time the shorter one, and waiting makes it the longer.
  double seconds = stage.seconds();
  if (seen && seen.mapped().fresh_at_start == 0) {
    seconds = std::min(seconds, absl::ToDoubleSeconds(clock_() - seen.mapped().start));
  }
  std::string line = stage.name() + ": " + TimeText(seconds);
  if (!stage.unit().empty()) {
    absl::StrAppendFormat(&line, " for %.0f %s", stage.total() - stage.reused(), stage.unit());
    if (stage.reused() > 0) absl::StrAppendFormat(&line, ", after %.0f reused", stage.reused());
  }
  Line(line);
}

void ProgressDisplay::Line(const std::string& text) {
  const std::scoped_lock lock(mutex_);
  Clear();
  out_ << text + "\n" << std::flush;
}

void ProgressDisplay::Clear() {
  const std::scoped_lock lock(mutex_);
  if (std::exchange(bar_is_drawn_, false)) out_ << kClearLine << std::flush;
}

int TerminalColumns() {
  constexpr int kUsualColumns = 80;
  const char* terminal = std::getenv("TERM");
  if (terminal != nullptr && std::string_view(terminal) == "dumb") return 0;
  winsize size = {};
  if (ioctl(STDERR_FILENO, TIOCGWINSZ, &size) != 0) return 0;
  return size.ws_col > 0 ? size.ws_col : kUsualColumns;
}

}  // namespace thaw::cli
