#include "accumulator/rule.hpp"

#include <algorithm>

#include "accumulator/devices.hpp"
#include "core/fail.hpp"

namespace anymul {
namespace {

bool adds_floats(StepKind kind) { return kind == StepKind::rounded || kind == StepKind::block; }

StepRule common_to(const Accumulator::Details& details) {
  return {.kind = details.kind, .chunk = details.chunk, .watch = details.watch};
}

void set_block(StepRule& rule, const Accumulator::Details& details, const ElementFormat& x,
               const ElementFormat& w) {
  const bool has_fp16_sums = details.format.bits == 16;
  rule.block = details.block;
  if (!details.device.empty()) {
    rule.block = block_of_device(details.device, x, w, has_fp16_sums);
    rule.cuts_to_tf32 = family_of(x, w) == OperandFamily::tf32;
  }
  if (!has_fp16_sums) rule.sum = Rounder::cutting(rule.block.keep);
  rule.alignment = std::ldexp(1.0, rule.block.align);
  rule.floor = std::ldexp(1.0, rule.block.floor);
  rule.least_x = least_normal(x);
  rule.least_w = least_normal(w);
  rule.least_sum = least_normal(details.format);
}

}  // namespace

StepRule StepRule::for_integers(const Accumulator& accumulator, bool is_signed) {
  const Accumulator::Details& details = accumulator.details();
  if (adds_floats(details.kind)) {
    fail("it adds floats, but the products are integers; expected wrap, saturate, loa or an adder");
  }
  StepRule rule = common_to(details);
  rule.is_signed = is_signed;
  rule.bits = details.bits;
  if (details.adder) rule.adder = details.adder->data();
  if (details.kind != StepKind::wrap && details.kind != StepKind::saturate) return rule;
  const int magnitude_bits = std::min(details.bits - (is_signed ? 1 : 0), 63);
  rule.most = static_cast<std::int64_t>((std::uint64_t{1} << magnitude_bits) - 1);
  rule.least = is_signed ? -1 - rule.most : 0;
  if (rule.watch != Watch::nothing) rule.kind = StepKind::exact;
  return rule;
}

StepRule StepRule::for_floats(const Accumulator& accumulator, const ElementFormat& x,
                              const ElementFormat& w) {
  const Accumulator::Details& details = accumulator.details();
  const bool is_exact = details.kind == StepKind::exact;
  if (!is_exact && !adds_floats(details.kind)) {
    fail(
        "it adds integers, but the products are floats; expected a float format, block or a "
        "device, or else integer formats for both operands");
  }
  const auto rounder = [&](const ElementFormat& format) {
    return Rounder(format, details.rounding, details.saturates, details.flushes);
  };
  StepRule rule = common_to(details);
  rule.sum = rounder(details.format);
  rule.rounds_products = is_exact || details.product.has_value();
  rule.product = rounder(details.product.value_or(details.format));
  rule.is_stochastic = details.rounding == Rounding::stochastic;
  rule.draws_by_column = details.draws_by_column;
  rule.seed = details.seed;
  if (is_exact) rule.kind = StepKind::rounded;
  if (details.kind == StepKind::block) set_block(rule, details, x, w);
  rule.watched_largest = rule.sum.largest();
  if (rule.watch != Watch::nothing) rule.sum = rule.sum.unbounded();
  return rule;
}

double StepRule::largest_sum(std::int64_t depth, double largest, double from,
                             bool may_be_negative) const {
  const auto steps = static_cast<double>(depth);
  const double unit = std::ldexp(1.0, bits);
  if (kind == StepKind::loa || kind == StepKind::adder) return from + steps * (largest + 2 * unit);
  const double exact = from + steps * largest;
  if (kind == StepKind::exact || depth == 0) return exact;
  const double parts = chunk > 0 ? static_cast<double>(ceil_div(depth, chunk)) : 1;
  const double full = parts * (is_signed ? unit / 2 : unit - 1);
  // Only a negative number that wraps around to a positive one grows.
  return kind == StepKind::wrap && !is_signed && may_be_negative ? full : std::min(exact, full);
}

}  // namespace anymul
