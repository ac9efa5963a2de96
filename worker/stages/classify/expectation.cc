#include "worker/stages/classify/expectation.h"

#include <algorithm>
#include <cmath>
#include <numeric>
#include <random>

#include "worker/compute/class_search.h"
#include "worker/compute/parallel.h"
#include "worker/compute/spectrum.h"
#include "worker/stages/classify/class_plane.h"

namespace thaw::classify {
namespace {

// The phase, at the band's edge, of a step in shift, and of a step in angle at the mask's edge.
constexpr double kShiftPhase = kPi / 2;
constexpr double kTurnPhase = 4;
// The reach of the shifts, in steps, around where a particle was last found, and for a new one.
constexpr double kNearSteps = 2.3, kFarthestSteps = 5.1;
// The share of particles whose place misleads, as when they are tied to the wrong vesicle.
constexpr double kStrayShare = 0.03;
constexpr int kSamplesPerLoad = 1 << 21;

// Some of an image's posterior, to be added to a class.
struct Term {
  int plane, turn, image, shift;
  float weight;
};

class Expecter {
 public:
  Expecter(const Plan& plan, const Model& model, const Shard& shard)
      : plan_(plan),
        model_(model),
        shard_(shard),
        sampler_({plan.layout.box_pixels, 1.0 * model.sum_band, /*with_zero=*/true},
                 plan.layout.pixel_angstrom, ImageSampler::Scale::kUnitNoise),
        frequencies_(sampler_.frequencies()),
        sum_plane_(plan.layout.box_pixels, plan.layout.box_pixels, model.sum_band) {
    for (int i = 1; i < frequencies_.count; ++i) {
      const double radius = std::hypot(frequencies_.x[i], frequencies_.y[i]);
      if (radius > model.search_band) continue;
      searched_.push_back(i);
      inverse_noise_.push_back(1 / InterpolateShells(model.noise, radius));
    }
    templates_.frequencies = searched_.size();
    const double edge_phase = 2 * kPi * model.search_band * plan.radius_boxes;
    templates_.half_turns = std::max(8.0, std::ceil(kPi * edge_phase / kTurnPhase));
    LayShifts();
    if (!is_dealing()) TurnClasses();
    result_.sums.planes.assign(2 * plan.classes, GridSums(sum_plane_.grid().plane()));
    result_.sums.members.resize(plan.classes);
    result_.assignments.resize(shard.batch.size());
  }

  absl::StatusOr<Expectation> Run(const TaskContext& context) && {
    std::unique_ptr<ClassSearcher> searcher;
    if (!is_dealing()) {
      THAW_ASSIGN_OR_RETURN(searcher, context.device().Get<ClassSearch>().Prepare(templates_));
    }
    const int total = shard_.batch.size();
    const int per_load = std::max(256, kSamplesPerLoad / frequencies_.size());
    for (int begin = 0; begin < total; begin += per_load) {
      THAW_RETURN_IF_ERROR(Load(context.inputs(), begin, std::min(total, begin + per_load)));
      std::vector<Term> terms;
      if (is_dealing()) {
        Deal(begin, terms);
      } else {
        THAW_ASSIGN_OR_RETURN(const auto posteriors, searcher->Search(images_));
        for (int i = 0; i < images_.count; ++i) Note(begin, i, posteriors[i], terms);
      }
      THAW_RETURN_IF_ERROR(AddTerms(terms));
      if (!context.Progress(begin + images_.count, total)) {
        return absl::CancelledError();
      }
    }
    return std::move(result_);
  }

 private:
  struct Shift {
    double x_angstrom, y_angstrom;
  };

  bool is_dealing() const { return model_.classes.empty(); }
  int turns() const { return 2 * templates_.half_turns; }
  // Each iteration has its own lattice of angles, so that none is favoured.
  double Psi(int turn) const {
    return (turn + std::fmod(0.618 * model_.iteration, 1)) * 2 * kPi / turns();
  }

  void LayShifts() {
    const double box_angstrom = plan_.layout.box_angstrom();
    const double sigma = model_.shift_sigma_angstrom;
    step_angstrom_ =
        std::min(box_angstrom * kShiftPhase / (2 * kPi * model_.search_band), 2 * sigma);
    const double reach = is_dealing() ? 0
                         : model_.has_new_particles
                             ? std::clamp(3 * sigma / step_angstrom_, kNearSteps, kFarthestSteps)
                             : kNearSteps;
    for (int y = -reach, last = reach; y <= last; ++y) {
      for (int x = -last; x <= last; ++x) {
        if (std::hypot(x, y) <= reach) shifts_.push_back({x * step_angstrom_, y * step_angstrom_});
      }
    }
    templates_.shifts = shifts_.size();
    for (const Shift& shift : shifts_) {
      const size_t start = ramps_.size();
      for (int i = 0; i < frequencies_.count; ++i) {
        const double cycles =
            frequencies_.x[i] * shift.x_angstrom + frequencies_.y[i] * shift.y_angstrom;
        ramps_.push_back(std::polar<float>(1, -2 * kPi * cycles / box_angstrom));
      }
      for (const int i : searched_) {
        templates_.ramp_real.push_back(ramps_[start + i].real());
        templates_.ramp_imaginary.push_back(ramps_[start + i].imag());
      }
    }
  }

