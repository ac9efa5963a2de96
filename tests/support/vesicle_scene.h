#pragma once

// Micrographs of vesicles, made without the product's shells: densities are summed along z in real
// space, and the CTF is applied in two dimensions. Lengths are in ångströms.

#include <cstdint>
#include <functional>
#include <string>
#include <vector>

#include "worker/compute/planes.h"
#include "worker/physics/ctf.h"

namespace thaw {

struct SceneVesicle {
  double x = 0, y = 0, radius = 0;
  double ellipticity = 0, angle = 0;  // R(α) = radius · (1 + ellipticity · cos 2(α − angle)).
  double thickness = 48;
};

struct SceneLump {
  double x = 0, y = 0, radius = 0, volts = 0;  // A solid sphere.
};

struct SceneGrid {
  int width = 0, height = 0;
  double pixel = 0;
  AffineMap view;  // From a pixel of this grid to one of the specimen's.
};

// Projected potentials, in V·Å.
Plane ProjectVesicles(const SceneGrid& grid, const std::vector<SceneVesicle>& vesicles);
Plane ProjectLumps(const SceneGrid& grid, const std::vector<SceneLump>& lumps);

// With gain(kx, ky), in 1/Å, and zeros around the plane.
Plane Filtered(const Plane& plane, double pixel, const std::function<float(float, float)>& gain);

// As the microscope shows it: matter is dark.
Plane Imaged(const Plane& potential, double pixel, const Ctf& ctf);

Plane WhiteNoise(int width, int height, uint32_t seed);
Plane Sum(const Plane& first, const Plane& second, float factor = 1);
double Dot(const Plane& first, const Plane& second);

std::string MrcOf(const std::vector<Plane>& frames, double pixel);
Plane PlaneOf(const std::string& mrc);

// Rows are "NAME DEFOCUS", at 300 kV.
std::string MicrographStar(double pixel, const std::vector<std::string>& rows);

// The cells under the header.
std::vector<std::vector<std::string>> CsvRows(const std::string& csv);

}  // namespace thaw
