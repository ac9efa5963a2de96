#pragma once

// The expectation step, by the likelihood's search, and the priors that it teaches.

#include <memory>

#include "worker/stages/likelihood/scorer.h"
#include "worker/stages/refine/state.h"

namespace thaw::refine {

absl::StatusOr<std::unique_ptr<likelihood::Scorer>> MakeScorer(const Plan& plan, const State& state,
                                                               Volume reference,
                                                               const Device& device);

absl::StatusOr<Alignments> Align(const likelihood::Scorer& scorer, const State& state,
                                 const Shard& shard, const TaskContext& context);

// The sign under which some of the particles fit the reference better.
absl::StatusOr<int> JudgeSign(Plan plan, const State& state, const Volume& reference,
                              const alignment::Dataset& data, const TaskContext& context);

// Poses from the vesicles' geometry alone, for the rows that lie on one.
Alignments AlignToVesicles(const Plan& plan, const State& state, const alignment::Dataset& data,
                           std::span<const int64_t> rows);

// Fits the shifts' scale, the seating and the membrane's place to the draws.
void LearnPriors(const Plan& plan, const Alignments& alignments, const alignment::Dataset& data,
                 State& state);

}  // namespace thaw::refine
