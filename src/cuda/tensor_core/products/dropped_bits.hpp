// The bits a_i * b_j with i + j < 12, which the truncated core drops, as four quarters of a dot
// product. In each, four bits of a meet four windows of b. The first three quarters hold columns 4
// to 11 of all twelve rows, and the last holds columns 0 to 3.
#pragma once

#include <cfloat>
#include <cstdint>

#include "core/portable.hpp"
#include "cuda/cuda_core/shared/truncation.hpp"

namespace anymul::gpu::products {

/// Takes the bit patterns of floats that are cut to `frac` bits. The cut is below `frac`, so no
/// leading one is dropped. Shifting a moves any cut to column 12.
class DroppedBits {
 public:
  ANYMUL_HD DroppedBits(int frac, int cut, int quarter)
      : base_(bit_cast<float>((127 + 23 - 2 * (frac - 1) - (kDroppedColumns - cut)) << 23)),
        x_shift_(FLT_MANT_DIG - frac + cut + 4 * (quarter % 3) + kRoom - kDroppedColumns),
        x_weight_(quarter < 3 ? 16 : 1),
        w_left_(quarter < 3 ? 4 * quarter : 4),
        w_right_(FLT_MANT_DIG - frac),
        w_mask_(quarter < 3 ? 0xffffffffU : 0x0f0f0f0fU) {}

  /// Its last place is worth one unit of the dot product, for significands in [1, 2).
  [[nodiscard]] ANYMUL_HD float base() const { return base_; }

  [[nodiscard]] ANYMUL_HD std::uint32_t x_factors(std::uint32_t x) const {
    // The multiplication spreads the four bits over four bytes.
    const auto bits = static_cast<std::uint32_t>((std::uint64_t{x} << kRoom) >> x_shift_) & 15;
    return bits * (0x00204081U * x_weight_) & 0x01010101U * x_weight_;
  }

  [[nodiscard]] ANYMUL_HD std::uint32_t w_factors(std::uint32_t w) const {
    // Byte i is bits 4 - i to 11 - i. Two of them fit a word with room between.
    const std::uint32_t windows = (w >> w_right_ << w_left_ & 0xfff) * (1 + (1 << 18));
    return ((windows >> 4 & 0x00ff00ffU) | (windows << 5 & 0xff00ff00U)) & w_mask_;
  }

 private:
  /// One funnel shift then moves a either way.
  static constexpr int kRoom = 32;

  float base_;
  int x_shift_;
  std::uint32_t x_weight_;
  int w_left_;
  int w_right_;
  std::uint32_t w_mask_;
};

}  // namespace anymul::gpu::products
