#include "worker/stages/compare/compare.h"

#include <algorithm>
#include <cmath>
#include <nlohmann/json.hpp>

#include "absl/strings/str_format.h"
#include "proto/compare.pb.h"
#include "worker/io/csv.h"
#include "worker/io/npy.h"
#include "worker/io/report/histogram.h"
#include "worker/stages/compare/methods.h"

namespace thaw::compare {
namespace {

// Of a method's coordinates. All of them serve to match others'.
constexpr size_t kMostMatched = 4;
constexpr size_t kFewestShared = 100;
constexpr double kAgreeing = 0.8, kPartlyAgreeing = 0.4;
constexpr int kBins = 30;

// One coordinate of a method, against another method.
struct Pairing {
  int method = 0, coordinate = 0, other = 0;
  Match match;  // Only a first coordinate keeps its ranks.
};

std::string Letter(int method) { return {static_cast<char>('A' + method)}; }

const char* Verdict(const Match& match) {
  return match.correlation >= kAgreeing         ? "agrees"
         : match.correlation >= kPartlyAgreeing ? "partly agrees"
                                                : "does not agree";
}

// Keeps the rows that every method placed, and returns them.
std::vector<int64_t> KeepShared(std::vector<Method>& methods) {
  std::vector<int64_t> rows;
  for (size_t row = 0; row < methods[0].coordinates[0].size(); ++row) {
    const auto placed = [&](const Method& method) {
      return !std::isnan(method.coordinates[0][row]);
    };
    if (std::ranges::all_of(methods, placed)) rows.push_back(row);
  }
  for (Method& method : methods) {
    for (Column& column : method.coordinates) {
      for (size_t i = 0; i < rows.size(); ++i) column[i] = column[rows[i]];
      column.resize(rows.size());
    }
  }
  return rows;
}

std::vector<Pairing> PairAll(const std::vector<std::vector<Column>>& ranks) {
  std::vector<Pairing> pairings;
  for (int method = 0; method < std::ssize(ranks); ++method) {
    for (int c = 0; c < std::min(kMostMatched, ranks[method].size()); ++c) {
      for (int other = 0; other < std::ssize(ranks); ++other) {
        if (other != method) pairings.push_back({method, c, other});
      }
    }
  }
#pragma omp parallel for schedule(dynamic)
  for (Pairing& pairing : pairings) {
    pairing.match = MatchOf(ranks[pairing.method][pairing.coordinate], ranks[pairing.other]);
    if (pairing.method + pairing.coordinate > 0) pairing.match.ranks = Column();
  }
  return pairings;
}

report::Figure HistogramFigure(const Method& method, int number) {
  const auto [low, high] = std::ranges::minmax(method.coordinates[0]);
  report::Layer bars =
      report::CountedBars(method.coordinates[0], low, std::max(high, low + 1e-9), kBins);
  bars.colour = number;
  return report::Draw("histogram_" + Letter(number),
                      absl::StrCat(Letter(number), ": ", method.name),
                      {.x = {.title = Letter(number) + "1, in its own unit"},
                       .y = {.title = "Particles", .from_zero = true},
                       .layers = {bars},
                       .height_pixels = 200});
}

report::Figure RanksFigure(const Column& own, const Pairing& pairing) {
  report::Layer cells{
      .mark = report::Mark::kCells, .label = "Particles", .z = Column(kBins * kBins)};
  for (int i = 0; i < kBins * kBins; ++i) {
    const int column = i % kBins, row = i / kBins;
    cells.x.push_back((column + 0.5) * 100 / kBins);
    cells.y.push_back((row + 0.5) * 100 / kBins);
  }
  for (size_t i = 0; i < own.size(); ++i) {
    ++cells.z[static_cast<int>(pairing.match.ranks[i] * kBins) * kBins +
              static_cast<int>(own[i] * kBins)];
  }
  const std::string other = Letter(pairing.other);
  return report::Draw("ranks_" + other,
                      absl::StrFormat("%s %s with A1: %.2f. A block on the diagonal is a state "
                                      "within which they order particles differently.",
                                      other, Verdict(pairing.match), pairing.match.correlation),
                      {.x = {.title = "Rank in A1 (%)"},
                       .y = {.title = "Rank in the best sum of " + other + " (%)"},
                       .layers = {cells},
                       .height_pixels = 380});
}

std::vector<report::Section> Sections(const std::vector<Method>& methods, const Column& reference,
                                      std::span<const Pairing> pairings) {
  report::Table names{.header = {"Letter", "Result", "Coordinates"}};
  report::Section apart{"Each method's first coordinate"}, where{"Where they agree"};
  for (int m = 0; m < std::ssize(methods); ++m) {
    names.rows.push_back({Letter(m), methods[m].name, absl::StrCat(methods[m].coordinates.size())});
    apart.blocks.emplace_back(HistogramFigure(methods[m], m));
  }
  names.caption = absl::StrCat(reference.size(), " particles were placed by all.");
  report::Table table{.caption =
                          "Rank correlations. The methods read the same noisy images, so they can "
                          "agree with each other better than with the truth.",
                      .header = {"Coordinate", "Against", "Best sum", "Verdict", "Closest alone"}};
  report::Chart along{.x = {.title = "Rank in A1 (%)"},
                      .y = {.title = "Particles that agree (%)", .from_zero = true},
                      .height_pixels = 380};
  for (const Pairing& pairing : pairings) {
    const Match& match = pairing.match;
    table.rows.push_back({absl::StrCat(Letter(pairing.method), pairing.coordinate + 1),
                          Letter(pairing.other), absl::StrFormat("%.2f", match.correlation),
                          Verdict(match),
                          absl::StrFormat("%s%d (%+.2f)", Letter(pairing.other), match.closest + 1,
                                          match.closest_correlation)});
    if (match.ranks.empty()) continue;
    where.blocks.emplace_back(RanksFigure(reference, pairing));
    report::Layer& line = along.layers.emplace_back(
        report::Layer{.label = Letter(pairing.other), .colour = pairing.other});
    for (int part = 0; part < Match::kParts; ++part) {
      line.x.push_back((part + 0.5) * 100 / Match::kParts);
      line.y.push_back(100 * match.agreeing[part]);
    }
  }
  where.blocks.emplace_back(report::Draw(
      "agreement",
      absl::StrFormat("Along A1, the particles whose two ranks lie within %.0f points. Chance "
                      "alone gives 17%% in the middle and 61%% at the ends.",
                      100 * Match::kNear),
      along));
  return {{"Agreement", {names, table}}, where, apart};
}

absl::Status Compare(const CompareOptions& options, TaskContext& context) {
  THAW_ASSIGN_OR_RETURN(std::vector<Method> methods, ReadMethods(options, context.inputs()));
  const int64_t rows = methods[0].coordinates[0].size();
  const std::vector<int64_t> shared = KeepShared(methods);
  if (shared.size() < kFewestShared) {
    return absl::InvalidArgumentError(
        absl::StrCat("Only ", shared.size(), " particles were placed by every method, and ",
                     kFewestShared, " are needed. Were they run on different half sets?"));
  }
  std::vector<std::vector<Column>> ranks(methods.size());
  for (size_t m = 0; m < methods.size(); ++m) {
    std::ranges::transform(methods[m].coordinates, std::back_inserter(ranks[m]), Ranks);
  }
  const std::vector<Pairing> pairings = PairAll(ranks);

  const int64_t columns = methods.size();
  std::vector<double> side_by_side(rows * columns, NAN);
  const auto set_column = [&](int column, const Column& values) {
    for (size_t i = 0; i < shared.size(); ++i)
      side_by_side[shared[i] * columns + column] = values[i];
  };
  set_column(0, ranks[0][0]);
  std::string table = "method,coordinate,other,correlation,closest,closest_correlation\n";
  nlohmann::ordered_json matches;
  for (const auto& [method, coordinate, other, match] : pairings) {
    const std::string &name = methods[method].name, &other_name = methods[other].name;
    absl::StrAppendFormat(&table, "%s,%d,%s,%.4f,%d,%.4f\n", io::CsvText(name), coordinate + 1,
                          io::CsvText(other_name), match.correlation, match.closest + 1,
                          match.closest_correlation);
    matches.push_back({{"method", name},
                       {"coordinate", coordinate + 1},
                       {"other", other_name},
                       {"correlation", match.correlation},
                       {"agreeing_by_fifth", match.agreeing}});
    if (match.ranks.empty()) continue;
    set_column(other, match.ranks);
    context.Conclude(
        absl::StrFormat("%s %s with the first coordinate of %s (rank correlation %.2f)", other_name,
                        Verdict(match), name, match.correlation));
  }
  context.Result("agreement.csv", Blob(std::move(table)));
  context.Result("ranks.npy", Blob(io::EncodeNpy(side_by_side, {rows, columns})));
  context.Summarize("compare",
                    {{"particles", rows}, {"shared", shared.size()}, {"matches", matches}});
  context.Result("report.html", Blob(report::RenderHtml("Comparison of coordinates",
                                                        absl::StrCat(methods.size(), " methods"),
                                                        Sections(methods, ranks[0][0], pairings))));
  return absl::OkStatus();
}

}  // namespace

void RegisterCompare(Registry& registry) {
  registry.Add({.name = "compare", .stage = "Comparing coordinates", .intake = true}, Compare);
}

}  // namespace thaw::compare
