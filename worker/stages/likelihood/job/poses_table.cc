#include "worker/stages/likelihood/job/poses_table.h"

#include <vector>

#include "worker/stages/particles/output_table.h"

namespace thaw::likelihood {

std::string PosesTable(const io::ParticleTable& table, const Findings& findings) {
  const std::vector<const ParticleScore*>& scores = findings.by_row;
  std::vector<particles::Column> columns = particles::PoseColumns(table, [&](int64_t row) {
    return scores[row] != nullptr ? std::optional(scores[row]->pose) : std::nullopt;
  });
  const ParticleScore left_out{.best_model = -1};
  const auto score = [&](int64_t row) -> const ParticleScore& {
    return scores[row] != nullptr ? *scores[row] : left_out;
  };
  const auto defocus = [&](double Ctf::* member) {
    return [&, member](int64_t row) {
      return table.rows[row].ctf.*member + score(row).defocus_change_angstrom;
    };
  };
  if (findings.settings.defocus) {
    columns.push_back({"rlnDefocusU", defocus(&Ctf::defocus_u_angstrom), 1});
    columns.push_back({"rlnDefocusV", defocus(&Ctf::defocus_v_angstrom), 1});
    columns.push_back({"rlnDefocusAngle",
                       [&](int64_t row) { return table.rows[row].ctf.defocus_angle_degrees; }});
  }
  columns.push_back({"thawBestModel", [&](int64_t row) { return score(row).best_model; }, 0});
  columns.push_back({"thawLogLikelihood", [&](int64_t row) {
                       const ParticleScore& own = score(row);
                       return own.best_model < 0 ? 0 : own.log_likelihood[own.best_model];
                     }});
  columns.push_back({"thawSignalToNoise", [&](int64_t row) { return score(row).signal_to_noise; }});
  if (findings.junk) {
    columns.push_back(
        {"thawJunkProbability", [&](int64_t row) { return findings.verdicts[row].probability; }});
    columns.push_back({"thawMisfit", [&](int64_t row) { return score(row).misfit.Share(); }});
  }
  return particles::EncodeStar(table, columns);
}

}  // namespace thaw::likelihood
