// `--verify`: every output against the definition.
#pragma once

#include <string_view>

#include "arrays.hpp"
#include "tolerance.hpp"

namespace anymul::cli {

/// Compares `result`, which `algorithm` made from `arrays` on `device`, with the reference. The
/// tensors are all on the CPU.
Agreement verify(const Arrays& arrays, const Describe& describe, const Options& options,
                 std::string_view algorithm, const Tensor& result, Device device = Device::cpu());

Agreement verify_projection(const Tensor& x, const Tensor& y, double a, double b,
                            Activation activation, const Tensor& result);

/// Prints a success, and throws a failure.
void report(const Agreement& agreement);

}  // namespace anymul::cli
