// `wgmma` on 64 pixels, a tile's filters and 32 bytes of depth.
#pragma once

#include <cstdint>
#include <type_traits>

#include "cuda/tensor_core/hopper/shape.hpp"
#include "cuda/tensor_core/shared/mma.cuh"

namespace anymul::gpu::hopper {

/// A swizzled tile in shared memory whose rows are pixels or filters, or else channels.
template <bool kTransposed = false>
class SharedTile {
 public:
  __device__ __forceinline__ explicit SharedTile(std::uint32_t address)
      : low_word_((address & 0x3ffff) / kUnit | kNextSquare << 16) {}

  /// The descriptor of one instruction's operand.
  [[nodiscard]] __device__ __forceinline__ std::uint64_t step(int index) const {
    return std::uint64_t{kSwizzle128 << 30 | kEightRows} << 32 | (low_word_ + index * kStep);
  }

 private:
  static constexpr std::uint32_t kUnit = 16;
  static constexpr std::uint32_t kSwizzle128 = 1;
  static constexpr std::uint32_t kEightRows = 8 * kChunkBytes / kUnit;
  static constexpr std::uint32_t kNextSquare = kTransposed ? kSquare * kChunkBytes / kUnit : 1;
  static constexpr std::uint32_t kStep =
      (kTransposed ? kSquare : 1) * kChunkBytes / kStepsPerChunk / kUnit;

