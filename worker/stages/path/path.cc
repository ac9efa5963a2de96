#include "worker/stages/path/path.h"

#include <algorithm>
#include <numeric>

#include "absl/strings/ascii.h"
#include "absl/strings/str_format.h"
#include "absl/strings/str_join.h"
#include "proto/path.pb.h"
#include "worker/compute/parallel.h"
#include "worker/io/name_order.h"
#include "worker/stages/path/conformations.h"
#include "worker/stages/path/morph.h"
#include "worker/stages/path/results.h"

namespace thaw::path {
namespace {

constexpr int kUsualNodes = 20;
constexpr int kMostNodes = 1024;
constexpr int kMostStates = 100;     // Of a morph.
constexpr double kMostAtoms = 3e7;   // In all the nodes: 2.4 GB of text.
constexpr double kMostTraced = 2e8;  // Atoms in the traces of all the frames: 2.4 GB.
constexpr double kLeastChangeAngstrom = 0.01;
// cryo-BIFE's λ, and Branduardi's rule for λ times the mean squared step.
constexpr double kUsualLambda = 50;
constexpr double kLambdaStep2 = 2.3;

template <typename... Words>
absl::Status Refusal(const Words&... words) {
  return absl::InvalidArgumentError(absl::StrCat(words...));
}

absl::Status CheckOptions(const PathOptions& options) {
  const int hinges = options.moving_size();
  if (hinges > 2) return Refusal("--moving takes one selection, or two for a grid; quote each");
  if (options.method() != PathOptions::AUTO &&
      (options.method() == PathOptions::HINGE) != (hinges > 0)) {
    return Refusal("--method hinge and --moving go together");
  }
  if (options.pivot_size() != hinges || options.angle_degrees_size() != hinges) {
    return Refusal("each hinge needs one selection in --moving, one in --pivot and one --angle");
  }
  if (std::ranges::count(options.angle_degrees(), 0) > 0) return Refusal("--angle cannot be 0");
  if (options.axis_size() != 0 && options.axis_size() != 3 * hinges) {
    return Refusal("--axis takes x, y and z for each hinge of --moving");
  }
  if (options.nodes_size() > std::max(hinges, 1)) {
    return Refusal("--nodes takes one number, or one for each of two hinges");
  }
  if (options.distance_size() != 0 && options.distance_size() != 2) {
    return Refusal("--distance takes two selections; quote each");
  }
  if (hinges == 2 && !options.ensemble().empty()) {
    return Refusal("--ensemble needs a path, but two hinges make a grid");
  }
  if (options.belt_normal_size() != 0 && options.belt_normal_size() != 3) {
    return Refusal("--belt-normal takes x, y and z");
  }
  const PathOptions& usual = PathOptions::default_instance();
  if (!options.has_belt() &&
      (options.has_belt_radius_angstrom() || !options.belt_normal().empty() ||
       options.belt_thickness_angstrom() != usual.belt_thickness_angstrom() ||
       options.belt_density() != usual.belt_density() ||
       options.representation() != usual.representation())) {
    return Refusal("--representation and the belt's options need --belt");
  }
  return absl::OkStatus();
}

absl::StatusOr<PathOptions::Method> MethodFor(const PathOptions& options, int structures) {
  PathOptions::Method method = options.method();
  if (method == PathOptions::AUTO) {
    method = !options.moving().empty() ? PathOptions::HINGE
             : structures <= 2         ? PathOptions::MORPH
                                       : PathOptions::TRAJECTORY;
  }
  if ((method == PathOptions::HINGE) != (structures == 1)) {
    return structures == 1
               ? Refusal("there is one structure; give a second, or a hinge with --moving")
               : Refusal("a hinge turns one structure, but there are ", structures);
  }
  if (method != PathOptions::TRAJECTORY &&
      (!options.distance().empty() || options.has_cluster_angstrom())) {
    return Refusal("--distance and --cluster apply only to a trajectory");
  }
  if (method != PathOptions::TRAJECTORY && options.has_lambda_per_angstrom2() &&
      options.ensemble().empty()) {
    return Refusal("--lambda needs --ensemble");
  }
  if (method == PathOptions::MORPH && structures > kMostStates) {
    return Refusal("a morph passes through at most ", kMostStates, " structures");
  }
  if (method == PathOptions::GIVEN && !options.nodes().empty()) {
    return Refusal("--nodes does not apply to --method given");
  }
  return method;
}

absl::StatusOr<Conformations> ReadFiles(
    const google::protobuf::RepeatedPtrField<std::string>& names, const PathOptions& options,
    const Inputs& inputs) {
  return Conformations::Read(inputs, io::PathOrder({names.begin(), names.end()}),
                             {.topology = options.topology(),
                              .atoms = options.atoms(),
                              .assembly = options.assembly(),
                              .stride = options.stride()});
}

Vector3 VectorAt(const google::protobuf::RepeatedField<double>& numbers, int index) {
  Position position{};
  std::copy_n(numbers.begin() + 3 * index, 3, position.begin());
  return VectorOf(position);
}

class Builder {
 public:
  Builder(const PathOptions& options, const Conformations& given)
      : options_(options),
        given_(given),
        first_(ShapeOf(given.atoms())),
        trace_(Trace(given.atoms())),
        fitted_(trace_),
        path_{.atoms = given.atoms()} {}

