// A chunk of x in registers, and the ways to read one from a stage.
#pragma once

#include <cstdint>

#include "cuda/tensor_core/hopper/ring.cuh"
#include "cuda/tensor_core/hopper/wgmma.cuh"

namespace anymul::gpu::hopper {

/// A warp's share of one chunk, in registers.
struct Chunk {
  Fragment steps[kStepsPerChunk];

  template <class Make>
  static __device__ __forceinline__ Chunk from(Make fragment_of_step) {
    Chunk chunk{fragment_of_step(0), fragment_of_step(1), fragment_of_step(2), fragment_of_step(3)};
    for (Fragment& fragment : chunk.steps) pin(fragment.words);
    return chunk;
  }

  template <MathKind kKind, bool kUnsignedW = false, class Sum, int kCount>
  __device__ __forceinline__ void multiply(Sum (&sums)[kCount], const Ring::Stage& stage,
                                           int w_chunk, bool add) const {
    const SharedTile w(stage.w + w_chunk * 2 * kCount * kChunkBytes);
#pragma unroll
    for (int step = 0; step < kStepsPerChunk; ++step) {
      wgmma<Math<kKind>::kInstruction, kUnsignedW>(sums, steps[step], w.step(step),
                                                   add || step > 0);
    }
  }
};

template <MathKind kKind>
class AlignedReader {
 public:
  __device__ __forceinline__ Chunk operator()(const Ring::Stage& stage) const {
    return Chunk::from([&](int step) { return load_fragment<kKind>(stage.x, first_row_, step); });
  }

 private:
  int first_row_ = warp_index() * kBlockPixels;
};

/// The row of a stage that holds the first tap of this warp's pixel `index`.
__device__ __forceinline__ int staged_row(const Work& work, const Tile& tile, int index) {
  const FastDivisor& width = work.piece.columns;
  const int pixel = warp_index() * kBlockPixels + index;
  const int lines = width.divide(width.divide(tile.pixel).remainder + pixel).quotient;
  return pixel + lines * work.x.overhang();
}

/// The tensor cores cannot skip each line's overhang, but `ldmatrix` can.
class SlidingReader {
 public:
  __device__ __forceinline__ SlidingReader(const Work& work, const Tile& tile)
      : first_row_(staged_row(work, tile, lane_index() % 16)) {}

  __device__ __forceinline__ Chunk operator()(const Ring::Stage& stage, int slide) const {
    const std::uint32_t row = stage.x + swizzled(first_row_ + slide, lane_index() / 16);
    return Chunk::from([&](int step) {
      Fragment fragment;
      load_matrices(fragment.words, row ^ (step * kChunkBytes / kStepsPerChunk));
      return fragment;
    });
  }

 private:
  int first_row_;
};

/// `ldmatrix` needs aligned rows, so each lane loads its own words.
template <MathKind kKind>
class SkewedReader {
 public:
  __device__ __forceinline__ SkewedReader(const Work& work, const Tile& tile)
      : upper_(first_word(work, tile, lane_index() / 4)),
        lower_(first_word(work, tile, lane_index() / 4 + 8)),
        shift_(work.x.skew() % 4 * 8) {}

  __device__ __forceinline__ Chunk operator()(const Ring::Stage& stage, int slide = 0) const {
    const std::uint32_t rows = stage.x + slide * kSkewedChunkBytes;
    if (element_bytes(kKind) == 4 || shift_ == 0) {
      return read(rows, [](std::uint32_t address) { return load_shared(address); });
    }
    return read(rows, [&](std::uint32_t address) {
      return __funnelshift_r(load_shared(address), load_shared(address + 4), shift_);
    });
  }

 private:
  static __device__ __forceinline__ std::uint32_t first_word(const Work& work, const Tile& tile,
                                                             int pixel) {
    return staged_row(work, tile, pixel) * kSkewedChunkBytes +
           (lane_index() % 4 + work.x.skew() / 4) * 4;
  }

  template <class Word>
  __device__ __forceinline__ Chunk read(std::uint32_t rows, Word word) const {
    return Chunk::from([&](int step) {
      const std::uint32_t left = rows + step * 2 * kVectorBytes;
      const std::uint32_t right = left + kVectorBytes;
      return Fragment{word(left + upper_), word(left + lower_), word(right + upper_),
                      word(right + lower_)};
    });
  }

  std::uint32_t upper_;
  std::uint32_t lower_;
  std::uint32_t shift_;
};

}  // namespace anymul::gpu::hopper
