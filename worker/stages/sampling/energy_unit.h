#pragma once

#include <optional>

namespace thaw::sampling {

// In which free energies are shown. They are computed and stored in kT.
struct EnergyUnit {
  static constexpr double kGasConstantKcalPerMolKelvin = 8.314462618 / 4184;

  // kcal/mol if the command's options have a temperature.
  static EnergyUnit For(const auto& options) {
    if (!options.has_temperature_kelvin()) return {};
    const double kelvin = options.temperature_kelvin();
    return {"kcal/mol", kGasConstantKcalPerMolKelvin * kelvin, kelvin};
  }

  const char* name = "kT";
  double per_kt = 1;
  std::optional<double> temperature_kelvin;
};

}  // namespace thaw::sampling