  void TurnClasses() {
    constexpr int kMultiple = ClassTemplates::kColumnMultiple;
    ClassTemplates& t = templates_;
    t.columns = (plan_.classes * t.half_turns + kMultiple - 1) / kMultiple * kMultiple;
    t.real = t.imaginary = t.power = AlignedVector<float>(int64_t{t.columns} * t.frequencies);
    t.log_prior.assign(t.columns, ClassTemplates::kImpossible);
    const ClassPlane plane(plan_.layout.box_pixels, model_.size, model_.search_band);
    std::vector<Rotation> rotations(t.half_turns);
    for (int turn = 0; turn < t.half_turns; ++turn) rotations[turn] = TurnInPlane({}, Psi(turn));
#pragma omp parallel for
    for (int number = 0; number < plan_.classes; ++number) {
      const Class& own = model_.classes[number];
      const std::vector<std::complex<float>> values = plane.Transform(own.image);
      std::fill_n(&t.log_prior[number * t.half_turns], t.half_turns,
                  std::log(std::max(own.share, 1e-9)));
      for (int64_t i = 0; i < t.frequencies; ++i) {
        for (int turn = 0; turn < t.half_turns; ++turn) {
          const std::complex<float> value = plane.ValueAt(
              values, rotations[turn], frequencies_.x[searched_[i]], frequencies_.y[searched_[i]]);
          const int64_t index = i * t.columns + number * t.half_turns + turn;
          t.real[index] = value.real();
          t.imaginary[index] = value.imag();
          t.power[index] = std::norm(value);
        }
      }
    }
  }

  // Either insertion may join a class, so the prior has a peak at psi and one at psi + 180°.
  void FillTurnPrior(const alignment::Site& site, float* log_prior) const {
    std::fill_n(log_prior, turns(), -std::log(turns()));
    if (!site.on_vesicle()) return;
    const alignment::Modes modes = ModesOf(site, plan_.seating);
    std::vector<double> masses(turns(), kStrayShare / turns()), own(turns());
    for (const AxisMode& mode : {modes[0], modes[2]}) {
      const double sigma = std::max(Radians(mode.psi_sigma_degrees), kPi / turns());
      for (int turn = 0; turn < turns(); ++turn) {
        const double off = std::remainder(Psi(turn) - Radians(mode.psi_degrees), 2 * kPi);
        own[turn] = std::exp(-0.5 * off * off / (sigma * sigma));
      }
      const double scale =
          (1 - kStrayShare) * 2 * mode.weight / std::reduce(own.begin(), own.end());
      for (int turn = 0; turn < turns(); ++turn) masses[turn] += scale * own[turn];
    }
    for (int turn = 0; turn < turns(); ++turn) log_prior[turn] = std::log(masses[turn]);
  }

  Shift OriginOf(int index, int shift) const {
    return {shard_.previous[index].mean_x_angstrom + shifts_[shift].x_angstrom,
            shard_.previous[index].mean_y_angstrom + shifts_[shift].y_angstrom};
  }

  absl::Status Load(const Inputs& inputs, int begin, int end) {
    const int64_t count = end - begin, depth = templates_.frequencies, each = frequencies_.size();
    images_.count = count;
    for (auto* values : {&images_.real, &images_.imaginary, &images_.weight}) {
      values->resize(count * depth);
    }
    images_.turn_log_prior.resize(count * turns());
    images_.shift_log_prior.resize(count * shifts_.size());
    images_.uniform.resize(count);
    samples_.resize(count * each);
    halves_.resize(count);
    const double variance = std::pow(model_.shift_sigma_angstrom, 2);
    const double log_peak = std::log(step_angstrom_ * step_angstrom_ / (2 * kPi * variance));
    const auto take = [&](int index, const particles::Particle& particle) {
      const int64_t image = index - begin;
      const std::span<SliceSample> samples(&samples_[image * each], each);
      const Assignment& previous = shard_.previous[index];
      const Pose centre{0, 0, 0, previous.mean_x_angstrom, previous.mean_y_angstrom};
      const bool blank = sampler_.Sample(particle.image, particle.ctf, centre, samples) == 0;
      halves_[image] = blank ? -1 : particle.half;
      for (int i = 0; i < depth; ++i) {
        const SliceSample& sample = samples[searched_[i]];
        const float gain = sample.transfer * inverse_noise_[i];
        images_.real[image * depth + i] = 2 * gain * sample.real;
        images_.imaginary[image * depth + i] = 2 * gain * sample.imaginary;
        images_.weight[image * depth + i] = gain * sample.transfer;
      }
      FillTurnPrior(shard_.sites[index], &images_.turn_log_prior[image * turns()]);
      for (int shift = 0; shift < templates_.shifts; ++shift) {
        const auto [x, y] = OriginOf(index, shift);
        images_.shift_log_prior[image * templates_.shifts + shift] =
            log_peak - (x * x + y * y) / (2 * variance);
      }
      std::seed_seq key{plan_.seed, plan_.seed >> 32, static_cast<uint64_t>(particle.row),
                        static_cast<uint64_t>(model_.iteration)};
      uint32_t bits = 0;
      key.generate(&bits, &bits + 1);
      images_.uniform[image] = (bits >> 8) * 0x1p-24F;
    };
    return particles::ForEachParticle(inputs, shard_.batch, begin, end, take);
  }

