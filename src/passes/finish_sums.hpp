// Applies the epilogue to sums that a kernel has left in the workspace.
#pragma once

#include <cstdint>

#include "accumulator/steps.hpp"
#include "arithmetic/epilogue.hpp"
#include "core/divide.hpp"
#include "passes/pass.hpp"
#include "passes/runs.hpp"

namespace anymul {

/// As [group][pixel][filter], with room for more of both than there are.
struct RawSums {
  DType dtype = DType::f32;  ///< or i32, or i64
  std::int64_t pixels = 0;
  std::int64_t filters = 0;
  void* data = nullptr;

  template <class T>
  [[nodiscard]] ANYMUL_HD T* at(std::int64_t group, std::int64_t pixel, std::int64_t filter) const {
    return static_cast<T*>(data) + (group * pixels + pixel) * filters + filter;
  }
};

/// A thread takes a run of filters, for a few pixels.
struct FinishSumsPass {
  static constexpr int kPixels = 4;

  Teams teams;
  FastDivisor filter_runs;
  FastDivisor strips;
  Geometry geometry;
  /// Takes one step from zero with each integer sum.
  StepRule closing;
  RawSums sums;
  Epilogue epilogue;

  template <class Team>
  ANYMUL_HD void operator()(const Team& /*team*/, int index) const {
    const auto [position, run] = filter_runs.divide(index);
    const auto [group, strip] = strips.divide(position);
    const std::int64_t first = std::int64_t{strip} * kPixels;
    const Block block{group, first,
                      first + kPixels < geometry.pixels() ? first + kPixels : geometry.pixels(),
                      std::int64_t{run} * kRun, run_length(geometry.filters - run * kRun)};
    const Features scaling{Feature::alpha, Feature::scale, Feature::bias, Feature::format_scales};
    if (sums.dtype == DType::f32 && is_float(epilogue.out_dtype) &&
        epilogue.steps.within(scaling)) {
      scale_runs(block);
    } else {
      finish_each(block);
    }
  }

 private:
  struct Block {
    std::int64_t group;
    std::int64_t first_pixel;
    std::int64_t end_pixel;
    std::int64_t filter;
    int filters;
  };

  ANYMUL_HD void scale_runs(const Block& block) const {
    float factors[kRun] = {};
    float biases[kRun] = {};
    ANYMUL_ROLLED
    for (int one = 0; one < kRun; ++one) {
      const FilterTerms<float> terms(epilogue, geometry, [&](const ChannelStrides& strides) {
        return offset_of(geometry, strides, block.group,
                         block.filter + (one < block.filters ? one : 0));
      });
      // Indexing by `one` would move a kernel's arrays out of its registers.
      for (int i = 0; i < kRun; ++i) {
        factors[i] = i + 1 < kRun ? factors[i + 1] : terms.factor;
        biases[i] = i + 1 < kRun ? biases[i + 1] : terms.bias;
      }
    }
    ANYMUL_ROLLED
    for (std::int64_t index = block.first_pixel; index < block.end_pixel; ++index) {
      float values[kRun];
      load_run(sums.at<const float>(block.group, index, block.filter), {0, 1, block.filters},
               values);
      const Pixel pixel = pixel_at(geometry, block.group, index);
      const SingleOutput<float> first{epilogue, geometry, pixel, block.filter};
      const PixelTerms terms = PixelTerms::of(epilogue, first);
      for (int i = 0; i < kRun; ++i)
        values[i] = scaled(terms.applied(values[i], 0), factors[i], biases[i]);
      store_floats(epilogue.out, epilogue.out_dtype,
                   {first(epilogue.out_strides), epilogue.out_strides.channel, block.filters},
                   values);
    }
  }

  ANYMUL_HD void finish_each(const Block& block) const {
    ANYMUL_ROLLED
    for (std::int64_t index = block.first_pixel; index < block.end_pixel; ++index) {
      const Pixel pixel = pixel_at(geometry, block.group, index);
      ANYMUL_ROLLED
      for (std::int64_t filter = block.filter; filter < block.filter + block.filters; ++filter) {
        if (sums.dtype == DType::f32) {
          finish(epilogue, geometry, pixel, filter, *sums.at<float>(block.group, index, filter));
          continue;
        }
        const std::int64_t sum = sums.dtype == DType::i32
                                     ? *sums.at<std::int32_t>(block.group, index, filter)
                                     : *sums.at<std::int64_t>(block.group, index, filter);
        finish(epilogue, geometry, pixel, filter,
               visit_integer_step(closing, [&](const auto& step) { return step(0, sum); }));
      }
    }
  }
};

}  // namespace anymul
