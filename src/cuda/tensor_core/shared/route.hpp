// The way that a task's operands take to a main loop, and the tiles that it cuts them into.
#pragma once

#include <cstddef>
#include <cstdint>
#include <optional>

#include "cuda/tensor_core/shared/choice.hpp"
#include "cuda/tensor_core/shared/rows.hpp"

namespace anymul::gpu {

struct Route {
  RowFormat format;
  ActivationRows x;  ///< of the largest piece
  bool x_in_place = false;
  std::optional<WeightRows> w_in_place;
  Box box;  ///< of the largest piece
  std::int64_t pieces = 1;
  int least_splits = 1;
  // The workspace holds these for one piece, in this order, and then any partial sums.
  std::size_t packed_x_bytes = 0;
  std::size_t code_sum_bytes = 0;  ///< if packing adds up the codes for `Epilogue::window_sum`

  std::size_t packed_w_bytes = 0;
  std::size_t constant_bytes = 0;  ///< they follow the packed weights
  std::size_t spare_bytes = 0;     ///< what the workspace limit leaves for partial sums
};

/// Null if the tier cannot walk this window.
std::optional<Route> route_for(const Tier& tier, const Task& task, const Scheme& scheme,
                               Reach reach);

std::int64_t tile_count(const Box& box, std::int64_t filters, const Choice& choice);
Tiling tiling_for(const Box& box, std::int64_t filters, const Choice& choice);
/// Of all planes.
std::size_t partial_sum_bytes(const Box& box, std::int64_t filters, const Scheme& scheme,
                              int splits);

}  // namespace anymul::gpu
