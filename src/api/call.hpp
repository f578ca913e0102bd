// The steps of a one-call function, for a language binding that allocates between them. Not
// installed.
#pragma once

#include <cstddef>
#include <optional>
#include <span>

#include "anymul/export.hpp"
#include "anymul/operations.hpp"

namespace anymul {

/// One convolution or matrix product.
struct Call {
  const Operands& operands;
  const TensorSpec* out;                ///< null for a dense one, as `Problem` chooses it
  const std::optional<Window>& window;  ///< empty for a matrix product
  const Options& options;
  const CallOptions& where;

  [[nodiscard]] ANYMUL_EXPORT Problem problem() const;
  [[nodiscard]] ANYMUL_EXPORT PlanOptions plan_options() const;
  /// From the cache. It serves calls with other scalars too, so give it to `run` alone.
  [[nodiscard]] ANYMUL_EXPORT Plan plan(bool keeps_packed = false) const;
  /// An empty workspace is drawn from the memory pool.
  ANYMUL_EXPORT void run(const Plan& plan, const TensorView& result,
                         std::span<std::byte> workspace = {}) const;
};

}  // namespace anymul
