#pragma once

#include "attention/stages.hpp"
#include "passes/seen_sums.hpp"
#include "stepwise/arithmetic.hpp"

namespace anymul::attending {

/// Stands in for the planned product of p and v, which would take a step for each masked key too.
class SeenSums {
 public:
  /// `task` is that product, for any block. Its device must be current.
  SeenSums(const Task& task, const Backend& backend);

  /// The scores make room for the lists of keys.
  [[nodiscard]] SeenSumsPass pass(const SoftmaxPass& softmax, const Product& product) const;

 private:
  stepwise::Arithmetic arithmetic_;
  SeenSumsPass common_;
};

}  // namespace anymul::attending
