#include "attention/encoded.hpp"

namespace anymul::attending {

ConstTensorView Stored::part(std::byte* workspace, const AttentionBlock& block,
                             std::int64_t first_token, std::int64_t tokens) const {
  TensorSpec narrowed = spec;
  std::int64_t first = 0;
  const auto narrow = [&](int axis, std::int64_t begin, std::int64_t count) {
    if (spec.shape[axis] == 1) return;
    first += begin * spec.strides[axis];
    narrowed.shape[axis] = count;
  };
  narrow(0, block.first_head, block.heads);
  narrow(1, first_token, tokens);
  return {workspace + offset + first * size_of(spec.dtype), std::move(narrowed)};
}

Encoded::Encoded(const ConstTensorView& given, const Side& side, std::int64_t sharing,
                 std::int64_t tokens, bool tokens_innermost, bool is_centred, Arena& arena)
    : values_(given.data) {
  const auto& [dtype, shape, strides, device, alignment] = given.spec;
  const TensorSpec values{dtype,
                          {shape[0], shape[1] / sharing, shape[2], sharing, shape[3]},
                          {strides[0], strides[1] * sharing, strides[2], strides[1], strides[3]},
                          device};
  const Axes summed{4};
  lowering::QuantizedSpecs specs = lowering::quantized_specs(values, side.recipe, summed);
  specs.codes.dtype = side.dtype;
  const auto store = [&](TensorSpec& spec, bool is_single) {
    const std::int64_t heads = spec.shape[0] * spec.shape[1];
    const std::int64_t rows = is_single ? 1 : tokens * sharing;
    const std::int64_t last = spec.shape[4];
    const std::int64_t row = tokens_innermost ? 1 : last;
    const std::int64_t channel = tokens_innermost ? rows : 1;
    spec.strides = {spec.shape[1] * rows * last, rows * last, sharing * row, row, channel};
    return Stored{arena.take(heads * rows * last, size_of(spec.dtype)),
                  {spec.dtype, {heads, rows, last}, {rows * last, row, channel}, spec.device}};
  };
  codes = store(specs.codes, false);
  lowering::for_each_scale(
      [&](std::string_view name, auto& spec, auto& stored) {
        if (spec)
          stored = store(*spec, name == "tensor_scale" || side.recipe.scaling.per == Per::tensor);
      },
      specs.scales, scales);
  quantizing_.emplace(values, specs, side.recipe, summed,
                      is_centred ? QuantizePass::Output::elements : QuantizePass::Output::codes);
  scratch_ = arena.take(static_cast<std::int64_t>(quantizing_->scratch_bytes()), 1);
}

void Encoded::run(const Backend& backend, std::byte* workspace, Stream stream) const {
  quantizing_->run(backend, values_, {},
                   {codes.address<void>(workspace), address<float>(scales.scales, workspace),
                    address<std::int32_t>(scales.zero_points, workspace),
                    address<float>(scales.tensor_scale, workspace)},
                   workspace + scratch_, stream);
}

}  // namespace anymul::attending