  absl::StatusOr<Path> Build(const Inputs& inputs) && {
    THAW_ASSIGN_OR_RETURN(const PathOptions::Method method, MethodFor(options_, given_.count()));
    path_.method = absl::AsciiStrToLower(PathOptions::Method_Name(method));
    THAW_RETURN_IF_ERROR(ChooseSizes(method));
    if (options_.has_fit_atoms() || options_.has_belt()) {
      THAW_ASSIGN_OR_RETURN(fitted_, options_.has_fit_atoms()
                                         ? Select("--fit-atoms", options_.fit_atoms(), path_.atoms)
                                         : Select("--belt", options_.belt(), path_.atoms));
      if (fitted_.size() < 3) return Refusal("under three atoms cannot be superposed");
    }
    THAW_RETURN_IF_ERROR(method == PathOptions::HINGE        ? TurnHinges()
                         : method == PathOptions::TRAJECTORY ? ChooseFrames()
                                                             : TakeAll());
    if (std::ranges::all_of(path_.nodes, [&](const Shape& node) {
          return Rmsd(path_.nodes[0], node) < kLeastChangeAngstrom;
        })) {
      return Refusal("the structures do not differ in the atoms that they share");
    }
    if (method == PathOptions::MORPH) {
      path_.nodes = Morph(path_.atoms, path_.nodes, path_.sizes[0]);
      path_.sources.clear();
    }
    for (Shape& node : path_.nodes) Superpose(first_, fitted_, node);

    bool reads_topology = given_.has_trajectory();
    if (!options_.ensemble().empty()) {
      THAW_ASSIGN_OR_RETURN(const auto ensemble, ReadFiles(options_.ensemble(), options_, inputs));
      reads_topology |= ensemble.has_trajectory();
      THAW_RETURN_IF_ERROR(Place(ensemble));
    } else if (method == PathOptions::TRAJECTORY) {
      THAW_RETURN_IF_ERROR(Place(given_));
    }
    if (options_.has_topology() && !reads_topology) {
      return Refusal("no file is a trajectory, so --topology does not apply");
    }
    if (options_.has_belt()) THAW_RETURN_IF_ERROR(AddBelt());
    return std::move(path_);
  }

