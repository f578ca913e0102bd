// Products of bytes at the speed of memory: a word of each operand in, and 16 bytes out.
#include <algorithm>
#include <optional>

#include "cuda/elementwise/walk.cuh"
#include "cuda/multiply/kernels.hpp"
#include "cuda/runtime.hpp"

namespace anymul::gpu {
namespace {

constexpr int kQuad = 4;
/// The table leaves room for one block on a multiprocessor.
constexpr int kThreads = 1024;
/// Enough loads in flight to hide the latency of memory.
constexpr int kQuadsPerThread = 4;
constexpr int kQuadsPerBlock = kThreads * kQuadsPerThread;
constexpr std::size_t kTableBytes = PairTable::kEntries * sizeof(std::uint16_t);
/// With fewer quads, copying the table takes longer than reading it through the cache.
constexpr std::int64_t kQuadsThatRepayACopy = 1 << 14;

struct Operand {
  const std::uint8_t* data;
  bool is_constant;  ///< along the innermost axis

  __device__ std::uint32_t quad(std::int64_t at) const {
    return is_constant ? __ldg(data + at)
                       : __ldg(reinterpret_cast<const std::uint32_t*>(data + at));
  }
  __device__ std::uint32_t byte_of(std::uint32_t quad, int index) const {
    return __byte_perm(quad, 0, is_constant ? 0x4440 : 0x4440 + index);
  }
};

struct Quads {
  Operand x;
  Operand w;
  std::uint32_t* out;
  /// Counts quads, but its offsets are in elements.
  ElementWalk<3> walk;
  /// The elements after the last quad, of tensors with one axis.
  int rest;
};

template <bool kCopiesTable>
__global__ void __launch_bounds__(kThreads)
    multiply_kernel(const __grid_constant__ Quads quads, const PairTable table) {
  extern __shared__ uint4 copy[];
  if constexpr (kCopiesTable) {
    for (unsigned i = threadIdx.x; i < kTableBytes / sizeof(uint4); i += kThreads)
      copy[i] = __ldg(reinterpret_cast<const uint4*>(table.entries) + i);
    __syncthreads();
  }
  const auto result = [&](std::uint32_t x, std::uint32_t w) {
    const std::uint32_t index = x * PairTable::kPitch + w;
    const std::uint32_t entry = kCopiesTable ? reinterpret_cast<const std::uint16_t*>(copy)[index]
                                             : __ldg(table.entries + index);
    return entry * table.step + table.base;
  };

  const std::int64_t count = quads.walk.elements;
  for (std::int64_t first = std::int64_t{blockIdx.x} * kQuadsPerBlock + threadIdx.x; first < count;
       first += std::int64_t{gridDim.x} * kQuadsPerBlock) {
    std::uint32_t xs[kQuadsPerThread];
    std::uint32_t ws[kQuadsPerThread];
    std::int64_t out_at[kQuadsPerThread];
#pragma unroll
    for (int i = 0; i < kQuadsPerThread; ++i) {
      const auto at = quads.walk.offsets(min(first + i * kThreads, count - 1));
      out_at[i] = at[0];
      xs[i] = quads.x.quad(at[1]);
      ws[i] = quads.w.quad(at[2]);
    }
#pragma unroll
    for (int i = 0; i < kQuadsPerThread; ++i) {
      if (first + i * kThreads >= count) break;
      const auto of = [&](int index) {
        return result(quads.x.byte_of(xs[i], index), quads.w.byte_of(ws[i], index));
      };
      __stcs(reinterpret_cast<uint4*>(quads.out + out_at[i]), uint4{of(0), of(1), of(2), of(3)});
    }
  }

  if (blockIdx.x == 0 && threadIdx.x < quads.rest) {
    const std::int64_t at = count * kQuad + threadIdx.x;
    quads.out[at] = result(quads.x.data[quads.x.is_constant ? 0 : at],
                           quads.w.data[quads.w.is_constant ? 0 : at]);
  }
}

/// Whether tensor `role` of the walk is a run of aligned quads along the innermost axis.
bool has_quads(const ElementWalk<3>& walk, int role, const TensorSpec& spec) {
  bool aligned = spec.alignment >= kQuad * static_cast<int>(size_of(spec.dtype));
  for (int axis = 1; axis < walk.axes; ++axis) aligned &= walk.strides[axis][role] % kQuad == 0;
  return aligned && walk.strides[0][role] == 1;
}

std::optional<Quads> quads_of(const ConstTensorView& x, const ConstTensorView& w,
                              const TensorView& out) {
  ElementWalk<3> walk({&out.spec, &x.spec, &w.spec});
  const Operand first{static_cast<const std::uint8_t*>(x.data), walk.strides[0][1] == 0};
  const Operand second{static_cast<const std::uint8_t*>(w.data), walk.strides[0][2] == 0};
  const auto rest = static_cast<int>(walk.sizes[0] % kQuad);
  if (walk.sizes[0] < kQuad || (rest != 0 && walk.axes > 1) || !has_quads(walk, 0, out.spec) ||
      !(first.is_constant || has_quads(walk, 1, x.spec)) ||
      !(second.is_constant || has_quads(walk, 2, w.spec))) {
    return std::nullopt;
  }
  walk.elements /= kQuad;
  walk.sizes[0] /= kQuad;
  for (std::int64_t& stride : walk.strides[0]) stride *= kQuad;
  return Quads{first, second, static_cast<std::uint32_t*>(out.data), walk, rest};
}

}  // namespace

bool multiply_quads(const PairTable& table, const ConstTensorView& x, const ConstTensorView& w,
                    const TensorView& out, const DeviceInfo& device, Stream stream) {
  const std::optional<Quads> quads = quads_of(x, w, out);
  if (!quads) return false;
  const std::int64_t count = quads->walk.elements;
  const auto blocks = static_cast<unsigned>(
      std::min<std::int64_t>(ceil_div(count, kQuadsPerBlock), device.processors));
  if (count >= kQuadsThatRepayACopy && device.shared_bytes >= kTableBytes) {
    prepare_kernel(reinterpret_cast<const void*>(multiply_kernel<true>), kTableBytes, "multiply");
    multiply_kernel<true><<<blocks, kThreads, kTableBytes, native(stream)>>>(*quads, table);
  } else {
    multiply_kernel<false><<<blocks, kThreads, 0, native(stream)>>>(*quads, table);
  }
  check_launch("multiply");
  return true;
}

}  // namespace anymul::gpu
