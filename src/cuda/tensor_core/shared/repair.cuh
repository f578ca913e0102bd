// Lifted and split products are wrong for infinities, NaN and extreme exponents. Such operands make
// their sums NaN, infinite or tiny, and those sums are computed again, product by product.
#pragma once

#include <cfloat>
#include <cstdint>

#include "cuda/tensor_core/shared/block.cuh"
#include "multiplier/product.hpp"

namespace anymul::gpu {

/// Above this, the products that should have been flushed to zero vanish in the rounding.
inline constexpr float kSmallestTrustedSum = 0x1p-90F;

template <bool kApproximate>
__device__ __forceinline__ bool is_suspect(float sum) {
  const float magnitude = fabsf(sum);
  return !(magnitude <= FLT_MAX) || (kApproximate && sum != 0 && magnitude < kSmallestTrustedSum);
}

/// Whether any lane of the warp holds a suspect sum.
template <bool kApproximate, int kCount>
__device__ __forceinline__ bool any_suspect(const float (&sums)[kCount]) {
  float spoilt = 0;
  unsigned least = ~0U;
#pragma unroll
  for (const float sum : sums) {
    spoilt = fmaf(sum, 0, spoilt);
    // Doubling drops the sign, and zero wraps to the largest value.
    least = min(least, __float_as_uint(sum) * 2 - 1);
  }
  return __any_sync(kWholeWarp, spoilt != 0 || (kApproximate &&
                                                least < __float_as_uint(kSmallestTrustedSum) * 2));
}

/// The whole warp computes one sum.
template <bool kApproximate>
__device__ __forceinline__ float sum_by_products(const Work& work, const Pixel& pixel, int filter) {
  const Geometry& geometry = work.geometry;
  const Originals& originals = work.originals;
  const std::int64_t image =
      geometry.offset(geometry.x.group, pixel.group) + pixel.image * geometry.x.image;
  const std::int64_t weights = geometry.offset(geometry.w.group, pixel.group) + geometry.w.origin +
                               filter * geometry.w.filter;
  const auto channels = static_cast<int>(geometry.channels);
  const auto width = static_cast<int>(geometry.columns.taps);
  const auto depth = static_cast<int>(geometry.depth());

  float sum = 0;
#pragma unroll 1
  for (int index = lane_index(); index < depth; index += kWarp) {
    const int channel = index % channels;
    const int tap_row = index / channels / width;
    const int tap_column = index / channels % width;
    const std::int64_t row = geometry.rows.source(pixel.row, tap_row);
    const std::int64_t column = geometry.columns.source(pixel.column, tap_column);
    float x = 0;
    if (geometry.rows.inside(row) && geometry.columns.inside(column)) {
      x = load_as<float>(
          originals.x, originals.dtype,
          image + channel * geometry.x.channel + row * geometry.x.row + column * geometry.x.column);
    }
    const float w = load_as<float>(originals.w, originals.dtype,
                                   weights + channel * geometry.w.channel +
                                       tap_row * geometry.w.row + tap_column * geometry.w.column);
    if constexpr (kApproximate) {
      sum += float_product(originals.core, AnyCore{originals.core}, x, w);
    } else {
      sum += rounded_product(x, w);
    }
  }
  for (int distance = kWarp / 2; distance > 0; distance /= 2) {
    sum += __shfl_xor_sync(kWholeWarp, sum, distance);
  }
  return sum;
}

template <bool kApproximate>
__device__ __forceinline__ void repair(const Work& work, const Block<float>& block) {
  const int lane = lane_index();
  const bool real_filter = block.first_filter + lane < work.filters;
#pragma unroll 1
  for (int row = 0; row < kBlockPixels && block.first_pixel + row < work.piece.pixels; ++row) {
    const Pixel pixel = work.piece.whole(block.group, block.first_pixel + row);
    unsigned suspects =
        __ballot_sync(kWholeWarp, real_filter && is_suspect<kApproximate>(block.at(row, lane)));
    for (; suspects != 0; suspects &= suspects - 1) {
      const int column = __ffs(static_cast<int>(suspects)) - 1;
      const float sum = sum_by_products<kApproximate>(work, pixel, block.first_filter + column);
      if (lane == column) block.at(row, column) = sum;
    }
  }
  // The next pass gives lanes other sums.
  __syncwarp();
}

}  // namespace anymul::gpu
