// One step of each accumulator, for host and device: the sum s with the product p.
#pragma once

#include <cmath>
#include <cstdint>

#include "accumulator/rule.hpp"

namespace anymul {

/// Modulo 2^64, since a caller's start may be anything.
ANYMUL_HD std::int64_t plus(std::int64_t s, std::int64_t p) {
  return static_cast<std::int64_t>(static_cast<std::uint64_t>(s) + static_cast<std::uint64_t>(p));
}

struct ExactStep {
  ANYMUL_HD std::int64_t operator()(std::int64_t s, std::int64_t p) const { return plus(s, p); }
};

struct WrapStep {
  std::int64_t least;
  std::uint64_t mask;

  ANYMUL_HD std::int64_t operator()(std::int64_t s, std::int64_t p) const {
    const std::uint64_t above =
        static_cast<std::uint64_t>(plus(s, p)) - static_cast<std::uint64_t>(least);
    return plus(static_cast<std::int64_t>(above & mask), least);
  }
};

struct SaturateStep {
  std::int64_t least;
  std::int64_t most;

  ANYMUL_HD std::int64_t operator()(std::int64_t s, std::int64_t p) const {
    const std::int64_t sum = plus(s, p);
    const std::int64_t raised = sum < least ? least : sum;
    return raised > most ? most : raised;
  }
};

/// The lower-part OR adder.
struct LoaStep {
  std::int64_t low;  ///< a mask

  ANYMUL_HD std::int64_t operator()(std::int64_t s, std::int64_t p) const {
    const std::int64_t carry = (s & p & low) << 1 & ~low;
    return plus(plus(s & ~low, p & ~low), carry) | ((s | p) & low);
  }
};

struct AdderStep {
  const std::uint16_t* table;
  int bits;

  ANYMUL_HD std::int64_t operator()(std::int64_t s, std::int64_t p) const {
    const std::int64_t low = (1 << bits) - 1;
    return plus(plus(s & ~low, p & ~low), table[(s & low) << bits | (p & low)]);
  }
};

/// Calls `visitor` with the step of an integer rule.
#ifdef __CUDACC__
#pragma nv_exec_check_disable
#endif
template <class Visitor>
ANYMUL_HD decltype(auto) visit_integer_step(const StepRule& rule, const Visitor& visitor) {
  switch (rule.kind) {
    case StepKind::wrap:
      return visitor(WrapStep{rule.least, ~std::uint64_t{0} >> (64 - rule.bits)});
    case StepKind::saturate:
      return visitor(SaturateStep{rule.least, rule.most});
    case StepKind::loa:
      return visitor(LoaStep{(std::int64_t{1} << rule.bits) - 1});
    case StepKind::adder:
      return visitor(AdderStep{rule.adder, rule.bits});
    default:
      return visitor(ExactStep{});
  }
}

/// MurmurHash3's finaliser.
ANYMUL_HD std::uint32_t scrambled(std::uint32_t bits) {
  bits = (bits ^ bits >> 16) * 0x85ebca6bU;
  bits = (bits ^ bits >> 13) * 0xc2b2ae35U;
  return bits ^ bits >> 16;
}

/// A multiple of 2^-24 in [0, 1). Each step has two turns: its product's, and then its sum's.
ANYMUL_HD double draw_of(std::uint32_t seed, std::uint32_t turn, std::uint32_t column) {
  const std::uint32_t bits = scrambled(scrambled(scrambled(seed) + turn) + column * 0x9e3779b9U);
  return static_cast<std::int32_t>(bits >> 8) * 0x1p-24;
}

ANYMUL_HD double rounded_step(const Rounder& round, double s, double p, double draw) {
  return round(sum_to_odd(s, p), draw);
}

/// A tensor core's step, which takes a block of products. It sees them twice.
struct BlockStep {
  /// 2^e for the exponent e by which s is aligned.
  static ANYMUL_HD double first_unit(const StepRule& rule, double s) {
    return s != 0 ? larger(larger(binade_of(s), rule.least_sum), rule.floor) : rule.floor;
  }
  static ANYMUL_HD double unit_with(const StepRule& rule, double unit, double x, double w,
                                    double p) {
    const double own = larger(binade_of(x), rule.least_x) * larger(binade_of(w), rule.least_w);
    return larger(unit, p != 0 ? own : 0);
  }
  /// `scale` is the rule's alignment over the largest unit.
  static ANYMUL_HD double cut(double value, double scale) { return trunc(value * scale); }
  /// `plain` is the ordinary sum, which tells of infinities and NaN.
  static ANYMUL_HD double result(const StepRule& rule, double total, double scale, double plain) {
    return is_finite(plain) ? rule.sum(total / scale) : plain;
  }
};

ANYMUL_HD float cut_to_tf32(float value) {
  return is_nan(value) ? not_a_number()
                       : bit_cast<float>(bit_cast<std::uint32_t>(value) & ~0x1fffU);
}

}  // namespace anymul
