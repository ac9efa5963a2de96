#include "worker/stages/path/frames.h"

#include <algorithm>
#include <cmath>

#include "worker/compute/gemm.h"

namespace thaw::path {
namespace {

constexpr int kFramesPerProduct = 256;
constexpr int kChoicesPerNode = 24;
// Missing a node's place by one step costs as much as this many squared steps of the path.
constexpr double kEvenness = 16;

// Row i says which frames lie within the cutoff of frame i.
std::vector<std::vector<bool>> Neighbours(std::span<const Shape> frames, double cutoff_angstrom) {
  const int64_t count = frames.size();
  const int64_t depth = 3 * frames[0].size();
  std::vector<float> rows(count * depth), columns(count * depth), powers(count);
  for (int64_t i = 0; i < count; ++i) {
    for (int64_t j = 0; j < depth; ++j) {
      const float offset = frames[i][j / 3][j % 3] - frames[0][j / 3][j % 3];
      rows[i * depth + j] = columns[j * count + i] = offset;
      powers[i] += offset * offset;
    }
  }
  const double limit = cutoff_angstrom * cutoff_angstrom * frames[0].size();
  std::vector<std::vector<bool>> near(count, std::vector<bool>(count));
#pragma omp parallel for schedule(dynamic)
  for (int64_t first = 0; first < count; first += kFramesPerProduct) {
    const int64_t some = std::min<int64_t>(kFramesPerProduct, count - first);
    std::vector<float> products(some * count);
    Multiply(some, count, depth, &rows[first * depth], columns.data(), products.data());
    for (int64_t i = first; i < first + some; ++i) {
      for (int64_t j = 0; j < count; ++j) {
        near[i][j] =
            i == j || powers[i] + powers[j] - 2 * products[(i - first) * count + j] < limit;
      }
    }
  }
  return near;
}

std::vector<double> SquaredDistancesTo(const Shape& one, std::span<const Shape> frames) {
  std::vector<double> squares(frames.size());
  std::ranges::transform(frames, squares.begin(),
                         [&](const Shape& frame) { return MeanSquareDistance(one, frame); });
  return squares;
}

}  // namespace

std::vector<int> ClusterCentres(std::span<const Shape> frames, double cutoff_angstrom) {
  const std::vector<std::vector<bool>> near = Neighbours(frames, cutoff_angstrom);
  std::vector<int> counts(frames.size());  // Of free neighbours; negative once a frame is taken.
  std::ranges::transform(near, counts.begin(),
                         [](const auto& row) { return std::count(row.begin(), row.end(), true); });
  std::vector<int> centres;
  for (;;) {
    const int centre = std::ranges::max_element(counts) - counts.begin();
    if (counts[centre] < 0) return centres;
    centres.push_back(centre);
    for (size_t member = 0; member < frames.size(); ++member) {
      if (!near[centre][member] || counts[member] < 0) continue;
      counts[member] = -1;
      for (size_t other = 0; other < frames.size(); ++other) counts[other] -= near[member][other];
    }
  }
}

std::vector<double> WayByRmsd(std::span<const Shape> frames) {
  const auto from_farthest = [&](const std::vector<double>& squares) {
    return SquaredDistancesTo(frames[std::ranges::max_element(squares) - squares.begin()], frames);
  };
  const std::vector<double> to_end = from_farthest(SquaredDistancesTo(frames[0], frames));
  std::vector<double> way = from_farthest(to_end);
  const double span = std::max(std::sqrt(std::ranges::max(to_end)), 1e-9);
  for (size_t i = 0; i < way.size(); ++i) way[i] = (way[i] - to_end[i]) / (2 * span) + span / 2;
  return way;
}

std::vector<int> ChooseNodes(std::span<const Shape> frames, std::span<const double> way,
                             std::vector<int> candidates, int nodes) {
  std::ranges::stable_sort(candidates, {}, [&](int frame) { return way[frame]; });
  const int count = candidates.size();
  const double start = way[candidates.front()];
  const double step = std::max((way[candidates.back()] - start) / (nodes - 1), 1e-9);
  const double even_step2 =
      MeanSquareDistance(frames[candidates.front()], frames[candidates.back()]) /
      std::pow(nodes - 1, 2);
  // The cheapest path that ends at a candidate, by dynamic programming.
  struct Choice {
    int rank;  // Among the candidates.
    double cost = HUGE_VAL;
    int previous = -1;
  };
  std::vector<std::vector<Choice>> choices(nodes);
  int middle = -1;
  for (int node = 0; node < nodes; ++node) {
    const double target = start + node * step;
    const int nearest =
        std::ranges::lower_bound(candidates, target, {}, [&](int frame) { return way[frame]; }) -
        candidates.begin();
    // These rise and leave room for the other nodes, so there is always a path.
    middle = std::clamp(nearest, middle + 1, count - nodes + node);
    for (int rank = std::max(0, middle - kChoicesPerNode / 2);
         rank < std::min(count, middle + kChoicesPerNode / 2); ++rank) {
      Choice& choice = choices[node].emplace_back(Choice{rank, node == 0 ? 0 : HUGE_VAL});
      for (int i = 0; node > 0 && i < std::ssize(choices[node - 1]); ++i) {
        const Choice& before = choices[node - 1][i];
        if (before.rank >= rank) break;
        const double cost = before.cost + MeanSquareDistance(frames[candidates[before.rank]],
                                                             frames[candidates[rank]]);
        if (cost < choice.cost) choice = {rank, cost, i};
      }
      choice.cost += kEvenness * even_step2 * std::pow((way[candidates[rank]] - target) / step, 2);
    }
  }
  std::vector<int> chosen(nodes);
  int index = std::ranges::min_element(choices.back(), {}, &Choice::cost) - choices.back().begin();
  for (int node = nodes - 1; node >= 0; --node) {
    chosen[node] = candidates[choices[node][index].rank];
    index = choices[node][index].previous;
  }
  return chosen;
}

PathPlace PlaceOnPath(const Shape& frame, std::span<const Shape> nodes,
                      double lambda_per_angstrom2) {
  std::vector<double> squares(nodes.size());
  std::ranges::transform(nodes, squares.begin(),
                         [&](const Shape& node) { return std::pow(Rmsd(node, frame), 2); });
  const double least = std::ranges::min(squares);
  double total = 0;
  double moment = 0;
  for (size_t m = 0; m < nodes.size(); ++m) {
    const double weight = std::exp(-lambda_per_angstrom2 * (squares[m] - least));
    total += weight;
    moment += m * weight;
  }
  return {moment / total / (nodes.size() - 1), least - std::log(total) / lambda_per_angstrom2};
}

}  // namespace thaw::path
