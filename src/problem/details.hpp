#pragma once

#include <cstdint>
#include <optional>
#include <string>
#include <string_view>

#include "anymul/problem.hpp"
#include "solver/task.hpp"

namespace anymul {

struct Problem::Details {
  std::string_view operation;  ///< "conv2d" or "matmul"
  OperandSpecs operands;
  TensorSpec output;
  std::optional<Window> window;
  Scalars scalars;  ///< of a run that is given no others
  Task task;

  [[nodiscard]] Device device() const { return operands.x.device; }
};

/// Calls `visit(name, member of each set...)` for each optional operand.
template <class Visit, class... Sets>
void for_each_optional(const Visit& visit, Sets&... sets) {
  visit("bias", sets.bias...);
  visit("scale", sets.scale...);
  visit("residual", sets.residual...);
  visit("w_zero_point", sets.w_zero_point...);
  visit("x_scales", sets.x_scales.scales...);
  visit("x_zero_points", sets.x_scales.zero_points...);
  visit("x_tensor_scale", sets.x_scales.tensor_scale...);
  visit("w_scales", sets.w_scales.scales...);
  visit("w_zero_points", sets.w_scales.zero_points...);
  visit("w_tensor_scale", sets.w_scales.tensor_scale...);
  visit("start", sets.start...);
}

/// The line of `Problem::to_string`. `scalars` is as for `Datapath::to_string`.
std::string describe(const Problem::Details& problem, const Scalars* scalars);

// The steps that the operations share, in the order that they take them.
namespace problem {

/// Checks each operand by itself, and that all are on one device.
Problem::Details begin(std::string_view operation, const OperandSpecs& operands,
                       const std::optional<Window>& window, const Options& options,
                       const std::optional<TensorSpec>& out);

/// Settles the arithmetic for sums of `depth` products, and returns the output's type.
DType choose_types(Problem::Details& problem, std::int64_t depth,
                   const std::optional<TensorSpec>& out);

/// Checks the shapes of `out` and of the epilogue's inputs.
void choose_output(Problem::Details& problem, DType dtype, const Shape& shape, Layout layout,
                   std::int64_t channels, const std::optional<TensorSpec>& out);

/// Completes the task, once it has its geometry and the strides of the output and the residual.
/// `group_step` is the number of output channels between one group's first and the next's.
void complete_task(Problem::Details& problem, std::int64_t group_step);

}  // namespace problem
}  // namespace anymul
