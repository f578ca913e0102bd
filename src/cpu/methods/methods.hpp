// The methods that the CPU solvers are made of.
#pragma once

#include <memory>

#include "cpu/tiled/method.hpp"

namespace anymul::cpu {

/// For exact floats.
std::unique_ptr<Method> make_exact_floats(const Task& task, InputStride input_stride = {});
/// For a task with `byte_codes` and `byte_terms`.
std::unique_ptr<Method> make_lifted_bytes(const Task& task);
/// For integers of any width. Null without a closed form whose sums are exact in fp64.
std::unique_ptr<Method> make_lifted_codes(const Task& task);
/// The same in bytes. Null without `byte_terms`.
std::unique_ptr<Method> make_lifted_digits(const Task& task);
/// For a multiplier with `float_terms`.
std::unique_ptr<Method> make_lifted_floats(const Task& task, InputStride input_stride = {});

/// Null unless the multiplier adds logarithms.
std::unique_ptr<Method> make_float_logarithms(const Task& task, InputStride input_stride);
std::unique_ptr<Method> make_code_logarithms(const Task& task);

/// For approximate integers with `byte_codes`. Null if the table or the processor does not suit it.
std::unique_ptr<Method> make_permuted_rows(const Task& task, InputStride input_stride,
                                           bool by_quarters);
std::unique_ptr<Method> make_expanded_rows(const Task& task);

/// For any task.
std::unique_ptr<Method> make_per_product(const Task& task, InputStride input_stride = {});

/// For a task with no `winograd::obstacle`, and squares of `side` outputs.
std::unique_ptr<Method> make_winograd(const Task& task, int side);

}  // namespace anymul::cpu
