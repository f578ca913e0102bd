// `finish` for a block of sums at a time, as a few passes that each run only if they are needed.
#pragma once

#include <cuda_bf16.h>
#include <cuda_fp16.h>

#include <cstdint>
#include <type_traits>

#include "cuda/tensor_core/shared/math.cuh"
#include "cuda/tensor_core/shared/quick_epilogue.cuh"
#include "cuda/tensor_core/shared/repair.cuh"
#include "cuda/tensor_core/shared/store.cuh"

namespace anymul::gpu {

/// Replaces each sum by `change(sum, pixel)`. Lane i has filter i.
template <class T, class Change>
__device__ __forceinline__ void change_columns(const Block<T>& block, Change change) {
#pragma unroll 1
  for (int first = 0; first < kBlockPixels; first += 8) {
    T* const half = block.sums + first * kBlockFilters;
    T sums[8];
#pragma unroll
    for (int pixel = 0; pixel < 8; ++pixel) sums[pixel] = half[block.index(pixel, lane_index())];
#pragma unroll
    for (int pixel = 0; pixel < 8; ++pixel) {
      half[block.index(pixel, lane_index())] = bit_cast<T>(change(sums[pixel], first + pixel));
    }
  }
  __syncwarp();  // The next pass gives lanes other sums.
}

/// What the epilogue knows of this lane's filter.
template <class Sum>
__device__ __forceinline__ FilterTerms<Sum> filter_terms(const Work& work,
                                                         const Block<Sum>& block) {
  const std::int64_t group = work.piece.origin.group + block.group;
  const int filter = min(block.first_filter + lane_index(), work.filters - 1);
  return {work.epilogue, work.geometry, [&](const ChannelStrides& strides) {
            return offset_of(work.geometry, strides, group, filter);
          }};
}

/// Brings the formats' terms of up to 256 filters into L1. Block by block, each load would wait.
__device__ __forceinline__ void fetch_format_terms(const Work& work, const Tile& corner) {
  const Epilogue& epilogue = work.epilogue;
  const std::int64_t group = work.piece.origin.group + corner.group;
  std::uint32_t unused = 0;
  const auto fetch = [&](const ChannelInput& input, int filter, int size) {
    if (!input.present) return;
    const std::int64_t at = offset_of(work.geometry, input.strides, group,
                                      min(corner.filter + filter, work.filters - 1));
    unused |= __ldca(static_cast<const std::uint8_t*>(input.data) + at * size);
  };
  // A lane takes a sector of 32 bytes.
  fetch(epilogue.w_scale, 8 * lane_index(), sizeof(float));
  fetch(epilogue.w_zero_point, 8 * lane_index(), sizeof(std::int32_t));
  fetch(epilogue.filter_offset, 8 * lane_index(), sizeof(std::int64_t));
  fetch(epilogue.filter_offset, 8 * lane_index() + 4, sizeof(std::int64_t));
  asm volatile("" ::"r"(unused));
}

/// The first pass: zero points, scales and the bias, and relu if nothing is added after them.
template <class Sum>
__device__ __forceinline__ void scale(const Work& work, const Block<Sum>& block,
                                      const Strip& strip) {
  using Real = RealOf<Sum>;
  const Epilogue& epilogue = work.epilogue;
  const FilterTerms<Sum> terms = filter_terms(work, block);
  const auto rectify = [&](auto value) { return work.passes.rectifies ? rectified(value) : value; };
  const auto finish = [&](Real sum) { return rectify(scaled(sum, terms.factor, terms.bias)); };
  const auto corrected = [&](Sum sum, int pixel) {
    if constexpr (std::is_integral_v<Sum>) {
      return without_zero_points(sum, terms.offset, terms.zero_point,
                                 __shfl_sync(kWholeWarp, strip.window_sum, pixel));
    } else {
      return sum;
    }
  };
  if constexpr (std::is_integral_v<Sum>) {
    if (epilogue.stays_integer()) {
      return change_columns(block, [&](Sum sum, int pixel) {
        return static_cast<std::int32_t>(rectify(corrected(sum, pixel)));
      });
    }
  }
  if (epilogue.has(Feature::format_scales)) {
    const PixelTerms& of_lane = strip.terms;
    if constexpr (std::is_integral_v<Sum>) {
      if (work.passes.has_narrow_terms) {
        // Attention's short sums are bound by this pass, and 32 bits halve its instructions.
        return change_columns(block, [&](Sum sum, int pixel) {
          const auto of_row = [&](auto value) {
            return __shfl_sync(kWholeWarp, static_cast<std::uint32_t>(value), pixel);
          };
          const std::uint32_t whole = without_zero_points<std::uint32_t>(
              sum, of_row(of_lane.zero_point) * static_cast<std::uint32_t>(terms.per_x_zero_point),
              terms.zero_point, of_row(strip.window_sum));
          const PixelTerms row{__shfl_sync(kWholeWarp, of_lane.scale, pixel)};
          return finish(row.applied(static_cast<float>(static_cast<std::int32_t>(whole)), 0));
        });
      }
    }
    change_columns(block, [&](Sum sum, int pixel) {
      const PixelTerms row{__shfl_sync(kWholeWarp, of_lane.scale, pixel),
                           __shfl_sync(kWholeWarp, of_lane.zero_point, pixel)};
      return finish(row.applied(corrected(sum, pixel), terms.per_x_zero_point));
    });
  } else if (std::is_integral_v<Sum> && epilogue.has(Feature::zero_points)) {
    change_columns(block, [&](Sum sum, int pixel) {
      return finish(static_cast<Real>(corrected(sum, pixel)));
    });
  } else {
    change_columns(block, [&](Sum sum, int) { return finish(static_cast<Real>(sum)); });
  }
}

/// A block, as `add_and_activate` takes it.
template <class Real>
struct BlockValues {
  const Work& work;
  const Block<Real>& block;
  const Strip& strip;

