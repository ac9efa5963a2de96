#pragma once

// A GPU, and how a family's CUDA side joins it:
//
//   namespace thaw::cuda::blur {  // Its own, since the sanitizers compile all files as one.
//   namespace {
//   class GpuBlur : public Blur {
//    public:
//     explicit GpuBlur(const Gpu& gpu);
//     ...
//   };
//   const Registration<GpuBlur> registration;

#include <cstdint>
#include <memory>
#include <string>

#include "absl/functional/function_ref.h"
#include "absl/status/status.h"
#include "worker/compute/device.h"

namespace thaw::cuda {

struct StreamResources;

class Gpu : public Device {
 public:
  struct Limits {
    int multiprocessors;
    int shared_bytes;  // For one block: 64 KB on the oldest cards, and 227 KB on an H100.
    bool has_tf32;
  };

  Gpu(int index, std::string name, const Limits& limits);
  ~Gpu() override;

  int index() const { return index_; }
  const Limits& limits() const { return limits_; }
  int64_t FreeBytes() const override;

  // Calls run(batch) with the largest batch, from 1 to `most`, for which memory seems to be free,
  // and again with half of it for as long as run fails with kResourceExhausted. So `run` makes its
  // own Stream, and does nothing that it cannot repeat before all its memory is allocated.
  absl::Status WithLargestBatch(int64_t most, int64_t bytes_per_item,
                                absl::FunctionRef<absl::Status(int64_t batch)> run) const;

 private:
  friend class Stream;
  struct Pool;

  // Streams, pinned memory and the libraries' handles are slow to make, and so are reused.
  std::unique_ptr<StreamResources> Borrow() const;
  void GiveBack(std::unique_ptr<StreamResources> resources) const;

  int index_;
  Limits limits_;
  std::unique_ptr<Pool> pool_;
};

using FamilyMaker = std::unique_ptr<const Family> (*)(const Gpu& gpu);
void RegisterFamily(const char* name, FamilyMaker make);

template <typename Implementation>
struct Registration {
  Registration() { RegisterFamily(Implementation::kName, Make); }
  static std::unique_ptr<const Family> Make(const Gpu& gpu) {
    return std::make_unique<Implementation>(gpu);
  }
};

}  // namespace thaw::cuda
