#include "attention/blocks.hpp"

#include <algorithm>
#include <bit>
#include <numeric>

#include "core/fail.hpp"
#include "multiplier/model.hpp"
#include "passes/nest.hpp"

namespace anymul::attending {
namespace {

constexpr std::int64_t kFar = std::int64_t{1} << 40;
/// Causal blocks of an eighth of the queries multiply an eighth more than they must.
constexpr std::int64_t kLeastCausalBlocks = 8;

class Cutter {
 public:
  Cutter(const Sizes& sizes, const Sides& sides, const AttentionOptions& options, Device device)
      : sizes_(sizes),
        sides_(sides),
        options_(options),
        tile_(device == Device::cpu() ? 32 : 128),
        group_(sides.p.recipe.scaling.group),
        unit_(std::lcm(tile_, std::max<std::int64_t>(group_, 1))) {
    const std::int64_t position = options.first_position.value_or(sizes.keys - sizes.queries);
    const std::int64_t window = options.window.value_or(kFar);
    if (window < 1 || window > kFar || std::abs(position) > kFar) {
      fail(
          "attention: window is {} and first_position {}; expected a window of at least 1, and "
          "both below 2^40",
          window, position);
    }
    const std::int64_t v_group = sides.v.recipe.scaling.group;
    const std::int64_t part_channels =
        v_group > 0 ? std::min(v_group, sizes.v_channels) : sizes.v_channels;
    common_.heads_per_batch = FastDivisor(sizes.heads);
    common_.sharing_heads = FastDivisor(sizes.sharing);
    common_.real_keys = sizes.keys;
    common_.nearest = options.window ? position - window + 1 : -2 * kFar;
    common_.farthest = options.causal   ? position + 1
                       : options.window ? position + window
                                        : 2 * kFar;
    common_.parts = static_cast<int>(sizes.v_channels / part_channels);
    common_.part_channels = static_cast<int>(part_channels);
  }

  [[nodiscard]] std::vector<AttentionBlock> cut(std::size_t bytes) const {
    std::int64_t queries = sizes_.queries;
    if (options_.causal || options_.window) {
      const std::int64_t reach = std::min(sizes_.keys, options_.window.value_or(kFar));
      queries =
          std::min(queries, round_up(std::max<std::int64_t>(reach / kLeastCausalBlocks, 1), tile_));
    }
    const std::int64_t fitting =
        static_cast<std::int64_t>(bytes) / (sizes_.sharing * row_bytes(queries));
    if (fitting < queries)
      queries = fitting >= tile_ ? fitting / tile_ * tile_ : std::max<std::int64_t>(fitting, 1);
    const std::int64_t all_heads = sizes_.batch * sizes_.heads;
    const std::int64_t heads =
        ceil_div(all_heads, ceil_div(all_heads, std::max<std::int64_t>(fitting / queries, 1)));

    std::vector<AttentionBlock> blocks;
    std::int64_t padded_keys = round_up(sizes_.keys, unit_);
    for (std::int64_t query = 0; query < sizes_.queries; query += queries) {
      AttentionBlock block = block_at(query, std::min(queries, sizes_.queries - query));
      padded_keys = std::max(padded_keys, block.first_key + block.keys);
      for (; block.first_head < all_heads; block.first_head += block.heads) {
        block.heads = static_cast<int>(std::min(heads, all_heads - block.first_head));
        checked_count(std::int64_t{block.heads} * block.rows.value() * sizes_.v_channels);
        blocks.push_back(block);
      }
    }
    // The distance between heads is part of a plan too.
    if (is_cached()) padded_keys = rounded_keys(padded_keys);
    for (AttentionBlock& block : blocks) block.padded_keys = padded_keys;
    return blocks;
  }

 private:
  [[nodiscard]] bool is_cached() const { return sizes_.queries < sizes_.keys; }

