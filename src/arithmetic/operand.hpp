// How the elements of x and w become a multiplier's operands.
#pragma once

#include <cstdint>

#include "anymul/quantize.hpp"
#include "arithmetic/element_format.hpp"
#include "arithmetic/quantizer.hpp"
#include "core/element.hpp"
#include "multiplier/product.hpp"

namespace anymul {

struct OperandType {
  DType dtype = DType::f32;  ///< in memory
  bool quantized = false;    ///< floats that become `codes` as they are read
  Codes codes;
  // The multiplier's port, to which codes are masked.
  OperandFormat format = OperandFormat::native;
  int bits = 0;
  std::int32_t padding = 0;  ///< a masked code; floats are padded with zero
  /// In a float product, what the codes stand for. None if both operands are floats of one type.
  ElementFormat element;

  /// In a float product.
  [[nodiscard]] ElementFormat float_element() const {
    return element.exists() ? element : ElementFormat::of(dtype);
  }
  /// Of codes that fit a byte.
  [[nodiscard]] bool is_signed() const { return quantized ? codes.min < 0 : dtype == DType::i8; }
  [[nodiscard]] ANYMUL_HD std::int32_t masked(std::int32_t code) const {
    return masked_code(format, bits, code);
  }
  /// Whether the type holds integers that the port does not.
  [[nodiscard]] ANYMUL_HD bool needs_masking() const {
    if (format == OperandFormat::native || is_float(dtype)) return false;
    return bits < 8 * static_cast<int>(size_of(dtype));
  }

  friend bool operator==(const OperandType&, const OperandType&) = default;
};

/// Of a `ScaleSet`, in one call.
struct ScaleAddresses {
  const float* scales = nullptr;
  const std::int32_t* zero_points = nullptr;
  const float* tensor_scale = nullptr;

  friend bool operator==(const ScaleAddresses&, const ScaleAddresses&) = default;
};

inline ScaleAddresses addresses_of(const ScaleSet<ConstTensorView>& set) {
  const auto address = [](const auto& view) { return view ? view->data : nullptr; };
  return {static_cast<const float*>(address(set.scales)),
          static_cast<const std::int32_t*>(address(set.zero_points)),
          static_cast<const float*>(address(set.tensor_scale))};
}

/// x or w in one call.
struct Source {
  const void* data = nullptr;
  OperandType type;
  Quantizer quantizer;
  ScaleAddresses scales;

  template <class Real>
  [[nodiscard]] ANYMUL_HD Real value(std::int64_t index) const {
    return load_as<Real>(data, type.dtype, index);
  }
  /// The code at `index`, as the multiplier sees it.
  [[nodiscard]] ANYMUL_HD std::int32_t code(std::int64_t index) const {
    return type.quantized ? quantizer(value<float>(index))
                          : type.masked(load_as<std::int32_t>(data, type.dtype, index));
  }
};

}  // namespace anymul
