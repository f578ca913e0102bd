// Circuits with float ports: whole bit patterns go in, and one comes out.
#pragma once

#include <array>
#include <cstdint>
#include <vector>

#include "arithmetic/element_format.hpp"
#include "multiplier/core.hpp"

namespace anymul {

/// Of x, w and the product. A core keeps them in its parameters.
struct PortFormats {
  ElementFormat x;
  ElementFormat w;
  ElementFormat product;

  static PortFormats of(const Core& core);
  [[nodiscard]] Core core() const;
};

/// The value of each product, as `[x * 256 + w]` by the operands' bytes.
std::vector<float> port_products_of(const Core& core);

}  // namespace anymul
