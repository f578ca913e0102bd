// `finish` for a block of sums at a time, as a few passes that each run only if they are needed.
#pragma once

#include <cuda_bf16.h>
#include <cuda_fp16.h>

#include <cstdint>
#include <type_traits>

#include "cuda/tensor_core/shared/math.cuh"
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
  __syncwarp();
}

/// The inputs that have a value for each filter, as this lane's filter has them.
class Column {
 public:
  template <class T>
  __device__ __forceinline__ Column(const Work& work, const Block<T>& block)
      : geometry_(work.geometry),
        group_(work.piece.origin.group + block.group),
        filter_(min(block.first_filter + lane_index(), work.filters - 1)) {}

  /// `Usual` is the type that needs no search.
  template <class T, class Usual = T>
  __device__ __forceinline__ T value(const ChannelInput& input, DType usual, T otherwise) const {
    if (!input.present) return otherwise;
    const std::int64_t at =
        geometry_.offset(input.strides.group, group_) + filter_ * input.strides.channel;
    return input.dtype == usual ? static_cast<const Usual*>(input.data)[at]
                                : load_as<T>(input.data, input.dtype, at);
  }

 private:
  const Geometry& geometry_;
  std::int64_t group_;
  int filter_;
};

/// alpha, scale and bias, and relu if nothing is added after them.
template <class Real>
class Scaling {
 public:
  __device__ __forceinline__ Scaling(const Work& work, const Column& column)
      : factor_(rounded_product(static_cast<Real>(work.epilogue.alpha),
                                column.value<Real>(work.epilogue.scale, kUsual, 1))),
        // Adding -0 changes nothing, not even the sign of a zero.
        bias_(column.value<Real>(work.epilogue.bias, kUsual, -Real{0})),
        rectifies_(work.passes.rectifies) {}

  __device__ __forceinline__ Real operator()(Real sum) const {
    const Real value = rounded_product(factor_, sum) + bias_;
    return rectifies_ && value < 0 ? 0 : value;
  }

 private:
  static constexpr DType kUsual = std::is_same_v<Real, double> ? DType::f64 : DType::f32;

  Real factor_;
  Real bias_;
  bool rectifies_;
};

/// Takes the zero points out of integer sums, and scales them or adds their integer bias.
__device__ __forceinline__ void scale_integers(const Work& work, const Block<std::int32_t>& block,
                                               const Strip& strip) {
  const Epilogue& epilogue = work.epilogue;
  const Column column(work, block);
  const auto offset = column.value<std::int64_t>(epilogue.filter_offset, DType::i64, 0);
  const auto zero_point = column.value<std::int32_t>(epilogue.w_zero_point, DType::i32, 0);
  const auto corrected = [&](std::int32_t sum, int pixel) {
    return sum + offset - zero_point * __shfl_sync(kWholeWarp, strip.window_sum, pixel);
  };
  if (epilogue.stays_integer()) {
    const auto bias = column.value<std::int64_t, std::int32_t>(epilogue.bias, DType::i32, 0);
    change_columns(block, [&](std::int32_t sum, int pixel) {
      const std::int64_t value = corrected(sum, pixel) + bias;
      return work.passes.rectifies && value < 0 ? 0 : static_cast<std::int32_t>(value);
    });
    return;
  }
  const Scaling<float> scaling(work, column);
  if (epilogue.filter_offset.present || epilogue.window_sum.present) {
    change_columns(block, [&](std::int32_t sum, int pixel) {
      return scaling(static_cast<float>(corrected(sum, pixel)));
    });
  } else {
    change_columns(block, [&](std::int32_t sum, int) { return scaling(static_cast<float>(sum)); });
  }
}

