// Rounding to any float format, for host and device. Nothing here branches, so that loops over it
// vectorise.
#pragma once

#include <cmath>
#include <cstdint>

#include "arithmetic/element_format.hpp"

namespace anymul {

enum class Rounding : std::uint8_t { even, away, zero, up, down, odd, stochastic };

inline constexpr std::uint64_t kDoubleInfinity = 0x7ff0000000000000;

ANYMUL_HD bool is_finite(double value) { return fabs(value) < bit_cast<double>(kDoubleInfinity); }

ANYMUL_HD double larger(double a, double b) { return a > b ? a : b; }

/// 2^floor(log2 |value|), and 0 for 0.
ANYMUL_HD double binade_of(double value) {
  return bit_cast<double>(bit_cast<std::uint64_t>(value) & kDoubleInfinity);
}

/// a + b, with the last bit set if that is inexact. Rounding this again, to 24 bits or fewer and in
/// any mode, gives what rounding the true sum would.
ANYMUL_HD double sum_to_odd(double a, double b) {
  const double sum = a + b;
  const double part = sum - a;
  const double error = (a - (sum - part)) + (b - part);
  const auto bits = bit_cast<std::uint64_t>(sum);
  const std::uint64_t overshot = (bits ^ bit_cast<std::uint64_t>(error)) >> 63;
  return fabs(error) > 0 ? bit_cast<double>((bits - overshot) | 1) : sum;
}

class Rounder {
 public:
  Rounder() = default;
  Rounder(const ElementFormat& format, Rounding mode, bool saturates, bool flushes);

  /// As a tensor core cuts its sums: toward zero, but on to infinity.
  static Rounder cutting(int fraction_bits);
  /// The same, with no largest number.
  [[nodiscard]] Rounder unbounded() const;
  [[nodiscard]] double largest() const { return largest_; }

  /// `draw` is uniform in [0, 1) under stochastic rounding, and else 0.
  ANYMUL_HD double operator()(double value, double draw = 0) const {
    const double magnitude = fabs(value);
    const double step = larger(binade_of(value), least_normal_) * last_place_;
    const double shifter = step * 0x1p52;  // Its last place is worth one step.
    const double nearest = (magnitude + shifter) - shifter;
    const double below = nearest > magnitude ? nearest - step : nearest;
    const bool is_odd = (bit_cast<std::uint64_t>(below + shifter) & 1) != 0;
    const double threshold = (value < 0 ? negative_ : positive_) + (is_odd ? if_odd_ : 0) - draw;
    double rounded = magnitude - below >= threshold * step ? below + step : below;
    rounded = rounded < flushed_below_ ? 0 : rounded;
    rounded = rounded > largest_ ? (value < 0 ? negative_overflow_ : positive_overflow_) : rounded;
    rounded = magnitude == bit_cast<double>(kDoubleInfinity) ? infinity_ : rounded;
    return copysign(rounded, value);
  }

 private:
  double least_normal_ = 0;
  double last_place_ = 0;
  double largest_ = 0;
  double flushed_below_ = 0;
  // A magnitude goes up if it lies at least this share of a step above the number below it.
  double positive_ = 0;
  double negative_ = 0;
  double if_odd_ = 0;
  // What becomes of magnitudes beyond the largest.
  double positive_overflow_ = 0;
  double negative_overflow_ = 0;
  double infinity_ = 0;
};

/// Of a float format. Integers have 1.
double least_normal(const ElementFormat& format);

}  // namespace anymul
