// How a warpgroup adds the products of `chunks` stages to its sums, for each way of lifting x.
//
// A warpgroup that lifts waits for its own products. The others use the tensor cores meanwhile.
// These loops are bound by the instructions that they issue, so each one counts.
#pragma once

#include <cstdint>

#include "cuda/tensor_core/hopper/chunk.cuh"
#include "cuda/tensor_core/hopper/ring.cuh"
#include "cuda/tensor_core/hopper/wgmma.cuh"

namespace anymul::gpu::hopper {

/// No lifting. Keeps one chunk's instructions in flight while it waits for the next chunk.
template <MathKind kKind, bool kOtherW, class Sum, int kCount>
__device__ __forceinline__ void multiply_shared(Sum (&sums)[kCount], Ring& ring, int chunks) {
  const std::uint32_t own_pixels = warp_index() / 4 * kWarpgroupPixels * kChunkBytes;
  Ring::Stage previous{};
  int chunk = 0;
  pin(sums);
#pragma unroll 1
  do {
    const Ring::Stage stage = ring.next_filled();
    const SharedTile x(stage.x + own_pixels);
    const SharedTile<kOtherW && !is_integer(kKind)> w(stage.w);
    begin_products();
#pragma unroll
    for (int step = 0; step < kStepsPerChunk; ++step) {
      wgmma<kKind, kOtherW>(sums, x.step(step), w.step(step));
    }
    commit_products();
    wait_for_products<1>();
    ring.release(previous, chunk > 0);
    previous = stage;
  } while (++chunk < chunks);
  wait_for_products<0>();
  pin(sums);
  ring.release(previous);
}

/// Runs the instructions that `issue` starts to their end.
template <class Sum, int kCount, class Issue>
__device__ __forceinline__ void complete(Sum (&sums)[kCount], Issue issue) {
  pin(sums);
  begin_products();
  issue();
  commit_products();
  wait_for_products<0>();
  pin(sums);
}

/// No lifting, but x passes through registers, because it slides or is skewed.
template <MathKind kKind, bool kUnsignedW, class Sum, int kCount, class Reader>
__device__ __forceinline__ void multiply_read(Sum (&sums)[kCount], Ring& ring, int chunks,
                                              const Work& work, const Reader& read) {
#pragma unroll 1
  do {
    const Ring::Stage stage = ring.next_filled();
    int tap = 0;
#pragma unroll 1
    do {
      const Chunk x = read(stage, tap * work.x.columns.dilation);
      complete(sums, [&] { x.multiply<kKind, kUnsignedW>(sums, stage, tap, true); });
    } while (++tap < work.schedule.w_chunks);
    ring.release(stage);
  } while (--chunks > 0);
}

template <MathKind kKind, int kCount, class Reader>
__device__ __forceinline__ void multiply_floats(float (&sums)[kCount], Ring& ring, int chunks,
                                                const Schedule& schedule, const Reader& read) {
  float chunk_sums[kCount] = {};
#pragma unroll 1
  do {
    const Ring::Stage stage = ring.next_filled();
    const Chunk raw = read(stage);
    if constexpr (kKind == MathKind::split_tf32) {
      const Chunk high = Chunk::from([&](int step) { return raw.steps[step].high_halves(); });
      const Chunk low = Chunk::from([&](int step) { return raw.steps[step].low_halves(); });
      complete(chunk_sums, [&] {
        high.multiply<kKind>(chunk_sums, stage, 0, false);
        low.multiply<kKind>(chunk_sums, stage, 1, true);
        high.multiply<kKind>(chunk_sums, stage, 1, true);
      });
    } else {
      int term = 0;
#pragma unroll 1
      do {
        const std::uint32_t mask = schedule.masks[term];
        const Chunk x = Chunk::from([&](int step) { return raw.steps[step].masked(mask); });
        complete(chunk_sums, [&] { x.multiply<kKind>(chunk_sums, stage, term, term > 0); });
      } while (++term < schedule.w_chunks);
    }
    ring.release(stage);
#pragma unroll
    for (int at = 0; at < kCount; ++at) sums[at] += chunk_sums[at];
  } while (--chunks > 0);
}

/// x holds codes, whose factors are in `table`.
template <bool kUnsignedW, int kCount>
__device__ __forceinline__ void multiply_looked_up(std::int32_t (&sums)[kCount], Ring& ring,
                                                   int chunks, const Schedule& schedule,
                                                   std::uint32_t table) {
  // Narrower rows have narrower swizzles. All take their pattern from the bits above 128 bytes.
  const std::uint32_t row =
      (warp_index() * kBlockPixels + lane_index() % 16) * schedule.x_chunk_bytes;
  const std::uint32_t pattern = row / kChunkBytes * kVectorBytes & (schedule.x_chunk_bytes - 1);
  const std::uint32_t first_codes = row + (lane_index() / 16 * kVectorBytes ^ pattern);
#pragma unroll 1
  do {
    const Ring::Stage stage = ring.next_filled();
    int part = 0;
#pragma unroll 1
    do {
      Fragment codes;
      load_matrices(codes.words, stage.x + (first_codes ^ part * kCodesPerChunk));
      const Chunk x = Chunk::from([&](int step) { return codes.looked_up(table, step); });
      complete(sums, [&] { x.multiply<MathKind::int8, kUnsignedW>(sums, stage, part, true); });
    } while (++part < schedule.w_chunks);
    ring.release(stage);
  } while (--chunks > 0);
}

}  // namespace anymul::gpu::hopper
