#pragma once

// Nodes chosen from a trajectory, and where its frames lie along a path. Frames are superposed
// traces.

#include <span>
#include <vector>

#include "worker/stages/path/shape.h"

namespace thaw::path {

inline constexpr int kMostClusteredFrames = 20'000;

// The centres of Daura's clusters, as in GROMACS: the frame with most neighbours within the cutoff
// takes them, and so on with the rest.
std::vector<int> ClusterCentres(std::span<const Shape> frames, double cutoff_angstrom);

// Each frame's way from one end of the set to the other, in Å of RMSD. The ends are two frames that
// are far apart, and the start is the one nearer to the first frame. It is (d₀² − d₁²) / 2D + D /
// 2, with d the RMSD to each end and D that between them: unlike d₀, that does not grow with the
// thermal motion across the path.
std::vector<double> WayByRmsd(std::span<const Shape> frames);

// `nodes` of the candidates, of which there are no fewer, at nearly even steps of `way`. Among
// those near each step it takes the ones that make the shortest path.
std::vector<int> ChooseNodes(std::span<const Shape> frames, std::span<const double> way,
                             std::vector<int> candidates, int nodes);

// Branduardi, Gervasio and Parrinello's variables (2007), with d_m the RMSD to node m of M.
struct PathPlace {
  double s;            // Σ m exp(−λ d_m²) / Σ exp(−λ d_m²) / (M − 1), from 0 to 1.
  double z_angstrom2;  // −log Σ exp(−λ d_m²) / λ.
};

PathPlace PlaceOnPath(const Shape& frame, std::span<const Shape> nodes,
                      double lambda_per_angstrom2);

}  // namespace thaw::path
