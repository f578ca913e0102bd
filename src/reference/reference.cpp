#include "reference/reference.hpp"

#include <algorithm>
#include <tuple>
#include <utility>

#include "accumulator/running_sums.hpp"
#include "arithmetic/scaling.hpp"
#include "cpu/threads.hpp"
#include "multiplier/model.hpp"
#include "multiplier/product.hpp"

namespace anymul::reference {
namespace {

/// The operands of one sum. The padding is an operand like any other.
template <class Value, class ReadX, class ReadW>
class Summands {
 public:
  Summands(const Geometry& geometry, const Pixel& pixel, std::int64_t filter, Value padding,
           const ReadX& x, const ReadW& w)
      : geometry_(geometry),
        pixel_(pixel),
        padding_(padding),
        x_(x),
        w_(w),
        x_first_(offset_of(geometry, geometry.x, {pixel.group, pixel.image, 0, 0})),
        w_first_(geometry.w.origin + geometry.offset(geometry.w.group, pixel.group) +
                 filter * geometry.w.filter) {}

  [[nodiscard]] std::pair<Value, Value> at(std::int64_t c, std::int64_t r, std::int64_t s) const {
    const Geometry& g = geometry_;
    const std::int64_t row = g.rows.source(pixel_.row, r);
    const std::int64_t column = g.columns.source(pixel_.column, s);
    const bool inside = g.rows.inside(row) && g.columns.inside(column);
    return {
        inside ? x_(x_first_ + c * g.x.channel + row * g.x.row + column * g.x.column) : padding_,
        w_(w_first_ + c * g.w.channel + r * g.w.row + s * g.w.column)};
  }
  /// In (c, r, s) order.
  [[nodiscard]] std::pair<Value, Value> at(std::int64_t step) const {
    const std::int64_t taps = geometry_.taps();
    if (taps == 1) return at(step, 0, 0);
    return at(step / taps, step % taps / geometry_.columns.taps, step % geometry_.columns.taps);
  }

  template <class Sum, class Multiply>
  [[nodiscard]] Sum sum(const Multiply& multiply) const {
    Sum sum = 0;
    for (std::int64_t c = 0; c < geometry_.channels; ++c) {
      for (std::int64_t r = 0; r < geometry_.rows.taps; ++r) {
        for (std::int64_t s = 0; s < geometry_.columns.taps; ++s) {
          sum += std::apply(multiply, at(c, r, s));
        }
      }
    }
    return sum;
  }

 private:
  const Geometry& geometry_;
  const Pixel& pixel_;
  Value padding_;
  const ReadX& x_;
  const ReadW& w_;
  std::int64_t x_first_;
  std::int64_t w_first_;
};

/// A window as the `Terms` of `RunningSums`. Its first operands are those of step `first`.
template <class Pairs, class Multiply>
struct Terms {
  const Pairs& window;
  std::int64_t first;
  const Multiply& multiply;
  const Task& task;

  template <class Sum>
  void products(std::int64_t step, Sum (&to)[1]) const {
    const auto [x, w] = window.at(step - first);
    if constexpr (std::is_integral_v<Sum>) {
      to[0] = multiply(x, w);
    } else {
      const auto cut = [&](float value) {
        return task.steps.cuts_to_tf32 ? cut_to_tf32(value) : value;
      };
      to[0] = task.is_exact() ? double{cut(x)} * cut(w) : multiply(cut(x), cut(w));
    }
  }
  void operands(std::int64_t step, float& x, float (&w)[1]) const {
    std::tie(x, w[0]) = window.at(step - first);
    if (task.multiplier().format() != OperandFormat::float_ports) return;
    x = FloatCoder(task.datapath.x.element).decode(static_cast<std::uint32_t>(x));
    w[0] = FloatCoder(task.datapath.w.element).decode(static_cast<std::uint32_t>(w[0]));
  }
};

/// Products that share their scales and zero points: all of a sum, unless those change along it.
struct Group {
  Geometry geometry;
  std::int64_t x_first;
  BlockScale x;
  BlockScale w;
  std::int64_t first_step = 0;
};

template <class Strides>
BlockScale scale_at(const GroupScales<Strides>& groups, const ScaleAddresses& addresses,
                    std::int64_t channel, std::int64_t offset) {
  if (!groups.has_scales && !groups.has_zero_points) return {};
  offset += channel / groups.channels * groups.strides.channel;
  return {groups.has_scales ? addresses.scales[offset] : 1,
          groups.has_zero_points ? addresses.zero_points[offset] : 0};
}

/// The operands of a float product, which may be stored as codes. A float port takes the code.
template <class Real>
class FloatReader {
 public:
  explicit FloatReader(const Source& source) : source_(source) {
    if (!is_float(source.type.dtype) && source.type.format != OperandFormat::float_ports)
      coder_.emplace(source.type.element, ScaleRule::fixed);
  }

