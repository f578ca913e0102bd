// Forms of the array cores that need no loop over bits.
#pragma once

#include <cstdint>

#include "multiplier/core.hpp"

namespace anymul::gpu {

/// The result is a multiple of 2^cut, and all but the top five dropped columns add up to less than
/// that. So it is enough to count the bits of those five.
__device__ __forceinline__ std::uint64_t evaluate(const TruncCore& core, std::uint32_t x,
                                                  std::uint32_t w) {
  constexpr int kCounted = 5;
  const int lowest = max(core.cut - kCounted, 0);
  const std::uint64_t mirrored = std::uint64_t{__brev(w)} << 32;
  std::uint32_t counted = 0;
#pragma unroll
  for (int column = 0; column < kCounted; ++column) {
    const auto partners = static_cast<std::uint32_t>(mirrored >> (63 - lowest - column));
    counted += __popc(x & (column < core.cut ? partners : 0)) << column;
  }
  const std::uint64_t kept = core.cut < 64 ? ~std::uint64_t{0} << core.cut : 0;
  return (std::uint64_t{x} * w - (std::uint64_t{counted} << lowest)) & kept;
}

__device__ __forceinline__ std::uint64_t evaluate(const BrokenArrayCore& core, std::uint32_t x,
                                                  std::uint32_t w) {
  return evaluate(core.array, x & core.x_kept, w & core.w_kept);
}

/// Where one operand is only a sign bit, the core's own loop has nothing to do.
__device__ __forceinline__ std::uint64_t evaluate(const BaughWooleyCore& core, std::uint32_t x,
                                                  std::uint32_t w) {
  const std::uint32_t low = (1U << (core.bits - 1)) - 1;
  return evaluate(TruncCore{core.bits - 1, core.cut}, x & low, w & low) + core(x & ~low, w) +
         core(x, w & ~low) - core(x & ~low, w & ~low);
}

template <class Function>
__device__ __forceinline__ std::uint64_t evaluate(const Function& core, std::uint32_t x,
                                                  std::uint32_t w) {
  return core(x, w);
}

/// `visit_core`, with the forms above.
template <class Visitor>
__device__ __forceinline__ decltype(auto) visit_device_core(const Core& core,
                                                            const Visitor& visitor) {
  if (core.kind == CoreKind::trunc && core.parameters[0] == 0) {
    return visitor([](std::uint32_t x, std::uint32_t w) { return std::uint64_t{x} * w; });
  }
  return visit_core(core, [&](const auto& function) {
    return visitor([&](std::uint32_t x, std::uint32_t w) { return evaluate(function, x, w); });
  });
}

}  // namespace anymul::gpu
