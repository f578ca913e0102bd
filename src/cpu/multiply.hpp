#pragma once

#include "anymul/tensor.hpp"
#include "solver/task.hpp"

namespace anymul::cpu {

/// On checked tensors of one shape, which is not empty. Of `task`, only the arithmetic is set.
void multiply(const Task& task, const ConstTensorView& x, const ConstTensorView& w,
              const TensorView& out);

}  // namespace anymul::cpu
