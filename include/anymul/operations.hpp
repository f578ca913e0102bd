#pragma once

#include <string>

#include "anymul/export.hpp"
#include "anymul/plan.hpp"

namespace anymul {

/// For the one-call functions, which keep their plans and draw workspace from the memory pool.
struct CallOptions {
  Stream stream;
  std::string algorithm;
  const PreparedWeights* weights = nullptr;
  std::optional<std::size_t> workspace_limit;
};

ANYMUL_EXPORT void conv2d(const Operands& operands, const TensorView& out,
                          const Window& window = {}, const Options& options = {},
                          const CallOptions& call = {});

ANYMUL_EXPORT void matmul(const Operands& operands, const TensorView& out,
                          const Options& options = {}, const CallOptions& call = {});

/// out = activation(a * x + b * y) in one pass, on floats of one type and shape. `out` may be x or
/// y.
ANYMUL_EXPORT void project(const ConstTensorView& x, const ConstTensorView& y, double a, double b,
                           const TensorView& out, Activation activation = Activation::none,
                           Stream stream = {});

}  // namespace anymul
