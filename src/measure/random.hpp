// Operands to time on. A short random pattern repeats through the tensor, so a large one is made
// at the speed of a copy, and the host knows every element without holding them all.
#pragma once

#include <cstdint>

#include "anymul/multiplier.hpp"
#include "anymul/tensor.hpp"

namespace anymul::measure {

/// Normal and clipped to [low, high], or uniform on that range if `deviation` is 0.
struct Distribution {
  double low = -4;
  double high = 4;
  double mean = 0;
  double deviation = 1;
  /// Instead of being clipped, each run of this many values is replaced by its softmax.
  int softmax_length = 0;

  friend bool operator==(const Distribution&, const Distribution&) = default;
};

enum class Role : std::uint8_t { x, w };

/// What look-ups cost depends on how alike the codes are.
enum class Codes : std::uint8_t { relu_like, uniform };

/// Standard normal for floats. ReLU-like codes of 8 bits are N(0, 50^2) without the negative ones
/// for x, and N(middle of the range, 30^2) for w.
Distribution distribution_for(const Multiplier& multiplier, DType dtype, Role role,
                              Codes codes = Codes::relu_like);

/// The probabilities of a sharp attention head, softmax(20 * normal). Most are below 2^-90.
inline constexpr Distribution kSharpSoftmax{.deviation = 20, .softmax_length = 4096};

/// A row on the CPU. Its length is prime, so that it lines up with no stride.
Tensor random_pattern(DType dtype, const Distribution& distribution, std::uint32_t seed);

/// Repeats `pattern` through all the memory that `to` spans. Complete on return.
void fill(const TensorView& to, const ConstTensorView& pattern);

Tensor random_tensor(const TensorSpec& spec, const Distribution& distribution, std::uint32_t seed);

}  // namespace anymul::measure
