#pragma once

#include <vector>

#include "worker/io/report/report.h"
#include "worker/stages/stage.h"

namespace thaw {
enum Protein : int;
}

namespace thaw::reconstruct {

// As VolumeSettings::sign.
int SignOf(Protein protein);

// fsc.csv and a chart of a Fourier shell correlation, for a box of this width.
std::string FscTable(const std::vector<double>& fsc, double box_angstrom);
report::Figure FscFigure(const std::vector<double>& fsc, double box_angstrom);

// `thaw reconstruct`, and the tasks of volumes.h.
void RegisterReconstruct(Registry& registry);

}  // namespace thaw::reconstruct
