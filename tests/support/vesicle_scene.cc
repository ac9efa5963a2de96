#include "tests/support/vesicle_scene.h"

#include <algorithm>
#include <cmath>
#include <numeric>
#include <random>

#include "absl/strings/str_split.h"
#include "worker/compute/plane_fft.h"
#include "worker/imaging/plane_tools.h"
#include "worker/io/mrc.h"

namespace thaw {
namespace {

// Adds value(dx, dy) to the pixels within `reach` of (x, y).
void AddAround(const SceneGrid& grid, double x, double y, double reach,
               const std::function<double(double, double)>& value, Plane& plane) {
  const AffineMap back = grid.view.Inverse();
  const int column = back.MapX(x / grid.pixel, y / grid.pixel);
  const int row = back.MapY(x / grid.pixel, y / grid.pixel);
  const int half = 1.15 * reach / grid.pixel + 2;
  for (int j = std::max(0, row - half); j < std::min(grid.height, row + half); ++j) {
    for (int i = std::max(0, column - half); i < std::min(grid.width, column + half); ++i) {
      plane.row(j)[i] +=
          value(grid.view.MapX(i, j) * grid.pixel - x, grid.view.MapY(i, j) * grid.pixel - y);
    }
  }
}

// At each ångström from the centre.
std::vector<float> ProjectedSphere(const SceneVesicle& vesicle) {
  const int reach = vesicle.radius + 60;
  std::vector<float> volts(reach + 1), projected(reach + 1);
  for (int r = 0; r < reach; ++r) {
    const double z = r - vesicle.radius, half = vesicle.thickness / 2;
    volts[r] = std::erf((half - z) / 7) + std::erf((half + z) / 7) - 0.8 * std::exp(-z * z / 80);
  }
  for (int r = 0; r < reach; ++r) {
    for (int depth = 1; depth < reach; depth += 2) {
      projected[r] += 4 * LookUp(volts.data(), volts.size(), std::sqrt(r * r + depth * depth));
    }
  }
  return projected;
}

}  // namespace

Plane ProjectVesicles(const SceneGrid& grid, const std::vector<SceneVesicle>& vesicles) {
  Plane plane(grid.width, grid.height);
  for (const SceneVesicle& vesicle : vesicles) {
    const std::vector<float> sphere = ProjectedSphere(vesicle);
    const auto value = [&](double dx, double dy) {
      const double bulge =
          vesicle.radius * vesicle.ellipticity * std::cos(2 * (std::atan2(dy, dx) - vesicle.angle));
      return LookUp(sphere.data(), sphere.size(), std::max(0.0, std::hypot(dx, dy) - bulge));
    };
    AddAround(grid, vesicle.x, vesicle.y, vesicle.radius * (1 + vesicle.ellipticity) + 50, value,
              plane);
  }
  return plane;
}

Plane ProjectLumps(const SceneGrid& grid, const std::vector<SceneLump>& lumps) {
  Plane plane(grid.width, grid.height);
  for (const SceneLump& lump : lumps) {
    const auto value = [&](double dx, double dy) {
      return 2 * lump.volts *
             std::sqrt(std::max(0.0, lump.radius * lump.radius - dx * dx - dy * dy));
    };
    AddAround(grid, lump.x, lump.y, lump.radius, value, plane);
  }
  return plane;
}

Plane Filtered(const Plane& plane, double pixel, const std::function<float(float, float)>& gain) {
  Plane padded = Resized(plane, SmoothFftSize(plane.width + 48), SmoothFftSize(plane.height + 48));
  const PlaneFft fft(padded.width, padded.height);
  auto spectrum = fft.Forward(padded);
  const int pitch = padded.width / 2 + 1;
  for (int y = 0; y < padded.height; ++y) {
    for (int x = 0; x < pitch; ++x) {
      spectrum[y * pitch + x] *= gain(x / (padded.width * pixel),
                                      SignedCycles(y, padded.height) / (padded.height * pixel)) /
                                 padded.values.size();
    }
  }
  fft.Inverse(spectrum, padded);
  return Resized(padded, plane.width, plane.height);
}

Plane Imaged(const Plane& potential, double pixel, const Ctf& ctf) {
  const CtfFunction function(ctf);
  return Filtered(potential, pixel, [&](float kx, float ky) { return -function(kx, ky); });
}

Plane WhiteNoise(int width, int height, uint32_t seed) {
  std::mt19937 generator(seed);
  std::normal_distribution<float> normal;
  Plane plane(width, height);
  for (float& value : plane.values) value = normal(generator);
  return plane;
}

Plane Sum(const Plane& first, const Plane& second, float factor) {
  Plane sum = first;
  AddTo(second, factor, sum);
  return sum;
}

double Dot(const Plane& first, const Plane& second) {
  return std::inner_product(first.values.begin(), first.values.end(), second.values.begin(), 0.0);
}

std::string MrcOf(const std::vector<Plane>& frames, double pixel) {
  std::vector<float> values;
  for (const Plane& frame : frames)
    values.insert(values.end(), frame.values.begin(), frame.values.end());
  return io::EncodeMrcImage(values, frames[0].width, frames[0].height, pixel);
}

Plane PlaneOf(const std::string& mrc) {
  const io::FileHandle file = io::FileFromString("image.mrc", mrc);
  const io::MrcHeader header = io::ReadMrcHeader(*file).value();
  Plane plane(header.columns, header.rows);
  return io::ReadMrcSections(*file, header, 0, plane.values).ok() ? plane : Plane();
}

std::string MicrographStar(double pixel, const std::vector<std::string>& rows) {
  std::string star = absl::StrCat(
      "data_optics\nloop_\n_rlnOpticsGroup\n_rlnVoltage\n_rlnSphericalAberration\n"
      "_rlnAmplitudeContrast\n_rlnMicrographPixelSize\n1 300 2.7 0.1 ",
      pixel,
      "\ndata_micrographs\nloop_\n_rlnMicrographName\n_rlnDefocusU\n_rlnDefocusV\n"
      "_rlnDefocusAngle\n_rlnOpticsGroup\n_rlnCtfMaxResolution\n");
  for (const std::string& row : rows)
    absl::StrAppend(&star, row, row.substr(row.find(' ')), " 0 1 4.25\n");
  return star;
}

std::vector<std::vector<std::string>> CsvRows(const std::string& csv) {
  std::vector<std::vector<std::string>> rows;
  for (const absl::string_view line : absl::StrSplit(csv, '\n', absl::SkipEmpty())) {
    rows.push_back(absl::StrSplit(line, ','));
  }
  rows.erase(rows.begin());
  return rows;
}

}  // namespace thaw
