#pragma once

// Shows a job's progress: a bar that redraws itself in a terminal, and plain lines elsewhere.

#include <functional>
#include <map>
#include <ostream>
#include <set>
#include <string>

#include "absl/time/clock.h"
#include "proto/service.pb.h"

namespace thaw::cli {

class ProgressDisplay {
 public:
  // `columns` gives the terminal's width, or 0 if `out` is no terminal.
  ProgressDisplay(std::ostream& out, std::function<int()> columns,
                  std::function<absl::Time()> clock = absl::Now)
      : out_(out), columns_(std::move(columns)), clock_(std::move(clock)) {}

  // A lasting line for each stage that has ended, and the bar of the one that is running.
  void Show(const api::JobStatus& status);
  void ShowRunning(const api::StageStatus& stage);
  // The next stage of this name starts afresh.
  void Forget(const std::string& stage) { running_.erase(stage); }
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

  std::ostream& out_;
  std::function<int()> columns_;
  std::function<absl::Time()> clock_;
  std::map<std::string, Seen> running_;
  std::set<std::string> ended_;
  bool bar_is_drawn_ = false;
  bool lacks_worker_ = false;
};

// For standard error.
int TerminalColumns();

}  // namespace thaw::cli
