// A batched matrix product as a convolution with a 1x1 kernel.
#include <algorithm>
#include <array>
#include <vector>

#include "core/fail.hpp"
#include "core/layout.hpp"
#include "problem/accumulators.hpp"
#include "problem/details.hpp"
#include "problem/formats.hpp"

namespace anymul {
namespace {

enum Role : std::uint8_t { kX, kW, kOut, kResidual, kXScales, kWScales, kStart, kRoles };

/// An axis of the output, and the step that each tensor takes along it.
struct Loop {
  std::int64_t size = 1;
  std::array<std::int64_t, kRoles> strides{};
};

/// Axes are counted from the last, as broadcasting aligns them. One that is missing has size 1.
std::int64_t size_at(const TensorSpec& spec, std::size_t from_end) {
  return from_end < spec.shape.size() ? spec.shape.rbegin()[from_end] : 1;
}

std::int64_t stride_at(const TensorSpec& spec, std::size_t from_end) {
  return size_at(spec, from_end) == 1 ? 0 : spec.strides.rbegin()[from_end];
}

TensorSpec with_unit_axis(TensorSpec spec, std::size_t from_end) {
  spec.shape.insert(spec.shape.end() - from_end, 1);
  spec.strides.insert(spec.strides.end() - from_end, 0);
  return spec;
}

/// Adds `loop`, as part of an earlier one if every tensor steps evenly through the two.
void add(std::vector<Loop>& loops, const Loop& loop) {
  if (loop.size == 1) return;
  const auto continues = [](const Loop& inner, const Loop& outer) {
    return std::ranges::equal(inner.strides, outer.strides, {},
                              [&](std::int64_t stride) { return stride * inner.size; });
  };
  for (Loop& other : loops) {
    if (continues(other, loop) || continues(loop, other)) {
      other = {other.size * loop.size, continues(other, loop) ? other.strides : loop.strides};
      return;
    }
  }
  loops.push_back(loop);
}

void set_geometry(Task& task, const std::array<TensorSpec, kRoles>& tensors) {
  const TensorSpec& x = tensors[kX];
  const TensorSpec& w = tensors[kW];
  const TensorSpec& out = tensors[kOut];
  const auto loop_at = [&](std::size_t from_end) {
    Loop loop{size_at(out, from_end)};
    for (int role = 0; role < kRoles; ++role) {
      const bool is_summed = from_end == 1 && (role == kW || role == kWScales);
      loop.strides[role] = is_summed ? 0 : stride_at(tensors[role], from_end);
    }
    return loop;
  };
  // Axes that share their weights are pixels: the columns, the images, and then the rows.
  constexpr std::size_t kPixelAxes = 3;
  std::vector<Loop> pixels;
  std::vector<Loop> groups;
  for (std::size_t from_end = 1; from_end < out.shape.size(); ++from_end) {
    const Loop loop = loop_at(from_end);
    add(loop.strides[kW] == 0 && loop.strides[kWScales] == 0 ? pixels : groups, loop);
  }
  for (; pixels.size() > kPixelAxes; pixels.pop_back()) add(groups, pixels.back());
  if (out.elements() == 0) {
    pixels = {Loop{0}};
    groups.clear();
  }
  if (groups.size() > kGroupAxes) {
    fail("matmul: the batch axes of x {} and w {} do not merge into {}; make them contiguous",
         to_string(x.shape), to_string(w.shape), kGroupAxes);
  }
  if (pixels.size() == kPixelAxes) std::swap(pixels[1], pixels[2]);
  pixels.resize(kPixelAxes);
  groups.resize(kGroupAxes);

  const auto group_strides = [&](Role role) {
    return GroupStrides{
        {groups[0].strides[role], groups[1].strides[role], groups[2].strides[role]}};
  };
  const auto image_strides = [&](Role role) {
    return ImageStrides{group_strides(role), pixels[1].strides[role], stride_at(tensors[role], 0),
                        pixels[2].strides[role], pixels[0].strides[role]};
  };
  const auto filter_strides = [&](Role role) {
    return FilterStrides{group_strides(role), 0, stride_at(tensors[role], 0),
                         stride_at(tensors[role], 1)};
  };
  Geometry& geometry = task.geometry;
  std::ranges::transform(groups, geometry.group_sizes, &Loop::size);
  geometry.images = pixels[1].size;
  geometry.channels = size_at(x, 0);
  geometry.filters = size_at(w, 0);
  geometry.rows = {pixels[2].size, pixels[2].size};
  geometry.columns = {pixels[0].size, pixels[0].size};
  geometry.x = image_strides(kX);
  geometry.w = filter_strides(kW);
  task.x_groups.strides = image_strides(kXScales);
  task.w_groups.strides = filter_strides(kWScales);
  task.epilogue.out_strides = image_strides(kOut);
  task.epilogue.residual.strides = image_strides(kResidual);
  task.epilogue.start.strides = image_strides(kStart);
}

}  // namespace

Problem Problem::matmul(const OperandSpecs& operands, const Options& options,
                        const std::optional<TensorSpec>& out) {
  Details details = problem::begin("matmul", operands, {}, options, out);
  const auto refuse = [&](std::string_view why) {
    fail("matmul: x has shape {} and w has shape {}; {}", anymul::to_string(operands.x.shape),
         anymul::to_string(operands.w.shape), why);
  };
  if (operands.x.shape.empty() || operands.w.shape.empty())
    refuse("expected at least one axis each");

  // A vector is one row of x or one column of w, and the output lacks that axis.
  const bool x_is_vector = operands.x.shape.size() == 1;
  const bool w_is_vector = operands.w.shape.size() == 1;
  const auto x_matrices = [&](const TensorSpec& spec) {
    return x_is_vector ? with_unit_axis(spec, 1) : spec;
  };
  const auto w_matrices = [&](const TensorSpec& spec) {
    return w_is_vector ? with_unit_axis(spec, 0) : spec;
  };
  TensorSpec x = x_matrices(operands.x);
  TensorSpec w = w_matrices(operands.w);
  const auto as_matrices = [&](const TensorSpec& spec) { return x_matrices(w_matrices(spec)); };
  if (size_at(x, 0) != size_at(w, 1)) {
    refuse(fmt::format("their inner dimensions, {} and {}, differ", size_at(x, 0), size_at(w, 1)));
  }

  Shape shape;
  for (std::size_t from_end = std::max(x.shape.size(), w.shape.size()); from_end-- > 2;) {
    const std::int64_t left = size_at(x, from_end);
    const std::int64_t right = size_at(w, from_end);
    if (left != right && left != 1 && right != 1) {
      refuse(fmt::format("their batch sizes {} and {} do not broadcast", left, right));
    }
    shape.push_back(left == 1 ? right : left);
  }
  if (!x_is_vector) shape.push_back(size_at(x, 1));
  if (!w_is_vector) shape.push_back(size_at(w, 0));

  TensorSpec x_scales;
  TensorSpec w_scales;
  if (problem::has_formats(details)) {
    const Axes x_summed{static_cast<int>(operands.x.shape.size()) - 1};
    const Axes w_summed{static_cast<int>(w.shape.size()) - 2};
    problem::check_formats(details, x_summed, w_summed);
    const auto& [x_encoded, w_encoded] =
        problem::encode(details, {{operands.x, operands.x_scales}, x_summed},
                        {{operands.w, operands.w_scales}, w_summed});
    x = x_matrices(x_encoded.specs().codes);
    w = w_matrices(w_encoded.specs().codes);
    if (const auto& scales = x_encoded.specs().scales.scales) x_scales = x_matrices(*scales);
    if (const auto& scales = w_encoded.specs().scales.scales) w_scales = w_matrices(*scales);
  }

  const DType dtype = problem::choose_types(details, size_at(x, 0), out);
  problem::choose_output(details, dtype, shape, Layout::row_major, size_at(w, 0), out);
  set_geometry(details.task, {x, w, as_matrices(details.output),
                              operands.residual ? as_matrices(*operands.residual) : TensorSpec{},
                              x_scales, w_scales, as_matrices(problem::broadcast_start(details))});
  problem::complete_task(details, 0);
  return Problem(std::make_shared<const Details>(std::move(details)));
}

}  // namespace anymul
