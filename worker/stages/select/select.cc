#include "worker/stages/select/select.h"

#include <algorithm>
#include <cmath>
#include <functional>
#include <utility>

#include "absl/strings/numbers.h"
#include "absl/strings/str_format.h"
#include "absl/strings/str_join.h"
#include "absl/strings/str_split.h"
#include "nlohmann/json.hpp"
#include "proto/select.pb.h"
#include "worker/io/pickle.h"
#include "worker/io/report/report.h"
#include "worker/io/star_to_cs.h"
#include "worker/io/text.h"
#include "worker/stages/particles/intake.h"
#include "worker/stages/particles/output_table.h"

namespace thaw {
namespace {

struct Criterion {
  std::string description;
  std::vector<double> values;  // For each row. NaN for a particle that an earlier job left out.
  std::function<bool(double)> keeps;
};

absl::Status CheckCombinations(const SelectOptions& options) {
  const bool has_range = options.has_min() || options.has_max();
  const bool by_fit = options.has_max_junk() || options.has_max_misfit();
  for (const auto& [wrong, message] :
       {std::pair(!options.has_nodes() && !options.has_clusters() && !has_range && !by_fit,
                  "say which particles to keep, with --nodes, --clusters, --min, --max, --max-junk "
                  "or --max-misfit"),
        {options.has_fit() && !by_fit, "--fit needs --max-junk or --max-misfit"},
        {options.has_log_likelihood() && !options.has_nodes(), "--log-likelihood needs --nodes"},
        {options.has_clusters() != options.has_labels(), "--clusters and --labels need each other"},
        {has_range != options.has_coordinates(),
         "--coordinates and --min or --max need each other"},
        {options.component() != 1 && !has_range, "--component needs --coordinates"}}) {
    if (wrong) return absl::InvalidArgumentError(message);
  }
  return absl::OkStatus();
}

// Such as "3-7,12". No number may be above `highest`.
absl::StatusOr<std::function<bool(double)>> OneOf(const char* flag, const std::string& list,
                                                  double highest) {
  std::vector<std::pair<int, int>> ranges;
  for (const absl::string_view item :
       absl::StrSplit(list, absl::ByAnyChar(", "), absl::SkipEmpty())) {
    const std::vector<absl::string_view> ends = absl::StrSplit(item, absl::ByAnyChar("-:"));
    auto& [first, last] = ranges.emplace_back();
    if (ends.size() > 2 || !absl::SimpleAtoi(ends.front(), &first) ||
        !absl::SimpleAtoi(ends.back(), &last) || last < first) {
      return absl::InvalidArgumentError(
          absl::StrCat(flag, " must be a list such as 3-7,12, not ", io::Quoted(list)));
    }
    if (last > highest)
      return absl::InvalidArgumentError(
          absl::StrCat(flag, " has ", last, ", but the highest is ", highest));
  }
  return [ranges](double value) {
    return std::ranges::any_of(
        ranges, [&](const auto& range) { return value >= range.first && value <= range.second; });
  };
}

// With two axes, and a row for each particle.
absl::StatusOr<io::NpyArray> ReadPerParticle(const Inputs& inputs, const std::string& name,
                                             const io::ParticleTable& table) {
  THAW_ASSIGN_OR_RETURN(const io::FileHandle file, inputs.Open(name));
  THAW_ASSIGN_OR_RETURN(io::NpyArray array, io::ReadArray(file));
  if (array.shape.size() == 1) array.shape.push_back(1);
  if (array.shape.size() == 2 && array.shape[0] == table.rows.size() && array.shape[1] > 0)
    return array;
  return io::BadInput(name, "has the shape (", absl::StrJoin(array.shape, ", "), "), but ",
                      table.star.name(), " has ", table.rows.size(),
                      " particles; give the table that it was made from");
}

absl::StatusOr<std::vector<double>> ReadColumn(const io::ParticleTable& table, const char* name,
                                               const char* remedy) {
  const std::optional<int> column = table.particles().Column(name);
  if (!column) return io::BadInput(table.star.name(), "has no column ", name, ", so ", remedy);
  std::vector<double> values(table.rows.size());
  io::Cursor cursor(table.star, table.particles());
  for (size_t row = 0; row < values.size(); ++row) {
    cursor.MoveTo(row);
    THAW_ASSIGN_OR_RETURN(values[row], cursor.Number(*column));
  }
  return values;
}

// Column 0 of fit.npy is the probability of junk, and column 1 the misfit.
template <int kColumn>
absl::StatusOr<Criterion> ByFit(const SelectOptions& options, const Inputs& inputs,
                                const io::ParticleTable& table) {
  const double most = kColumn == 0 ? options.max_junk() : options.max_misfit();
  Criterion criterion{
      absl::StrCat(kColumn == 0 ? "a probability of junk" : "a misfit", " of at most ", most),
      {},
      [=](double value) { return value <= most; }};
  if (!options.has_fit()) {
    THAW_ASSIGN_OR_RETURN(
        criterion.values,
        ReadColumn(table, kColumn == 0 ? "thawJunkProbability" : "thawMisfit", "give --fit"));
    return criterion;
  }
  THAW_ASSIGN_OR_RETURN(const io::NpyArray fit, ReadPerParticle(inputs, options.fit(), table));
  if (fit.shape[1] <= kColumn) return io::BadInput(options.fit(), "has no column for the misfit");
  for (size_t row = 0; row < table.rows.size(); ++row)
    criterion.values.push_back(fit.values[row * fit.shape[1] + kColumn]);
  return criterion;
}

absl::StatusOr<Criterion> ByNode(const SelectOptions& options, const Inputs& inputs,
                                 const io::ParticleTable& table) {
  Criterion criterion{"likeliest model " + options.nodes(),
                      std::vector<double>(table.rows.size(), NAN)};
  double highest = INFINITY;
  if (options.has_log_likelihood()) {
    THAW_ASSIGN_OR_RETURN(const io::NpyArray matrix,
                          ReadPerParticle(inputs, options.log_likelihood(), table));
    highest = matrix.shape[1] - 1;
    for (size_t row = 0; row < table.rows.size(); ++row) {
      const auto own = std::span(matrix.values).subspan(row * matrix.shape[1], matrix.shape[1]);
      if (std::ranges::any_of(own, [](double value) { return std::isnan(value); })) continue;
      criterion.values[row] = std::ranges::max_element(own) - own.begin();
    }
  } else {
    THAW_ASSIGN_OR_RETURN(criterion.values,
                          ReadColumn(table, "thawBestModel", "--nodes needs --log-likelihood"));
    std::ranges::replace_if(criterion.values, [](double node) { return node < 0; }, NAN);
  }
  THAW_ASSIGN_OR_RETURN(criterion.keeps, OneOf("--nodes", options.nodes(), highest));
  return criterion;
}

absl::StatusOr<Criterion> ByCoordinate(const SelectOptions& options, const Inputs& inputs,
                                       const io::ParticleTable& table) {
  THAW_ASSIGN_OR_RETURN(const io::NpyArray array,
                        ReadPerParticle(inputs, options.coordinates(), table));
  if (options.component() > array.shape[1]) {
    return io::BadInput(options.coordinates(), "has ", array.shape[1],
                        " columns, but --component is ", options.component());
  }
  const double least = options.has_min() ? options.min() : -INFINITY;
  const double most = options.has_max() ? options.max() : INFINITY;
  Criterion criterion{
      absl::StrCat("coordinate ", options.component(), " from ", least, " to ", most),
      std::vector<double>(table.rows.size()),
      [=](double value) { return value >= least && value <= most; }};
  for (size_t row = 0; row < table.rows.size(); ++row)
    criterion.values[row] = array.values[row * array.shape[1] + options.component() - 1];
  return criterion;
}

absl::StatusOr<Criterion> ByCluster(const SelectOptions& options, const Inputs& inputs,
                                    const io::ParticleTable& table) {
  THAW_ASSIGN_OR_RETURN(io::NpyArray labels, ReadPerParticle(inputs, options.labels(), table));
  double highest = 0;
  for (double& label : labels.values) {
    if (labels.shape[1] > 1 || label > std::floor(label))
      return io::BadInput(options.labels(), "must hold one whole number for each particle");
    if (label < 0) label = NAN;
    highest = std::fmax(highest, label);
  }
  THAW_ASSIGN_OR_RETURN(auto keeps, OneOf("--clusters", options.clusters(), highest));
  return Criterion{"cluster " + options.clusters(), std::move(labels.values), std::move(keeps)};
}

absl::Status WriteTable(const SelectOptions& options, io::ParticleTable& table,
                        std::span<const int64_t> rows, TaskContext& context) {
  if (options.has_format() ? options.format() == SelectOptions::STAR : table.cs == nullptr) {
    context.Result("particles.star", Blob(particles::EncodeStar(table, {}, rows)));
  } else if (table.cs != nullptr) {
    context.Result("particles.cs", Blob(io::EncodeCs(table.cs->Rows(rows))));
  } else {
    if (std::ranges::count(table.groups, 0, &io::OpticsGroup::box_pixels) > 0) {
      THAW_ASSIGN_OR_RETURN(particles::ParticleSet set,
                            particles::Intake(options.particle_input(), context));
      table = std::move(set.table);  // It has the boxes from the stacks.
    }
    std::vector<std::string> notes;
    THAW_ASSIGN_OR_RETURN(const io::CsTable cs, io::ParticlesToCs(table, rows, notes));
    for (const std::string& note : notes) context.Warn(note);
    context.Result("particles.cs", Blob(io::EncodeCs(cs)));
  }
  return absl::OkStatus();
}

absl::Status Select(const SelectOptions& options, TaskContext& context) {
  THAW_RETURN_IF_ERROR(CheckCombinations(options));
  THAW_RETURN_IF_ERROR(particles::RequireListedStacks(options.particle_input(), context));
  THAW_ASSIGN_OR_RETURN(
      io::ParticleTable table,
      particles::ReadTable(options.particle_input(), context.inputs(), {.defocus = false}));
  std::vector<Criterion> criteria;
  for (const auto& [given, make] : {std::pair(options.has_nodes(), &ByNode),
                                    {options.has_coordinates(), &ByCoordinate},
                                    {options.has_clusters(), &ByCluster},
                                    {options.has_max_junk(), &ByFit<0>},
                                    {options.has_max_misfit(), &ByFit<1>}}) {
    if (!given) continue;
    THAW_ASSIGN_OR_RETURN(criteria.emplace_back(), make(options, context.inputs(), table));
  }
  const int64_t total = table.rows.size();
  std::vector<int64_t> rows;
  int64_t left_out = 0;
  for (int64_t row = 0; row < total; ++row) {
    if (!table.Keeps(row)) continue;
    if (std::ranges::any_of(criteria,
                            [&](const Criterion& one) { return std::isnan(one.values[row]); })) {
      ++left_out;
    } else if (std::ranges::all_of(criteria, [&](const Criterion& one) {
                 return one.keeps(one.values[row]);
               }) != options.invert()) {
      rows.push_back(row);
    }
  }
  const std::string rule = absl::StrCat(
      options.invert() ? "all but " : "",
      absl::StrJoin(criteria, " and ",
                    [](std::string* text, const Criterion& one) { *text += one.description; }));
  const std::string& name = options.particle_input().particles();
  if (rows.empty()) return io::BadInput(name, "no particle has ", rule);

  THAW_RETURN_IF_ERROR(WriteTable(options, table, rows, context));
  context.Result("rows.txt", Blob(absl::StrJoin(rows, "\n") + "\n"));
  context.Summarize("select", {{"rule", rule},
                               {"particles", total},
                               {"selected", rows.size()},
                               {"without_a_value", left_out}});
  const std::string finding =
      absl::StrFormat("Selected %d of %d particles: %s.", rows.size(), total, rule);
  const std::vector<report::Section> sections = {
      {.title = "Selection", .blocks = {report::Paragraph{finding}}}};
  context.Result("report.html", Blob(report::RenderHtml("Selection", name, sections)));
  context.Conclude(finding);
  return absl::OkStatus();
}

}  // namespace

void RegisterSelect(Registry& registry) {
  registry.Add({.name = "select", .stage = "Selecting particles", .intake = true}, Select);
}

}  // namespace thaw
