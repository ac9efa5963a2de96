// `thaw rank`: K-fold cross-validation. A candidate's profile is sampled without one fold, and each
// particle of that fold scores log Σ_m L_im E[p_m], its posterior predictive density. Candidates
// are compared particle by particle, so the standard error is that of a paired difference.

#include <cmath>
#include <nlohmann/json.hpp>
#include <numeric>
#include <random>

#include "absl/strings/numbers.h"
#include "absl/strings/str_format.h"
#include "absl/strings/str_split.h"
#include "proto/many.pb.h"
#include "worker/io/csv.h"
#include "worker/io/report/chart.h"
#include "worker/io/text.h"
#include "worker/physics/log_sum.h"
#include "worker/stages/many/field.h"
#include "worker/stages/many/many.h"
#include "worker/stages/pack.h"
#include "worker/stages/sampling/landscape.h"
#include "worker/stages/sampling/sampling_stage.h"

namespace thaw::many {
namespace {

constexpr int kMostCandidates = 100;
// Behind a particle's best model of all. It keeps an impossible particle from outweighing the rest
// infinitely.
constexpr double kWorstNats = 1000;
constexpr double kDecisiveErrors = 2;

struct Candidate {
  std::string name;
  std::vector<int> models;
};
THAW_FIELDS(Candidate, name, models)

// Such as "0-19", "389-9/20" or "3,1,4-8".
absl::StatusOr<Candidate> ParseCandidate(const std::string& text, int models) {
  Candidate candidate{text};
  const std::string source = "--paths " + io::Quoted(text);
  for (const absl::string_view part :
       absl::StrSplit(text, absl::ByAnyChar(", "), absl::SkipEmpty())) {
    using Halves = std::pair<absl::string_view, absl::string_view>;
    const Halves stepped = absl::StrSplit(part, absl::MaxSplits('/', 1));
    const Halves range = absl::StrSplit(stepped.first, absl::MaxSplits('-', 1));
    int first = 0;
    int last = 0;
    int step = 1;
    if (!absl::SimpleAtoi(range.first, &first) ||
        !absl::SimpleAtoi(range.first == stepped.first ? range.first : range.second, &last) ||
        (part != stepped.first && !absl::SimpleAtoi(stepped.second, &step)) || step < 1 ||
        last < 0) {
      return io::BadInput(source, "write models as in 0-19, 9-389/20 or 3,1,4");
    }
    if (std::max(first, last) >= models) {
      return io::BadInput(source, "the models are numbered from 0 to ", models - 1);
    }
    for (int i = 0; i <= std::abs(last - first) / step; ++i) {
      candidate.models.push_back(first + i * (last < first ? -step : step));
    }
    if (candidate.models.size() > kMostFieldNodes) break;
  }
  if (candidate.models.empty()) return io::BadInput(source, "names no model");
  return candidate;
}

// A model is named "FOLDER/FILE", with "#N" if the file has several.
std::vector<Candidate> CandidatesByName(std::span<const std::string> names) {
  std::vector<Candidate> candidates;
  for (int model = 0; const std::string& name : names) {
    const size_t digits = name.find_last_not_of("0123456789");
    const bool numbered = digits != name.npos && digits + 1 < name.size() && name[digits] == '#';
    const size_t slash = name.rfind('/');
    const std::string source = numbered             ? name.substr(0, digits)
                               : slash == name.npos ? "."
                                                    : name.substr(0, slash);
    auto known = std::ranges::find(candidates, source, &Candidate::name);
    if (known == candidates.end()) known = candidates.insert(known, {source});
    known->models.push_back(model++);
  }
  return candidates;
}

absl::Status RankIntake(const RankOptions& options, TaskContext& context) {
  THAW_ASSIGN_OR_RETURN(Scoring scoring, PlanScoring(options.scores(), context));
  std::vector<Candidate> candidates;
  if (options.paths().empty()) candidates = CandidatesByName(scoring.model_names);
  for (const std::string& text : options.paths()) {
    THAW_ASSIGN_OR_RETURN(candidates.emplace_back(), ParseCandidate(text, scoring.models));
  }
  if (candidates.size() < 2 || candidates.size() > kMostCandidates) {
    return absl::InvalidArgumentError(
        absl::StrCat("from 2 to ", kMostCandidates, " candidates can be ranked, but there are ",
                     candidates.size(),
                     "; give each path a folder or file of its own, or list them with --paths"));
  }
  for (const Candidate& candidate : candidates) {
    if (candidate.models.size() == 1) continue;
    THAW_RETURN_IF_ERROR(sampling::CheckNodeCount(candidate.name, candidate.models.size()));
  }
  scoring.arguments.Set("candidates", Pack(candidates));
  context.Fork(std::move(scoring.children), Task("rank.divide", options, scoring.arguments));
  return absl::OkStatus();
}

// What a candidate's task is given.
struct Contest {
  int64_t nodes = 0, folds = 0;
  std::vector<double> logs;  // Particles × nodes. Particle i is in fold i mod `folds`.
};
THAW_FIELDS(Contest, nodes, folds, logs)

absl::Status Divide(const RankOptions& options, TaskContext& context) {
  THAW_ASSIGN_OR_RETURN(const sampling::ScoredParticles scored, sampling::TakeMatrix(context));
  THAW_ASSIGN_OR_RETURN(const auto candidates,
                        Unpack<std::vector<Candidate>>(context.arguments(), "candidates"));
  const io::LikelihoodMatrix& matrix = scored.matrix;
  if (matrix.particles() < options.folds()) {
    return absl::InvalidArgumentError(
        absl::StrCat(matrix.particles(), " particles are too few for ", options.folds(), " folds"));
  }
  std::vector<int64_t> rows(matrix.particles());
  std::iota(rows.begin(), rows.end(), 0);
  std::ranges::shuffle(rows, std::mt19937_64(options.chains().seed()));
  std::vector<Contest> contests(candidates.size());
  for (const int64_t row : rows) {
    const auto own = std::span(matrix.logs).subspan(row * matrix.models, matrix.models);
    const double floor = std::ranges::max(own) - kWorstNats;
    for (size_t c = 0; c < candidates.size(); ++c) {
      for (const int model : candidates[c].models)
        contests[c].logs.push_back(std::max(own[model], floor));
    }
  }
  std::vector<Task> tasks;
  for (size_t c = 0; c < candidates.size(); ++c) {
    contests[c].nodes = candidates[c].models.size();
    contests[c].folds = options.folds();
    tasks.emplace_back("rank.predict", options.chains(), Blobs{{"contest", Pack(contests[c])}});
  }
  Task judge("rank.judge", options, context.arguments());
  for (const Blobs& child : context.children()) {
    for (const auto& [name, blob] : child) judge.arguments.Set(name, blob);
  }
  context.Foresee(0);
  context.Fork(std::move(tasks), std::move(judge));
  return absl::OkStatus();
}

absl::Status Predict(const ChainOptions& options, TaskContext& context) {
  THAW_ASSIGN_OR_RETURN(const Contest contest, Unpack<Contest>(context.arguments(), "contest"));
  const auto& [nodes, folds, logs] = contest;
  std::vector<double> scores(logs.size() / nodes, -HUGE_VAL);
  for (int fold = 0; fold < folds; ++fold) {
    std::vector<double> log_populations(nodes);
    if (nodes > 1) {
      std::vector<double> kept;
      for (size_t i = 0; i < logs.size(); ++i) {
        if (i / nodes % folds != fold) kept.push_back(logs[i]);
      }
      THAW_ASSIGN_OR_RETURN(const sampling::Sample sample,
                            SampleField(kept, sampling::PathPrior(nodes), options, context));
      const sampling::Draws populations = sampling::Populations(sample.profiles);
      for (int m = 0; m < nodes; ++m) {
        log_populations[m] = std::log(sampling::Summarise(populations.Column(m)).mean);
      }
    }
    for (size_t row = fold; row < scores.size(); row += folds) {
      for (int m = 0; m < nodes; ++m) {
        scores[row] = LogAddExp(scores[row], logs[row * nodes + m] + log_populations[m]);
      }
    }
  }
  context.Output("scores", Pack(scores));
  return absl::OkStatus();
}

struct Standing {
  Candidate candidate;
  std::vector<double> scores;  // By particle.
  double total = 0;
  double difference = 0, standard_error = 0;  // From the best.
};

absl::StatusOr<std::vector<Standing>> Standings(const TaskContext& context) {
  THAW_ASSIGN_OR_RETURN(const auto candidates,
                        Unpack<std::vector<Candidate>>(context.arguments(), "candidates"));
  std::vector<Standing> standings(candidates.size());
  for (size_t c = 0; Standing & own : standings) {
    own.candidate = candidates[c];
    THAW_ASSIGN_OR_RETURN(own.scores,
                          Unpack<std::vector<double>>(context.children()[c++], "scores"));
    own.total = std::reduce(own.scores.begin(), own.scores.end());
  }
  std::ranges::stable_sort(standings, std::greater(), &Standing::total);
  const Standing& best = standings[0];
  const double count = best.scores.size();
  for (Standing& own : standings) {
    own.difference = own.total - best.total;
    double squares = 0;
    for (size_t i = 0; i < own.scores.size(); ++i) {
      squares += std::pow(own.scores[i] - best.scores[i] - own.difference / count, 2);
    }
    own.standard_error = std::sqrt(squares * count / (count - 1));
  }
  return standings;
}

absl::Status Judge(const RankOptions& options, TaskContext& context) {
  THAW_ASSIGN_OR_RETURN(const sampling::ScoredParticles scored, sampling::TakeMatrix(context));
  THAW_ASSIGN_OR_RETURN(const std::vector<Standing> standings, Standings(context));
  std::string csv = "rank,path,nodes,log_predictive,difference,standard_error\n";
  nlohmann::ordered_json summary = {{"particles", scored.matrix.particles()},
                                    {"folds", options.folds()}};
  report::Table table{
      "Held-out log-likelihood of all the particles, less that of the best path.",
      {"Rank", "Path", "Nodes", "Difference (nats)", "Standard error", "Per particle"}};
  report::Layer points{report::Mark::kPoints};
  report::Layer bars{report::Mark::kIntervals};
  report::Axis ranks{"Rank"};
  for (const auto& [candidate, scores, total, difference, error] : standings) {
    const int rank = table.rows.size() + 1;
    const int nodes = candidate.models.size();
    absl::StrAppendFormat(&csv, "%d,%s,%d,%.3f,%.3f,%.3f\n", rank, io::CsvText(candidate.name),
                          nodes, total, difference, error);
    summary["paths"].push_back({{"name", candidate.name},
                                {"models", candidate.models},
                                {"difference_nats", difference},
                                {"standard_error_nats", error}});
    table.rows.push_back({absl::StrCat(rank), candidate.name, absl::StrCat(nodes),
                          absl::StrFormat("%.1f", difference), absl::StrFormat("%.1f", error),
                          absl::StrFormat("%.4f", difference / scores.size())});
    ranks.names.push_back(absl::StrCat(rank));
    points.x.push_back(rank - 1);
    points.y.push_back(difference);
    bars.y.push_back(difference - kDecisiveErrors * error);
    bars.z.push_back(difference + kDecisiveErrors * error);
    context.Conclude(
        rank == 1 ? absl::StrCat("1. ", candidate.name, " predicts best")
                  : absl::StrFormat("%d. %s is behind by %.1f nats, with a standard error of %.1f",
                                    rank, candidate.name, -difference, error));
  }
  bars.x = points.x;
  report::Section section{
      "Ranking",
      {std::move(table),
       Draw("ranking",
            "Each path's difference from the best, with two standard errors either side.",
            report::Chart{ranks, {"Held-out log-likelihood (nats)"}, {bars, points}})}};
  if (std::ranges::any_of(std::span(standings).subspan(1), [](const Standing& own) {
        return -own.difference <= kDecisiveErrors * own.standard_error;
      })) {
    const std::string warning =
        "The best path is within two standard errors of another, so the particles do not decide "
        "between them.";
    section.blocks.insert(section.blocks.begin(), report::Warning{warning});
    context.Warn(warning);
  }
  context.Result("ranking.csv", Blob(std::move(csv)));
  WriteReport("ranking of paths", scored, {section}, context);
  context.Summarize("ranking", summary);
  return absl::OkStatus();
}

}  // namespace

void RegisterRank(Registry& registry) {
  registry.Add({.name = "rank", .stage = "Reading inputs", .intake = true}, RankIntake);
  registry.Add({.name = "rank.divide", .stage = "Dividing the particles"}, Divide);
  registry.Add({.name = "rank.predict", .stage = "Predicting held-out particles"}, Predict);
  registry.Add({.name = "rank.judge", .stage = "Writing results"}, Judge);
}

}  // namespace thaw::many
