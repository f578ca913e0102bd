// NumPy's .npy files.
#pragma once

#include <string>

#include "anymul/export.hpp"
#include "anymul/tensor.hpp"

namespace anymul {

/// A dense row-major tensor on the CPU. The file may be of version 1 to 3, in C or Fortran order
/// and of either byte order.
ANYMUL_EXPORT Tensor load_npy(const std::string& path);

/// Takes any strides and any device. `path` is replaced only once the new file is complete.
/// NumPy has no bfloat16, so that is saved as float32, which holds it exactly.
ANYMUL_EXPORT void save_npy(const std::string& path, const ConstTensorView& tensor);

}  // namespace anymul
