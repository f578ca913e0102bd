#pragma once

#include <cstdint>

#include "core/portable.hpp"

namespace anymul {

/// Division by a constant as a multiplication. Dividend and divisor are below 2^31.
class FastDivisor {
 public:
  struct Result {
    int quotient;
    int remainder;
  };

  FastDivisor() = default;
  explicit FastDivisor(std::int64_t divisor)
      : divisor_(static_cast<int>(divisor)),
        shift_(31 + bit_width(static_cast<std::uint64_t>(divisor - 1))),
        multiplier_(static_cast<std::uint32_t>(
            ceil_div(std::uint64_t{1} << shift_, static_cast<std::uint64_t>(divisor)))) {}

  [[nodiscard]] ANYMUL_HD int value() const { return divisor_; }

  [[nodiscard]] ANYMUL_HD Result divide(int dividend) const {
    const auto quotient = static_cast<int>(
        (std::uint64_t{static_cast<std::uint32_t>(dividend)} * multiplier_) >> shift_);
    return {quotient, dividend - quotient * divisor_};
  }

 private:
  int divisor_ = 1;
  int shift_ = 31;
  std::uint32_t multiplier_ = 1U << 31;
};

}  // namespace anymul
