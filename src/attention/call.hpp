// The steps of `attention`, for a language binding that allocates between them. Not installed.
#pragma once

#include <cstddef>
#include <memory>
#include <span>

#include "anymul/attention.hpp"

namespace anymul {

class AttentionCall {
 public:
  /// Checks the call and finds its plans. The arguments must outlive it.
  ANYMUL_EXPORT AttentionCall(const AttentionOperands& operands, const AttentionOptions& options,
                              const CallOptions& where);

  /// A dense one, with its axes in the order of q's.
  [[nodiscard]] ANYMUL_EXPORT TensorSpec output() const;
  [[nodiscard]] ANYMUL_EXPORT std::size_t workspace_bytes() const;
  /// An empty workspace is drawn from the memory pool.
  ANYMUL_EXPORT void run(const TensorView& out, std::span<std::byte> workspace = {}) const;

 private:
  class Steps;
  std::shared_ptr<const Steps> steps_;
};

}  // namespace anymul
