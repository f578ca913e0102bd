// Moves a block of sums between shared memory and tensors in the output's shape.
#pragma once

#include <cstdint>

#include "cuda/tensor_core/shared/block.cuh"

namespace anymul::gpu {

/// Where a block's pixels lie in the tensors. Lane i knows pixel i % 16.
struct Strip {
  /// To store vectors, eight lanes share a pixel, and take four pixels in turn.
  static constexpr int kTurns = 4;

  std::int64_t out = 0;
  std::int64_t residual = 0;
  std::int64_t window_sum = 0;
  PixelTerms terms;
  std::int64_t vectors[kTurns] = {};

  __device__ __forceinline__ Strip(const Work& work, int group, int first_pixel) {
    const Epilogue& epilogue = work.epilogue;
    const int lane = lane_index();
    const Pixel pixel = pixel_of_lane(work, group, first_pixel);
    out = offset_of(work.geometry, epilogue.out_strides, pixel);
#pragma unroll
    for (int turn = 0; turn < kTurns; ++turn) {
      vectors[turn] = __shfl_sync(kWholeWarp, out, 4 * turn + lane / 8) + lane % 8 * 4;
    }
    if (epilogue.residual.present) {
      residual = offset_of(work.geometry, epilogue.residual.strides, pixel);
    }
    if (epilogue.window_sum.present) {
      window_sum = static_cast<const std::int64_t*>(
          epilogue.window_sum.data)[offset_of(work.geometry, epilogue.window_sum.strides, pixel)];
    }
  }

  /// Only after the main loop, which has no registers to spare for them.
  __device__ __forceinline__ void read_terms(const Work& work, int group, int first_pixel) {
    if (!work.epilogue.has(Feature::format_scales)) return;
    const Pixel pixel = pixel_of_lane(work, group, first_pixel);
    terms = PixelTerms::of(work.epilogue, [&](const ImageStrides& strides) {
      return offset_of(work.geometry, strides, pixel);
    });
  }

  /// Lanes past the last pixel repeat it.
  static __device__ __forceinline__ Pixel pixel_of_lane(const Work& work, int group,
                                                        int first_pixel) {
    return work.piece.whole(group,
                            min(first_pixel + lane_index() % kBlockPixels, work.piece.pixels - 1));
  }
};

/// One of a lane's sums, and its place in a tensor.
template <class T>
struct PlacedSum {
  T* sum;
  std::int64_t offset;
  bool exists;
};

/// Calls `visit` with `kBatch` sums at a time, with lanes along the tensor's dense axis.
template <int kBatch, class T, class Visit>
__device__ __forceinline__ void for_each_batch(const Work& work, const Block<T>& block,
                                               std::int64_t pixel_offset,
                                               std::int64_t filter_stride, Visit visit) {
  const int lane = lane_index();
  const int pixels = work.piece.pixels - block.first_pixel;
  const int filters = work.filters - block.first_filter;
  const auto in_batches = [&](auto place) {
#pragma unroll 1
    for (int first = 0; first < kBlockSums / kWarp; first += kBatch) {
      PlacedSum<T> batch[kBatch];
#pragma unroll
      for (int i = 0; i < kBatch; ++i) batch[i] = place(first + i);
      visit(batch);
    }
  };
  if (filter_stride == 1) {
    in_batches([&](int pixel) {
      return PlacedSum<T>{&block.at(pixel, lane),
                          __shfl_sync(kWholeWarp, pixel_offset, pixel) + block.first_filter + lane,
                          pixel < pixels && lane < filters};
    });
  } else {
    const int pixel = lane % kBlockPixels;
    const int own = lane / kBlockPixels;
    const std::int64_t offset = pixel_offset + (block.first_filter + own) * filter_stride;
    in_batches([&](int pair) {
      return PlacedSum<T>{&block.at(pixel, 2 * pair + own), offset + 2 * pair * filter_stride,
                          pixel < pixels && 2 * pair + own < filters};
    });
  }
  __syncwarp();  // The next pass gives lanes other sums.
}

/// Sums are read a batch ahead, so that their latencies overlap.
template <class Out, class T>
__device__ __forceinline__ void store_elements(const Work& work, const Block<T>& block,
                                               const Strip& strip) {
  constexpr int kBatch = 32 / sizeof(T);
  Out* const out = static_cast<Out*>(work.epilogue.out);
  const auto store = [&](const PlacedSum<T>(&batch)[kBatch]) {
    Out values[kBatch];
#pragma unroll
    for (int i = 0; i < kBatch; ++i) values[i] = static_cast<Out>(*batch[i].sum);
#pragma unroll
    for (int i = 0; i < kBatch; ++i) {
      if (batch[i].exists) out[batch[i].offset] = values[i];
    }
  };
  for_each_batch<kBatch>(work, block, strip.out, work.epilogue.out_strides.channel, store);
}

template <class Out, class T>
__device__ __forceinline__ void store_block(const Work& work, const Block<T>& block,
                                            const Strip& strip) {
  if (!work.passes.stores_vectors) return store_elements<Out>(work, block, strip);
  Out* const out = static_cast<Out*>(work.epilogue.out);
  const int pixel = lane_index() / 8;
  const int filter = lane_index() % 8 * 4;
  const int pixels = block.first_filter + filter < work.filters
                         ? work.piece.pixels - block.first_pixel - pixel
                         : 0;
  Vector<T, 4> runs[Strip::kTurns];
#pragma unroll
  for (int turn = 0; turn < Strip::kTurns; ++turn) {
    runs[turn] = reinterpret_cast<const Vector<T, 4>&>(block.at(4 * turn + pixel, filter));
  }
#pragma unroll
  for (int turn = 0; turn < Strip::kTurns; ++turn) {
    Vector<Out, 4> converted;
    for (int i = 0; i < 4; ++i) converted.values[i] = static_cast<Out>(runs[turn].values[i]);
    if (4 * turn < pixels) store_vector(out + block.first_filter + strip.vectors[turn], converted);
  }
}

/// For `Passes::stores_at_once`: a strip's sums, in the order of the matrix instructions' results.
/// Four lanes fill a sector.
template <int kCount>
__device__ __forceinline__ void store_fragments(const Work& work, const Tile& corner,
                                                const Strip& strip, const float (&sums)[kCount]) {
  const int filter = corner.filter + lane_index() % 4 * 2;
#pragma unroll
  for (int half = 0; half < 2; ++half) {
    const int pixel = 8 * half + lane_index() / 4;
    float* const row =
        static_cast<float*>(work.epilogue.out) + __shfl_sync(kWholeWarp, strip.out, pixel) + filter;
    const int filters = corner.pixel + pixel < work.piece.pixels ? work.filters - filter : 0;
#pragma unroll
    for (int at = 0; at < kCount; at += 4) {
      const Vector<float, 2> pair{sums[at + 2 * half], sums[at + 2 * half + 1]};
      if (2 * at < filters) store_vector(row + 2 * at, pair);
    }
  }
}

}  // namespace anymul::gpu
