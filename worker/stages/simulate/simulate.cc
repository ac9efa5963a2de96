#include "worker/stages/simulate/simulate.h"

#include <algorithm>
#include <cmath>
#include <map>
#include <numeric>

#include "proto/simulate.pb.h"
#include "worker/compute/parallel.h"
#include "worker/io/mrc.h"
#include "worker/io/report/report.h"
#include "worker/stages/simulate/camera.h"
#include "worker/stages/simulate/results.h"

namespace thaw::simulate {
namespace {

constexpr int64_t kPixelsPerStack = int64_t{1} << 24;
constexpr int kModelsPerStack = 256;  // So that a task of a long trajectory lasts seconds too.
constexpr int64_t kBytesOfModelsAtOnce = int64_t{2} << 30;
constexpr int kMostModelsAtOnce = 32;

// The models that a worker holds from one stack to the next.
class Shelf {
 public:
  Shelf(const SimulateOptions& options, const models::ModelSet& set, const Inputs& inputs)
      : options_(options),
        set_(set),
        load_(models::OpenModels(inputs, set)),
        populations_(Populations(options, set.entries.size())) {}

  // Holds the models of the first particles, as many as fit, and returns those particles.
  absl::StatusOr<std::span<const Truth>> Stock(std::span<const Truth> particles) {
    std::vector<int> wanted;
    size_t count = 0;
    for (; count < particles.size(); ++count) {
      if (!wanted.empty() && wanted.back() == particles[count].model) continue;
      if (std::ssize(wanted) == at_once_) break;
      wanted.push_back(particles[count].model);
    }
    std::erase_if(held_,
                  [&](const auto& one) { return !std::ranges::binary_search(wanted, one.first); });
    std::erase_if(wanted, [&](int model) { return held_.contains(model); });
    std::vector<Specimen> made(wanted.size());
    THAW_RETURN_IF_ERROR(ParallelFor(wanted.size(), [&](int i) -> absl::Status {
      const int model = wanted[i];
      THAW_ASSIGN_OR_RETURN(const Volume density, load_(model));
      THAW_ASSIGN_OR_RETURN(
          made[i],
          Specimen::Make(set_.entries[model].name, density, set_.kind == models::ModelKind::kMap,
                         options_.box_pixels(), options_.pixel_angstrom(),
                         populations_[model] * options_.count()));
      return absl::OkStatus();
    }));
    for (size_t i = 0; i < wanted.size(); ++i) {
      at_once_ = std::clamp<int64_t>(kBytesOfModelsAtOnce / made[i].bytes(), 1, kMostModelsAtOnce);
      held_[wanted[i]] = std::move(made[i]);
    }
    return particles.first(count);
  }

  const Specimen& operator[](int model) const { return held_.at(model); }

