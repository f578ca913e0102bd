#pragma once

#include <cstdint>
#include <optional>

#include "anymul/export.hpp"
#include "anymul/operations.hpp"

namespace anymul {

/// Floats of one type, as (batch, heads, tokens, channels) with any strides. k and v may have fewer
/// heads than q: each of theirs then serves a run of q's.
struct AttentionOperands {
  ConstTensorView q;
  ConstTensorView k;
  ConstTensorView v;
  /// Broadcasts to (batch, heads, queries, keys). A uint8 is 0 where the key is masked. A float is
  /// added to the score, and masks the key if it is about -10,000 or less.
  std::optional<ConstTensorView> mask;
};

struct AttentionOptions {
  /// The multiplier, accumulator, precision, and formats or fixed quantisers of each product.
  /// Queries and probabilities are x; keys and values are w. Scales are always multiplied back.
  Options qk;
  Options pv;
  std::optional<double> scale;  ///< of the scores; by default 1 / sqrt(channels)

  bool causal = false;                 ///< masks the keys after a query's position
  std::optional<std::int64_t> window;  ///< masks the keys this far from it, or farther
  /// Of the first query among the keys. By default the last query is at the last key, as in a
  /// cache.
  std::optional<std::int64_t> first_position;
};

/// out = softmax(scale * q @ k^T + mask) @ v, a block of queries at a time. A masked position makes
/// no product, and a query that sees no key gives zeros.
ANYMUL_EXPORT void attention(const AttentionOperands& operands, const TensorView& out,
                             const AttentionOptions& options = {}, const CallOptions& call = {});

}  // namespace anymul
