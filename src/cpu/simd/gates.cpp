// The loops are the portable ones. Flattened into a function for one target, they use its vectors.
#include "cpu/simd/gates.hpp"

#include <algorithm>

#undef HWY_TARGET_INCLUDE
#define HWY_TARGET_INCLUDE "cpu/simd/gates.cpp"
#include "cpu/simd/each_target.hpp"

HWY_BEFORE_NAMESPACE();
namespace anymul::cpu::HWY_NAMESPACE {
namespace {

/// Each word of a slot serves one sum.
template <class Sum>
void add_sums_as(const netlist::SlicedCall& call, std::int64_t first, const Schedule& schedule,
                 Slot* slots) {
  const auto count = static_cast<int>(std::min<std::int64_t>(call.sum_count() - first, kSlotWords));
  Sum sums[kSlotWords];
  std::int64_t x_lines[kSlotWords];
  std::int64_t w_lines[kSlotWords];
  for (int word = 0; word < kSlotWords; ++word) {
    const std::int64_t index = first + std::min(word, count - 1);
    sums[word] = Sum(call, index);
    x_lines[word] = call.x_line(index);
    w_lines[word] = call.w_line(index);
  }
  const auto load = [](const netlist::Sliced& side, const std::int64_t* lines, int run, Slot* to) {
    for (int bit = 0; bit < side.bits; ++bit) {
      const Plane* from = side.planes_of(0, run) + bit * side.all_lines();
      for (int word = 0; word < kSlotWords; ++word) to[bit].words[word] = from[lines[word]];
    }
  };
  const auto* products = reinterpret_cast<const Plane*>(slots + schedule.inputs());
  for (int run = 0; run < call.x.runs(); ++run) {
    load(call.x, x_lines, run, slots);
    load(call.w, w_lines, run, slots + call.x.bits);
    schedule.run(slots);
    for (int word = 0; word < count; ++word) sums[word].add(call, run, products + word, kSlotWords);
  }
  for (int word = 0; word < count; ++word) sums[word].store(call, first + word);
}

HWY_FLATTEN void add_sums(const netlist::SlicedCall& call, std::int64_t first,
                          const Schedule& schedule, Slot* slots) {
  if (call.x.format == OperandFormat::floating) {
    add_sums_as<netlist::FloatSum>(call, first, schedule, slots);
  } else {
    add_sums_as<netlist::IntegerSum>(call, first, schedule, slots);
  }
}

HWY_FLATTEN void simulate_row(Simulator& simulator, std::uint32_t x, double* products) {
  simulator.row(x, products);
}

HWY_FLATTEN RowErrors errors_of_row(const RowOperands& operands, double x, const double* products) {
  return row_errors(operands, x, products);
}

HWY_FLATTEN bool row_is_sum_of(std::span<const RowTerm> terms, std::span<const double> products) {
  return is_sum_of(terms, products);
}

GateFunctions choose_functions() { return {add_sums, simulate_row, errors_of_row, row_is_sum_of}; }

}  // namespace
}  // namespace anymul::cpu::HWY_NAMESPACE
HWY_AFTER_NAMESPACE();

#if HWY_ONCE
anymul::cpu::GateFunctions anymul::cpu::gate_functions() {
  return ANYMUL_DISPATCH(choose_functions)();
}
#endif
