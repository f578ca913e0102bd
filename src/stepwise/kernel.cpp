#include "stepwise/kernel.hpp"

#include <fmt/format.h>

#include <algorithm>

#include "lowering/chain.hpp"
#include "passes/nest.hpp"

namespace anymul::stepwise {
namespace {

/// Rows are counted in an int, with those of the scales.
constexpr std::int64_t kLongestSum = 1 << 29;

StepOrder order_of(const Task& task) {
  const Geometry& geometry = task.geometry;
  const bool has_groups = task.has(Feature::group_scales);
  const std::int64_t group =
      has_groups ? std::min({task.x_groups.channels, task.w_groups.channels, geometry.channels})
                 : 1;
  return {static_cast<int>(geometry.channels), FastDivisor(geometry.taps()), has_groups,
          static_cast<int>(group), FastDivisor(group * geometry.taps())};
}

template <class Strides>
Lines lines_of(const Task& task, const Geometry& geometry, const OperandType& type,
               const GroupScales<Strides>& groups, const ImageStrides& scale_strides) {
  return {geometry,
          order_of(task),
          FastDivisor(geometry.columns.taps),
          reader_of(task, type),
          groups.has_scales,
          groups.has_zero_points,
          FastDivisor(std::max<std::int64_t>(groups.channels, 1)),
          scale_strides};
}

SumsCall call_of(const Task& task, const PanelShape& shape) {
  const Geometry& geometry = task.geometry;
  const StepOrder order = order_of(task);
  const auto panel = [&](std::int64_t lines, std::int64_t block) {
    if (block == 0) block = round_up(lines, shape.multiple);
    return Panel{order.rows(), block, ceil_div(lines, block)};
  };
  const Panel x = panel(geometry.pixels(), shape.x_block);
  const Panel w = panel(geometry.filters, shape.w_block);
  return {geometry,
          order,
          x,
          w,
          task.is_integer(),
          (task.x_groups.has_zero_points || task.w_groups.has_zero_points) &&
              task.steps.watch == Watch::nothing,
          {task.is_integer() && !order.has_groups ? DType::i64 : DType::f32, x.lines(), w.lines()}};
}

std::size_t bytes_of(const Task& task, const Panel& panel) {
  return block_bytes(task.geometry.groups() * panel.lines() * panel.rows * sizeof(Word));
}

LineUpPass lining_up(const Lines& lines, const Panel& panel) {
  const std::int64_t runs = ceil_div<std::int64_t>(panel.rows, kRun);
  return {{checked_count(lines.geometry.groups() * runs * panel.lines()), 1, kRun},
          lines,
          panel,
          FastDivisor(panel.lines()),
          FastDivisor(std::max<std::int64_t>(runs, 1))};
}

}  // namespace

std::string obstacle(const Task& task) {
  if (!task.has(Feature::accumulator)) return "it is for accumulators other than exact";
  return task.geometry.depth() > kLongestSum ? "a sum may have 2^29 products at most" : "";
}

Lines x_lines(const Task& task) {
  return lines_of(task, task.geometry, task.datapath.x, task.x_groups, task.x_groups.strides);
}

Lines w_lines(const Task& task) {
  Geometry geometry = filters_as_images(task.geometry);
  for (Axis* axis : {&geometry.rows, &geometry.columns}) *axis = {axis->input, 1, axis->input};
  const FilterStrides& scales = task.w_groups.strides;
  return lines_of(task, geometry, task.datapath.w, task.w_groups,
                  {scales.group, scales.filter, scales.channel, scales.row, scales.column});
}

Source from_origin(const Task& task, const Source& w) {
  return lowering::advanced(w, task.geometry.w.origin, task.w_groups.strides.origin);
}

FinishSumsPass finishing(const Task& task, const RawSums& sums) {
  const Geometry& geometry = task.geometry;
  const auto runs = ceil_div<std::int64_t>(geometry.filters, kRun);
  const auto strips = ceil_div<std::int64_t>(geometry.pixels(), FinishSumsPass::kPixels);
  return {.teams = {checked_count(geometry.groups() * strips * runs), 1,
                    std::int64_t{kRun} * FinishSumsPass::kPixels},
          .filter_runs = FastDivisor(runs),
          .strips = FastDivisor(strips),
          .geometry = geometry,
          .sums = sums};
}

std::size_t bytes_of(const Task& task, const RawSums& sums) {
  return block_bytes(task.geometry.groups() * sums.pixels * sums.filters * size_of(sums.dtype));
}

StepwiseKernel::StepwiseKernel(const Task& task, const PanelShape& shape, const Backend& backend)
    : task_(task),
      backend_(backend),
      arithmetic_(task, backend),
      call_(call_of(task, shape)),
      x_(lining_up(x_lines(task), call_.x_panel)),
      w_(lining_up(w_lines(task), call_.w_panel)),
      finish_(finishing(task, call_.sums)) {
  call_.rule = arithmetic_.rule;
  call_.products = arithmetic_.products;
}

Candidate StepwiseKernel::candidate(const Task& task, const PanelShape& shape,
                                    const DeviceInfo& device, const Backend& backend) {
  const SumsCall call = call_of(task, shape);
  Candidate candidate{.workspace_bytes = bytes_of(task, call.x_panel) + bytes_of(task, call.sums),
                      .packed_weight_bytes = bytes_of(task, call.w_panel)};
  const std::size_t moved =
      candidate.workspace_bytes + (task.prepared_weights ? 0 : candidate.packed_weight_bytes);
  candidate.seconds = backend.pass_seconds(device, 2 * static_cast<double>(moved));
  return candidate;
}

std::string StepwiseKernel::weight_format() const {
  const Lines& lines = w_.lines;
  return fmt::format("words {} abreast, groups {} of {}, with codes {}, cut {}",
                     w_.panel.block_lines, lines.order.has_groups, lines.order.group_channels,
                     lines.reader.keeps_code, lines.reader.cuts_to_tf32);
}

void StepwiseKernel::pack_weights(const Source& w, std::byte* packed, Stream stream) const {
  LineUpPass pass = w_;
  pass.lines.source = from_origin(task_, w);
  pass.words = reinterpret_cast<Word*>(packed);
  backend_.run(&pass, stream);
}

void StepwiseKernel::run(const Arguments& arguments) const {
  LineUpPass x = x_;
  x.lines.source = arguments.x;
  x.words = reinterpret_cast<Word*>(arguments.workspace);
  backend_.run(&x, arguments.stream);

  SumsCall call = call_;
  call.x = x.words;
  call.w = reinterpret_cast<const Word*>(arguments.packed_w);
  call.sums.data = arguments.workspace + bytes_of(task_, call.x_panel);
  call.start = arguments.epilogue.start;
  call.first_filter = arguments.first_filter;
  add_up(call, arguments.stream);

  FinishSumsPass finish = finish_;
  finish.sums = call.sums;
  finish.epilogue = arguments.epilogue;
  backend_.run(&finish, arguments.stream);
}

}  // namespace anymul::stepwise
