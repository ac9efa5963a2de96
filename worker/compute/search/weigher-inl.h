// From correlations to posterior mass. Included inside a namespace that defines Vector, which is a
// float or a vector of them, with Splat, Load, Store, Max, Abs, Log and MulAdd; and the macros
// THAW_INLINE and THAW_UNROLL. Logarithms are natural.

// log(exp(a) + exp(b)) within 0.013, at a fifth of the exact cost.
THAW_INLINE Vector RoughLogAddExp(Vector a, Vector b) {
  const Vector closeness = Max(MulAdd(Abs(a - b), Splat(-1 / 5.8F), Splat(1)), Splat(0));
  const Vector squared = closeness * closeness;
  return MulAdd(squared * squared, Splat(0.693147F), Max(a, b));
}

// The part of BioEM's likelihood that depends on the template, but for −½ log of its power: see
// physics/bioem.h. `explained` is the squared Pearson correlation. The series of −log(1 − x) keeps
// the digits that the product with the pixels needs, and is good to 0.1% up to x = 0.6.
THAW_INLINE Vector BioemLogGain(Vector explained, Vector pixels) {
  const Vector u = explained / (Splat(2) - explained);
  const Vector u2 = u * u;
  return (pixels - Splat(3)) * u *
         MulAdd(
             MulAdd(MulAdd(u2, Splat(1) / Splat(7), Splat(1) / Splat(5)), u2, Splat(1) / Splat(3)),
             u2, Splat(1));
}

// log ∫ exp(a·c − a²·N/2) p(a) da for a template of squared norm N and correlation c. A Gaussian
// of mean μ and variance v gives (v·c² + 2μ·c − N·μ²) / (2(1 + N·v)) − ½ log(1 + N·v).
class ContrastIntegral {
 public:
  THAW_INLINE ContrastIntegral(const search::Constants& space, Vector norm)
      : bioem_pixels_(space.bioem_pixels) {
    const Vector power = Max(norm, Splat(0));
    THAW_UNROLL
    for (int j = 0; j < kContrastComponents; ++j) {
      const float weight = space.contrast[j].weight;
      const float mean = space.contrast[j].mean;
      const float sigma = space.contrast[j].sigma;
      const Vector shrink = Splat(1) / MulAdd(power, Splat(sigma * sigma), Splat(1));
      terms_[j] = {.floor = Splat(-mean / (sigma * sigma)),
                   .constant = Splat(0.5F) * (Log(shrink * Splat(weight * weight)) -
                                              power * shrink * Splat(mean * mean)),
                   .linear = shrink * Splat(mean),
                   .quadratic = shrink * Splat(sigma * sigma / 2)};
    }
    if (bioem_pixels_ > 0) {
      // The flat prior's height is free. This one keeps values near those of the mixture.
      const float contrast = space.contrast[1].mean;
      const Vector positive = Max(norm, Splat(1e-30F));
      terms_[0].constant = Splat(-0.5F) * Log(positive * Splat(contrast * contrast));
      terms_[0].quadratic = Splat(1) / (positive * Splat(bioem_pixels_));
    }
  }

  THAW_INLINE Vector operator()(Vector correlation) const {
    if (bioem_pixels_ > 0) {
      return terms_[0].constant +
             BioemLogGain(correlation * correlation * terms_[0].quadratic, Splat(bioem_pixels_));
    }
    Vector total = terms_[0](correlation);
    THAW_UNROLL
    for (int j = 1; j < kContrastComponents; ++j) {
      total = RoughLogAddExp(total, terms_[j](correlation));
    }
    return total;
  }

 private:
  struct Term {
    THAW_INLINE Vector operator()(Vector correlation) const {
      const Vector c = Max(correlation, floor);
      return MulAdd(MulAdd(quadratic, c, linear), c, constant);
    }

    // Below this correlation the parabola would rise again, on the strength of negative contrast.
    Vector floor;
    Vector constant, linear, quadratic;
  };

  Term terms_[kContrastComponents];
  float bioem_pixels_;
};

// Fills in a frontier's masses, with contrast integrated out.
class Weigher {
 public:
  THAW_INLINE Weigher(const search::Constants& space, const search::Frontier& frontier)
      : space_(space),
        frontier_(frontier),
        curvature_(space.shift_prior.Curvature()),
        exponent_(space.shift_prior.Exponent()),
        log_peak_(space.shift_prior.LogPeak()) {}

  // For one orientation, from a lane on. Returns the largest log-likelihood, which leaves out the
  // priors on pose.
  THAW_INLINE Vector operator()(int index, int lane) const {
    const search::Orientation orientation = frontier_.poses.orientations[index];
    const Rotation& view = frontier_.poses.views[orientation.view].rotation;
    const Vector along_x = OffsetAlong(view.x, lane);
    const Vector along_y = OffsetAlong(view.y, lane);
    const Vector offset_x = along_x * Splat(orientation.cos) + along_y * Splat(orientation.sin);
    const Vector offset_y = along_y * Splat(orientation.cos) - along_x * Splat(orientation.sin);
    const Vector log_weight = Splat(orientation.log_weight + log_peak_);
    const ContrastIntegral integral(space_, Load(&frontier_.norm[index][lane]));
    const float step = frontier_.level.shift_spacing_angstrom;
    Vector best = Splat(-HUGE_VALF);
    for (int cell = orientation.first_cell; cell < orientation.end_cell; ++cell) {
      const search::ShiftPoint shift = frontier_.poses.shifts[cell];
      const Vector x = offset_x + Splat(shift.x * step);
      const Vector y = offset_y + Splat(shift.y * step);
      const Vector decay = Log(MulAdd(MulAdd(x, x, y * y), Splat(curvature_), Splat(1)));
      const Vector likelihood = integral(Load(&frontier_.correlation[cell][lane]));
      best = Max(best, likelihood);
      Store(MulAdd(decay, Splat(-exponent_), likelihood + log_weight),
            &frontier_.log_mass[cell][lane]);
    }
    return best;
  }

 private:
  THAW_INLINE Vector OffsetAlong(const Vector3& axis, int lane) const {
    const search::LaneOffsets& offsets = frontier_.group->offsets;
    return Load(&offsets.x[lane]) * Splat(axis.x) + Load(&offsets.y[lane]) * Splat(axis.y) +
           Load(&offsets.z[lane]) * Splat(axis.z);
  }

  const search::Constants& space_;
  const search::Frontier& frontier_;
  float curvature_, exponent_, log_peak_;
};
