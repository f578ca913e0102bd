#pragma once

#include <cstdint>

#include "cuda/tensor_core/shared/tier.hpp"

namespace anymul::gpu {

/// How much of x one chunk holds. Tuning files hold these numbers.
enum class Reach : std::uint8_t {
  tap = 0,
  span = 1,   ///< see `RowFormat::spans_window`
  slide = 2,  ///< see `ActivationRows::slides`
  skew = 3,   ///< see `ActivationRows::skewed`
  skew_and_slide = 4,
};

/// The launch settings of the tensor-core solvers.
struct Choice {
  TileShape tile;
  int splits = 1;  ///< how many blocks share one sum
  Reach reach = Reach::tap;
  Way way = Way::packed;

  /// As tuning files store them.
  [[nodiscard]] Config config() const;
  static Choice from(const Config& config);
};

}  // namespace anymul::gpu
