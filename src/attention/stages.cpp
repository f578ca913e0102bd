#include "attention/stages.hpp"

#include <algorithm>
#include <utility>

#include "attention/blocks.hpp"
#include "attention/zero_products.hpp"

namespace anymul::attending {
namespace {

ConstTensorView transposed(ConstTensorView view) {
  std::swap(view.spec.shape[1], view.spec.shape[2]);
  std::swap(view.spec.strides[1], view.spec.strides[2]);
  return view;
}

}  // namespace

HeadStrides head_strides(const TensorSpec& spec) {
  Shape strides = lowering::broadcast_strides(spec);
  strides.insert(strides.begin(), 4 - strides.size(), 0);
  return {strides[0], strides[1], strides[2], strides[3]};
}

BlockMemory::BlockMemory(const AttentionBlock& block, const Sides& sides,
                         const Multiplier& multiplier, Arena arena)
    : spans(sides.p.recipe.scaling.group > 0 ? block.keys / sides.p.recipe.scaling.group : 1),
      sum_dtype(!sides.mixes_integers                                     ? DType::f32
                : needs_wide_sums(sides, multiplier, block.chunk.value()) ? DType::i64
                                                                          : DType::i32) {
  const std::int64_t rows = std::int64_t{block.heads} * block.rows.value();
  const std::int64_t lines = rows * block.parts;
  scores = arena.take(rows * block.keys, sizeof(float));
  codes = arena.take(lines * block.keys, size_of(sides.p.dtype));
  scales = arena.take(lines * spans, sizeof(float));
  row_scales = arena.take(lines, sizeof(float));
  zero_point_sums = arena.take(lines * spans, sizeof(std::int64_t));
  sums = arena.take(lines * block.chunks * block.part_channels, size_of(sum_dtype));
  end = arena.used();
}

Stages::Stages(const AttentionOperands& operands, const Sizes& sizes, const Sides& sides,
               const Multiplier& multiplier, std::int64_t keys)
    : sizes_(sizes),
      sides_(sides),
      multiplier_(multiplier),
      device_(operands.q.spec.device),
      k_(operands.k, sides.k, 1, keys, false, false, arena_),
      v_(operands.v, sides.v, 1, keys, true, sides.centres_v, arena_),
      cleared_bytes_(keys > sizes.keys ? arena_.used() : 0),
      q_(operands.q, sides.q, sizes.sharing, sizes.queries, false, false, arena_) {
  if (!sides.mixes_integers || sides.skips_masked_keys) return;
  zero_products_ = {.table = zero_product_table(multiplier, DeviceScope(device_)),
                    .code_mask = zero_product_mask(multiplier),
                    .code_dtype = sides.v.dtype,
                    .keys = keys};
  if (zero_products_.table == nullptr) return;
  prefix_sums_ =
      arena_.take(sizes.batch * sizes.heads * sizes.v_channels * zero_products_.sums_per_line(),
                  sizeof(std::int64_t));
}

void Stages::encode(const Backend& backend, std::byte* workspace, Stream stream) const {
  if (cleared_bytes_ > 0) backend.clear(workspace, cleared_bytes_, stream);
  for (const Encoded* operand : {&k_, &v_, &q_}) operand->run(backend, workspace, stream);
  if (zero_products_.table == nullptr) return;
  const PrefixPass pass{
      {checked_count(v_.codes.spec.shape[0] * sizes_.v_channels), 1, zero_products_.keys},
      zero_products(workspace)};
  backend.run(&pass, stream);
}

TensorView Stages::dense(std::byte* address, DType dtype, Shape shape) const {
  return {address, TensorSpec::dense(dtype, std::move(shape), device_)};
}

Product Stages::scoring(const AttentionBlock& block, const BlockMemory& memory,
                        std::byte* workspace) const {
  auto x = q_.views([&](const Stored& stored) {
    return stored.part(workspace, block, block.first_query * sizes_.sharing, block.rows.value());
  });
  auto w = k_.views([&](const Stored& stored) {
    return transposed(stored.part(workspace, block, block.first_key, block.keys));
  });
  return {
      {.x = std::move(x.codes),
       .w = std::move(w.codes),
       .x_scales = std::move(x.scales),
       .w_scales = std::move(w.scales)},
      dense(workspace + memory.scores, DType::f32, {block.heads, block.rows.value(), block.keys})};
}

Product Stages::mixing(const AttentionBlock& block, const BlockMemory& memory,
                       std::byte* workspace) const {
  const auto batch_of = [&](std::int64_t rows, std::int64_t columns) {
    return Shape{block.heads, block.parts, block.chunks, rows, columns};
  };
  const std::int64_t rows = block.rows.value();
  const std::int64_t chunk = block.chunk.value();
  ConstTensorView w = v_.codes.part(workspace, block, block.first_key, block.keys);
  w.spec.shape = batch_of(chunk, block.part_channels);
  w.spec.strides = {w.spec.strides[0], block.part_channels * block.padded_keys, chunk, 1,
                    block.padded_keys};
  Product product{
      {dense(workspace + memory.codes, sides_.p.dtype, batch_of(rows, chunk)), std::move(w)},
      dense(workspace + memory.sums, memory.sum_dtype, batch_of(rows, block.part_channels))};
  if (sides_.mixes_integers || sides_.p.recipe.scaling.per != Per::group) return product;
  product.operands.x_scales.scales =
      dense(workspace + memory.scales, DType::f32, batch_of(rows, memory.spans));
  return product;
}

SoftmaxPass Stages::softmax_of(const AttentionBlock& block, const BlockMemory& memory,
                               std::byte* workspace) const {
  constexpr int kRunsPerThread = 6;
  const auto& [element, scaling, fixed] = sides_.p.recipe;
  const auto* zero_points = sides_.mixes_integers
                                ? Encoded::address<std::int32_t>(v_.scales.zero_points, workspace)
                                : nullptr;
  const int runs = block.keys / kRun;
  return {.teams = {block.heads * block.rows.value(),
                    std::max(Teams::size_for(device_, runs, kRunsPerThread),
                             Teams::size_for(device_, runs, 1, 16)),
                    std::int64_t{block.keys} * (block.parts + 2)},
          .block = block,
          .coder = {element, scaling.rule, fixed ? std::optional(Codes::of(*fixed)) : std::nullopt},
          .row_coder = {element, ScaleRule::nvfp4_tensor},
          .fixed = {fixed ? fixed->scale : 1},
          .code_dtype = sides_.p.dtype,
          .span_keys = block.keys / memory.spans,
          .masked_code = sides_.masked_code,
          .v_scales = Encoded::address<float>(v_.scales.scales, workspace),
          .folds_v_scales = sides_.folds_v_scales,
          .v_zero_points = zero_points,
          .v_is_uniform = sides_.v.recipe.scaling.per == Per::tensor,
          .scores = reinterpret_cast<float*>(workspace + memory.scores),
          .codes = workspace + memory.codes,
          .terms = {reinterpret_cast<float*>(workspace + memory.scales),
                    scaling.rule == ScaleRule::nvfp4
                        ? reinterpret_cast<float*>(workspace + memory.row_scales)
                        : nullptr,
                    zero_points != nullptr
                        ? reinterpret_cast<std::int64_t*>(workspace + memory.zero_point_sums)
                        : nullptr,
                    memory.spans}};
}

ZeroProducts Stages::zero_products(std::byte* workspace) const {
  ZeroProducts products = zero_products_;
  products.codes = v_.codes.address<void>(workspace);
  products.sums = reinterpret_cast<std::int64_t*>(workspace + prefix_sums_);
  return products;
}

MixPass Stages::mix_of(const SoftmaxPass& softmax, const BlockMemory& memory, std::byte* workspace,
                       const TensorView& out) const {
  const std::optional<Quantization>& fixed = sides_.v.recipe.fixed;
  const int part_runs = ceil_div(softmax.block.part_channels, kRun);
  const int runs = softmax.block.parts * part_runs;
  return {.teams = {softmax.teams.count * runs, 1, kRun},
          .block = softmax.block,
          .runs = FastDivisor(runs),
          .part_runs = FastDivisor(part_runs),
          .terms = softmax.terms,
          .zero_products = zero_products(workspace),
          .sums = workspace + memory.sums,
          .sum_dtype = memory.sum_dtype,
          .sums_are_scaled = !sides_.mixes_integers && sides_.p.recipe.scaling.per == Per::group,
          .v_scale = fixed ? fixed->scale : 1,
          .found_v_scale = softmax.v_is_uniform
                               ? softmax.v_scales
                               : Encoded::address<float>(v_.scales.tensor_scale, workspace),
          .out = out.data,
          .out_dtype = out.spec.dtype,
          .out_strides = head_strides(out.spec)};
}

}  // namespace anymul::attending
