#include "tests/worker/stages/subspace/blob_particles.h"

#include "absl/strings/str_format.h"
#include "worker/compute/fft.h"
#include "worker/io/mrc.h"
#include "worker/physics/ctf.h"
#include "worker/stages/reconstruct/reconstruct.h"
#include "worker/stages/subspace/subspace.h"

namespace thaw {

LocalJobSettings BlobParticles::Files(const std::function<Blobby(int)>& molecule) const {
  std::mt19937 random(7);
  std::uniform_real_distribution<double> uniform(-1, 1);
  std::normal_distribution<double> normal;
  const ImageFft fft(box);
  const int last = (box - 1) / 2;
  const double cap = (1 - std::cos(Radians(greatest_tilt_degrees))) / 2;
  std::vector<float> images;
  std::string rows;
  for (int i = 0; i < count; ++i) {
    const Pose pose{180 * uniform(random), Degrees(std::acos(1 - cap * (1 - uniform(random)))),
                    180 * uniform(random), 3 * uniform(random), 3 * uniform(random)};
    const double defocus = 7000 + 3000 * uniform(random);
    const CtfFunction ctf({defocus + 500, defocus, 30, 300, 2.7, 0.3});
    absl::StrAppendFormat(&rows, "%d@particles.mrcs 1 %f %f 30 %f %f %f %f %f\n", i + 1,
                          defocus + 500, defocus, pose.rot_degrees, pose.tilt_degrees,
                          pose.psi_degrees, pose.origin_x_angstrom, pose.origin_y_angstrom);
    const Blobby blobs = molecule(i);
    const Rotation a = RotationOf(pose);
    HalfSpectrum spectrum(box);
    for (int y = -last; y <= last; ++y) {
      for (int x = 0; x <= last; ++x) {
        const float kx = x / (box * kPixelAngstrom);
        const float ky = y / (box * kPixelAngstrom);
        const double shift = kx * pose.origin_x_angstrom + ky * pose.origin_y_angstrom;
        spectrum(x, y) = blobs.Transform({a.x.x * kx + a.y.x * ky, a.x.y * kx + a.y.y * ky,
                                          a.x.z * kx + a.y.z * ky}) *
                         std::polar(1.0, 2 * kPi * shift) * double{ctf(kx, ky)};
      }
    }
    const double contrast = contrasts.empty() ? 1 : contrasts[i];
    for (const float value : fft.Inverse(spectrum)) {
      const double added = noise * normal(random);
      // The noise follows the sign, so that dark particles are the bright ones negated.
      images.push_back(contrast * value / (box * box) + (contrast > 0   ? added
                                                         : contrast < 0 ? -added
                                                                        : 0));
    }
  }
  std::string star = absl::StrFormat(
      "data_optics\nloop_\n_rlnOpticsGroup\n_rlnVoltage\n_rlnSphericalAberration\n"
      "_rlnAmplitudeContrast\n_rlnImagePixelSize\n1 300 2.7 0.3 %g\n"
      "data_particles\nloop_\n_rlnImageName\n_rlnOpticsGroup\n_rlnDefocusU\n_rlnDefocusV\n"
      "_rlnDefocusAngle\n_rlnAngleRot\n_rlnAngleTilt\n_rlnAnglePsi\n_rlnOriginXAngst\n"
      "_rlnOriginYAngst\n",
      kPixelAngstrom);
  for (int i = 0; i < repeats; ++i) star += rows;
  return {{{"particles.star", star},
           {"particles.mrcs", io::EncodeMrcStack(images, box, kPixelAngstrom)}}};
}

absl::StatusOr<LocalJobResult> RunMapJob(const std::string& kind,
                                         const google::protobuf::Message& options,
                                         const LocalJobSettings& settings) {
  Registry registry;
  reconstruct::RegisterReconstruct(registry);
  subspace::RegisterSubspace(registry);
  return RunLocalJob(registry, kind, options, settings);
}

Volume ResultMap(const LocalJobResult& result, const std::string& name) {
  return io::ReadMrcMap(io::FileFromString(name, result.files.at(name))).value();
}

io::NpyArray ResultArray(const LocalJobResult& result, const std::string& name) {
  return io::ReadNpy(*io::FileFromString(name, result.files.at(name))).value();
}

}  // namespace thaw
