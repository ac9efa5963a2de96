#include "worker/stages/manifold/advice.h"

#include <algorithm>
#include <array>
#include <cmath>
#include <map>
#include <set>

#include "absl/strings/ascii.h"
#include "proto/status_macros.h"
#include "worker/io/number_table.h"
#include "worker/io/text.h"

namespace thaw::manifold {
namespace {

constexpr std::array<std::string_view, 3> kRoles = {"first", "second", "reject"};
constexpr double kMostDirections = 1e6;

bool Contradict(const Advice& a, const Advice& b) {
  if (a.role == b.role) return a.role != Advice::kReject && a.movie != b.movie;
  return a.movie == 0 || b.movie == 0 || std::abs(a.movie) == std::abs(b.movie);
}

absl::StatusOr<Advice> AdviceOf(const io::NamedRow& row, const std::string& file, int movies) {
  const auto bad = [&](const auto&... cause) {
    return io::BadInput(file, "line ", row.line, ": ", cause...);
  };
  const auto role = std::ranges::find(kRoles, absl::AsciiStrToLower(row.name));
  if (role == kRoles.end()) {
    return bad("the role is ", io::Quoted(row.name), ", but must be first, second or reject");
  }
  const double direction = row.numbers[0], movie = row.numbers[1];
  if (direction < 1 || direction > kMostDirections || direction != std::floor(direction)) {
    return bad("directions are numbered from 1, as in directions.csv, and ", direction, " is none");
  }
  const bool rejects = *role == kRoles[Advice::kReject];
  if (std::abs(movie) > movies || movie != std::floor(movie) || (movie == 0 && !rejects)) {
    return bad("movies run from 1 to ", movies,
               rejects ? ", with 0 for all of them" : ", negative if reversed", ", and ", movie,
               " is none");
  }
  return Advice{static_cast<Advice::Role>(role - kRoles.begin()), static_cast<int>(direction) - 1,
                static_cast<int>(movie), row.line};
}

}  // namespace

absl::StatusOr<std::vector<Advice>> ReadAdvice(const io::FileHandle& file, int movies) {
  THAW_ASSIGN_OR_RETURN(const std::vector<io::NamedRow> rows,
                        io::ReadNamedRows(file, "role", {"direction", "movie"}));
  std::map<int, std::vector<Advice>> by_direction;
  std::vector<Advice> all;
  for (const io::NamedRow& row : rows) {
    THAW_ASSIGN_OR_RETURN(const Advice advice, AdviceOf(row, file->name(), movies));
    std::vector<Advice>& earlier = by_direction[advice.direction];
    bool repeats = false;
    for (const Advice& other : earlier) {
      if (Contradict(advice, other)) {
        return io::BadInput(file->name(), "line ", row.line, " contradicts line ", other.line,
                            " about direction ", advice.direction + 1);
      }
      repeats |= other.role == advice.role && other.movie == advice.movie;
    }
    if (repeats) continue;
    earlier.push_back(advice);
    all.push_back(advice);
  }
  return all;
}

absl::Status CheckDirections(std::span<const Advice> advice, const std::string& file,
                             int directions) {
  std::set<int> rejected;
  for (const Advice& one : advice) {
    if (one.direction >= directions) {
      return io::BadInput(file, "line ", one.line, " names direction ", one.direction + 1,
                          ", but there are only ", directions);
    }
    if (one.movie == 0) rejected.insert(one.direction);
  }
  if (std::ssize(rejected) == directions) return io::BadInput(file, "rejects every direction");
  return absl::OkStatus();
}

}  // namespace thaw::manifold
