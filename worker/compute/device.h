#pragma once

// Where heavy loops run. They come in families of whole operations, each an abstract class:
//
//   class Blur : public Family {
//    public:
//     static constexpr char kName[] = "blur";
//     static const Blur& OnCpu();  // Defined in cpu/blur.cc.
//     virtual absl::Status Apply(std::span<float> images, int box) const = 0;
//   };
//
//   THAW_RETURN_IF_ERROR(context.device().Get<Blur>().Apply(images, box));
//
// docs/gpu.md says how to give a family its CUDA side.

#include <cstdint>
#include <map>
#include <memory>
#include <string>
#include <utility>

#include "absl/status/statusor.h"

namespace thaw {

// A family has no state, and any thread may call it. Data that stay on the device between calls
// belong to an object that one of its methods returns.
class Family {
 public:
  virtual ~Family() = default;
};

// Lives as long as the process. Thread-safe.
class Device {
 public:
  using Families = std::map<std::string, std::unique_ptr<const Family>>;

  virtual ~Device() = default;

  // "CPU", or such as "NVIDIA H100 80GB HBM3".
  const std::string& name() const { return name_; }

  // Memory that could be allocated now.
  virtual int64_t FreeBytes() const = 0;

  // This device's implementation, or the CPU's if it has none.
  template <typename F>
  const F& Get() const {
    const auto found = families_.find(F::kName);
    return found == families_.end() ? F::OnCpu() : static_cast<const F&>(*found->second);
  }

  // Those that do not run on the CPU, by kName.
  const Families& families() const { return families_; }

 protected:
  explicit Device(std::string name) : name_(std::move(name)) {}
  void Add(const std::string& name, std::unique_ptr<const Family> family) {
    families_[name] = std::move(family);
  }

 private:
  std::string name_;
  Families families_;
};

const Device& CpuDevice();

// The GPUs that CUDA_VISIBLE_DEVICES leaves, at least one. Otherwise the error says what is
// missing: the driver, CUDA's libraries, libthaw-cuda.so beside the program, or a GPU.
absl::StatusOr<int> CountGpus();

// Counted from 0. Give it no work until VerifyDevice (worker/parity/self_test.h) has passed it.
absl::StatusOr<const Device*> OpenGpu(int index);

}  // namespace thaw
