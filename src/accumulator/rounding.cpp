#include "accumulator/rounding.hpp"

#include <limits>

namespace anymul {
namespace {

constexpr double kInfinity = std::numeric_limits<double>::infinity();
constexpr double kNever = 2;
/// Less than any remainder that is not zero, and yet no product with a step underflows.
constexpr double kAlways = 0x1p-800;

}  // namespace

double least_normal(const ElementFormat& format) {
  return format.is_float() ? std::ldexp(1.0, 2 - (1 << (format.exponent_bits() - 1))) : 1;
}

Rounder::Rounder(const ElementFormat& format, Rounding mode, bool saturates, bool flushes)
    : least_normal_(least_normal(format)),
      last_place_(std::ldexp(1.0, -format.fraction_bits)),
      largest_(format.largest()),
      flushed_below_(flushes ? least_normal_ : 0) {
  switch (mode) {
    case Rounding::even:
      positive_ = negative_ = std::nextafter(0.5, 1.0);
      if_odd_ = 0.5 - positive_;
      break;
    case Rounding::away:
      positive_ = negative_ = 0.5;
      break;
    case Rounding::odd:
      positive_ = negative_ = kAlways;
      if_odd_ = kNever;
      break;
    case Rounding::stochastic:
      positive_ = negative_ = 1;
      break;
    default:
      positive_ = mode == Rounding::up ? kAlways : kNever;
      negative_ = mode == Rounding::down ? kAlways : kNever;
  }
  const double beyond = format.has_infinity() ? kInfinity
                        : format.has_nan()    ? std::numeric_limits<double>::quiet_NaN()
                                              : largest_;
  infinity_ = saturates && !format.has_infinity() ? largest_ : beyond;
  // As in IEEE 754, a mode that would not have gone up stops at the largest number.
  const bool stops = saturates || mode == Rounding::odd;
  positive_overflow_ = stops || positive_ == kNever ? largest_ : beyond;
  negative_overflow_ = stops || negative_ == kNever ? largest_ : beyond;
}

Rounder Rounder::cutting(int fraction_bits) {
  Rounder rounder(ElementFormat::floats(8, fraction_bits), Rounding::zero, false, false);
  rounder.positive_overflow_ = rounder.negative_overflow_ = kInfinity;
  return rounder;
}

Rounder Rounder::unbounded() const {
  Rounder rounder = *this;
  rounder.largest_ = rounder.infinity_ = kInfinity;
  return rounder;
}

}  // namespace anymul
