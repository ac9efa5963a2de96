// Times flow, HOG and belief propagation at the size of the paper's RyR data: 1,117 directions over
// a hemisphere, with five movies each of 50 frames and 336 pixels, and nine anchors.
//
//   propagation_bench [DIRECTIONS [PIXELS]]

#include <algorithm>
#include <cstdio>
#include <ctime>
#include <string>

#include "tests/worker/stages/manifold/made_up_movies.h"
#include "worker/compute/stopwatch.h"

int main(int count, char** arguments) {
  using namespace thaw;
  using namespace thaw::manifold;
  const MadeUpMovies scene{.directions = count > 1 ? std::stoi(arguments[1]) : 1117,
                           .movies = 5,
                           .size = count > 2 ? std::stoi(arguments[2]) : 336,
                           .frames = 50,
                           .cap_degrees = 90};
  double wall[3] = {}, cpu[3] = {};
  const auto timed = [&](int step, const auto& work) {
    const Stopwatch stopwatch;
    const std::clock_t start = std::clock();
    work();
    wall[step] += stopwatch.Seconds();
    cpu[step] += static_cast<double>(std::clock() - start) / CLOCKS_PER_SEC;
  };

  // Making the movies is not timed, so a few directions' are made at once.
  constexpr int kAtOnce = 4;
  std::vector<Portrait> portraits(scene.directions,
                                  {.size = scene.size, .movies = std::vector<Movie>(scene.movies)});
  for (int first = 0; first < scene.directions; first += kAtOnce) {
    const int movies = scene.movies * std::min(kAtOnce, scene.directions - first);
    std::vector<std::vector<float>> frames(movies);
#pragma omp parallel for
    for (int i = 0; i < movies; ++i)
      frames[i] = scene.Frames(first + i / scene.movies, i % scene.movies);
    timed(0, [&] {
#pragma omp parallel for
      for (int i = 0; i < movies; ++i) {
        portraits[first + i / scene.movies].movies[i % scene.movies].flow =
            FlowOf(Manifolds::OnCpu(), scene.size, BlockMeans(scene.size, frames[i])).value();
      }
    });
  }
  for (int d = 0; d < scene.directions; ++d) portraits[d].frame = scene.Frame(d);
  Graph graph;
  timed(1, [&] { graph = Connect(portraits, std::vector{Rotation()}, scene.WidthRadians(), 1); });

  std::vector<Advice> anchors(9);
  for (int i = 0; i < 9; ++i) anchors[i] = scene.Anchor(i * scene.directions / 9);
  for (const bool max_product : {false, true}) {
    Labelling found;
    timed(2, [&] { found = Propagation(portraits, graph, anchors, {max_product, 0.2}).Run(1)[0]; });
    int right = 0;
    for (int d = 0; d < scene.directions; ++d) right += found.labels[d].state == scene.TrueState(d);
    std::printf("%s: %d of %d right after %d sweeps over %zu edges\n",
                max_product ? "max-product" : "sum-product", right, scene.directions, found.sweeps,
                graph.edges.size());
  }
  const char* steps[] = {"flow", "HOG", "both propagations"};
  for (int i = 0; i < 3; ++i) std::printf("%s: %.2f s, %.2f CPU s\n", steps[i], wall[i], cpu[i]);
}
