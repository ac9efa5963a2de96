#pragma once

// Micrographs and movies as a job's input. A fault in a table, or in the options, stops the job. A
// fault in one image file only leaves that one out.

#include <memory>
#include <optional>
#include <span>
#include <string>
#include <vector>

#include "worker/compute/planes.h"
#include "worker/io/image_file.h"
#include "worker/physics/merged_ctf.h"
#include "worker/stages/pack.h"
#include "worker/stages/stage.h"

namespace thaw {
class MicrographOptions;
}

namespace thaw::micrographs {

struct Entry {
  const std::string& name() const { return reference.empty() ? file : reference; }

  std::string file;       // As the options name it: the image, or its table.
  std::string reference;  // As the table names it.
  std::string stem;       // For its output files. No two entries share one.
  int width = 0, height = 0, frames = 0;
  double pixel_angstrom = 0;
  double voltage_kv = 0;  // 0 if unknown.
  bool has_ctf = false;
  Ctf ctf;
  // In electrons per Å², or 0 if unknown.
  double frame_dose = 0, total_dose = 0, earlier_dose = 0;
  // If `thaw merge` made it: the values of kMergeLabels.
  std::vector<double> merge_columns;
  std::string fault;  // If set, why it is left out. It names the file.
};
THAW_FIELDS(Entry, file, reference, stem, width, height, frames, pixel, voltage, has_ctf, ctf,
            frame_dose, total_dose, earlier_dose, merge_columns, fault)

// Reads tables and headers. `files` is `options.micrographs()`, or another list with the same
// optics.
absl::StatusOr<std::vector<Entry>> Intake(std::span<const std::string> files,
                                          const MicrographOptions& options, TaskContext& context);

// Gives a fault to each entry with several frames.
void LeaveOutMovies(std::span<Entry> entries);

// The first fault, if every entry has one.
absl::Status RequireAny(std::span<const Entry> entries);

std::vector<std::string> Faults(std::span<const Entry> entries);

// One warning for each fault, or for the first few of many.
void WarnOfFaults(std::span<const Entry> entries, TaskContext& context);

// Runs of entries that make a task: enough to occupy a worker's cores, and bounded in memory.
std::vector<std::vector<int>> Shards(std::span<const Entry> entries, std::span<const int> chosen);

// Up to `count` of the entries without a fault, evenly spread.
std::vector<int> Spread(std::span<const Entry> entries, int count);

class Reader {
 public:
  static absl::StatusOr<Reader> Open(const Inputs& inputs, const Entry& entry);
  absl::StatusOr<Plane> Read(int frame) const;

 private:
  explicit Reader(std::shared_ptr<const io::ImageFile> images) : images_(std::move(images)) {}

  std::shared_ptr<const io::ImageFile> images_;
};

// Whether the error is one file's own, so that the job can go on without it.
inline bool IsFault(const absl::Status& status) { return absl::IsInvalidArgument(status); }

// The columns in which a MergeRecord travels with its micrograph.
inline constexpr const char* kMergeLabels[] = {
    "thawFrames",          "thawFrameDose",      "thawEarlierDose",    "thawSecondFrames",
    "thawSecondFrameDose", "thawSecondDefocusU", "thawSecondDefocusV", "thawSecondDefocusAngle"};
std::vector<double> MergeColumns(const MergeRecord& record);
// One undamaged exposure, if the entry was not merged.
MergeRecord MergeRecordOf(const Entry& entry);

}  // namespace thaw::micrographs
