// Lays out attention's workspace, and describes the four steps of a block on it.
#pragma once

#include <cstddef>

#include "attention/encoded.hpp"
#include "passes/mix.hpp"

namespace anymul::attending {

struct Product {
  Operands operands;
  TensorView out;
};

/// One block's share of the workspace.
struct BlockMemory {
  int spans;
  DType sum_dtype;
  std::size_t scores, codes, scales, row_scales, zero_point_sums, sums, end;

  BlockMemory(const AttentionBlock& block, const Sides& sides, const Multiplier& multiplier,
              Arena arena);
};

class Stages {
 public:
  /// `keys` has the padding of all blocks, and `multiplier` is that of p and v. The arguments must
  /// outlive it.
  Stages(const AttentionOperands& operands, const Sizes& sizes, const Sides& sides,
         const Multiplier& multiplier, std::int64_t keys);

  /// Writes what all blocks share.
  void encode(const Backend& backend, std::byte* workspace, Stream stream) const;

  [[nodiscard]] BlockMemory memory_of(const AttentionBlock& block) const {
    return {block, sides_, multiplier_, arena_};
  }
  [[nodiscard]] Product scoring(const AttentionBlock& block, const BlockMemory& memory,
                                std::byte* workspace) const;
  [[nodiscard]] SoftmaxPass softmax_of(const AttentionBlock& block, const BlockMemory& memory,
                                       std::byte* workspace) const;
  /// Its batch axes are the heads, the parts of v's channels, and the chunks of keys.
  [[nodiscard]] Product mixing(const AttentionBlock& block, const BlockMemory& memory,
                               std::byte* workspace) const;
  [[nodiscard]] MixPass mix_of(const SoftmaxPass& softmax, const BlockMemory& memory,
                               std::byte* workspace, const TensorView& out) const;

 private:
  [[nodiscard]] TensorView dense(std::byte* address, DType dtype, Shape shape) const;
  [[nodiscard]] ZeroProducts zero_products(std::byte* workspace) const;

  const Sizes& sizes_;
  const Sides& sides_;
  const Multiplier& multiplier_;
  Device device_;
  // These take their workspace in this order.
  Arena arena_;
  Encoded k_;
  Encoded v_;
  std::size_t cleared_bytes_;  ///< those of k and v if they have padding, which must not be NaN
  Encoded q_;
  ZeroProducts zero_products_;
  std::size_t prefix_sums_ = 0;
};

/// Of a tensor that broadcasts to four axes.
HeadStrides head_strides(const TensorSpec& spec);

}  // namespace anymul::attending
