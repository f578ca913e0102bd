#pragma once

#include <cstddef>
#include <cstdint>
#include <limits>

#include "anymul/device.hpp"
#include "anymul/options.hpp"
#include "arithmetic/epilogue.hpp"
#include "arithmetic/operand.hpp"
#include "core/geometry.hpp"
#include "multiplier/terms.hpp"

namespace anymul {

enum class Arithmetic : std::uint8_t {
  exact_float,
  exact_integer,  ///< on bytes, each operand signed or not
  approximate_float,
  approximate_integer,
};

/// A valid problem as solvers see it. No axis is empty, but for the channels, and those only for
/// `Backend::solver_of_empty_sums`.
struct Task {
  Geometry geometry;
  OperandType x;
  OperandType w;
  int x_alignment = 16;
  int w_alignment = 16;
  std::int32_t pad_value = 0;  ///< a code, not yet masked
  Multiplier multiplier;
  Arithmetic arithmetic = Arithmetic::exact_float;
  Precision precision = Precision::strict;
  Epilogue epilogue;  ///< without addresses

  /// Integer operands whose masked codes, the padding too, are told apart by their low byte.
  bool byte_codes = false;
  /// Every sum of integer products fits int32, before the epilogue.
  bool sums_fit_int32 = false;

  bool prepared_weights = false;
  /// Solvers that can work in pieces keep their workspace below this.
  std::size_t workspace_limit = std::numeric_limits<std::size_t>::max();

  [[nodiscard]] bool is_integer() const {
    return arithmetic == Arithmetic::exact_integer || arithmetic == Arithmetic::approximate_integer;
  }
  [[nodiscard]] double products() const {
    return static_cast<double>(geometry.groups() * geometry.filters) *
           static_cast<double>(geometry.pixels()) * static_cast<double>(geometry.depth());
  }
  /// Of the multiplier, or of the exact product. Null without `byte_codes`, or if there are none.
  [[nodiscard]] const ByteTerms* byte_terms() const;
};

/// The addresses of one call. Packed weights and workspace are 256-byte aligned.
struct Arguments {
  const void* x = nullptr;
  const void* w = nullptr;
  const std::byte* packed_w = nullptr;  ///< what `Kernel::pack_weights` wrote
  Epilogue epilogue;                    ///< the task's, with addresses
  std::byte* workspace = nullptr;
  Stream stream;
};

}  // namespace anymul
