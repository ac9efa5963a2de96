#pragma once

// Python pickles of protocols 2 to 5, read as data. Nothing is executed: the only constructors
// accepted are those that describe NumPy and JAX arrays, and any other is refused by name.

#include <deque>
#include <memory>
#include <string>
#include <string_view>
#include <vector>

#include "absl/status/statusor.h"
#include "worker/io/file.h"
#include "worker/io/npy.h"

namespace thaw::io {

// A value may contain itself, so do not descend without a bound.
struct PickleValue {
  enum class Kind { kNone, kNumber, kText, kList, kDictionary, kArray, kConstructor, kType };

  // A dictionary's value, or null. A key that is a number matches its decimal digits.
  const PickleValue* Find(std::string_view key) const;

  Kind kind = Kind::kNone;  // Tuples are lists, bytes are text, and arrays of text are none.
  double number = 0;
  std::string text;
  std::vector<PickleValue*> items;  // In a dictionary, keys and values alternate.
  NpyArray array;
};

struct Pickle {
  const PickleValue& root() const { return *top; }

  std::shared_ptr<const std::deque<PickleValue>> values;  // Owns them all.
  const PickleValue* top = nullptr;
};

absl::StatusOr<Pickle> ReadPickle(const FileHandle& file);

// One array, from .npy, from a pickle, or from a table of numbers in text.
absl::StatusOr<NpyArray> ReadArray(const FileHandle& file);

}  // namespace thaw::io