 private:
  absl::Status ChooseSizes(PathOptions::Method method) {
    path_.sizes.assign(options_.nodes().begin(), options_.nodes().end());
    if (path_.sizes.empty()) {
      path_.sizes = {method == PathOptions::GIVEN ? given_.count() : kUsualNodes};
    }
    path_.sizes.resize(std::max(options_.moving_size(), 1), path_.sizes[0]);
    const int count = std::reduce(path_.sizes.begin(), path_.sizes.end(), 1, std::multiplies());
    if (count > kMostNodes) return Refusal(count, " nodes are over the limit of ", kMostNodes);
    if (1.0 * count * first_.size() > kMostAtoms) {
      return Refusal(count, " nodes of ", first_.size(),
                     " atoms are too large; take fewer, or keep fewer atoms with --atoms");
    }
    path_.nodes.resize(count);
    return absl::OkStatus();
  }

  absl::StatusOr<Shape> Superposed(int index) const {
    THAW_ASSIGN_OR_RETURN(Shape shape, given_.Load(index));
    Superpose(first_, fitted_, shape);
    return shape;
  }

  absl::Status Take(std::span<const int> indices) {
    path_.nodes.clear();
    for (const int index : indices) {
      THAW_ASSIGN_OR_RETURN(path_.nodes.emplace_back(), Superposed(index));
      path_.sources.push_back(given_.NameOf(index));
    }
    return absl::OkStatus();
  }

  absl::Status TakeAll() {
    std::vector<int> all(given_.count());
    std::iota(all.begin(), all.end(), 0);
    return Take(all);
  }

  absl::Status TurnHinges() {
    for (int i = 0; i < options_.moving_size(); ++i) {
      THAW_ASSIGN_OR_RETURN(
          path_.hinges.emplace_back(),
          Hinge::Find(path_.atoms, options_.moving(i), options_.pivot(i),
                      options_.axis().empty() ? std::nullopt
                                              : std::optional(VectorAt(options_.axis(), i))));
    }
    for (size_t node = 0; node < path_.nodes.size(); ++node) {
      std::vector<double> angles(path_.hinges.size());
      for (int i = angles.size() - 1, rest = node; i >= 0; rest /= path_.sizes[i--]) {
        angles[i] =
            options_.angle_degrees(i) * (rest % path_.sizes[i]) / (path_.sizes[i] - 1) + 0.0;
      }
      path_.nodes[node] = Turned(first_, path_.hinges, angles);
      path_.sources.push_back(
          absl::StrCat("turned by ", absl::StrJoin(angles, " and "), " degrees"));
    }
    return absl::OkStatus();
  }

  absl::Status ChooseFrames() {
    const int count = given_.count();
    if (1.0 * count * trace_.size() > kMostTraced ||
        (options_.has_cluster_angstrom() && count > kMostClusteredFrames)) {
      return Refusal(count, " frames are too many; take fewer with --stride");
    }
    std::vector<std::vector<int>> ends;
    for (const std::string& selection : options_.distance()) {
      THAW_ASSIGN_OR_RETURN(ends.emplace_back(), Select("--distance", selection, path_.atoms));
    }
    std::vector<Shape> traces(count);
    std::vector<double> way(count);
    THAW_RETURN_IF_ERROR(ParallelFor(count, [&](int i) -> absl::Status {
      THAW_ASSIGN_OR_RETURN(const Shape shape, Superposed(i));
      traces[i] = Part(shape, trace_);
      if (!ends.empty())
        way[i] = Length(Centre(Part(shape, ends[0])) - Centre(Part(shape, ends[1])));
      return absl::OkStatus();
    }));
    if (ends.empty()) way = WayByRmsd(traces);
    if (const auto [least, most] = std::ranges::minmax(way); most - least < kLeastChangeAngstrom) {
      return Refusal(ends.empty() ? "the shape" : "--distance", " is the same in every frame");
    }

    std::vector<int> candidates(count);
    std::iota(candidates.begin(), candidates.end(), 0);
    const bool clusters = options_.has_cluster_angstrom();
    if (clusters) candidates = ClusterCentres(traces, options_.cluster_angstrom());
    if (std::ssize(candidates) < path_.sizes[0]) {
      return Refusal(candidates.size(), clusters ? " clusters" : " structures", " cannot give ",
                     path_.sizes[0], " nodes; lower --nodes, or ",
                     clusters ? "--cluster" : "pass through them with --method morph");
    }
    return Take(ChooseNodes(traces, way, std::move(candidates), path_.sizes[0]));
  }

