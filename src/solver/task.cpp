#include "solver/task.hpp"

#include "multiplier/factorize/digits.hpp"
#include "multiplier/model.hpp"

namespace anymul {
namespace {

CodeRange range_of(const OperandType& type) {
  if (type.quantized) return {type.codes.min, type.codes.max};
  const std::int32_t count = size_of(type.dtype) == 1 ? 1 << 8 : 1 << 16;
  const bool is_unsigned = type.dtype == DType::u8 || type.dtype == DType::u16;
  return is_unsigned ? CodeRange{0, count - 1} : CodeRange{-count / 2, count / 2 - 1};
}

}  // namespace

Features Task::features() const {
  // A task that stands for part of another has an epilogue of its own.
  Features used = (datapath.features() - kEpilogueSteps) | epilogue.steps;
  used.add(Feature::group_scales, x_groups.has_scales || w_groups.has_scales);
  used.add(Feature::wide_codes, is_integer() && !byte_codes);
  used.add(Feature::wide_sums, is_integer() && !sums_fit_int32());
  return used;
}

const ByteTerms* Task::byte_terms() const {
  if (is_exact()) return &exact_byte_terms(range_of(datapath.x), range_of(datapath.w));
  const Multiplier::Model& model = multiplier().model();
  return byte_codes ? model.byte_terms() : model.digit_terms();
}

void Task::lay_out_code_sums() {
  const auto dense_groups = [&](std::int64_t size) {
    const std::int64_t* sizes = geometry.group_sizes;
    return GroupStrides{{size, size * sizes[0], size * sizes[0] * sizes[1]}};
  };
  if (epilogue.common_x_zero_point != 0 || epilogue.x_zero_point.present) {
    epilogue.filter_offset = {true, DType::i64, {dense_groups(geometry.filters), 1}};
  }
  if (epilogue.common_w_zero_point != 0 || epilogue.w_zero_point.present) {
    const std::int64_t columns = geometry.columns.output;
    epilogue.window_sum = {
        true,
        DType::i64,
        {dense_groups(geometry.pixels()), geometry.rows.output * columns, 0, columns, 1}};
  }
}

Arguments Task::arguments(const void* x, const void* w, void* out, const Scalars& scalars) const {
  Arguments call{.x = {x, datapath.x, {datapath.x.codes, scalars.x_scale}},
                 .w = {w, datapath.w, {datapath.w.codes, scalars.w_scale}},
                 .epilogue = epilogue};
  call.epilogue.out = out;
  call.epilogue.alpha = scalars.alpha;
  call.epilogue.beta = scalars.beta;
  if (const auto& to = datapath.options.quantize_out) {
    call.epilogue.quantizer = {Codes::of(*to), scalars.out_scale};
  }
  return call;
}

Arguments Task::arguments(const Operands& operands, void* out, const Scalars& scalars) const {
  const auto address = [](const auto& view) { return view ? view->data : nullptr; };
  Arguments call = arguments(operands.x.data, operands.w.data, out, scalars);
  call.epilogue.bias.data = address(operands.bias);
  call.epilogue.scale.data = address(operands.scale);
  call.epilogue.residual.data = address(operands.residual);
  call.epilogue.start.data = address(operands.start);
  call.epilogue.w_zero_point.data = address(operands.w_zero_point);
  call.x.scales = addresses_of(operands.x_scales);
  call.w.scales = addresses_of(operands.w_scales);
  return call;
}

}  // namespace anymul
