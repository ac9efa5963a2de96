#pragma once

// What merging and subtraction both write beside their images.

#include <span>
#include <string>
#include <vector>

#include "worker/io/micrograph_table.h"
#include "worker/io/report/report.h"
#include "worker/stages/micrographs/intake.h"

namespace thaw::micrographs {

// False for a file too damaged to tell, which is then taken for an unreadable image.
bool IsTable(const io::FileHandle& file);

absl::StatusOr<io::MicrographTable> ReadTable(const std::string& file,
                                              const MicrographOptions& options,
                                              const Inputs& inputs);

inline std::string OutputName(const std::string& folder, const Entry& entry) {
  return folder + "/" + entry.stem + ".mrc";
}

// A RELION table of the entries without a fault, pointing at their images in `folder`. The column
// thawSourceMicrograph has their earlier names. Where the input was one table with a row for each
// micrograph, its other columns and tables are kept.
absl::StatusOr<std::string> EncodeStar(std::span<const Entry> entries, const std::string& folder,
                                       const MicrographOptions& options, const Inputs& inputs);

// A file's name as a CSV cell that a spreadsheet will not run as a formula.
std::string CsvName(const std::string& name);

// Adds a table of the entries that were left out, if any were.
void ReportFaults(std::span<const Entry> entries, report::Section& section);

}  // namespace thaw::micrographs
