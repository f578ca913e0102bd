// Finds the suspect sums of multiplier/screen.hpp, and computes them again product by product.
// Split precision needs the same for its sums that are not finite.
#pragma once

#include <cfloat>
#include <cstdint>

#include "cuda/cuda_core/shared/cores.cuh"
#include "cuda/tensor_core/shared/block.cuh"
#include "multiplier/product.hpp"

namespace anymul::gpu {

/// A warp computes a square of this many pixels and filters at once.
inline constexpr int kRepairSide = 4;
using RepairSquare = float[kRepairSide][kRepairSide];

template <class Visit>
__device__ __forceinline__ void each_of_square(const Visit& visit) {
#pragma unroll
  for (int at = 0; at < kRepairSide * kRepairSide; ++at) visit(at / kRepairSide, at % kRepairSide);
}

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

/// What the core gives for the significands of each pair of operands.
__device__ __forceinline__ void evaluate(const RepairCore& core, const float (&x)[kRepairSide],
                                         const float (&w)[kRepairSide], RepairSquare& results) {
  const float unit = __uint_as_float((127 + core.x_bits + core.w_bits - 2) << 23);
  const auto fraction = [](float value, int bits) {
    return significand(value, bits) - (1U << (bits - 1));
  };
  if (core.form == RepairCore::Form::table) {
    constexpr int kBits = 8;
    each_of_square([&](int i, int j) {
      results[i][j] =
          unit * core.table[fraction(w[j], kBits) * kTableFractions + fraction(x[i], kBits)];
    });
  } else if (core.form == RepairCore::Form::truncated) {
    each_of_square([&](int i, int j) {
      results[i][j] = static_cast<float>(evaluate(TruncCore{core.x_bits, core.cut},
                                                  significand(x[i], core.x_bits),
                                                  significand(w[j], core.w_bits)));
    });
  } else if (core.form == RepairCore::Form::added) {
    const auto pattern = [&](float value) {
      return fraction(value, core.x_bits) << (FLT_MANT_DIG - core.x_bits);
    };
    each_of_square([&](int i, int j) {
      results[i][j] =
          __uint_as_float(__float_as_uint(unit) + pattern(x[i]) + pattern(w[j]) + core.offset);
    });
  } else {
    each_of_square([&](int i, int j) { results[i][j] = 0; });
#pragma unroll 1
    for (int term = 0; term < core.terms; ++term) {
      const float* x_factors = core.x_factors + (term << (core.x_bits - 1));
      const float* w_factors = core.w_factors + (term << (core.w_bits - 1));
      each_of_square([&](int i, int j) {
        results[i][j] = fmaf(unit * __ldg(x_factors + fraction(x[i], core.x_bits)),
                             __ldg(w_factors + fraction(w[j], core.w_bits)), results[i][j]);
      });
    }
  }
}

/// Each lane adds its share of the products of a square. It stops once all the sums that are
/// `wanted`, a bit for each, are NaN.
template <bool kApproximate>
__device__ __forceinline__ void add_products(const Work& work, int group, int first_pixel,
                                             int first_filter, unsigned wanted,
                                             RepairSquare& sums) {
  const Geometry& geometry = work.geometry;
  const Originals& originals = work.originals;
  const auto channels = static_cast<int>(geometry.channels);
  const auto width = static_cast<int>(geometry.columns.taps);
  const auto depth = static_cast<int>(geometry.depth());
  // Lanes take turns to keep the places of the pixels.
  const Pixel pixel =
      work.piece.whole(group, min(first_pixel + lane_index() % kRepairSide, work.piece.pixels - 1));
  const Pixel corner{pixel.group, pixel.image, geometry.rows.source(pixel.row, 0),
                     geometry.columns.source(pixel.column, 0)};
  const std::int64_t window = offset_of(geometry, geometry.x, corner);
  const std::int64_t weights = geometry.offset(geometry.w.group, pixel.group) + geometry.w.origin;

#pragma unroll 1
  for (int first = 0; first < depth && wanted != 0; first += kWarp) {
    const int index = first + lane_index();
    const int channel = index % channels;
    const int row = index / channels / width;
    const int column = index / channels % width;
    const std::int64_t down = row * geometry.rows.dilation;
    const std::int64_t across = column * geometry.columns.dilation;
    const std::int64_t x_at =
        channel * geometry.x.channel + down * geometry.x.row + across * geometry.x.column;
    const std::int64_t w_at =
        weights + channel * geometry.w.channel + row * geometry.w.row + column * geometry.w.column;
    float x[kRepairSide] = {};
    float w[kRepairSide] = {};
#pragma unroll
    for (int i = 0; i < kRepairSide; ++i) {
      const std::int64_t origin = __shfl_sync(kWholeWarp, window, i);
      const bool has_row = geometry.rows.inside(__shfl_sync(kWholeWarp, corner.row, i) + down);
      const bool has_column =
          geometry.columns.inside(__shfl_sync(kWholeWarp, corner.column, i) + across);
      if (index >= depth) continue;
      if (has_row && has_column) x[i] = load_as<float>(originals.x, originals.dtype, origin + x_at);
      w[i] = load_as<float>(originals.w, originals.dtype,
                            w_at + min(first_filter + i, work.filters - 1) * geometry.w.filter);
    }

    RepairSquare cores;
    if constexpr (kApproximate) evaluate(originals.core, x, w, cores);
    unsigned spoilt = 0;
    each_of_square([&](int i, int j) {
      if constexpr (kApproximate) {
        sums[i][j] += float_product(
            originals.core, [&](std::uint32_t, std::uint32_t) { return cores[i][j]; }, x[i], w[j]);
      } else {
        sums[i][j] += rounded_product(x[i], w[j]);
      }
      if (isnan(sums[i][j])) spoilt |= 1U << (i * kRepairSide + j);
    });
    wanted &= ~__reduce_or_sync(kWholeWarp, spoilt);
  }
}

template <bool kApproximate>
__device__ __forceinline__ void repair(const Work& work, const Block<float>& block) {
  constexpr int kAcross = kBlockFilters / kRepairSide;
  const int lane = lane_index();
#pragma unroll 1
  for (int square = 0; square < kBlockSums / (kRepairSide * kRepairSide); ++square) {
    const int pixel = square / kAcross * kRepairSide;
    const int filter = square % kAcross * kRepairSide;
    // Each of the first lanes stands for one sum of the square.
    const int own_pixel = pixel + lane / kRepairSide % kRepairSide;
    const int own_filter = filter + lane % kRepairSide;
    float& own = block.at(own_pixel, own_filter);
    const bool is_wanted =
        lane < kRepairSide * kRepairSide && block.first_pixel + own_pixel < work.piece.pixels &&
        block.first_filter + own_filter < work.filters && is_suspect<kApproximate>(own);
    const unsigned wanted = __ballot_sync(kWholeWarp, is_wanted);
    if (wanted == 0) continue;
    RepairSquare sums = {};
    add_products<kApproximate>(work, block.group, block.first_pixel + pixel,
                               block.first_filter + filter, wanted, sums);
    each_of_square([&](int i, int j) {
      for (int distance = kWarp / 2; distance > 0; distance /= 2) {
        sums[i][j] += __shfl_xor_sync(kWholeWarp, sums[i][j], distance);
      }
      if (is_wanted && lane == i * kRepairSide + j) own = sums[i][j];
    });
  }
  // The next pass gives lanes other sums.
  __syncwarp();
}

}  // namespace anymul::gpu