  Real operator()(std::int64_t at, std::int32_t zero_point) const {
    if (!coder_) return source_.value<Real>(at);
    return coder_->element(load_as<std::int32_t>(source_.data, source_.type.dtype, at), zero_point);
  }

 private:
  const Source& source_;
  std::optional<BlockCoder> coder_;
};

class Reference final : public Kernel {
 public:
  Reference(Task task, int threads)
      : task_(std::move(task)), threads_(threads), has_steps_(task_.has(Feature::accumulator)) {}

  void run(const Arguments& arguments) const override {
    const Core& core = task_.multiplier().model().core();
    if (task_.is_exact()) {
      if (task_.is_integer()) return run_integers(arguments, std::multiplies<std::int64_t>{});
      if (task_.has(Feature::float64)) return run_floats<double>(arguments, std::multiplies{});
      return run_floats<float>(arguments, std::multiplies{});
    }
    if (task_.has(Feature::float_ports)) {
      const std::span<const float> products = task_.multiplier().model().port_products();
      return run_floats<float>(arguments, [&](float x, float w) {
        return products[static_cast<int>(x) * kByteCodes + static_cast<int>(w)];
      });
    }
    visit_core(core, [&](const auto& function) {
      if (task_.is_integer()) {
        run_integers(arguments, [&](std::int32_t x, std::int32_t w) {
          return integer_product(core, function, x, w);
        });
      } else {
        run_floats<float>(arguments,
                          [&](float x, float w) { return float_product(core, function, x, w); });
      }
    });
  }

 private:
  template <class Real, class Multiply>
  void run_floats(const Arguments& arguments, const Multiply& multiply) const {
    const FloatReader<Real> x(arguments.x);
    const FloatReader<Real> w(arguments.w);
    finish_groups(arguments, [&](const Group& group, const Pixel& pixel, std::int64_t filter) {
      const auto x_at = [&](std::int64_t at) { return x(group.x_first + at, group.x.zero_point); };
      const auto w_at = [&](std::int64_t at) { return w(at, group.w.zero_point); };
      const Summands window(group.geometry, pixel, filter, Real{0}, x_at, w_at);
      if constexpr (std::is_same_v<Real, float>) {
        if (has_steps_)
          return take_steps<double>(arguments, group, pixel, filter, window, multiply);
      }
      if (task_.precision() == Precision::ordered) return window.template sum<Real>(multiply);
      // Where the order is free, an oracle should be nearer the true sum than any other solver.
      return static_cast<Real>(window.template sum<double>(multiply));
    });
  }

  template <class Multiply>
  void run_integers(const Arguments& arguments, const Multiply& multiply) const {
    finish_groups(arguments, [&](const Group& group, const Pixel& pixel, std::int64_t filter) {
      const auto x_at = [&](std::int64_t at) { return arguments.x.code(group.x_first + at); };
      const auto w_at = [&](std::int64_t at) { return arguments.w.code(at); };
      const std::int64_t zx = group.x.zero_point;
      const std::int64_t zw = group.w.zero_point;
      const Summands window(group.geometry, pixel, filter, task_.datapath.x.padding, x_at, w_at);
      const auto correction = [&](std::int32_t x, std::int32_t w) {
        return zx * zw - zx * w - zw * x;
      };
      const std::int64_t sum =
          has_steps_ ? take_steps<std::int64_t>(arguments, group, pixel, filter, window, multiply)
                     : window.template sum<std::int64_t>(multiply);
      if ((zx == 0 && zw == 0) || task_.steps.watch != Watch::nothing) return sum;
      return sum + window.template sum<std::int64_t>(correction);
    });
  }

  template <class Sum, class Pairs, class Multiply>
  [[nodiscard]] typename RunningSums<Sum, 1>::Total take_steps(
      const Arguments& arguments, const Group& group, const Pixel& pixel, std::int64_t filter,
      const Pairs& window, const Multiply& multiply) const {
    RunningSums<Sum, 1> running(task_.steps, arguments.first_filter + filter);
    const SingleOutput<float> output{arguments.epilogue, task_.geometry, pixel, filter};
    running.start(0, read(arguments.epilogue.start, output, Sum{0}));
    typename RunningSums<Sum, 1>::Total total[1];
    running.add_up(Terms<Pairs, Multiply>{window, group.first_step, multiply, task_},
                   {group.first_step, group.first_step + group.geometry.depth()}, total);
    return total[0];
  }

