// Products element by element.
#include <algorithm>
#include <optional>

#include "anymul/multiply.hpp"
#include "core/fail.hpp"
#include "core/layout.hpp"
#include "cpu/multiply.hpp"
#include "plan/backends.hpp"
#include "problem/details.hpp"

#ifdef ANYMUL_CUDA
#include "cuda/multiply/multiply.hpp"
#endif

namespace anymul {
namespace {

constexpr std::string_view kOperation = "multiply";

Shape broadcast_shape(const Shape& x, const Shape& w) {
  Shape shape = x.size() >= w.size() ? x : w;
  for (std::size_t from_end = 0; from_end < std::min(x.size(), w.size()); ++from_end) {
    const std::int64_t of_x = x.rbegin()[from_end];
    const std::int64_t of_w = w.rbegin()[from_end];
    if (of_x != of_w && of_x != 1 && of_w != 1) {
      fail("multiply: x has shape {} and w has shape {}, which do not broadcast", to_string(x),
           to_string(w));
    }
    shape.rbegin()[from_end] = of_x == 1 ? of_w : of_x;
  }
  check_spec({DType::u8, shape, Shape(shape.size())}, kOperation, "the output");
  return shape;
}

ConstTensorView broadcast_to(ConstTensorView view, const Shape& shape) {
  Shape strides(shape.size());
  for (std::size_t from_end = 0; from_end < view.spec.shape.size(); ++from_end) {
    if (view.spec.shape.rbegin()[from_end] != 1)
      strides.rbegin()[from_end] = view.spec.strides.rbegin()[from_end];
  }
  view.spec.shape = shape;
  view.spec.strides = std::move(strides);
  return view;
}

/// Settles the arithmetic as for sums of one product, and returns the output's type.
DType choose_types(Problem::Details& problem, const std::optional<TensorSpec>& out) {
  const Multiplier& multiplier = problem.task.multiplier();
  const DType x = problem.operands.x.dtype;
  const DType w = problem.operands.w.dtype;
  const auto expect_operands = [&](bool suit, std::string_view expected) {
    if (suit) return;
    fail<InvalidType>("multiply: x is {} and w is {}; multiplier {} takes {}", to_string(x),
                      to_string(w), multiplier.name(), expected);
  };
  const auto expect_output = [&](std::initializer_list<DType> types, std::string_view expected) {
    if (!out || std::ranges::count(types, out->dtype) > 0) return;
    fail<InvalidType>("multiply: the output is {}; expected {}", to_string(out->dtype), expected);
  };
  if (multiplier.format() == OperandFormat::float_ports) {
    expect_operands(x == DType::u8 && w == DType::u8, "the bit patterns of its ports, as uint8");
    expect_output({DType::f32, DType::f16, DType::bf16}, "float32, float16 or bfloat16");
    return out ? out->dtype : DType::f32;
  }
  if (problem.task.is_integer()) {
    if (!problem.task.is_exact()) expect_operands(!is_float(x) && !is_float(w), "integer codes");
    expect_output({DType::i32, DType::i64}, "int32 or int64");
  }
  return problem::choose_types(problem, 1, out);
}

Problem::Details describe_products(const TensorSpec& x, const TensorSpec& w,
                                   const Multiplier& multiplier,
                                   const std::optional<TensorSpec>& out) {
  Problem::Details problem =
      problem::begin(kOperation, {x, w}, std::nullopt, {.multiplier = multiplier}, out);
  const DType dtype = choose_types(problem, out);
  const Shape shape = broadcast_shape(x.shape, w.shape);
  problem.output = TensorSpec::dense(dtype, shape, x.device);
  for (const TensorSpec* operand : {&w, &x}) {
    // An expanded operand has no layout to follow.
    if (operand->shape == shape && std::ranges::count(operand->strides, 0) == 0)
      problem.output.strides = packed_like(*operand, x.device).strides;
  }
  return problem;
}

}  // namespace

TensorSpec multiply_output(const TensorSpec& x, const TensorSpec& w, const Multiplier& multiplier) {
  return describe_products(x, w, multiplier, std::nullopt).output;
}

void multiply(const ConstTensorView& x, const ConstTensorView& w, const TensorView& out,
              const Multiplier& multiplier, Stream stream) {
  const Problem::Details problem = describe_products(x.spec, w.spec, multiplier, out.spec);
  const Shape& shape = problem.output.shape;
  if (out.spec.shape != shape) {
    fail("multiply: out has shape {}; expected {}", to_string(out.spec.shape), to_string(shape));
  }
  check_output_spec(out.spec, kOperation);

  const DeviceScope device(out.spec.device);
  device.check_memory(out.data, out.spec, stream, kOperation, "out");
  const auto check_input = [&](std::string_view name, const ConstTensorView& input) {
    device.check_memory(input.data, input.spec, stream, kOperation, name);
    const bool in_place = input.data == out.data && same_layout(input.spec, out.spec);
    if (!in_place && overlap(out.data, out.spec, input.data, input.spec)) {
      fail("multiply: out overlaps {0}; expected it to be {0} itself or apart from it", name);
    }
  };
  check_input("x", x);
  check_input("w", w);
  if (out.spec.elements() == 0) return;
  const ConstTensorView first = broadcast_to(x, shape);
  const ConstTensorView second = broadcast_to(w, shape);
#ifdef ANYMUL_CUDA
  if (out.spec.device.kind == Device::Kind::cuda)
    return gpu::multiply(problem.task, first, second, out, stream);
#endif
  cpu::multiply(problem.task, first, second, out);
}

}  // namespace anymul
