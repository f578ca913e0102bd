// A call that comes again and again on tensors of the same layouts, as a model's layer does. It
// skips the checks and the plan cache. Not installed.
#pragma once

#include <cstddef>
#include <cstdint>
#include <span>

#include "api/call.hpp"
#include "arithmetic/datapath.hpp"

namespace anymul {

class Repeat {
 public:
  /// Of the operands that are present, in the order of `Operands`.
  using Addresses = std::span<const std::uintptr_t>;

  /// With `keeps_packed`, the caller keeps what `pack` writes, and gives it to each run.
  ANYMUL_EXPORT Repeat(const Call& call, bool keeps_packed);

  [[nodiscard]] const Plan& plan() const { return plan_; }
  [[nodiscard]] std::size_t packed_bytes() const { return packed_bytes_; }
  /// Whether the same call would now get another plan.
  [[nodiscard]] ANYMUL_EXPORT bool is_stale() const;

  ANYMUL_EXPORT void pack(Addresses operands, std::uintptr_t packed, Stream stream) const;
  ANYMUL_EXPORT void run(Addresses operands, std::uintptr_t out, std::uintptr_t workspace,
                         std::uintptr_t packed, Stream stream) const;

 private:
  Plan plan_;
  Scalars scalars_;
  std::size_t packed_bytes_ = 0;
  std::uint64_t tuning_;
  std::uint64_t settings_;
  std::uint64_t limits_;
};

}  // namespace anymul
