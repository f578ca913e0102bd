// The epilogue of one filter's strips.
#pragma once

#include <cstdint>
#include <type_traits>

#include "arithmetic/epilogue.hpp"
#include "cuda/cuda_core/direct/strips.hpp"

namespace anymul::gpu::direct {

template <class Sum>
__device__ __noinline__ void finish_apart(const Epilogue& epilogue, const Geometry& geometry,
                                          Pixel pixel, std::int64_t filter, Sum sum) {
  finish(epilogue, geometry, pixel, filter, sum);
}

template <class Sum>
struct Strip {
  Sum sums[kStripRows] = {};
  /// Zero, unless they take the place of `Epilogue::window_sum`.
  std::int32_t window_sums[kStripRows] = {};
};

/// Gives the results of `finish`. With nine products to an output that would be most of the work,
/// so the usual epilogues read their filter's values once and look at the output's type once.
template <class Sum>
class StripWriter {
  static constexpr bool kInteger = std::is_integral_v<Sum>;
  using Real = std::conditional_t<std::is_same_v<Sum, double>, double, float>;
  using Wide = std::conditional_t<kInteger, std::int64_t, Sum>;

 public:
  /// `addend` belongs to every integer sum.
  __device__ StripWriter(const Epilogue& epilogue, const Geometry& geometry, const Pixel& pixel,
                         std::int64_t filter, std::int64_t addend)
      : epilogue_(epilogue), geometry_(geometry), pixel_(pixel), filter_(filter), addend_(addend) {
    if (kInteger && epilogue.w_zero_point.present) {
      zero_point_ = value_of<std::int32_t>(epilogue.w_zero_point);
    }
    if (!is_usual()) return;
    at_ = offset(epilogue.out_strides) + filter * epilogue.out_strides.channel;
    if (kInteger && epilogue.filter_offset.present) {
      addend_ += value_of<std::int64_t>(epilogue.filter_offset);
    }
    if (epilogue.scale.present) {
      factor_ = rounded_product(factor_, value_of<Real>(epilogue.scale));
    }
    if (!epilogue.bias.present) return;
    if (kInteger && epilogue.stays_integer()) {
      addend_ += value_of<std::int64_t>(epilogue.bias);
    } else {
      bias_ = value_of<Real>(epilogue.bias);
    }
  }

  /// Writes the first `count` sums, and moves down to the next strip.
  __device__ __forceinline__ void write(int count, const Strip<Sum>& strip) {
    Wide sums[kStripRows];
#pragma unroll
    for (int i = 0; i < kStripRows; ++i) {
      sums[i] = strip.sums[i];
      if constexpr (kInteger) sums[i] += addend_ - Wide{zero_point_} * strip.window_sums[i];
    }
    if (!is_usual()) {
#pragma unroll 1
      for (int row = 0; row < count; ++row, ++pixel_.row) {
        Wide sum = sums[0];
#pragma unroll
        for (int i = 1; i < kStripRows; ++i) sum = i == row ? sums[i] : sum;
        finish_apart(epilogue_, geometry_, pixel_, filter_, sum);
      }
      return;
    }

    if (kInteger && epilogue_.window_sum.present) {
      const ImageInput& input = epilogue_.window_sum;
      const auto* window_sums =
          static_cast<const std::int64_t*>(input.data) + offset(input.strides);
#pragma unroll
      for (int i = 0; i < kStripRows; ++i) {
        if (i < count) sums[i] -= zero_point_ * window_sums[i * input.strides.row];
      }
    }

    const ImageStrides& strides = epilogue_.out_strides;
    const auto store = [&](DType type, const auto& result) {
      void* out = static_cast<std::byte*>(epilogue_.out) + at_ * size_of(type);
#pragma unroll
      for (int i = 0; i < kStripRows; ++i) {
        const auto value = result(sums[i]);
        if (i < count) {
          store_as(out, type, i * strides.row,
                   epilogue_.activation == Activation::relu && value < 0 ? 0 : value);
        }
      }
    };
    const auto real = [&](Wide sum) {
      return rounded_product(factor_, static_cast<Real>(sum)) + bias_;
    };
    if constexpr (std::is_same_v<Sum, double>) {
      store(DType::f64, real);
    } else if (epilogue_.out_dtype == DType::f32) {
      store(DType::f32, real);
    } else if constexpr (kInteger) {
      store(DType::i32, [](Wide sum) { return sum; });
    } else if (epilogue_.out_dtype == DType::f16) {
      store(DType::f16, real);
    } else {
      store(DType::bf16, real);
    }
    pixel_.row += kStripRows;
    at_ += kStripRows * strides.row;
  }

 private:
  __device__ bool is_usual() const {
    const DType out = epilogue_.out_dtype;
    const bool usual_type = std::is_same_v<Sum, double> ? out == DType::f64
                            : kInteger
                                ? out == DType::f32 || out == DType::i32
                                : out == DType::f32 || out == DType::f16 || out == DType::bf16;
    return usual_type && epilogue_.beta == 0 && epilogue_.activation <= Activation::relu &&
           !epilogue_.residual.present;
  }

  // A convolution has only one axis of groups.
  __device__ std::int64_t offset(const ImageStrides& strides) const {
    return pixel_.group * strides.group.along[0] + pixel_.image * strides.image +
           pixel_.row * strides.row + pixel_.column * strides.column;
  }

  template <class T>
  __device__ T value_of(const ChannelInput& input) const {
    return load_as<T>(
        input.data, input.dtype,
        pixel_.group * input.strides.group.along[0] + filter_ * input.strides.channel);
  }

  const Epilogue& epilogue_;
  const Geometry& geometry_;
  Pixel pixel_;
  std::int64_t filter_;
  std::int64_t addend_;
  std::int64_t at_ = 0;
  std::int32_t zero_point_ = 0;
  Real factor_ = static_cast<Real>(epilogue_.alpha);
  Real bias_ = -0.0;  ///< adding it changes nothing, not even the sign of a zero
};

}  // namespace anymul::gpu::direct
