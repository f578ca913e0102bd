// The one description of a call's arithmetic, from the public options down to the kernels.
#pragma once

#include <cstddef>
#include <cstdint>
#include <optional>
#include <string>
#include <string_view>

#include "anymul/problem.hpp"
#include "arithmetic/features.hpp"
#include "arithmetic/operand.hpp"

namespace anymul {

/// The numbers that may change from one run of a plan to the next.
struct Scalars {
  double alpha = 1;
  double beta = 0;
  float x_scale = 1;
  float w_scale = 1;
  float out_scale = 1;

  /// Throws unless the scales are positive and finite.
  static Scalars of(std::string_view operation, const Options& options);
};

/// Equal datapaths on equal tensors share a plan, a tuning entry and prepared weights.
struct Datapath {
  OperandType x;
  OperandType w;
  /// The caller's, without the values of `Scalars`. A new option is thus compared with no more ado.
  Options options;

  // The epilogue has a scalar if that is not neutral, and an input if it has a type.
  bool has_alpha = false;
  bool has_beta = false;
  std::optional<DType> scale;
  std::optional<DType> bias;
  std::optional<DType> residual;
  std::optional<DType> w_zero_point;
  std::optional<DType> start;

  /// What a call asks for, unchecked. `T` is a `TensorSpec` or a view.
  template <class T>
  static Datapath of(const OperandSet<T>& operands, const Options& options, std::int32_t pad_value);

  [[nodiscard]] bool is_exact() const {
    return options.multiplier.format() == OperandFormat::native;
  }
  [[nodiscard]] bool is_integer() const;
  [[nodiscard]] Features features() const;
  /// Without the parts that cannot change what packed weights hold.
  [[nodiscard]] Datapath for_weights() const;

  [[nodiscard]] std::size_t hash() const;
  /// What the tensors and the window do not tell. With `scalars` it is for people. Without, it is
  /// for keys: the multiplier goes by its fingerprint, and each scalar is a `*`.
  [[nodiscard]] std::string to_string(const Scalars* scalars = nullptr) const;
  friend bool operator==(const Datapath&, const Datapath&) = default;
};

}  // namespace anymul
