#pragma once

#include <string>
#include <vector>

#include "worker/io/report/report.h"
#include "worker/stages/landscape/survey.h"
#include "worker/stages/stage.h"

namespace thaw::landscape {

struct VolumeResult {
  Blob mrc;
  double resolution_angstrom = 0;
  report::Gallery::Item slices;
};

// `volumes` has one for each of the survey's volume points, or none.
void WriteResults(const Survey& survey, const std::vector<VolumeResult>& volumes,
                  TaskContext& context);

std::vector<report::Section> ReportSections(const Survey& survey,
                                            const std::vector<VolumeResult>& volumes);

}  // namespace thaw::landscape
