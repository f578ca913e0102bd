// Cuts attention into blocks of heads and queries whose scores fit the workspace.
#pragma once

#include <cstddef>
#include <vector>

#include "attention/sides.hpp"
#include "passes/attention_block.hpp"

namespace anymul::attending {

/// Whether the sums of `keys` integer products of p and v need more than int32.
bool needs_wide_sums(const Sides& sides, const Multiplier& multiplier, std::int64_t keys);

/// Each block has only the keys that its queries' positions allow, rounded up so that few sizes
/// occur. `bytes` bounds its scores, probabilities and sums.
std::vector<AttentionBlock> blocks_of(const Sizes& sizes, const Sides& sides,
                                      const AttentionOptions& options, Device device,
                                      std::size_t bytes);

}  // namespace anymul::attending