  std::uint32_t low_word_;
};

__device__ __forceinline__ void begin_products() {
  asm volatile("wgmma.fence.sync.aligned;" ::: "memory");
}

__device__ __forceinline__ void commit_products() {
  asm volatile("wgmma.commit_group.sync.aligned;" ::: "memory");
}

template <int kStillPending>
__device__ __forceinline__ void wait_for_products() {
  asm volatile("wgmma.wait_group.sync.aligned %0;" ::"n"(kStillPending) : "memory");
}

/// Keeps the compiler from moving work on `registers` across the asynchronous instructions.
template <class T, int kCount>
__device__ __forceinline__ void pin(T (&registers)[kCount]) {
#pragma unroll
  for (int index = 0; index < kCount; ++index) {  // A loop over pointers may stay rolled.
    T& value = registers[index];
    if constexpr (std::is_integral_v<T>) {
      asm volatile("" : "+r"(value)::"memory");
    } else {
      asm volatile("" : "+f"(value)::"memory");
    }
  }
}

// The instruction names every register of the sums, which only the preprocessor can spell.
// clang-format off
#define ANYMUL_NAMES_32 \
  "%0, %1, %2, %3, %4, %5, %6, %7, %8, %9, %10, %11, %12, %13" \
  ", %14, %15, %16, %17, %18, %19, %20, %21, %22, %23, %24, %25, %26, %27" \
  ", %28, %29, %30, %31"
#define ANYMUL_NAMES_64 ANYMUL_NAMES_32 \
  ", %32, %33, %34, %35, %36, %37, %38, %39, %40, %41, %42, %43, %44, %45" \
  ", %46, %47, %48, %49, %50, %51, %52, %53, %54, %55, %56, %57, %58, %59" \
  ", %60, %61, %62, %63"
#define ANYMUL_NAMES_128 ANYMUL_NAMES_64 \
  ", %64, %65, %66, %67, %68, %69, %70, %71, %72, %73, %74, %75, %76, %77" \
  ", %78, %79, %80, %81, %82, %83, %84, %85, %86, %87, %88, %89, %90, %91" \
  ", %92, %93, %94, %95, %96, %97, %98, %99, %100, %101, %102, %103, %104, %105" \
  ", %106, %107, %108, %109, %110, %111, %112, %113, %114, %115, %116, %117, %118, %119" \
  ", %120, %121, %122, %123, %124, %125, %126, %127"

#define ANYMUL_SUMS_4(c, i) c(sums[i]), c(sums[i + 1]), c(sums[i + 2]), c(sums[i + 3])
#define ANYMUL_SUMS_16(c, i) \
  ANYMUL_SUMS_4(c, i), ANYMUL_SUMS_4(c, i + 4), ANYMUL_SUMS_4(c, i + 8), ANYMUL_SUMS_4(c, i + 12)
#define ANYMUL_SUMS_32(c, i) ANYMUL_SUMS_16(c, i), ANYMUL_SUMS_16(c, i + 16)
#define ANYMUL_SUMS_64(c, i) ANYMUL_SUMS_32(c, i), ANYMUL_SUMS_32(c, i + 32)
#define ANYMUL_SUMS_128(c, i) ANYMUL_SUMS_64(c, i), ANYMUL_SUMS_64(c, i + 64)

#define ANYMUL_WGMMA_SHARED(types, c, flags)                                               \
  if constexpr (kCount == 32) {                                                            \
    asm volatile("wgmma.mma_async.sync.aligned.m64n64" types " {" ANYMUL_NAMES_32          \
                 "}, %32, %33, 1" flags ";" : ANYMUL_SUMS_32(c, 0) : "l"(x), "l"(w));      \
  } else if constexpr (kCount == 64) {                                                     \
    asm volatile("wgmma.mma_async.sync.aligned.m64n128" types " {" ANYMUL_NAMES_64         \
                 "}, %64, %65, 1" flags ";" : ANYMUL_SUMS_64(c, 0) : "l"(x), "l"(w));      \
  } else {                                                                                 \
    asm volatile("wgmma.mma_async.sync.aligned.m64n256" types " {" ANYMUL_NAMES_128        \
                 "}, %128, %129, 1" flags ";" : ANYMUL_SUMS_128(c, 0) : "l"(x), "l"(w));   \
  }

#define ANYMUL_FRAGMENT "r"(x.words[0]), "r"(x.words[1]), "r"(x.words[2]), "r"(x.words[3])

#define ANYMUL_WGMMA_REGISTERS(types, c, flags)                                            \
  if constexpr (kCount == 32) {                                                            \
    asm volatile("{\n.reg .pred add;\nsetp.ne.b32 add, %37, 0;\n"                          \
                 "wgmma.mma_async.sync.aligned.m64n64" types " {" ANYMUL_NAMES_32          \
                 "}, {%32, %33, %34, %35}, %36, add" flags ";\n}"                          \
                 : ANYMUL_SUMS_32(c, 0) : ANYMUL_FRAGMENT, "l"(w), "r"(int{add}));         \
  } else {                                                                                 \
    asm volatile("{\n.reg .pred add;\nsetp.ne.b32 add, %69, 0;\n"                          \
                 "wgmma.mma_async.sync.aligned.m64n128" types " {" ANYMUL_NAMES_64         \
                 "}, {%64, %65, %66, %67}, %68, add" flags ";\n}"                          \
                 : ANYMUL_SUMS_64(c, 0) : ANYMUL_FRAGMENT, "l"(w), "r"(int{add}));         \
  }
// clang-format on

/// Both operands in shared memory. `kOtherW` is an unsigned w for int8, and else a transposed one.
template <MathKind kInstruction, bool kOtherW, class Sum, int kCount>
__device__ __forceinline__ void wgmma(Sum (&sums)[kCount], std::uint64_t x, std::uint64_t w) {
  if constexpr (kInstruction == MathKind::int8 && kOtherW) {
    ANYMUL_WGMMA_SHARED("k32.s32.s8.u8", "+r", "")
  } else if constexpr (kInstruction == MathKind::int8) {
    ANYMUL_WGMMA_SHARED("k32.s32.s8.s8", "+r", "")
  } else if constexpr (kInstruction == MathKind::f16 && kOtherW) {
    ANYMUL_WGMMA_SHARED("k16.f32.f16.f16", "+f", ", 1, 1, 0, 1")
  } else if constexpr (kInstruction == MathKind::f16) {
    ANYMUL_WGMMA_SHARED("k16.f32.f16.f16", "+f", ", 1, 1, 0, 0")
  } else if constexpr (kInstruction == MathKind::bf16 && kOtherW) {
    ANYMUL_WGMMA_SHARED("k16.f32.bf16.bf16", "+f", ", 1, 1, 0, 1")
  } else if constexpr (kInstruction == MathKind::bf16) {
    ANYMUL_WGMMA_SHARED("k16.f32.bf16.bf16", "+f", ", 1, 1, 0, 0")
  } else {
    ANYMUL_WGMMA_SHARED("k8.f32.tf32.tf32", "+f", ", 1, 1")
  }
}

/// Its sums keep only 13 fraction bits, so it serves nothing but the accumulator `h100`.
template <bool kXIsE5m2, bool kWIsE5m2, int kCount>
__device__ __forceinline__ void wgmma_fp8(float (&sums)[kCount], std::uint64_t x, std::uint64_t w) {
  if constexpr (kXIsE5m2 && kWIsE5m2) {
    ANYMUL_WGMMA_SHARED("k32.f32.e5m2.e5m2", "+f", ", 1, 1")
  } else if constexpr (kXIsE5m2) {
    ANYMUL_WGMMA_SHARED("k32.f32.e5m2.e4m3", "+f", ", 1, 1")
  } else if constexpr (kWIsE5m2) {
    ANYMUL_WGMMA_SHARED("k32.f32.e4m3.e5m2", "+f", ", 1, 1")
  } else {
    ANYMUL_WGMMA_SHARED("k32.f32.e4m3.e4m3", "+f", ", 1, 1")
  }
}

/// x in registers. Without `add` the products replace the sums.
template <MathKind kInstruction, bool kUnsignedW, class Sum, int kCount>
__device__ __forceinline__ void wgmma(Sum (&sums)[kCount], const Fragment& x, std::uint64_t w,
                                      bool add) {
  if constexpr (kInstruction == MathKind::int8 && kUnsignedW) {
    ANYMUL_WGMMA_REGISTERS("k32.s32.s8.u8", "+r", "")
  } else if constexpr (kInstruction == MathKind::int8) {
    ANYMUL_WGMMA_REGISTERS("k32.s32.s8.s8", "+r", "")
  } else if constexpr (kInstruction == MathKind::f16) {
    ANYMUL_WGMMA_REGISTERS("k16.f32.f16.f16", "+f", ", 1, 1, 0")
  } else if constexpr (kInstruction == MathKind::bf16) {
    ANYMUL_WGMMA_REGISTERS("k16.f32.bf16.bf16", "+f", ", 1, 1, 0")
  } else {
    ANYMUL_WGMMA_REGISTERS("k8.f32.tf32.tf32", "+f", ", 1, 1")
  }
}

}  // namespace anymul::gpu::hopper