  /// A growing cache then needs a new plan only when it has grown by an eighth or more.
  [[nodiscard]] std::int64_t rounded_keys(std::int64_t keys) const {
    const auto coarse =
        static_cast<std::int64_t>(std::bit_floor(static_cast<std::uint64_t>(keys))) / 4;
    return round_up(keys, is_cached() ? round_up(std::max<std::int64_t>(coarse, 1), unit_) : unit_);
  }

  [[nodiscard]] AttentionBlock block_at(std::int64_t query, std::int64_t queries) const {
    AttentionBlock block = common_;
    block.first_query = query;
    block.rows = FastDivisor(checked_count(queries * sizes_.sharing));
    block.first_key =
        std::clamp<std::int64_t>(query + block.nearest, 0, sizes_.keys) / unit_ * unit_;
    const std::int64_t end = std::min(query + queries - 1 + block.farthest, sizes_.keys);
    const std::int64_t keys = rounded_keys(std::max<std::int64_t>(end - block.first_key, 1));
    const std::int64_t chunk = chunk_for(keys);
    block.keys = static_cast<int>(round_up(keys, chunk));
    block.chunk = FastDivisor(chunk);
    block.chunks = static_cast<int>(block.keys / chunk);
    return block;
  }

  /// Integer sums end with each group of scales, and before they would outgrow int32.
  [[nodiscard]] std::int64_t chunk_for(std::int64_t keys) const {
    if (!sides_.mixes_integers) return keys;
    if (group_ > 0) return group_;
    const Multiplier& multiplier = options_.pv.multiplier;
    if (needs_wide_sums(sides_, multiplier, unit_)) return keys;
    std::int64_t chunks = 1;
    while (needs_wide_sums(sides_, multiplier, round_up(ceil_div(keys, chunks), unit_)))
      chunks *= 2;
    return round_up(ceil_div(keys, chunks), unit_);
  }

  /// Of the longest row in blocks of this many queries.
  [[nodiscard]] std::int64_t row_bytes(std::int64_t queries) const {
    const std::int64_t reach =
        std::min(sizes_.keys, common_.farthest - common_.nearest + queries + unit_);
    const std::int64_t wanted = rounded_keys(std::max<std::int64_t>(reach, 1));
    const std::int64_t chunk = chunk_for(wanted);
    const std::int64_t keys = round_up(wanted, chunk);
    constexpr std::int64_t kBytesPerSpan = 16;
    const std::int64_t spans = group_ > 0 ? keys / group_ : 1;
    return keys *
               static_cast<std::int64_t>(sizeof(float) + common_.parts * size_of(sides_.p.dtype)) +
           keys / chunk * sizes_.v_channels * static_cast<std::int64_t>(sizeof(std::int64_t)) +
           common_.parts * spans * kBytesPerSpan;
  }

  const Sizes& sizes_;
  const Sides& sides_;
  const AttentionOptions& options_;
  std::int64_t tile_;
  std::int64_t group_;
  std::int64_t unit_;  ///< blocks of keys start and end at its multiples
  AttentionBlock common_;
};

}  // namespace

bool needs_wide_sums(const Sides& sides, const Multiplier& multiplier, std::int64_t keys) {
  if (sides.skips_masked_keys || size_of(sides.p.dtype) > 1 || size_of(sides.v.dtype) > 1)
    return true;
  const bool is_exact = multiplier.format() == OperandFormat::native;
  const double largest =
      is_exact ? 255 * 255 : static_cast<double>(multiplier.model().largest_product());
  return largest * static_cast<double>(keys) >= 0x1p31;
}

std::vector<AttentionBlock> blocks_of(const Sizes& sizes, const Sides& sides,
                                      const AttentionOptions& options, Device device,
                                      std::size_t bytes) {
  if (sizes.batch * sizes.sharing * sizes.queries * sizes.v_channels == 0) return {};
  return Cutter(sizes, sides, options, device).cut(bytes);
}

}  // namespace anymul::attending
