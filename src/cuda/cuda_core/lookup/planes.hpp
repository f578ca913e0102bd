#pragma once

#include <cstdint>
#include <memory>

#include "anymul/multiplier.hpp"
#include "multiplier/terms.hpp"

namespace anymul::gpu {

/// A byte table in 16-bit entries, on the current device:
/// T(x, w) = lowest + the sum over p of plane(p)[w * 256 + x] * 2^(16 p).
/// With float ports the entries are bf16, and the product is their sum.
class TablePlanes {
 public:
  /// Each plane ends with a row of zeros, for the weights that only fill up a tile.
  static constexpr int kZeroRow = kByteCodes;
  static constexpr int kEntries = (kByteCodes + 1) * kByteCodes;

  /// One if the products span at most 16 bits, as those of real circuits do; else two. Floats
  /// take one for each 8 bits of their significands.
  static int count_for(const Multiplier& multiplier);

  explicit TablePlanes(const Multiplier& multiplier);

  [[nodiscard]] std::int32_t lowest() const { return lowest_; }
  [[nodiscard]] const std::uint16_t* plane(std::int64_t index) const {
    return static_cast<const std::uint16_t*>(entries_.get()) + index * kEntries;
  }

 private:
  std::int32_t lowest_ = 0;
  std::shared_ptr<const void> entries_;
};

}  // namespace anymul::gpu