 private:
  const SimulateOptions options_;
  const models::ModelSet set_;
  const models::DensityLoader load_;
  const std::vector<double> populations_;
  std::map<int, Specimen> held_;
  int at_once_ = 1;  // Until the first shows how large they are.
};

absl::StatusOr<std::string> Picture(std::span<const float> image, int box) {
  const float spread = std::sqrt(
      std::inner_product(image.begin(), image.end(), image.begin(), 1e-12) / image.size());
  const float limit = std::max(3 * spread, 0.7F * std::ranges::max(image));
  return report::GreyPng(image, box, -limit, limit);
}

absl::Status Intake(const SimulateOptions& options, TaskContext& context) {
  THAW_ASSIGN_OR_RETURN(const models::ModelSet set,
                        models::SurveyModels(options.models(), context.inputs(),
                                             {options.box_pixels(), options.pixel_angstrom()}));
  THAW_RETURN_IF_ERROR(CheckOptions(options, set.entries.size()));
  for (const std::string& note : set.notes) context.Warn(note);
  std::vector<Truth> particles = DrawTruth(options, set.entries.size());
  std::ranges::stable_sort(particles, {}, &Truth::model);

  const Blob packed_set = Pack(set);
  const int64_t per_stack = kPixelsPerStack / options.box_pixels() / options.box_pixels();
  std::vector<Task> stacks;
  for (auto first = particles.begin(); first != particles.end();) {
    const auto end =
        std::ranges::lower_bound(first, first + std::min(per_stack, particles.end() - first),
                                 first->model + kModelsPerStack, {}, &Truth::model);
    const Blobs arguments = {{"models", packed_set},
                             {"number", Pack<int>(stacks.size())},
                             {"particles", Pack(std::vector(first, end))}};
    stacks.emplace_back("simulate.stack", options, arguments, end - first);
    first = end;
  }
  context.Foresee(0);
  context.Fork(std::move(stacks), Task("simulate.tables", options, {{"models", packed_set}}));
  return absl::OkStatus();
}

absl::Status MakeStack(const SimulateOptions& options, TaskContext& context) {
  const Blobs& arguments = context.arguments();
  THAW_ASSIGN_OR_RETURN(const int number, Unpack<int>(arguments, "number"));
  THAW_ASSIGN_OR_RETURN(const auto particles, Unpack<std::vector<Truth>>(arguments, "particles"));
  using Held = std::unique_ptr<Shelf>;  // What is prepared is const, and the shelf changes.
  const auto make_shelf = [&]() -> absl::StatusOr<std::unique_ptr<Held>> {
    THAW_ASSIGN_OR_RETURN(const auto set, Unpack<models::ModelSet>(arguments, "models"));
    return std::make_unique<Held>(std::make_unique<Shelf>(options, set, context.inputs()));
  };
  THAW_ASSIGN_OR_RETURN(const auto held, context.Prepared<Held>("shelf", make_shelf));
  Shelf& shelf = **held;

  const Camera camera(options);
  const int box = options.box_pixels();
  AlignedVector<float> pixels(particles.size() * box * box);
  std::vector<Example> examples(kExampleRows);
  const auto make_image = [&](const Truth& truth) -> absl::Status {
    const auto image =
        std::span(pixels).subspan((&truth - particles.data()) * box * box, box * box);
    camera.Expose(shelf[truth.model], truth, image);
    Example* example = truth.row < kExampleRows ? &examples[truth.row] : nullptr;
    if (example != nullptr) {
      example->row = truth.row;
      THAW_ASSIGN_OR_RETURN(example->clean_png, Picture(image, box));
    }
    camera.AddNoise(truth, image);
    if (example != nullptr) {
      THAW_ASSIGN_OR_RETURN(example->noisy_png, Picture(image, box));
    }
    return absl::OkStatus();
  };
  for (size_t done = 0; done < particles.size();) {
    THAW_ASSIGN_OR_RETURN(const auto some, shelf.Stock(std::span(particles).subspan(done)));
    THAW_RETURN_IF_ERROR(ParallelFor(some.size(), [&](int i) { return make_image(some[i]); }));
    done += some.size();
    if (!context.Progress(done, particles.size())) return absl::CancelledError();
  }
  std::erase_if(examples, [](const Example& example) { return example.clean_png.empty(); });
  context.Result(StackName(number), Blob(io::EncodeMrcStack(pixels, box, options.pixel_angstrom(),
                                                            options.float16())));
  THAW_ASSIGN_OR_RETURN(const Blob packed_particles, arguments.Get("particles"));
  context.Output("particles", packed_particles);
  context.Output("examples", Pack(examples));
  return absl::OkStatus();
}

absl::Status WriteTables(const SimulateOptions& options, TaskContext& context) {
  THAW_ASSIGN_OR_RETURN(const auto set, Unpack<models::ModelSet>(context.arguments(), "models"));
  std::vector<std::vector<Truth>> stacks;
  std::vector<Example> examples;
  for (const Blobs& child : context.children()) {
    THAW_ASSIGN_OR_RETURN(stacks.emplace_back(), Unpack<std::vector<Truth>>(child, "particles"));
    THAW_ASSIGN_OR_RETURN(const auto some, Unpack<std::vector<Example>>(child, "examples"));
    examples.insert(examples.end(), some.begin(), some.end());
  }
  WriteResults(options, set, stacks, std::move(examples), context);
  return absl::OkStatus();
}

}  // namespace

void RegisterSimulate(Registry& registry) {
  registry.Add({.name = "simulate", .stage = "Reading inputs", .intake = true}, Intake);
  registry.Add({.name = "simulate.stack", .stage = "Simulating", .unit = "particles"}, MakeStack);
  registry.Add({.name = "simulate.tables", .stage = "Writing results"}, WriteTables);
}

}  // namespace thaw::simulate
