#include "workloads/sampled_reference.hpp"

#include <algorithm>
#include <cstring>
#include <utility>

#include "core/element.hpp"
#include "lowering/chain.hpp"
#include "plan/backends.hpp"
#include "plan/planner.hpp"
#include "reference/reference.hpp"

namespace anymul::cli {
namespace {

using lowering::advanced;

/// Replaces each output that is not 0 by the reference's.
class MarkedOutputs final : public Kernel {
 public:
  MarkedOutputs(Task task, DeviceInfo device)
      : task_(std::move(task)), device_(std::move(device)) {}

  void run(const Arguments& arguments) const override {
    const Geometry& whole = task_.geometry;
    const Epilogue& epilogue = arguments.epilogue;
    for (std::int64_t position = 0; position < whole.groups() * whole.pixels(); ++position) {
      const Pixel pixel = pixel_at(whole, position / whole.pixels(), position % whole.pixels());
      const std::int64_t first = offset_of(whole, epilogue.out_strides, pixel);
      for (std::int64_t filter = 0; filter < whole.filters; ++filter) {
        const std::int64_t at = first + filter * epilogue.out_strides.channel;
        if (load_as<double>(epilogue.out, epilogue.out_dtype, at) == 0) continue;
        reference::solver.build(task_of(pixel), device_, {})
            ->run(call_of(arguments, pixel, filter));
      }
    }
  }

 private:
  [[nodiscard]] Task task_of(const Pixel& pixel) const {
    Task task = task_;
    Geometry& one = task.geometry;
    std::ranges::fill(one.group_sizes, 1);
    one.images = one.filters = one.rows.output = one.columns.output = 1;
    one.rows.pad -= pixel.row * one.rows.stride;
    one.columns.pad -= pixel.column * one.columns.stride;
    return task;
  }

  [[nodiscard]] Arguments call_of(Arguments call, const Pixel& pixel, std::int64_t filter) const {
    const Geometry& whole = task_.geometry;
    const Pixel image{pixel.group, pixel.image};
    call.x = advanced(call.x, offset_of(whole, whole.x, image),
                      offset_of(whole, task_.x_groups.strides, image));
    const auto of_filter = [&](const FilterStrides& strides) {
      return whole.offset(strides.group, pixel.group) + filter * strides.filter;
    };
    call.w = advanced(call.w, of_filter(whole.w), of_filter(task_.w_groups.strides));
    call.first_filter += filter;

    Epilogue& epilogue = call.epilogue;
    const SingleOutput<float> locate{epilogue, whole, pixel, filter};
    const auto advance = [&](auto& input) {
      input.data = advanced(input.data, locate(input.strides), size_of(input.dtype));
    };
    for_each_image_input(advance, epilogue);
    for_each_channel_input(advance, epilogue);
    epilogue.out =
        advanced(epilogue.out, locate(epilogue.out_strides), size_of(epilogue.out_dtype));
    return call;
  }

  Task task_;
  DeviceInfo device_;
};

Offer offer(const Task& task, const DeviceInfo& device) {
  return reference::solver.offer(task, device);
}

std::unique_ptr<Kernel> build(const Task& task, const DeviceInfo& device,
                              const Config& /*config*/) {
  return std::make_unique<MarkedOutputs>(task, device);
}

const Solver kMarkedOutputs{"reference", Features::all(), offer, build};

}  // namespace

Tensor reference_at(std::span<const std::int64_t> offsets, TensorSpec out,
                    const OperandSet<Tensor>& operands, const Describe& describe,
                    const Options& options) {
  out.device = Device::cpu();
  const Tensor marks(out);
  std::memset(marks.data, 0, out.elements() * size_of(out.dtype));
  for (const std::int64_t offset : offsets) store_as(marks.data, out.dtype, offset, 1.0);

  const Arrays arrays{operands, marks};
  const Problem problem = arrays.problem(describe, options);
  const Survey found = survey(problem, {}, anymul::describe(out.device), {&kMarkedOutputs, 1});
  return arrays.run(make_plan(problem, found.choices.at(0)));
}

}  // namespace anymul::cli
