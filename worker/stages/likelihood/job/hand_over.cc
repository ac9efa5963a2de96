#include <algorithm>
#include <cmath>

#include "absl/strings/str_format.h"
#include "worker/physics/log_sum.h"
#include "worker/stages/likelihood/job/findings.h"

namespace thaw::likelihood {
namespace {

constexpr double kMostJunkNats = 80;
constexpr int kMostOpticsParts = 6;

// Into parts of equal size, by a value of each row. `name` is given the first and last of a part.
Split ByQuantile(std::string title, const std::vector<double>& values, int parts,
                 const auto& name) {
  std::vector<double> sorted = values;
  std::ranges::sort(sorted);
  std::vector<double> starts(parts);
  for (int part = 0; part < parts; ++part) starts[part] = sorted[part * sorted.size() / parts];
  starts.erase(std::unique(starts.begin(), starts.end()), starts.end());
  Split split{std::move(title)};
  for (size_t part = 0; part < starts.size(); ++part) {
    const auto end = part + 1 < starts.size() ? std::ranges::lower_bound(sorted, starts[part + 1])
                                              : sorted.end();
    split.parts.push_back(name(starts[part], end[-1]));
  }
  for (const double value : values) {
    split.part_of_row +=
        static_cast<char>('0' + (std::ranges::upper_bound(starts, value) - starts.begin() - 1));
  }
  return split;
}

std::vector<Split> Splits(const Findings& findings, const io::ParticleTable& table) {
  std::vector<double> halves, tilts, defoci, groups;
  for (size_t row = 0; row < table.rows.size(); ++row) {
    if (findings.by_row[row] == nullptr) continue;
    const io::ParticleRow& stated = table.rows[row];
    const ParticleScore& score = *findings.by_row[row];
    halves.push_back(stated.half + 1);
    tilts.push_back(90 - std::abs(90 - score.pose.tilt_degrees));
    defoci.push_back((stated.ctf.defocus_u_angstrom + stated.ctf.defocus_v_angstrom) / 2e4 +
                     score.defocus_change_angstrom / 1e4);
    groups.push_back(stated.group + 1);
  }
  Split by_half{"half set", {"Half 1", "Half 2"}};
  // If only one half set was scored, it is split again.
  const bool has_both = std::ranges::min(halves) < std::ranges::max(halves);
  for (size_t i = 0; i < halves.size(); ++i)
    by_half.part_of_row += (has_both ? halves[i] == 1 : i % 2 == 0) ? '0' : '1';
  std::vector<Split> splits = {
      by_half,
      ByQuantile("view", tilts, 3,
                 [](double low, double high) {
                   return absl::StrFormat("%.0f° to %.0f° from z", low, high);
                 }),
      ByQuantile(
          "defocus", defoci, 2,
          [](double low, double high) { return absl::StrFormat("%.1f to %.1f µm", low, high); }),
      ByQuantile("optics group", groups, kMostOpticsParts, [](double low, double high) {
        return low == high ? absl::StrFormat("Group %.0f", low)
                           : absl::StrFormat("Groups %.0f to %.0f", low, high);
      })};
  std::erase_if(splits, [](const Split& split) { return split.parts.size() < 2; });
  return splits;
}

}  // namespace

void HandOver(const Findings& findings, const io::ParticleTable& table, Handover& handover) {
  handover.doubts = FitNotes(findings);
  handover.spacing = findings.calibration.model_spacing;
  handover.splits = Splits(findings, table);
  const bool has_junk = findings.junk && findings.junk->share() > 0;
  std::vector<int64_t> scored_before(findings.by_row.size() + 1);
  for (size_t row = 0; row < findings.by_row.size(); ++row) {
    const ParticleScore* score = findings.by_row[row];
    scored_before[row + 1] = scored_before[row] + (score != nullptr);
    if (score == nullptr || !has_junk) continue;
    handover.junk_nats.push_back(
        std::clamp(findings.verdicts[row].log_likelihood - std::ranges::max(score->log_likelihood),
                   -kMostJunkNats, kMostJunkNats));
  }

  const double band = findings.calibration.band_limit_angstrom;
  handover.band_names = {absl::StrFormat("To %.1f Å", band),
                         absl::StrFormat("To %.1f Å", band * kCoarseBandFactor)};
  for (const Scores* scores : findings.coarse) {
    for (size_t i = 0; i < scores->particles.size(); ++i) {
      const int64_t row = scores->row_numbers[i];
      if (findings.by_row[row] == nullptr) continue;
      const std::vector<double>& logs = scores->particles[i].log_likelihood;
      // The verdict on junk is the full band's, so that only the models' likelihoods differ.
      const double best = std::ranges::max(logs);
      const double junk = has_junk ? handover.junk_nats[scored_before[row]] : -HUGE_VAL;
      handover.coarse_rows.push_back(scored_before[row]);
      for (const double value : logs) handover.coarse_logs.push_back(LogAddExp(value - best, junk));
    }
  }
}

}  // namespace thaw::likelihood
