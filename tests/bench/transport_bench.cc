// thaw's side of transport_peers.py, which writes the inputs and reads the results.
//
//   transport_bench sinkhorn SOURCE.npy TARGET.npy EPSILON PLAN.npy
//   transport_bench sliced FIRST.npy SECOND.npy DIRECTIONS.npy
//
// A cloud has a row of x, y, z and weight for each point. It prints the least CPU seconds of
// several runs, and then the sliced distance.

#include <cmath>
#include <ctime>
#include <fstream>
#include <iostream>

#include "worker/compute/sinkhorn.h"
#include "worker/compute/sliced_wasserstein.h"
#include "worker/io/npy.h"

namespace thaw {
namespace {

PointSet ReadCloud(const char* path) {
  const io::NpyArray array = io::ReadNpy(*io::OpenFile(path).value()).value();
  const size_t columns = array.shape[1];
  PointSet cloud(3, array.shape[0]);
  for (size_t i = 0; i < array.values.size(); ++i)
    cloud.axis(i % columns)[i / columns] = array.values[i];
  return cloud;
}

void PrintLeastSeconds(const auto& work) {
  double least = INFINITY;
  for (int run = 0; run < 10; ++run) {
    const std::clock_t start = std::clock();
    work();
    least = std::min(least, static_cast<double>(std::clock() - start) / CLOCKS_PER_SEC);
  }
  std::cout << least << "\n";
}

void Sinkhorn(const PointSet& source, const PointSet& target, float epsilon, const char* out) {
  PrintLeastSeconds([&] { Transport(target).Anneal(source, {epsilon}); });
  Transport transport(target);
  transport.Anneal(source, {epsilon});
  std::vector<double> plan;
  for (int i = 0; i < source.size(); ++i) {
    const AlignedVector<float> row = transport.Received(i, i + 1);
    plan.insert(plan.end(), row.begin(), row.end());
  }
  std::ofstream(out) << io::EncodeNpy(plan, {source.size(), target.size()});
}

void Sliced(const PointSet& first, const PointSet& second, const PointSet& lines) {
  std::vector<Vector3> directions(lines.size());
  for (int i = 0; i < lines.size(); ++i) directions[i] = lines.Position(i);
  double distance = 0;
  PrintLeastSeconds([&] {
    distance =
        SlicedDistance(SlicedQuantiles(first, directions), SlicedQuantiles(second, directions));
  });
  std::cout << distance << "\n";
}

}  // namespace
}  // namespace thaw

int main(int argc, char** argv) try {
  using thaw::ReadCloud;
  if (argc == 6) {
    thaw::Sinkhorn(ReadCloud(argv[2]), ReadCloud(argv[3]), std::stof(argv[4]), argv[5]);
  } else if (argc == 5) {
    thaw::Sliced(ReadCloud(argv[2]), ReadCloud(argv[3]), ReadCloud(argv[4]));
  } else {
    std::cerr << "Run this through transport_peers.py\n";
    return 2;
  }
  return 0;
} catch (const std::exception& error) {
  std::cerr << error.what() << "\n";
  return 1;
}
