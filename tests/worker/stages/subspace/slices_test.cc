// The operations beneath reconstruction and the subspace, against direct sums.

#include <gtest/gtest.h>
#include <omp.h>

#include <numeric>

#include "tests/support/devices.h"
#include "tests/support/emulated_cuda/memory_limit.h"
#include "tests/worker/stages/subspace/blob_particles.h"
#include "worker/compute/back_projector.h"
#include "worker/compute/basis_slicer.h"
#include "worker/compute/volume_fft.h"

namespace thaw {
namespace {

std::vector<float> RandomFloats(size_t count, int seed) {
  std::mt19937 random(seed);
  std::vector<float> values(count);
  for (float& value : values) value = std::normal_distribution<float>()(random);
  return values;
}

TEST(VolumeFftTest, AgreesWithDirectSumsAndUndoesItself) {
  for (const int size : {9, 10}) {
    const VolumeFft fft(size, size / 2);
    const std::vector<float> map = RandomFloats(size * size * size, size);
    const VolumeSpectrum spectrum = fft.Forward(map);
    for (const auto [x, y, z] : {std::array{0, 0, 0}, {-4, 3, 0}, {2, -1, 4}}) {
      std::complex<double> sum = 0;
      for (int i = 0; i < std::ssize(map); ++i) {
        const int turns = x * (i % size - size / 2) + y * (i / size % size - size / 2) +
                          z * (i / size / size - size / 2);
        sum += std::polar(1.0, -2 * kPi * turns / size) * (double{map[i]} / map.size());
      }
      EXPECT_LT(std::abs(sum - std::complex<double>(spectrum[fft.grid().Index(x, y, z)])), 1e-6);
    }
    const VolumeSpectrum again = fft.Forward(fft.Inverse(spectrum));
    for (size_t i = 0; i < again.size(); ++i) ASSERT_LT(std::abs(again[i] - spectrum[i]), 1e-6);
  }
}

TEST(VolumeFftTest, InterpolatedSlicesAreTheMoleculesTransform) {
  constexpr int kSize = 25;
  constexpr double kVoxel = 3;
  const Blobby molecule = Blobby::WithArm(20);
  const VolumeFft fft = VolumeFft::ForSlices(kSize, 2 * kSize, 8);
  const VolumeSpectrum spectrum = fft.Forward(molecule.Map(kSize, kVoxel).values);
  const Rotation a = RotationOf({20, 70, -130});
  for (const auto [x, y] : {std::array{1, 0}, {3, -2}, {-5, 4}}) {
    const Stencil stencil(fft.grid(), a, x, y);
    std::complex<double> value = 0;
    for (int corner = 0; corner < 8; ++corner) {
      value += spectrum[stencil.Voxel(fft.grid(), corner)] * stencil.Weight(corner);
    }
    if (stencil.sign < 0) value = std::conj(value);
    const float kx = x / (kSize * kVoxel), ky = y / (kSize * kVoxel);
    const std::complex<double> expected = molecule.Transform(
        {a.x.x * kx + a.y.x * ky, a.x.y * kx + a.y.y * ky, a.x.z * kx + a.y.z * ky});
    EXPECT_LT(std::abs(value * std::pow(kSize * kVoxel, 3) - expected), 0.06) << "of 9 at zero";
  }
}

class SlicesTest : public testing::TestWithParam<NamedDevice> {
 protected:
  SlicesTest() {
    const std::vector<float> values = RandomFloats(3 * images_.size(), 1);
    for (size_t i = 0; i < images_.size(); ++i) {
      if (static_cast<int>(i % frequencies_.size()) >= frequencies_.count) continue;
      images_[i] = {values[3 * i], values[3 * i + 1], values[3 * i + 2]};
    }
  }

  Stencil StencilOf(int image, int i) const {
    return {grid_, rotations_[image], frequencies_.x[i], frequencies_.y[i]};
  }

