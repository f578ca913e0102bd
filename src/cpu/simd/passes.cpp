#include "cpu/simd/passes.hpp"

#include "passes/expand.hpp"
#include "passes/quantize.hpp"

#undef HWY_TARGET_INCLUDE
#define HWY_TARGET_INCLUDE "cpu/simd/passes.cpp"
#include "cpu/simd/each_target.hpp"

HWY_BEFORE_NAMESPACE();
namespace anymul::cpu::HWY_NAMESPACE {
namespace {

HWY_FLATTEN void quantize_teams(const QuantizePass& pass, int first, int end) {
  for (int index = first; index < end; ++index) pass(Alone{}, index);
}

HWY_FLATTEN void expand_teams(const ExpandPass& pass, int first, int end) {
  for (int index = first; index < end; ++index) pass(Alone{}, index);
}

}  // namespace
}  // namespace anymul::cpu::HWY_NAMESPACE
HWY_AFTER_NAMESPACE();

#if HWY_ONCE
void anymul::cpu::run_teams(const QuantizePass& pass, int first, int end) {
  ANYMUL_DISPATCH(quantize_teams)(pass, first, end);
}

void anymul::cpu::run_teams(const ExpandPass& pass, int first, int end) {
  ANYMUL_DISPATCH(expand_teams)(pass, first, end);
}
#endif
