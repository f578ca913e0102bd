// Checks an attention call, and settles what each of its four operands is quantised to.
#pragma once

#include <optional>

#include "anymul/attention.hpp"
#include "lowering/quantizing.hpp"

namespace anymul::attending {

inline constexpr std::string_view kOperation = "attention";

struct Sizes {
  std::int64_t batch = 0;
  std::int64_t heads = 0;    ///< of k and v
  std::int64_t sharing = 1;  ///< heads of q to one of those
  std::int64_t queries = 0;
  std::int64_t keys = 0;
  std::int64_t channels = 0;
  std::int64_t v_channels = 0;

  /// Throws unless the tensors fit together.
  explicit Sizes(const AttentionOperands& operands);
  [[nodiscard]] Shape output() const { return {batch, heads * sharing, queries, v_channels}; }
};

struct Side {
  lowering::Recipe recipe;
  std::optional<Format> format;  ///< that a product should take its codes as
  DType dtype = DType::f32;      ///< of those codes
};

struct Sides {
  Side q;
  Side k;
  Side p;
  Side v;
  /// v's scales differ from key to key, and so go into the probabilities.
  bool folds_v_scales = false;
  bool mixes_integers = false;  ///< in the product of p and v
  /// In a float product v's zero points come out first, which leaves floats.
  bool centres_v = false;
  /// That product has an accumulator, so nothing that a masked key adds could be taken out again.
  bool skips_masked_keys = false;
  /// With float ports, a masked key gets the probability -0, of which the multiplier makes 0.
  Multiplier pv_multiplier;
  std::int32_t masked_code = 0;

  Sides(const AttentionOptions& options, DType dtype, const Sizes& sizes);
};

}  // namespace anymul::attending
