#pragma once

#include <optional>
#include <vector>

#include "multiplier/model.hpp"

namespace anymul {

/// One operand's factors, as [term][fraction]. ±1.m * 2^e lifts to ±2^e * factor.
struct ElementFactors {
  int fraction_bits = 0;
  std::vector<float> values;

  [[nodiscard]] int terms() const { return static_cast<int>(values.size() >> fraction_bits); }
  /// Of the widest factor.
  [[nodiscard]] int significant_bits() const;
};

struct ElementTerms {
  ElementFactors x;
  ElementFactors w;
};

/// The terms of a float multiplier on operands with so few fraction bits, if they are few enough.
/// They are the fewer of two sets: the multiplier's own, and one term for each significand of the
/// shorter operand.
std::optional<ElementTerms> find_element_terms(const Multiplier::Model& model, int x_fraction_bits,
                                               int w_fraction_bits);

}  // namespace anymul
