#pragma once

#include <memory>
#include <vector>

#include "solver/backend.hpp"
#include "stepwise/words.hpp"

namespace anymul::stepwise {

WordProducts::Kind product_kind(const Task& task);

/// The products of two float codes, if their kind is a table.
std::vector<float> float_table(const Task& task);

/// How `operand`, which is the task's x or w, becomes words.
WordReader reader_of(const Task& task, const OperandType& operand);

/// A task's multiplier and accumulator, with their tables on the current device.
class Arithmetic {
 public:
  Arithmetic(const Task& task, const Backend& backend);

  WordProducts products;
  StepRule rule;

 private:
  std::shared_ptr<const void> product_table_;
  std::shared_ptr<const void> adder_table_;
};

}  // namespace anymul::stepwise