  absl::Status Place(const Conformations& ensemble) {
    THAW_ASSIGN_OR_RETURN(const std::vector<int> matches,
                          MatchAtoms(path_.atoms, ensemble.atoms(), ensemble.NameOf(0)));
    std::vector<int> ours, theirs;
    for (const int atom : trace_) {
      if (matches[atom] < 0) continue;
      ours.push_back(atom);
      theirs.push_back(matches[atom]);
    }
    if (ours.size() < 3) {
      return io::BadInput(ensemble.NameOf(0), "shares under three residues with the nodes");
    }
    std::vector<Shape> nodes(path_.nodes.size());
    double step2 = 1e-12;
    for (size_t m = 0; m < nodes.size(); ++m) {
      nodes[m] = Part(path_.nodes[m], ours);
      if (m > 0) step2 += std::pow(Rmsd(nodes[m - 1], nodes[m]), 2) / (nodes.size() - 1);
    }
    Placements& placed = path_.reference.emplace();
    placed.lambda_per_angstrom2 = options_.has_lambda_per_angstrom2()
                                      ? options_.lambda_per_angstrom2()
                                      : std::max(kUsualLambda, kLambdaStep2 / step2);
    placed.names.resize(ensemble.count());
    placed.places.resize(ensemble.count());
    return ParallelFor(ensemble.count(), [&](int i) -> absl::Status {
      THAW_ASSIGN_OR_RETURN(const Shape shape, ensemble.Load(i));
      placed.names[i] = ensemble.NameOf(i);
      placed.places[i] = PlaceOnPath(Part(shape, theirs), nodes, placed.lambda_per_angstrom2);
      return absl::OkStatus();
    });
  }

  absl::Status AddBelt() {
    BeltDesign design{.thickness_angstrom = options_.belt_thickness_angstrom(),
                      .density = options_.belt_density()};
    THAW_ASSIGN_OR_RETURN(design.atoms, Select("--belt", options_.belt(), path_.atoms));
    if (options_.has_belt_radius_angstrom())
      design.radius_angstrom = options_.belt_radius_angstrom();
    if (!options_.belt_normal().empty()) design.normal = VectorAt(options_.belt_normal(), 0);
    THAW_ASSIGN_OR_RETURN(path_.belt, Belt::Build(path_.atoms, path_.nodes, design));
    path_.beads_by_residue = options_.representation() == PathOptions::RESIDUES;
    return absl::OkStatus();
  }

  const PathOptions& options_;
  const Conformations& given_;
  const Shape first_;
  const std::vector<int> trace_;
  std::vector<int> fitted_;
  Path path_;
};

absl::Status Intake(const PathOptions& options, TaskContext& context) {
  THAW_RETURN_IF_ERROR(CheckOptions(options));
  context.Fork({}, Task("path.build", options));
  return absl::OkStatus();
}

absl::Status BuildPath(const PathOptions& options, TaskContext& context) {
  THAW_ASSIGN_OR_RETURN(const Conformations given,
                        ReadFiles(options.models(), options, context.inputs()));
  for (const std::string& note : given.notes()) context.Warn(note);
  THAW_ASSIGN_OR_RETURN(const Path path, Builder(options, given).Build(context.inputs()));
  return WriteResults(path, context);
}

}  // namespace

void RegisterPath(Registry& registry) {
  registry.Add({.name = "path", .stage = "Reading inputs", .intake = true}, Intake);
  registry.Add({.name = "path.build", .stage = "Building the path"}, BuildPath);
}

}  // namespace thaw::path
