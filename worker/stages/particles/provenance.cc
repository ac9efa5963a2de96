#include "worker/stages/particles/provenance.h"

#include <algorithm>
#include <array>
#include <charconv>
#include <cmath>
#include <filesystem>
#include <map>

#include "absl/strings/str_format.h"
#include "worker/io/mrc.h"

namespace thaw::particles {
namespace {

constexpr std::string_view kLabelStart = "thaw images ";
constexpr int kHashDigits = 16;
constexpr int kHashesPerLabel = 4;
constexpr size_t kSampleSize = 36;

// Stored in maps, so it must never change.
uint64_t Stirred(uint64_t hash, uint64_t value) {
  for (int round = 0; round < 2; ++round) {
    hash = (hash + value + 1) * 0x9E3779B97F4A7C15;
    hash ^= hash >> 29;
  }
  return hash;
}

// Stacks move between folders, and different sets have stacks of one name, but not their defoci.
class ImageHashes {
 public:
  explicit ImageHashes(const io::ParticleTable& table)
      : table_(table), stacks_(table.stacks.size()) {
    for (size_t i = 0; i < stacks_.size(); ++i) {
      const std::string name = std::filesystem::path(table.stacks[i]).filename();
      for (const unsigned char letter : name.substr(0, name.find('.')))
        stacks_[i] = Stirred(stacks_[i], letter);
    }
  }

  uint64_t operator()(int64_t number) const {
    const io::ParticleRow& row = table_.rows[number];
    return Stirred(Stirred(stacks_[row.stack], row.section),
                   std::llround(row.ctf.defocus_u_angstrom));
  }

 private:
  const io::ParticleTable& table_;
  std::vector<uint64_t> stacks_;
};

std::vector<uint64_t> HashesIn(const std::vector<std::string>& labels) {
  std::vector<uint64_t> hashes;
  for (const std::string& label : labels) {
    if (!label.starts_with(kLabelStart)) continue;
    for (size_t at = kLabelStart.size(); at + kHashDigits <= label.size(); at += kHashDigits)
      std::from_chars(&label[at], &label[at + kHashDigits], hashes.emplace_back(), 16);
  }
  return hashes;
}

}  // namespace

std::vector<std::string> ProvenanceLabels(const io::ParticleTable& table,
                                          std::span<const int64_t> rows) {
  std::vector<uint64_t> hashes(rows.size());
  std::ranges::transform(rows, hashes.begin(), ImageHashes(table));
  std::ranges::sort(hashes);
  hashes.erase(std::ranges::unique(hashes).begin(), hashes.end());
  std::vector<std::string> labels;
  for (size_t i = 0; i < std::min(kSampleSize, hashes.size()); ++i) {
    if (i % kHashesPerLabel == 0) labels.emplace_back(kLabelStart);
    absl::StrAppendFormat(&labels.back(), "%016x", hashes[i]);
  }
  return labels;
}

absl::Status KeepUnseen(std::span<const std::string> files, const Inputs& inputs,
                        ParticleSet& set) {
  std::map<uint64_t, const std::string*> maps;
  for (const std::string& name : files) {
    THAW_ASSIGN_OR_RETURN(const io::FileHandle file, inputs.Open(name));
    THAW_ASSIGN_OR_RETURN(const std::vector<std::string> labels, io::ReadMrcLabels(file));
    for (const uint64_t hash : HashesIn(labels)) maps.emplace(hash, &name);
  }
  if (maps.empty()) return absl::OkStatus();

  const ImageHashes hash_of(set.table);
  std::array<bool, 2> seen{};
  const std::string* culprit = nullptr;
  for (const int64_t row : AllRows(set.table)) {
    const auto found = maps.find(hash_of(row));
    if (found == maps.end()) continue;
    seen[set.table.rows[row].half] = true;
    culprit = found->second;
  }
  if (culprit == nullptr) return absl::OkStatus();
  const int unseen = seen[0] ? 1 : 0;
  if (seen[unseen] || !set.table.left_out.empty() || !io::KeepHalf(unseen, set.table).ok()) {
    return io::BadInput(*culprit, "was made from the particles of ", set.file,
                        " that it would score, and would match their noise. Make the maps, and the "
                        "coordinates behind them, with --half 1, and score with --half 2");
  }
  set.notes.push_back(absl::StrCat(set.file, ": the maps were made from half set ", 2 - unseen,
                                   ", so only half set ", unseen + 1, " was used"));
  return absl::OkStatus();
}

}  // namespace thaw::particles
