#include "reference/reference.hpp"

#include <algorithm>

#include "arithmetic/scaling.hpp"
#include "cpu/threads.hpp"
#include "multiplier/model.hpp"
#include "multiplier/product.hpp"

namespace anymul::reference {
namespace {

/// One sum, in (c, r, s) order. The padding is an operand like any other.
template <class Sum, class Value, class ReadX, class ReadW, class Multiply>
Sum sum_window(const Geometry& geometry, const Pixel& pixel, std::int64_t filter, Value padding,
               const ReadX& x, const ReadW& w, const Multiply& multiply) {
  const std::int64_t x_first = offset_of(geometry, geometry.x, {pixel.group, pixel.image, 0, 0});
  const std::int64_t w_first = geometry.w.origin + geometry.offset(geometry.w.group, pixel.group) +
                               filter * geometry.w.filter;
  Sum sum = 0;
  for (std::int64_t c = 0; c < geometry.channels; ++c) {
    for (std::int64_t r = 0; r < geometry.rows.taps; ++r) {
      const std::int64_t row = geometry.rows.source(pixel.row, r);
      for (std::int64_t s = 0; s < geometry.columns.taps; ++s) {
        const std::int64_t column = geometry.columns.source(pixel.column, s);
        const bool inside = geometry.rows.inside(row) && geometry.columns.inside(column);
        sum += multiply(
            inside ? x(x_first + c * geometry.x.channel + row * geometry.x.row +
                       column * geometry.x.column)
                   : padding,
            w(w_first + c * geometry.w.channel + r * geometry.w.row + s * geometry.w.column));
      }
    }
  }
  return sum;
}

/// Products that share their scales and zero points: all of a sum, unless those change along it.
struct Group {
  Geometry geometry;
  std::int64_t x_first;
  BlockScale x;
  BlockScale w;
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
  Reference(Task task, int threads) : task_(std::move(task)), threads_(threads) {}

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
      if (task_.precision() == Precision::ordered) {
        return sum_window<Real>(group.geometry, pixel, filter, Real{0}, x_at, w_at, multiply);
      }
      // Where the order is free, an oracle should be nearer the true sum than any other solver.
      return static_cast<Real>(
          sum_window<double>(group.geometry, pixel, filter, Real{0}, x_at, w_at, multiply));
    });
  }

  template <class Multiply>
  void run_integers(const Arguments& arguments, const Multiply& multiply) const {
    finish_groups(arguments, [&](const Group& group, const Pixel& pixel, std::int64_t filter) {
      const auto x_at = [&](std::int64_t at) { return arguments.x.code(group.x_first + at); };
      const auto w_at = [&](std::int64_t at) { return arguments.w.code(at); };
      const std::int64_t zx = group.x.zero_point;
      const std::int64_t zw = group.w.zero_point;
      return sum_window<std::int64_t>(group.geometry, pixel, filter, task_.datapath.x.padding, x_at,
                                      w_at, [&](std::int32_t x, std::int32_t w) {
                                        return multiply(x, w) - zx * w - zw * x + zx * zw;
                                      });
    });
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
          total +=
              group.w.scale * (group.x.scale * static_cast<float>(sum_of(group, pixel, filter)));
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
