// An XTC frame is big-endian words, with lengths in nm. Beyond nine atoms, coordinates are whole
// multiples of a precision, packed as bits: an atom in full, then a run of atoms as small steps.
// A triple is one number in mixed radix, and the radix of the steps adapts as the frame goes.

#include <algorithm>
#include <bit>
#include <string_view>

#include "proto/status_macros.h"
#include "worker/io/limits.h"
#include "worker/io/numbers.h"
#include "worker/io/trajectory.h"

namespace thaw::io {
namespace {

constexpr int kXtcMagic = 1995;
constexpr int kMostUnpackedAtoms = 9;
constexpr double kAngstromsPerNanometre = 10;

// Positions in a frame, in words.
enum XtcWord {
  kXtcAtoms = 1,
  kXtcCell = 4,
  kXtcPlain = 14,
  kXtcPrecision = 14,
  kXtcLowest = 15,
  kXtcHighest = 18,
  kXtcStepBits = 21,
  kXtcLength = 22,
  kXtcPacked = 23
};

// The radix of a step that takes 9, 10, ... bits: about the cube root of 2 to that power.
constexpr int kFewestStepBits = 9;
constexpr std::array kStepRadices = {
    8,       10,       12,       16,      20,      25,      32,      40,      50,      64,
    80,      101,      128,      161,     203,     256,     322,     406,     512,     645,
    812,     1024,     1290,     1625,    2048,    2580,    3250,    4096,    5060,    6501,
    8192,    10321,    13003,    16384,   20642,   26007,   32768,   41285,   52015,   65536,
    82570,   104031,   131072,   165140,  208063,  262144,  330280,  416127,  524287,  660561,
    832255,  1048576,  1321122,  1664510, 2097152, 2642245, 3329021, 4194304, 5284491, 6658042,
    8388607, 10568983, 13316085, 16777216};

using Triple = std::array<int64_t, 3>;
__extension__ using Wide = unsigned __int128;

template <typename Value>
Value WordAt(std::string_view bytes, int64_t word) {
  return Load<Value>(&bytes[4 * word], /*big_endian=*/true);
}

class BitReader {
 public:
  explicit BitReader(std::string_view bytes) : bytes_(bytes) {}

  bool overran() const { return next_ > bytes_.size(); }

  // Up to 56, the highest first.
  uint64_t Take(int count) {
    for (; held_count_ < count; held_count_ += 8, ++next_) {
      held_ = held_ << 8 | (next_ < bytes_.size() ? bytes_[next_] & 0xFF : 0);
    }
    held_count_ -= count;
    return held_ >> held_count_ & ((uint64_t{1} << count) - 1);
  }

  // The number's lowest byte comes first.
  Triple TakeTriple(int count, const Triple& radices) {
    Wide number = 0;
    for (int done = 0; done < count; done += 8)
      number |= Wide{Take(std::min(8, count - done))} << done;
    Triple triple;
    for (int axis = 2; axis > 0; number /= radices[axis--]) triple[axis] = number % radices[axis];
    triple[0] = static_cast<uint32_t>(number);
    return triple;
  }