  const SliceFrequencies frequencies_{13, 6.5, true};
  const SliceGrid grid_ = SliceGrid::Covering(6.5, 1.5);
  const std::vector<Rotation> rotations_ = {RotationOf({10, 50, 200}), RotationOf({-80, 91, 3}),
                                            RotationOf({170, 160, -45})};
  std::vector<SliceSample> images_ = std::vector<SliceSample>(3 * frequencies_.size());
};

TEST_P(SlicesTest, BackProjectionAgreesWithDirectSumsOnAnyNumberOfThreads) {
  const std::vector<Insertion> insertions = {
      {0, 1, 2, rotations_[0]}, {1, 1, 0.5, rotations_[1]}, {2, 0, 1, rotations_[2]}};
  GridSums expected(grid_.voxels());
  for (int image = 0; image < 2; ++image) {
    for (int i = 0; i < frequencies_.count; ++i) {
      const SliceSample& sample = images_[image * frequencies_.size() + i];
      const Stencil stencil = StencilOf(image, i);
      for (int corner = 0; corner < 8; ++corner) {
        const float weight = insertions[image].weight * stencil.Weight(corner) * sample.transfer;
        VoxelSum& sum = expected[stencil.Voxel(grid_, corner)];
        sum = {sum.real + weight * sample.real,
               sum.imaginary + weight * stencil.sign * sample.imaginary,
               sum.weight + weight * sample.transfer};
      }
    }
  }
  const int usual = omp_get_max_threads();
  std::vector<GridSums> found;
  for (const int threads : {1, 3}) {
    omp_set_num_threads(threads);
    const auto projector =
        GetParam().device->Get<BackProjection>().Start(frequencies_, grid_, 2).value();
    EXPECT_TRUE(projector->Add(images_, insertions).ok());
    found.push_back(projector->Take(1).value());
  }
  omp_set_num_threads(usual);
  for (size_t i = 0; i < expected.size(); ++i) {
    ASSERT_NEAR(found[0][i].real, expected[i].real, 1e-4);
    ASSERT_NEAR(found[0][i].imaginary, expected[i].imaginary, 1e-4);
    ASSERT_NEAR(found[0][i].weight, expected[i].weight, 1e-4);
    if (GetParam().name == "cpu") {
      ASSERT_EQ(found[0][i].real, found[1][i].real);
    }
  }
}

// The gradient is the adjoint of slicing, and the misfit follows from the products.
TEST_P(SlicesTest, ResidualsAgreeWithTheProducts) {
  for (const int k : {8, 16}) {
    BasisGrid basis(grid_, k);
    std::ranges::copy(RandomFloats(basis.values.size(), 2), basis.values.begin());
    const std::vector<float> whitening = RandomFloats(frequencies_.size(), 3);
    // With transfers of ±1, the misfit's weights are all alike.
    double power = 0;
    for (size_t i = 0; i < images_.size(); ++i) {
      SliceSample& sample = images_[i];
      if (sample.transfer != 0) sample.transfer = std::copysign(1.0F, sample.transfer);
      power +=
          std::pow(whitening[i % whitening.size()] * std::hypot(sample.real, sample.imaginary), 2);
    }
    const auto slicer =
        GetParam().device->Get<BasisSlicing>().Start(frequencies_, whitening, basis).value();
    const int record = basis.record_size();
    std::vector<float> products(3 * record);
    ASSERT_TRUE(slicer->Correlate(images_, rotations_, products).ok());
    const std::vector<float> moments = RandomFloats(products.size(), 4);
    const auto respond = [&](int first, std::span<const float>, std::span<float> wanted) {
      std::copy_n(&moments[first * record], wanted.size(), wanted.begin());
    };
    ASSERT_TRUE(slicer->AddResiduals(images_, rotations_, respond).ok());
    const Residuals residuals = slicer->TakeResiduals().value();

    double linear = 0;     // Σ yᵀQ·v
    double quadratic = 0;  // Σ trace(QᵀQ·T)
    for (size_t i = 0; i < products.size(); ++i) {
      (static_cast<int>(i % record) < k * k ? quadratic : linear) += products[i] * moments[i];
    }
    EXPECT_NEAR(std::inner_product(basis.values.begin(), basis.values.end(),
                                   residuals.gradient.values.begin(), 0.0),
                linear - quadratic, 0.02);
    EXPECT_NEAR(std::accumulate(residuals.misfit.begin(), residuals.misfit.end(), 0.0),
                power - 2 * linear + quadratic, 0.02);
    EXPECT_EQ(residuals.weight[5], 3);

    double first_product = 0;
    for (int i = 0; i < frequencies_.count; ++i) {
      const Stencil stencil = StencilOf(0, i);
      for (int corner = 0; corner < 8; ++corner) {
        const float* voxel = &basis.values[stencil.Voxel(grid_, corner) * 2 * k];
        first_product +=
            whitening[i] * whitening[i] * images_[i].transfer * stencil.Weight(corner) *
            (voxel[0] * images_[i].real + stencil.sign * voxel[k] * images_[i].imaginary);
      }
    }
    EXPECT_NEAR(products[k * k], first_product, 1e-3);
  }
}

TEST(SlicesOnASmallGpu, GoInSmallerRounds) {
  constexpr int kImages = 60;
  const SliceFrequencies frequencies(13, 6.5, true);
  const SliceGrid grid = SliceGrid::Covering(6.5, 1);
  const std::vector<float> values = RandomFloats(kImages * frequencies.size(), 1);
  std::vector<SliceSample> images(values.size());
  for (size_t i = 0; i < values.size(); ++i) images[i] = {values[i], 0, 1};
  std::vector<Rotation> rotations(kImages);
  std::vector<Insertion> insertions(kImages);
  for (int i = 0; i < kImages; ++i) {
    rotations[i] = RotationOf({7.0 * i, 3.0 * i});
    insertions[i] = {i, 0, 1, rotations[i]};
  }
  BasisGrid basis(grid, 8);
  std::ranges::copy(RandomFloats(basis.values.size(), 2), basis.values.begin());
  // The grid, and a quarter of the images.
  const auto room = [&](size_t grid_bytes) { return grid_bytes + values.size() * 4 + 2000; };
  const auto run = [&](const Device& device) {
    std::vector<float> found(kImages * basis.record_size());
    {
      const emulation::MemoryLimit limit(room(basis.values.size() * sizeof(float)));
      const std::vector<float> ones(frequencies.size(), 1);
      const auto slicer = device.Get<BasisSlicing>().Start(frequencies, ones, basis).value();
      EXPECT_EQ(slicer->Correlate(images, rotations, found), absl::OkStatus());
    }
    const emulation::MemoryLimit limit(room(grid.voxels() * sizeof(VoxelSum)));
    const auto projector = device.Get<BackProjection>().Start(frequencies, grid, 1).value();
    EXPECT_EQ(projector->Add(images, insertions), absl::OkStatus());
    const GridSums sums = projector->Take(0).value();
    found.reserve(found.size() + sums.size());
    for (const VoxelSum& sum : sums) found.push_back(sum.real);
    return found;
  };
  const std::vector<float> expected = run(CpuDevice()), found = run(EmulatedGpu());
  for (size_t i = 0; i < found.size(); ++i) ASSERT_NEAR(found[i], expected[i], 0.01) << i;
}

INSTANTIATE_TEST_SUITE_P(Devices, SlicesTest, testing::ValuesIn(AllDevices()),
                         testing::PrintToStringParamName());

}  // namespace
}  // namespace thaw
