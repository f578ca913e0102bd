// q, k and v as codes and scales in the workspace.
#pragma once

#include <algorithm>
#include <cstddef>
#include <optional>
#include <utility>

#include "attention/sides.hpp"
#include "passes/attention_block.hpp"

namespace anymul::attending {

/// Hands out the workspace.
class Arena {
 public:
  explicit Arena(std::size_t used = 0) : used_(used) {}

  std::size_t take(std::int64_t elements, std::size_t size) {
    return std::exchange(used_, used_ + block_bytes(std::max<std::int64_t>(elements, 1) * size));
  }
  [[nodiscard]] std::size_t used() const { return used_; }

 private:
  std::size_t used_;
};

/// A tensor in the workspace, as (head, token, channel).
struct Stored {
  std::size_t offset = 0;
  TensorSpec spec;

  template <class T>
  [[nodiscard]] T* address(std::byte* workspace) const {
    return reinterpret_cast<T*>(workspace + offset);
  }

  /// The heads of `block`, and some tokens. An axis of scales that has one element stays so.
  [[nodiscard]] ConstTensorView part(std::byte* workspace, const AttentionBlock& block,
                                     std::int64_t first_token, std::int64_t tokens) const;
};

/// q, k or v, and its codes.
class Encoded {
 public:
  /// `tokens` leaves room for that many. With `tokens_innermost`, the codes suit a sum over those.
  Encoded(const ConstTensorView& given, const Side& side, std::int64_t sharing, std::int64_t tokens,
          bool tokens_innermost, bool is_centred, Arena& arena);

  void run(const Backend& backend, std::byte* workspace, Stream stream) const;

  template <class T>
  static T* address(const std::optional<Stored>& stored, std::byte* workspace) {
    return stored ? stored->address<T>(workspace) : nullptr;
  }

  /// The codes and their scales, each seen through `view`.
  template <class View>
  [[nodiscard]] QuantizedSet<ConstTensorView> views(const View& view) const {
    QuantizedSet<ConstTensorView> set{view(codes)};
    lowering::for_each_scale(
        [&](std::string_view /*name*/, const auto& stored, auto& seen) {
          if (stored) seen = view(*stored);
        },
        scales, set.scales);
    return set;
  }

  Stored codes;
  ScaleSet<Stored> scales;

 private:
  const void* values_;
  std::optional<lowering::Quantizing> quantizing_;
  std::size_t scratch_ = 0;
};

}  // namespace anymul::attending
