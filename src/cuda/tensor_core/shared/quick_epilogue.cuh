// The epilogue of a quantised layer in one pass. A lane keeps four filters of four pixels in its
// registers, and all its loads are in flight together.
#pragma once

#include <cuda_bf16.h>
#include <cuda_fp16.h>

#include <cstdint>

#include "cuda/tensor_core/shared/store.cuh"

namespace anymul::gpu {

/// Starts to bring a strip's residual into L2, for up to 256 filters from `first_filter` on.
__device__ __forceinline__ void fetch_residual(const Work& work, const Strip& strip,
                                               int first_filter) {
  const ImageInput& residual = work.epilogue.residual;
  if (!work.passes.is_quick || !residual.present || work.partial_sums != nullptr) return;
  constexpr int kLine = 128;
  const int size = residual.dtype == DType::f32 ? 4 : 2;
  const auto* first = static_cast<const char*>(residual.data) + (strip.out + first_filter) * size;
  const int bytes = min(work.tiling.filters, work.filters - first_filter) * size;
  for (int at = lane_index() / kBlockPixels * kLine; at < bytes; at += 2 * kLine) {
    asm volatile("prefetch.global.L2 [%0];" ::"l"(first + at));
  }
}

class QuickEpilogue {
 public:
  /// Lanes past the last filter repeat the last run of four.
  __device__ __forceinline__ QuickEpilogue(const Work& work, const Block<std::int32_t>& block,
                                           const Strip& strip)
      : work_(work),
        block_(block),
        strip_(strip),
        filter_(min(block.first_filter + own_filter(), work.filters - 4)) {}

  /// For `Passes::is_quick`. False, with nothing done, if a zero point is beyond w's codes.
  __device__ __forceinline__ bool finish() const {
    const Epilogue& epilogue = work_.epilogue;
    const auto zero_points = run_of(epilogue.w_zero_point, epilogue.common_w_zero_point);
    const auto offsets = run_of<std::int64_t>(epilogue.filter_offset, 0);
    const auto scales = run_of(epilogue.scale, 1.0F);
    const auto w_scales = run_of(epilogue.w_scale, 1.0F);
    const auto biases = run_of(epilogue.bias, -0.0F);

    // Sums wrap on the way, and fit in the end.
    std::uint32_t per_x_zero_point[4];
    float factors[4];
    bool is_beyond = false;
    for (int i = 0; i < 4; ++i) {
      const std::uint32_t zero_point = zero_points.values[i];
      is_beyond |= zero_point - work_.passes.least_w_code >= kByteCodes;
      per_x_zero_point[i] = static_cast<std::uint32_t>(offsets.values[i]) +
                            static_cast<std::uint32_t>(work_.geometry.depth()) * zero_point;
      factors[i] =
          rounded_product(rounded_product(static_cast<float>(epilogue.alpha), scales.values[i]),
                          w_scales.values[i]);
    }
    if (__any_sync(kWholeWarp, is_beyond)) return false;

    Runs<float> values;
#pragma unroll
    for (int turn = 0; turn < Strip::kTurns; ++turn) {
      const int pixel = own_pixel(turn);
      const auto sums =
          reinterpret_cast<const Vector<std::int32_t, 4>&>(block_.at(pixel, own_filter()));
      const auto window_sum =
          __shfl_sync(kWholeWarp, static_cast<std::uint32_t>(strip_.window_sum), pixel);
      const std::uint32_t x_zero_point =
          epilogue.common_x_zero_point + __shfl_sync(kWholeWarp, strip_.terms.zero_point, pixel);
      const PixelTerms row{__shfl_sync(kWholeWarp, strip_.terms.scale, pixel)};
      for (int i = 0; i < 4; ++i) {
        const auto sum = static_cast<std::int32_t>(without_zero_points<std::uint32_t>(
            sums.values[i], x_zero_point * per_x_zero_point[i], zero_points.values[i], window_sum));
        values[turn].values[i] =
            scaled(row.applied(static_cast<float>(sum), 0), factors[i], biases.values[i]);
      }
    }

    if (epilogue.residual.present) {
      with_float_type(epilogue.residual.dtype, [&]<class T>(T) { add_residual<T>(values); });
    }
    if (epilogue.activation == Activation::relu) {
      for (auto& run : values) {
        for (float& value : run.values) value = rectified(value);
      }
    }
    if (epilogue.has(Feature::quantized_output)) {
      store<std::uint8_t>(values, epilogue.quantizer);
    } else {
      with_float_type(epilogue.out_dtype,
                      [&]<class T>(T) { store<T>(values, [](float value) { return value; }); });
    }
    return true;
  }

 private:
  template <class T>
  using Runs = Vector<T, 4>[Strip::kTurns];

  static __device__ __forceinline__ int own_filter() { return lane_index() % 8 * 4; }
  static __device__ __forceinline__ int own_pixel(int turn) { return 4 * turn + lane_index() / 8; }

  template <class Visit>
  static __device__ __forceinline__ void with_float_type(DType type, const Visit& visit) {
    if (type == DType::f32) return visit(float{});
    type == DType::f16 ? visit(__half{}) : visit(__nv_bfloat16{});
  }

  template <class T>
  __device__ __forceinline__ Vector<T, 4> run_of(const ChannelInput& input, T otherwise) const {
    if (!input.present) return {otherwise, otherwise, otherwise, otherwise};
    const std::int64_t group = work_.piece.origin.group + block_.group;
    return *reinterpret_cast<const Vector<T, 4>*>(static_cast<const T*>(input.data) +
                                                  group * input.strides.group.along[0] + filter_);
  }

  /// Of this lane's run, in the output and in the residual.
  [[nodiscard]] __device__ __forceinline__ std::int64_t offset(int turn) const {
    return strip_.vectors[turn] + (filter_ - own_filter());
  }

  template <class T>
  __device__ __forceinline__ void add_residual(Runs<float>& values) const {
    const auto* residual = static_cast<const T*>(work_.epilogue.residual.data);
    Runs<T> addends;
#pragma unroll
    for (int turn = 0; turn < Strip::kTurns; ++turn) {
      addends[turn] = load_vector_once<T, 4>(residual + offset(turn));
    }
#pragma unroll
    for (int turn = 0; turn < Strip::kTurns; ++turn) {
      for (int i = 0; i < 4; ++i) {
        values[turn].values[i] += static_cast<float>(addends[turn].values[i]);
      }
    }
  }

  template <class Out, class Convert>
  __device__ __forceinline__ void store(const Runs<float>& values, const Convert& convert) const {
    if (block_.first_filter + own_filter() >= work_.filters) return;
#pragma unroll
    for (int turn = 0; turn < Strip::kTurns; ++turn) {
      Vector<Out, 4> run;
      for (int i = 0; i < 4; ++i) run.values[i] = static_cast<Out>(convert(values[turn].values[i]));
      if (block_.first_pixel + own_pixel(turn) < work_.piece.pixels) {
        store_vector(static_cast<Out*>(work_.epilogue.out) + offset(turn), run);
      }
    }
  }

  const Work& work_;
  const Block<std::int32_t>& block_;
  const Strip& strip_;
  int filter_;
};

}  // namespace anymul::gpu
