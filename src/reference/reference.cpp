#include "reference/reference.hpp"

#include <algorithm>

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
    const auto x = [&](std::int64_t at) { return arguments.x.value<Real>(at); };
    const auto w = [&](std::int64_t at) { return arguments.w.value<Real>(at); };
    finish_all(arguments, [&](const Pixel& pixel, std::int64_t filter) {
      const Geometry& geometry = task_.geometry;
      if (task_.precision() == Precision::ordered) {
        return sum_window<Real>(geometry, pixel, filter, Real{0}, x, w, multiply);
      }
      // Where the order is free, an oracle should be nearer the true sum than any other solver.
      return static_cast<Real>(
          sum_window<double>(geometry, pixel, filter, Real{0}, x, w, multiply));
    });
  }

  template <class Multiply>
  void run_integers(const Arguments& arguments, const Multiply& multiply) const {
    const auto x = [&](std::int64_t at) { return arguments.x.code(at); };
    const auto w = [&](std::int64_t at) { return arguments.w.code(at); };
    finish_all(arguments, [&](const Pixel& pixel, std::int64_t filter) {
      return sum_window<std::int64_t>(task_.geometry, pixel, filter, task_.datapath.x.padding, x, w,
                                      multiply);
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
