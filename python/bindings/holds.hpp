// Keeps other libraries' tensors alive until the GPU has finished with them.
#pragma once

#include "anymul/tensor.hpp"

namespace anymul::python {

/// A tensor from the pool. Held tensors may fill that, so this waits for them before it gives up.
/// Works with or without the GIL.
Tensor pooled_tensor(const TensorSpec& spec, Stream stream);

}  // namespace anymul::python
