#pragma once

// Runs the service's three programs on the command `tally` (tests/support/tally).

#include <algorithm>
#include <memory>
#include <set>
#include <sstream>
#include <string>
#include <vector>

#include "gmock/gmock.h"
#include "tests/support/program.h"

namespace thaw {

class TallyFixture : public testing::Test {
 protected:
  using Words = std::vector<std::string>;

  struct Gated {
    pid_t worker = 0;
    pid_t supervisor = 0;
    pid_t server = 0;  // If the worker is the server's own.
  };

  // The four files hold 1, 2, 3 and 4 bytes of value 10.
  TallyFixture() {
    for (int i = 1; i <= 4; ++i)
      dir.Write("data/" + std::to_string(i) + ".mrc", std::string(i, 10));
    dir.Write("data/table.txt", "1.mrc\n2.mrc\n3.mrc\n4.mrc\n");
  }

  std::unique_ptr<Program> Start(const std::string& program, const Words& arguments) const {
    return std::make_unique<Program>(TALLY_DIR "/" + program, arguments, dir);
  }

  std::unique_ptr<Program> StartTally(const Words& more = {}) const {
    Words words = {"tally", "--table", "data/table.txt", "--trace", "trace", "--out", "out"};
    words.insert(words.end(), more.begin(), more.end());
    return Start("thaw", words);
  }

  // Sets `out` and `err`.
  int Finish(const std::unique_ptr<Program>& program) {
    const int status = program->Wait();
    out = program->out();
    err = program->err();
    return status;
  }

  int Tally(const Words& more = {}) {
    std::filesystem::remove(dir / "trace");
    return Finish(StartTally(more));
  }

  // The lines of the trace that start so.
  Words Traced(const std::string& start) const {
    Words lines;
    std::istringstream trace(dir.Read("trace"));
    for (std::string line; std::getline(trace, line);) {
      if (line.starts_with(start)) lines.push_back(line);
    }
    return lines;
  }

  // For a job with --gate: waits until the third shard has begun.
  Gated AwaitGate() const {
    const std::string start = "at the gate";
    Gated gated;
    if (!Eventually([&] { return !Traced(start).empty(); })) std::abort();
    std::istringstream(Traced(start).front().substr(start.size())) >> gated.worker >>
        gated.supervisor;
    std::string skipped;
    std::ifstream("/proc/" + std::to_string(gated.supervisor) + "/stat") >> skipped >> skipped >>
        skipped >> gated.server;
    return gated;
  }

  // The names that start so, hidden ones apart.
  std::set<std::string> Listing(const std::string& folder, const std::string& start = "") const {
    std::set<std::string> names;
    for (const auto& entry : std::filesystem::directory_iterator(dir / folder)) {
      const std::string name = entry.path().filename();
      if (name.starts_with(start) && !name.starts_with('.')) names.insert(name);
    }
    return names;
  }

  Scratch dir;
  std::string out;
  std::string err;
};

}  // namespace thaw
