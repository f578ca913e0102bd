#include "solver/task.hpp"

#include "multiplier/model.hpp"

namespace anymul {
Features Task::features() const {
  Features used = datapath.features() | epilogue.steps;
  used.add(Feature::wide_codes, is_integer() && !byte_codes);
  used.add(Feature::wide_sums, is_integer() && !sums_fit_int32);
  return used;
}

const ByteTerms* Task::byte_terms() const {
  if (!byte_codes) return nullptr;
  if (datapath.is_exact()) return &exact_byte_terms(datapath.x.is_signed(), datapath.w.is_signed());
  return multiplier().model().byte_terms();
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
  call.epilogue.w_zero_point.data = address(operands.w_zero_point);
  return call;
}

}  // namespace anymul