  template <class Function>
  __device__ __forceinline__ void combine(Addend addend, const Function& function) const {
    constexpr int kBatch = 4;  // loads in flight
    const ImageInput input = work.epilogue.input(addend);
    const auto add = [&](const PlacedSum<Real>(&batch)[kBatch]) {
      Real addends[kBatch] = {};
      const auto load = [&](DType type) {
#pragma unroll
        for (int i = 0; i < kBatch; ++i) {
          if (batch[i].exists) addends[i] = load_as<Real>(input.data, type, batch[i].offset);
        }
      };
      // With a known type no branch parts the loads, so their latencies overlap.
      input.dtype == DType::f32 ? load(DType::f32) : load(input.dtype);
#pragma unroll
      for (int i = 0; i < kBatch; ++i) *batch[i].sum = function(*batch[i].sum, addends[i]);
    };
    for_each_batch<kBatch>(work, block, addend == Addend::output ? strip.out : strip.residual,
                           input.strides.channel, add);
  }

  template <class Function>
  __device__ __forceinline__ void map(const Function& function) const {
#pragma unroll 1
    for (int index = lane_index(); index < kBlockSums; index += kWarp) {
      block.sums[index] = function(block.sums[index]);
    }
    __syncwarp();  // The next pass gives lanes other sums.
  }
};

template <class Real>
__device__ __forceinline__ void finish_scaled(const Work& work, const Block<Real>& block,
                                              const Strip& strip) {
  const Epilogue& epilogue = work.epilogue;
  if (work.passes.alters) {
    add_and_activate<Real>(epilogue, epilogue.activation, BlockValues<Real>{work, block, strip});
  }
  if (epilogue.has(Feature::quantized_output)) {
    using Code = std::conditional_t<std::is_same_v<Real, double>, std::int64_t, std::int32_t>;
    change_columns(block, [&](Real value, int) {
      return Code{epilogue.quantizer(static_cast<float>(value))};
    });
    store_block<std::uint8_t>(work, block.template as<Code>(), strip);
  } else if constexpr (std::is_same_v<Real, double>) {
    store_block<double>(work, block, strip);
  } else if (epilogue.out_dtype == DType::f32) {
    store_block<float>(work, block, strip);
  } else if (epilogue.out_dtype == DType::f16) {
    store_block<__half>(work, block, strip);
  } else {
    store_block<__nv_bfloat16>(work, block, strip);
  }
}

/// One warp turns a block of whole sums into output.
template <MathKind kKind, class Sum>
__device__ __forceinline__ void finish_block(const Work& work, const Block<Sum>& block,
                                             const Strip& strip, bool suspect) {
  if constexpr (std::is_integral_v<Sum>) {
    if (work.passes.is_quick && QuickEpilogue(work, block, strip).finish()) return;
    if (work.passes.scales) scale(work, block, strip);
    if (work.epilogue.out_dtype == DType::i32) {
      store_block<std::int32_t>(work, block, strip);
    } else if (work.epilogue.out_dtype == DType::i64) {
      store_block<std::int64_t>(work, block, strip);
    } else {
      finish_scaled(work, block.template as<float>(), strip);
    }
  } else {
    if constexpr (may_need_repair(kKind)) {
      if (suspect) repair<approximates_floats(kKind)>(work, block);
    }
    if (work.passes.scales) scale(work, block, strip);
    finish_scaled(work, block, strip);
  }
}

template <int kAcross, int kCount>
__device__ __forceinline__ void add_filter_constants(const Work& work, const Tile& corner,
                                                     std::int32_t (&sums)[kCount]) {
  constexpr int kPerStrip = kAcross * kBlockSums / kWarp;
  if (work.filter_constants == nullptr || corner.split != 0) return;
  const auto* pairs = reinterpret_cast<const uint2*>(
      work.filter_constants + (work.piece.origin.group + corner.group) * round_up(work.filters, 2) +
      corner.filter);
#pragma unroll
  for (int at = 0; at < kCount; at += 4) {
    const uint2 pair = __ldg(pairs + at % kPerStrip + lane_index() % 4);
    for (int i = 0; i < 4; ++i) {
      sums[at + i] = static_cast<std::int32_t>(sums[at + i] + (i % 2 == 0 ? pair.x : pair.y));
    }
  }
}

/// Hands on a warp's sums: strips of 16 pixels, each `kAcross` blocks wide, from `corner` on.
/// The first is `strip`, which a caller can work out while it waits for operands.
template <MathKind kKind, int kAcross, class Sum, int kCount>
__device__ __forceinline__ void store_sums(const Work& work, const Tile& corner, Strip strip,
                                           Sum (&sums)[kCount], Sum* shared) {
  constexpr int kPerBlock = kBlockSums / kWarp;
  constexpr int kBlocks = kCount / kPerBlock;
  if constexpr (kBlocks == kAcross && (kKind == MathKind::f16 || kKind == MathKind::bf16)) {
    if (work.passes.stores_at_once) return store_fragments(work, corner, strip, sums);
  }
  bool suspect = false;
  if constexpr (may_need_repair(kKind)) suspect = any_suspect<approximates_floats(kKind)>(sums);
  if constexpr (is_integer(kKind)) add_filter_constants<kAcross>(work, corner, sums);

  if (work.epilogue.has(Feature::format_scales) && work.partial_sums == nullptr)
    fetch_format_terms(work, corner);

  const int across = min(kAcross, ceil_div(work.filters - corner.filter, kBlockFilters));
  // Rolled, so that there is one copy of the epilogue. Only the choice of registers is unrolled.
#pragma unroll 1
  for (int down = 0; down < kBlocks / kAcross; ++down) {
    Block<Sum> block{shared, corner.group, corner.pixel + down * kBlockPixels, corner.filter};
    if (block.first_pixel >= work.piece.pixels) return;
    if (down > 0) strip = Strip(work, block.group, block.first_pixel);
    strip.read_terms(work, block.group, block.first_pixel);
    // Given an index to compare, the compiler would move the sums to local memory and use it there.
    unsigned chosen = 1U << (down * kAcross);
#pragma unroll 1
    for (int left = across; left > 0; --left, chosen *= 2, block.first_filter += kBlockFilters) {
      __syncwarp();  // Every lane has finished with the block before.
#pragma unroll
      for (int source = 0; source < kBlocks; ++source) {
        if ((chosen >> source & 1) != 0) block.fill(&sums[source * kPerBlock]);
      }
      __syncwarp();  // Lanes now read what others wrote.
      if (work.partial_sums == nullptr) {
        finish_block<kKind>(work, block, strip, suspect);
        continue;
      }
      Vector<Sum, 4>* const partial = block.partial_sums(work, corner.split) + lane_index();
#pragma unroll
      for (int run = 0; run < kBlockSums / 4; run += kWarp) {
        partial[run] = reinterpret_cast<const Vector<Sum, 4>*>(shared)[run + lane_index()];
      }
    }
  }
}

}  // namespace anymul::gpu
