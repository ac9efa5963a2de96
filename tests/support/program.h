#pragma once

// Runs a program as a user would.

#include <sys/types.h>

#include <functional>
#include <string>
#include <vector>

#include "tests/support/scratch.h"

namespace thaw {

// Runs with `folder` as its working directory and $TMPDIR, and is killed if it outlives this
// object.
class Program {
 public:
  Program(const std::string& path, std::vector<std::string> arguments, const Scratch& folder);
  Program(const Program&) = delete;
  ~Program();

  void Signal(int number) const;
  // The exit status, or minus the signal that ended it.
  int Wait();

  // So far.
  std::string out() const { return streams_.Read("out"); }
  std::string err() const { return streams_.Read("err"); }

 private:
  Scratch streams_;
  pid_t process_;
};

// False if the condition still fails after a minute.
bool Eventually(const std::function<bool()>& condition);

// False also for a process that has ended but has not been waited for.
bool IsRunning(pid_t process);

}  // namespace thaw
