#pragma once

#include <cstddef>
#include <cstdint>

#include "cuda/cuda_core/direct/strips.hpp"

namespace anymul::gpu::direct {

/// A byte table whose products span 16 bits, in the block's dynamic shared memory. Its sums leave
/// out the lowest product, once per term.
struct PlaneArithmetic {
  using Value = std::int32_t;
  using Sum = std::uint32_t;

  const std::uint16_t* plane;

  /// The whole block calls this first.
  __device__ void stage() const {
    constexpr unsigned kRowVectors = kByteCodes * sizeof(std::uint16_t) / sizeof(uint4);
#pragma unroll 4
    for (unsigned i = threadIdx.x; i < kByteCodes * kRowVectors; i += blockDim.x) {
      const uint4 entries = __ldg(reinterpret_cast<const uint4*>(plane) + i);
      auto* to = reinterpret_cast<std::uint32_t*>(staged() + i / kRowVectors * kPlanePitch) +
                 i % kRowVectors * 4;
      to[0] = entries.x;
      to[1] = entries.y;
      to[2] = entries.z;
      to[3] = entries.w;
    }
    // Any thread may read any entry.
    __syncthreads();
  }

  __device__ unsigned decode_x(Value raw) const { return (raw & 0xff) * sizeof(std::uint16_t); }
  __device__ unsigned decode_w(Value raw) const { return (raw & 0xff) * kPlanePitch; }

  template <class Body>
  __device__ __forceinline__ void with_adder(const Body& body) const {
    body([&](Sum& sum, unsigned x, unsigned w) {
      sum += *reinterpret_cast<const std::uint16_t*>(staged() + (w + x));
    });
  }

 private:
  __device__ static std::byte* staged() {
    extern __shared__ std::uint32_t memory[];
    return reinterpret_cast<std::byte*>(memory);
  }
};

}  // namespace anymul::gpu::direct
