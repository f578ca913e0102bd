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
  using Real = RealOf<Sum>;
  using Wide = std::conditional_t<kInteger, std::int64_t, Sum>;

 public:
  /// `addend` belongs to every integer sum.
  __device__ StripWriter(const Epilogue& epilogue, const Geometry& geometry, const Pixel& pixel,
                         std::int64_t filter, std::int64_t addend)
      : epilogue_(epilogue), geometry_(geometry), pixel_(pixel), filter_(filter), addend_(addend) {
    const auto locate = [&](const ChannelStrides& strides) {
      return pixel.group * strides.group.along[0] + filter * strides.channel;
    };
    const FilterTerms<Sum> terms(epilogue, geometry, locate);
    zero_point_ = terms.zero_point;
    factor_ = terms.factor;
    bias_ = terms.bias;
    if (is_usual()) addend_ += terms.offset;
  }

  /// Writes the first `count` sums, and moves down to the next strip.
  __device__ __forceinline__ void write(int count, const Strip<Sum>& strip) {
    Wide sums[kStripRows];
#pragma unroll
    for (int i = 0; i < kStripRows; ++i) {
      sums[i] = strip.sums[i];
      if constexpr (kInteger) {
        sums[i] = without_zero_points(sums[i], addend_, zero_point_, strip.window_sums[i]);
      }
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
        if (i < count)
          sums[i] =
              without_zero_points(sums[i], 0, zero_point_, window_sums[i * input.strides.row]);
      }
    }

    const ImageStrides& strides = epilogue_.out_strides;
    const std::int64_t at = offset(strides) + filter_ * strides.channel;
    const auto store = [&](DType type, const auto& result) {
      void* out = static_cast<std::byte*>(epilogue_.out) + at * size_of(type);
#pragma unroll
      for (int i = 0; i < kStripRows; ++i) {
        const auto value = result(sums[i]);
        if (i < count) {
          store_as(out, type, i * strides.row,
                   epilogue_.has(Feature::relu) ? rectified(value) : value);
        }
      }
    };
    const auto real = [&](Wide sum) { return scaled(static_cast<Real>(sum), factor_, bias_); };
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
  }

 private:
  __device__ bool is_usual() const {
    const DType out = epilogue_.out_dtype;
    const bool usual_type = std::is_same_v<Sum, double> ? out == DType::f64
                            : kInteger
                                ? out == DType::f32 || out == DType::i32
                                : out == DType::f32 || out == DType::f16 || out == DType::bf16;
    return usual_type && epilogue_.steps.within({Feature::zero_points, Feature::alpha,
                                                 Feature::scale, Feature::bias, Feature::relu});
  }

  // A convolution has only one axis of groups.
  __device__ std::int64_t offset(const ImageStrides& strides) const {
    return pixel_.group * strides.group.along[0] + pixel_.image * strides.image +
           pixel_.row * strides.row + pixel_.column * strides.column;
  }

  const Epilogue& epilogue_;
  const Geometry& geometry_;
  Pixel pixel_;
  std::int64_t filter_;
  std::int64_t addend_;
  std::int32_t zero_point_ = 0;
  Real factor_;
  Real bias_;
};

}  // namespace anymul::gpu::direct