  void Deal(int begin, std::vector<Term>& terms) {
    for (int image = 0; image < images_.count; ++image) {
      if (halves_[image] < 0) continue;
      const float* prior = &images_.turn_log_prior[image * turns()];
      int turn = 0;
      for (float left = images_.uniform[image]; turn + 1 < turns(); ++turn) {
        left -= std::exp(prior[turn]);
        if (left < 0) break;
      }
      const int number = (begin + image) % plan_.classes;
      terms.push_back({2 * number, turn, image, 0, 1});
      result_.sums.members[number] += 1;
      result_.sums.particles += 1;
    }
  }

  void Note(int begin, int image, const ClassPosterior& posterior, std::vector<Term>& terms) {
    if (halves_[image] < 0) return;
    constexpr float kShare = 1.0F / ClassPosterior::kDraws;
    const int index = begin + image, half_turns = templates_.half_turns;
    const ClassCell best(posterior.best_cell, templates_.columns, half_turns);
    const Shift best_origin = OriginOf(index, best.shift);
    Assignment& assignment = result_.assignments[index];
    assignment.number = best.column / half_turns;
    assignment.psi_degrees = std::remainder(Degrees(Psi(best.turn)), 360);
    assignment.origin_x_angstrom = best_origin.x_angstrom;
    assignment.origin_y_angstrom = best_origin.y_angstrom;
    Sums& sums = result_.sums;
    sums.particles += 1;
    sums.log_evidence += posterior.log_evidence;
    int last = -1;
    for (const int number : posterior.cells) {
      const ClassCell cell(number, templates_.columns, half_turns);
      const int drawn = cell.column / half_turns;
      if (std::exchange(last, number) != number) {
        terms.push_back({2 * drawn + halves_[image], cell.turn, image, cell.shift, 0});
      }
      terms.back().weight += kShare;
      const auto [x, y] = OriginOf(index, cell.shift);
      sums.members[drawn] += kShare;
      sums.shift_squares_angstrom2 += kShare * (x * x + y * y);
      assignment.probability += drawn == assignment.number ? kShare : 0;
      assignment.mean_x_angstrom += kShare * x;
      assignment.mean_y_angstrom += kShare * y;
    }
  }

  // The images of one class and turn are summed first, and then turned together.
  absl::Status AddTerms(const std::vector<Term>& terms) {
    std::vector<std::vector<Term>> by_place(result_.sums.planes.size() * turns());
    for (const Term& term : terms) by_place[term.plane * turns() + term.turn].push_back(term);
    return ParallelFor(result_.sums.planes.size(), [&](int plane) {
      GridSums total;
      for (int turn = 0; turn < turns(); ++turn) {
        const std::vector<Term>& own = by_place[plane * turns() + turn];
        if (own.empty()) continue;
        total.assign(frequencies_.count, {});
        for (const Term& term : own) AddTerm(term, total.data());
        sum_plane_.Insert(frequencies_, total, TurnInPlane({}, Psi(turn)),
                          result_.sums.planes[plane]);
      }
      return absl::OkStatus();
    });
  }

  void AddTerm(const Term& term, VoxelSum* total) const {
    const SliceSample* samples = &samples_[int64_t{term.image} * frequencies_.size()];
    const std::complex<float>* ramp = &ramps_[term.shift * frequencies_.count];
    for (int i = 0; i < frequencies_.count; ++i) {
      const float weight = term.weight * samples[i].transfer;
      const std::complex<float> value =
          std::complex(samples[i].real, samples[i].imaginary) * ramp[i];
      total[i].real += weight * value.real();
      total[i].imaginary += weight * value.imag();
      total[i].weight += weight * samples[i].transfer;
    }
  }

  const Plan& plan_;
  const Model& model_;
  const Shard& shard_;
  ImageSampler sampler_;
  const SliceFrequencies& frequencies_;
  ClassPlane sum_plane_;
  std::vector<int> searched_;  // Among the frequencies.
  std::vector<float> inverse_noise_;
  double step_angstrom_ = 0;
  std::vector<Shift> shifts_;
  std::vector<std::complex<float>> ramps_;  // [shift][frequency]
  ClassTemplates templates_;
  // The present load. A blank image's half is −1.
  ClassImages images_;
  AlignedVector<SliceSample> samples_;
  std::vector<int> halves_;
  Expectation result_;
};

}  // namespace

absl::StatusOr<Expectation> Expect(const Plan& plan, const Model& model, const Shard& shard,
                                   const TaskContext& context) {
  return Expecter(plan, model, shard).Run(context);
}

}  // namespace thaw::classify
