// Any multiplier under any accumulator, from panels to raw sums, for host and device.
#pragma once

#include <cstdint>

#include "passes/finish_sums.hpp"
#include "stepwise/panel.hpp"

namespace anymul::stepwise {

struct SumsCall {
  Geometry geometry;
  StepOrder order;
  Panel x_panel;
  Panel w_panel;
  bool is_integer = false;
  bool has_zero_points = false;  ///< of groups of integers
  RawSums sums;

  StepRule rule;
  WordProducts products;
  const Word* x = nullptr;
  const Word* w = nullptr;
  ImageInput start;
  std::int64_t first_filter = 0;
};

/// The sums of one pixel, with adjacent filters in the lanes.
template <class Sum, int kLanes>
class LaneSums {
  using Running = RunningSums<Sum, kLanes>;
  using Total = typename Running::Total;

 public:
  ANYMUL_HD LaneSums(const SumsCall& call, std::int64_t group, std::int64_t pixel,
                     std::int64_t filter)
      : call_(call),
        group_(group),
        pixel_(pixel),
        filter_(filter),
        x_(call.x + call.x_panel.offset(group, pixel)),
        w_(call.w + call.w_panel.offset(group, filter)) {}

  /// One row of both panels.
  ANYMUL_HD void operator()(std::int64_t row, Word& x, Word (&w)[kLanes]) const {
    struct alignas(16) Row {
      Word words[kLanes];
    };
    x = x_[row * call_.x_panel.block_lines];
    const Word* from = w_ + row * call_.w_panel.block_lines;
    if constexpr (kOnDevice) {
      const Row loaded = *reinterpret_cast<const Row*>(from);
      for (int lane = 0; lane < kLanes; ++lane) w[lane] = loaded.words[lane];
    } else {
      for (int lane = 0; lane < kLanes; ++lane) w[lane] = from[lane];
    }
  }

  template <class Products>
  ANYMUL_HD void compute(const Products& products) const {
    const StepOrder& order = call_.order;
    Running running(call_.rule, call_.first_filter + filter_);
    if (call_.start.present) start(running);
    Total sums[kLanes];
    float scaled[kLanes] = {};
    ANYMUL_ROLLED
    for (int group = 0; group < order.groups(); ++group) {
      running.add_up(WordTerms<kLanes, LaneSums, Products>{*this, products}, order.steps_of(group),
                     sums);
      if (!order.has_groups) return store(sums);
      if constexpr (std::is_integral_v<Sum>) {
        if (call_.has_zero_points) take_out_zero_points(group, sums);
      }
      Word x = 0;
      Word w[kLanes];
      (*this)(order.scale_row(group), x, w);
      for (int lane = 0; lane < kLanes; ++lane) {
        scaled[lane] = with_group(scaled[lane], static_cast<float>(sums[lane]), bit_cast<float>(x),
                                  bit_cast<float>(w[lane]), call_.rule.watch);
      }
    }
    store(scaled);
  }

 private:
  ANYMUL_HD void start(Running& running) const {
    const Geometry& geometry = call_.geometry;
    const ImageInput& input = call_.start;
    const std::int64_t first =
        offset_of(geometry, input.strides, pixel_at(geometry, group_, pixel_));
    for (int lane = 0; lane < kLanes; ++lane) {
      const std::int64_t filter = filter_ + lane < geometry.filters ? filter_ + lane : filter_;
      running.start(lane,
                    load_as<Sum>(input.data, input.dtype, first + filter * input.strides.channel));
    }
  }

  ANYMUL_HD void take_out_zero_points(int group, Total (&sums)[kLanes]) const {
    Word x_zero = 0;
    Word w_zero[kLanes];
    (*this)(call_.order.zero_point_row(group), x_zero, w_zero);
    const auto code = [](Word word) { return std::int64_t{bit_cast<std::int32_t>(word)}; };
    const StepRange steps = call_.order.steps_of(group);
    for (std::int64_t step = steps.first; step < steps.end; ++step) {
      Word x = 0;
      Word w[kLanes];
      (*this)(step, x, w);
      for (int lane = 0; lane < kLanes; ++lane) {
        sums[lane] -= code(x_zero) * code(w[lane]) + code(w_zero[lane]) * (code(x) - code(x_zero));
      }
    }
  }

  template <class T>
  ANYMUL_HD void store(const T (&values)[kLanes]) const {
    T* to = call_.sums.at<T>(group_, pixel_, filter_);
    for (int lane = 0; lane < kLanes; ++lane) to[lane] = values[lane];
  }

  const SumsCall& call_;
  std::int64_t group_;
  std::int64_t pixel_;
  std::int64_t filter_;
  const Word* x_;
  const Word* w_;
};

}  // namespace anymul::stepwise
