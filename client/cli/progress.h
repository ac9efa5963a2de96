#pragma once

// Shows a job's progress: a bar that redraws itself in a terminal, and plain lines elsewhere.

#include <functional>
#include <map>
#include <mutex>
#include <ostream>
#include <set>
#include <string>

#include "absl/time/clock.h"
#include "proto/service.pb.h"

namespace thaw::cli {

// Several threads may call ShowRunning, Line and Clear together.
class ProgressDisplay {
 public:
  // `columns` gives the terminal's width, or 0 if `out` is no terminal.
  ProgressDisplay(std::ostream& out, std::function<int()> columns,
                  std::function<absl::Time()> clock = absl::Now)
      : out_(out), columns_(std::move(columns)), clock_(std::move(clock)) {}

  // A lasting line for each stage that has ended, and the bar of the one that is running.
  void Show(const api::JobStatus& status);
  // The next job starts afresh.
  void Reset() {
    running_.clear();
    ended_.clear();
  }
  void ShowRunning(const api::StageStatus& stage);
  // The next stage of this name starts afresh.
  void Forget(const std::string& stage) { running_.erase(stage); }
  // From now on, a stage that has ended leaves no line.
  void HideStages() { hides_stages_ = true; }
  void Line(const std::string& text);
  // Removes the bar, so that other text can follow.
  void Clear();

 private:
  struct Seen {
    absl::Time start;
    double fresh_at_start;  // Units done, less those reused.
    absl::Time next_draw;
  };

  void ShowEnded(const api::StageStatus& stage);

  std::recursive_mutex mutex_;
  std::ostream& out_;
  std::function<int()> columns_;
  std::function<absl::Time()> clock_;
  std::map<std::string, Seen> running_;
  std::set<std::string> ended_;
  std::string awaited_;
  bool hides_stages_ = false;
  bool bar_is_drawn_ = false;
  bool lacks_worker_ = false;
};

// For standard error; 0 if it is no terminal, or one that cannot redraw a line.
int TerminalColumns();

}  // namespace thaw::cli