/// beta, the residual and the activation.
template <class Real>
__device__ __forceinline__ void alter(const Work& work, const Block<Real>& block,
                                      const Strip& strip) {
  const Epilogue& epilogue = work.epilogue;
#pragma unroll 1
  for (int addend = epilogue.beta != 0 ? 0 : 1; addend < (epilogue.residual.present ? 2 : 1);
       ++addend) {
    const bool is_out = addend == 0;
    const Real weight = is_out ? static_cast<Real>(epilogue.beta) : 1;
    const void* data = is_out ? epilogue.out : epilogue.residual.data;
    const DType dtype = is_out ? epilogue.out_dtype : epilogue.residual.dtype;
    constexpr int kBatch = 4;
    const auto add = [&](const PlacedSum<Real>(&batch)[kBatch]) {
      Real addends[kBatch] = {};
      const auto load = [&](DType type) {
#pragma unroll
        for (int i = 0; i < kBatch; ++i) {
          if (batch[i].exists) addends[i] = load_as<Real>(data, type, batch[i].offset);
        }
      };
      // With a known type no branch parts the loads, so their latencies overlap.
      dtype == DType::f32 ? load(DType::f32) : load(dtype);
#pragma unroll
      for (int i = 0; i < kBatch; ++i) *batch[i].sum += rounded_product(weight, addends[i]);
    };
    for_each_batch<kBatch>(
        work, block, is_out ? strip.out : strip.residual,
        is_out ? epilogue.out_strides.channel : epilogue.residual.strides.channel, add);
  }
  if (epilogue.activation != Activation::none && !work.passes.rectifies) {
#pragma unroll 1
    for (int index = lane_index(); index < kBlockSums; index += kWarp) {
      block.sums[index] = activate(epilogue.activation, block.sums[index]);
    }
    __syncwarp();
  }
}

template <class Real>
__device__ __forceinline__ void finish_scaled(const Work& work, const Block<Real>& block,
                                              const Strip& strip) {
  const Epilogue& epilogue = work.epilogue;
  if (work.passes.alters) alter(work, block, strip);
  if (epilogue.quantized) {
    using Code = std::conditional_t<std::is_same_v<Real, double>, std::int64_t, std::int32_t>;
    change_columns(block, [&](Real value, int) {
      return Code{work.passes.quantizer(static_cast<float>(value))};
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
    if (work.passes.scales) scale_integers(work, block, strip);
    if (work.epilogue.out_dtype == DType::i32) {
      store_block<std::int32_t>(work, block, strip);
    } else if (work.epilogue.out_dtype == DType::i64) {
      store_block<std::int64_t>(work, block, strip);
    } else {
      finish_scaled(work, block.template as<float>(), strip);
    }
  } else {
    if constexpr (lifts_floats(kKind)) {
      if (suspect) repair<Math<kKind>::kMasked>(work, block);
    }
    if (work.passes.scales) {
      const Scaling<Sum> scaling(work, Column(work, block));
      change_columns(block, [&](Sum sum, int) { return scaling(sum); });
    }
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
  bool suspect = false;
  if constexpr (lifts_floats(kKind)) suspect = any_suspect<Math<kKind>::kMasked>(sums);
  if constexpr (is_integer(kKind)) add_filter_constants<kAcross>(work, corner, sums);

  const int across = min(kAcross, ceil_div(work.filters - corner.filter, kBlockFilters));
  // Rolled, so that there is one copy of the epilogue. Only the choice of registers is unrolled.
#pragma unroll 1
  for (int down = 0; down < kBlocks / kAcross; ++down) {
    Block<Sum> block{shared, corner.group, corner.pixel + down * kBlockPixels, corner.filter};
    if (block.first_pixel >= work.piece.pixels) return;
    if (down > 0) strip = Strip(work, block.group, block.first_pixel);
    // Given an index to compare, the compiler would move the sums to local memory and use it there.
    unsigned chosen = 1U << (down * kAcross);
#pragma unroll 1
    for (int left = across; left > 0; --left, chosen *= 2, block.first_filter += kBlockFilters) {
      __syncwarp();
#pragma unroll
      for (int source = 0; source < kBlocks; ++source) {
        if ((chosen >> source & 1) != 0) block.fill(&sums[source * kPerBlock]);
      }
      __syncwarp();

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
