#pragma once

#include <fmt/format.h>

#include <cstdint>
#include <string>

namespace anymul {

/// 128 bits from two chains of SplitMix64's finaliser.
class Digest {
 public:
  void add(std::int64_t value) {
    first_ = mixed(first_ + static_cast<std::uint64_t>(value));
    second_ = mixed(second_ ^ first_);
  }
  [[nodiscard]] std::string hex() const { return fmt::format("{:016x}{:016x}", first_, second_); }

 private:
  static std::uint64_t mixed(std::uint64_t state) {
    state += 0x9e3779b97f4a7c15;
    state = (state ^ (state >> 30)) * 0xbf58476d1ce4e5b9;
    state = (state ^ (state >> 27)) * 0x94d049bb133111eb;
    return state ^ (state >> 31);
  }

  std::uint64_t first_ = 0;
  std::uint64_t second_ = 0;
};

}  // namespace anymul
