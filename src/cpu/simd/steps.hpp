// Accumulators, with a filter in each lane.
#pragma once

#include <cstdint>

#include "cpu/simd/products.hpp"
#include "stepwise/sums.hpp"

namespace anymul::cpu {

/// Several vectors, so that one sum's step need not wait for the step before.
inline constexpr int kStepLanes = 64;

struct StepCall {
  const stepwise::SumsCall& sums;
  /// Null, or a quicker way to the products of a float core.
  decltype(ProductKernel::multiply_each) multiply_each;
  const Core& core;
  std::int64_t group;
  Range pixels;
  std::int64_t filter;  ///< the first of `kStepLanes`

  /// The float products of one step.
  void operator()(stepwise::Word x, const stepwise::Word (&w)[kStepLanes],
                  double (&products)[kStepLanes]) const {
    if (multiply_each == nullptr) return sums.products(x, w, products);
    float xs[kStepLanes];
    float ws[kStepLanes];
    float results[kStepLanes];
    for (int lane = 0; lane < kStepLanes; ++lane) {
      xs[lane] = bit_cast<float>(x);
      ws[lane] = bit_cast<float>(w[lane]);
    }
    multiply_each(core, xs, ws, results, kStepLanes);
    for (int lane = 0; lane < kStepLanes; ++lane) products[lane] = results[lane];
  }
};

using StepFunction = void(const StepCall& call);

StepFunction* step_function(bool is_integer);

}  // namespace anymul::cpu
