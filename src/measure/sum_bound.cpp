#include "measure/sum_bound.hpp"

#include <algorithm>
#include <cstdint>

#include "core/portable.hpp"
#include "lowering/chain.hpp"
#include "multiplier/model.hpp"
#include "plan/backends.hpp"
#include "problem/details.hpp"

namespace anymul::measure {
namespace {

constexpr int kHopper = 90;

/// Each tap starts a new run of channels.
std::int64_t runs_of(std::int64_t length, const Geometry& geometry) {
  return geometry.taps() * ceil_div(geometry.channels, length);
}

/// A block of m products costs m + 1 roundoffs.
std::int64_t extra_on_ampere(const Task& task) {
  constexpr std::int64_t kSplitPrecision = 9;
  if (task.datapath.x.dtype != DType::f32) return runs_of(8, task.geometry);
  return task.precision() == Precision::strict ? kSplitPrecision : runs_of(4, task.geometry);
}

/// A block of m products costs (m + 3) / 2 roundoffs, which is at most m from 3 up.
std::int64_t extra_on_hopper(const Task& task) {
  return task.geometry.channels < 3 ? task.geometry.taps() : 0;
}

/// `per_chunk` is what the blocks of one chunk cost.
std::int64_t extra_for_terms(const Task& task, std::int64_t per_chunk) {
  constexpr std::int64_t kMostTermsInAProduct = 12;
  constexpr std::int64_t kCancellation = 2;
  constexpr std::int64_t kShortestChunk = 32;

  const FloatTerms* lifted = task.multiplier().model().float_terms();
  if (lifted == nullptr) return 0;
  const std::int64_t terms = std::ssize(lifted->terms);
  const std::int64_t depth = task.geometry.depth();
  const std::int64_t within =
      std::min(terms, kMostTermsInAProduct) * std::min(2 * depth, per_chunk);
  const std::int64_t between = terms * runs_of(kShortestChunk, task.geometry);
  return std::max<std::int64_t>(kCancellation * (within + between) - (depth + 8), 0);
}

std::int64_t extra_on_tensor_cores(const Task& task, int compute_capability) {
  constexpr std::int64_t kAmpereChunk = 64 + 8;
  constexpr std::int64_t kHopperChunk = (64 + 3 * 4) / 2;

  if (task.is_integer() || task.datapath.x.dtype == DType::f64) return 0;
  const bool is_hopper = compute_capability >= kHopper;
  if (!task.is_exact()) return extra_for_terms(task, is_hopper ? kHopperChunk : kAmpereChunk);
  return is_hopper ? extra_on_hopper(task) : extra_on_ampere(task);
}

}  // namespace

double extra_roundoffs(const Problem& problem, int compute_capability) {
  const Task& task = problem.details().task;
  return static_cast<double>(extra_on_tensor_cores(
      task.has(Feature::coded_floats) ? lowering::lifted(task).task : task, compute_capability));
}

double extra_roundoffs(const Problem& problem, std::string_view solver, Device device) {
  constexpr std::int64_t kScales = 4;
  const Task& task = problem.details().task;
  std::int64_t extra = task.encodings ? kScales : 0;
  if (task.has(Feature::coded_floats) && lifts_small_floats(solver)) {
    extra += (lowering::lifted(task).terms - 1) * task.geometry.depth();
  }
  return static_cast<double>(extra) +
         (uses_tensor_cores(solver) ? extra_roundoffs(problem, describe(device).compute_capability)
                                    : 0);
}

}  // namespace anymul::measure
