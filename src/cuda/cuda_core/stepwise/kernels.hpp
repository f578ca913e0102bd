#pragma once

#include <cstdint>

#include "anymul/device.hpp"
#include "stepwise/sums.hpp"

namespace anymul::gpu {

/// Panels and raw sums are read and written this many lines at a time.
inline constexpr int kQuad = 4;
inline constexpr int kStepTile = 128;
/// The most steps in shared memory at once.
inline constexpr int kStagedSteps = 32;

/// A few instructions that give a rule's bits, for the multipliers and formats that allow it.
/// Tuning files hold these numbers.
enum class Shortcut : std::uint8_t {
  none = 0,
  clamped = 1,        ///< exact integers that saturate
  clamped_table = 2,  ///< the same for a table of 16-bit products
  fused = 3,          ///< exact floats in fp32
  split = 4,          ///< short exact products in a short float, to nearest even
  halves = 5,         ///< fp16 sums, of exact products or of any on weights of one fraction bit
  blocks = 6,         ///< short exact products in blocks with fp32 sums
  split_table = 7,    ///< as `split`, for a table of products that bf16 holds
};

struct ShortcutCall {
  Shortcut kind = Shortcut::none;
  int fraction_bits = 0;     ///< of a float sum
  bool may_overflow = true;  ///< of a split sum
  float overflow = 0;        ///< what that then becomes
  /// For `clamped_table`, the products less `least_product` as uint16, and for `split_table` as
  /// bf16. For `halves`, null if the products are exact, and else those of each fp16 significand
  /// with 2 and with 3, as floats.
  const void* table = nullptr;
  int least_product = 0;
};

/// A float sum that the shortcut cannot vouch for becomes NaN.
void run_step_tiles(const stepwise::SumsCall& call, const ShortcutCall& shortcut, Stream stream);

/// With `only_nan`, it keeps the other sums.
void run_general_steps(const stepwise::SumsCall& call, bool only_nan, Stream stream);

}  // namespace anymul::gpu