 private:
  std::string_view bytes_;
  size_t next_ = 0;
  uint64_t held_ = 0;
  int held_count_ = 0;
};

// False if the frame is damaged.
bool UnpackAtoms(std::string_view frame, size_t count, std::vector<Position>& positions) {
  Triple lowest;
  Triple ranges;
  for (int axis = 0; axis < 3; ++axis) {
    lowest[axis] = WordAt<int32_t>(frame, kXtcLowest + axis);
    ranges[axis] = WordAt<int32_t>(frame, kXtcHighest + axis) - lowest[axis] + 1;
  }
  if (std::ranges::min(ranges) < 1) return false;
  const bool packed_singly = std::ranges::max(ranges) > 0xFFFFFF;
  int full_bits = 0;
  for (Wide product = Wide(ranges[0]) * ranges[1] * ranges[2]; product > 0; product >>= 1)
    ++full_bits;
  const double unit = kAngstromsPerNanometre / WordAt<float>(frame, kXtcPrecision);
  const auto emit = [&](const Triple& atom) {
    positions.push_back({static_cast<float>(unit * atom[0]), static_cast<float>(unit * atom[1]),
                         static_cast<float>(unit * atom[2])});
  };

  BitReader bits(frame.substr(4 * kXtcPacked));
  int64_t step_bits = WordAt<int32_t>(frame, kXtcStepBits);
  int run = 0;  // It holds until a flag says otherwise.
  while (positions.size() < count && !bits.overran()) {
    Triple full = packed_singly ? Triple{} : bits.TakeTriple(full_bits, ranges);
    for (int axis = 0; axis < 3; ++axis) {
      full[axis] +=
          lowest[axis] +
          (packed_singly ? static_cast<int64_t>(bits.Take(std::bit_width<uint64_t>(ranges[axis])))
                         : 0);
    }
    int change = 0;
    if (bits.Take(1) != 0) {
      const int code = bits.Take(5);
      run = code / 3;
      change = code % 3 - 1;
    }
    if (run == 0) emit(full);
    Triple atom = full;
    for (int i = 0; i < run; ++i) {
      if (step_bits < kFewestStepBits || step_bits >= kFewestStepBits + std::ssize(kStepRadices))
        return false;
      const int radix = kStepRadices[step_bits - kFewestStepBits];
      const Triple step = bits.TakeTriple(step_bits, {radix, radix, radix});
      for (int axis = 0; axis < 3; ++axis) atom[axis] += step[axis] - radix / 2;
      emit(atom);
      if (i == 0) emit(full);  // A run's first two atoms are swapped, which suits water.
    }
    step_bits += change;
  }
  return positions.size() == count && !bits.overran();
}

class Xtc final : public Trajectory {
 public:
  explicit Xtc(const FileHandle& file) : Trajectory(file) {}

  absl::Status Open() {
    for (; offsets_.back() < file_->size(); ++frame_count_) {
      if (frame_count_ == kMostRows)
        return BadInput(file_->name(), "has over ", kMostRows, " frames");
      THAW_ASSIGN_OR_RETURN(std::string start, Bytes(offsets_.back(), 4 * kXtcPlain));
      if (frame_count_ == 0) atom_count_ = WordAt<int32_t>(start, kXtcAtoms);
      if (atom_count_ > kMostAtoms)
        return BadInput(file_->name(), "has over ", kMostAtoms, " atoms");
      int64_t words = kXtcPlain + 3 * atom_count_;
      if (atom_count_ > kMostUnpackedAtoms) {
        THAW_ASSIGN_OR_RETURN(start, Bytes(offsets_.back(), 4 * kXtcPacked));
        words = kXtcPacked + (int64_t{3} + WordAt<uint32_t>(start, kXtcLength)) / 4;
      }
      offsets_.push_back(offsets_.back() + 4 * words);
      if (WordAt<int32_t>(start, 0) != kXtcMagic || atom_count_ < 1 ||
          WordAt<int32_t>(start, kXtcAtoms) != atom_count_ || offsets_.back() > file_->size()) {
        return DamagedAt(frame_count_);
      }
    }
    return absl::OkStatus();
  }

 private:
  absl::Status Decode(int64_t frame, TrajectoryFrame& out) const override {
    THAW_ASSIGN_OR_RETURN(const std::string bytes,
                          Bytes(offsets_[frame], offsets_[frame + 1] - offsets_[frame]));
    for (int i = 0; i < 9; ++i)
      out.cell_angstrom[i / 3][i % 3] = kAngstromsPerNanometre * WordAt<float>(bytes, kXtcCell + i);
    if (atom_count_ > kMostUnpackedAtoms) {
      return UnpackAtoms(bytes, atom_count_, out.positions_angstrom) ? absl::OkStatus()
                                                                     : DamagedAt(frame);
    }
    out.positions_angstrom.resize(atom_count_);
    for (int i = 0; i < 3 * atom_count_; ++i)
      out.positions_angstrom[i / 3][i % 3] =
          kAngstromsPerNanometre * WordAt<float>(bytes, kXtcPlain + i);
    return absl::OkStatus();
  }

  std::vector<int64_t> offsets_ = {0};  // Of each frame, and of the end.
};

}  // namespace

absl::StatusOr<std::unique_ptr<const Trajectory>> OpenXtc(const FileHandle& file) {
  auto xtc = std::make_unique<Xtc>(file);
  THAW_RETURN_IF_ERROR(xtc->Open());
  return xtc;
}

}  // namespace thaw::io