  /// The products of one output from `channel` on, under one tap.
  [[nodiscard]] Group group_at(const Arguments& arguments, const Pixel& pixel, std::int64_t filter,
                               std::int64_t channel, std::int64_t r, std::int64_t s) const {
    const Geometry& whole = task_.geometry;
    const Pixel input{pixel.group, pixel.image, whole.rows.source(pixel.row, r),
                      whole.columns.source(pixel.column, s)};
    const FilterStrides& of_w = task_.w_groups.strides;
    Group group{whole, channel * whole.x.channel,
                scale_at(task_.x_groups, arguments.x.scales, channel,
                         offset_of(whole, task_.x_groups.strides, input)),
                scale_at(task_.w_groups, arguments.w.scales, channel,
                         of_w.origin + whole.offset(of_w.group, pixel.group) +
                             filter * of_w.filter + r * of_w.row + s * of_w.column)};
    if (!task_.has(Feature::group_scales)) return group;
    Geometry& part = group.geometry;
    part.channels =
        std::min({task_.x_groups.channels, task_.w_groups.channels, whole.channels - channel});
    group.first_step = channel * whole.taps() + (r * whole.columns.taps + s) * part.channels;
    part.rows.taps = part.columns.taps = 1;
    part.rows.pad -= r * whole.rows.dilation;
    part.columns.pad -= s * whole.columns.dilation;
    part.w.origin += channel * whole.w.channel + r * whole.w.row + s * whole.w.column;
    return group;
  }

  /// Each group's sum is multiplied by its two scales, and groups add in fp32, in (c, r, s) order.
  template <class SumOf>
  void finish_groups(const Arguments& arguments, const SumOf& sum_of) const {
    if (!task_.has(Feature::group_scales)) {
      return finish_all(arguments, [&](const Pixel& pixel, std::int64_t filter) {
        return sum_of(group_at(arguments, pixel, filter, 0, 0, 0), pixel, filter);
      });
    }
    const Geometry& whole = task_.geometry;
    const std::int64_t step = std::min(task_.x_groups.channels, task_.w_groups.channels);
    finish_all(arguments, [&](const Pixel& pixel, std::int64_t filter) {
      float total = 0;
      for (std::int64_t channel = 0; channel < whole.channels; channel += step) {
        for (std::int64_t tap = 0; tap < whole.taps(); ++tap) {
          const Group group = group_at(arguments, pixel, filter, channel, tap / whole.columns.taps,
                                       tap % whole.columns.taps);
          total = with_group(total, static_cast<float>(sum_of(group, pixel, filter)), group.x.scale,
                             group.w.scale, task_.steps.watch);
        }
      }
      return total;
    });
  }

  template <class SumAt>
  void finish_all(const Arguments& arguments, const SumAt& sum_at) const {
    const Geometry& geometry = task_.geometry;
    const std::int64_t outputs = geometry.groups() * geometry.pixels() * geometry.filters;
    const std::int64_t piece = 1 + (1 << 15) / (geometry.depth() + 8);
    cpu::parallel_for(ceil_div(outputs, piece), threads_, [&](std::int64_t index, int) {
      for (std::int64_t at = index * piece; at < std::min(outputs, (index + 1) * piece); ++at) {
        const std::int64_t position = at / geometry.filters;
        const std::int64_t filter = at % geometry.filters;
        const Pixel pixel =
            pixel_at(geometry, position / geometry.pixels(), position % geometry.pixels());
        finish(arguments.epilogue, geometry, pixel, filter, sum_at(pixel, filter));
      }
    });
  }

  Task task_;
  int threads_;
  bool has_steps_;
};

Offer offer(const Task& task, const DeviceInfo& /*device*/) {
  // The last resort: dearer than any other solver, however small the task.
  return {{Candidate{.seconds = 1e-3 + 2e-8 * task.products()}}};
}

std::unique_ptr<Kernel> build(const Task& task, const DeviceInfo& device,
                              const Config& /*config*/) {
  return std::make_unique<Reference>(task, device.processors);
}

}  // namespace

const Solver solver{"reference", Features::all(), offer, build};

}  // namespace anymul::reference
