#pragma once

#include "anymul/tensor.hpp"
#include "solver/task.hpp"

namespace anymul::gpu {

/// On checked tensors of one shape, which is not empty. Of `task`, only the arithmetic is set.
void multiply(const Task& task, const ConstTensorView& x, const ConstTensorView& w,
              const TensorView& out, Stream stream);

}  // namespace anymul::gpu
