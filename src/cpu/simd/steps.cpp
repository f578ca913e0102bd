// The steps are the scalar ones that every solver shares. Flattened into a function for one
// target, their loops over lanes become its vectors.
#include "cpu/simd/steps.hpp"

#undef HWY_TARGET_INCLUDE
#define HWY_TARGET_INCLUDE "cpu/simd/steps.cpp"
#include "cpu/simd/each_target.hpp"

HWY_BEFORE_NAMESPACE();
namespace anymul::cpu::HWY_NAMESPACE {
namespace {

using stepwise::LaneSums;

HWY_FLATTEN void add_integers(const StepCall& call) {
  for (Index pixel = call.pixels.first; pixel < call.pixels.end(); ++pixel) {
    LaneSums<std::int64_t, kStepLanes>(call.sums, call.group, pixel, call.filter)
        .compute(call.sums.products);
  }
}

HWY_FLATTEN void add_floats(const StepCall& call) {
  for (Index pixel = call.pixels.first; pixel < call.pixels.end(); ++pixel) {
    LaneSums<double, kStepLanes>(call.sums, call.group, pixel, call.filter).compute(call);
  }
}

StepFunction* choose_function(bool is_integer) { return is_integer ? add_integers : add_floats; }

}  // namespace
}  // namespace anymul::cpu::HWY_NAMESPACE
HWY_AFTER_NAMESPACE();

#if HWY_ONCE
anymul::cpu::StepFunction* anymul::cpu::step_function(bool is_integer) {
  return ANYMUL_DISPATCH(choose_function)(is_integer);
}
#endif
