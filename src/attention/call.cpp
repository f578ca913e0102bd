// Attention as ordinary products. q, k and v are quantised once. Then, for each block of queries:
//
//     scores = q @ k^T    a planned product
//     softmax             a pass that writes the codes of the probabilities
//     sums = p @ v        another planned product
//     mix                 a pass that takes out zero points and masked keys, and scales
//
// So it runs under every multiplier and format, on every solver.
#include "attention/call.hpp"

#include <algorithm>
#include <cmath>
#include <utility>

#include "api/call.hpp"
#include "attention/blocks.hpp"
#include "attention/zero_products.hpp"
#include "core/fail.hpp"
#include "core/layout.hpp"
#include "passes/mix.hpp"
#include "plan/pool.hpp"

namespace anymul {
namespace {

using namespace attending;  // NOLINT(google-build-using-namespace)
using lowering::QuantizedSpecs;
using lowering::Quantizing;

/// Without a limit, blocks are as large as keeps a GPU busy, or fits the CPU's caches.
std::size_t default_block_bytes(Device device) {
  return std::size_t{device == Device::cpu() ? 16U : 768U} << 20;
}

/// Hands out the workspace.
class Arena {
 public:
  explicit Arena(std::size_t used = 0) : used_(used) {}

  std::size_t take(std::int64_t elements, std::size_t size) {
    return std::exchange(used_, used_ + block_bytes(std::max<std::int64_t>(elements, 1) * size));
  }
  [[nodiscard]] std::size_t used() const { return used_; }

 private:
  std::size_t used_;
};

/// A tensor in the workspace, as (head, token, channel).
struct Stored {
  std::size_t offset = 0;
  TensorSpec spec;

  template <class T>
  [[nodiscard]] T* address(std::byte* workspace) const {
    return reinterpret_cast<T*>(workspace + offset);
  }

  /// The heads of `block`, and some tokens. An axis of scales that has one element stays so.
  [[nodiscard]] ConstTensorView part(std::byte* workspace, const AttentionBlock& block,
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
};

ConstTensorView transposed(ConstTensorView view) {
  std::swap(view.spec.shape[1], view.spec.shape[2]);
  std::swap(view.spec.strides[1], view.spec.strides[2]);
  return view;
}

/// q, k or v, and its codes.
class Encoded {
 public:
  /// `tokens` leaves room for that many. With `tokens_innermost`, the codes suit a sum over those.
  Encoded(const ConstTensorView& given, const Side& side, std::int64_t sharing, std::int64_t tokens,
          bool tokens_innermost, bool is_centred, Arena& arena)
      : values_(given.data) {
    const auto& [dtype, shape, strides, device, alignment] = given.spec;
    const TensorSpec values{dtype,
                            {shape[0], shape[1] / sharing, shape[2], sharing, shape[3]},
                            {strides[0], strides[1] * sharing, strides[2], strides[1], strides[3]},
                            device};
    const Axes summed{4};
    QuantizedSpecs specs = lowering::quantized_specs(values, side.recipe, summed);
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

  void run(const Backend& backend, std::byte* workspace, Stream stream) const {
    quantizing_->run(backend, values_, {},
                     {codes.address<void>(workspace), address<float>(scales.scales, workspace),
                      address<std::int32_t>(scales.zero_points, workspace),
                      address<float>(scales.tensor_scale, workspace)},
                     workspace + scratch_, stream);
  }

  template <class T>
  static T* address(const std::optional<Stored>& stored, std::byte* workspace) {
    return stored ? stored->address<T>(workspace) : nullptr;
  }

  /// The codes and their scales, each seen through `view`.
  template <class View>
  [[nodiscard]] QuantizedSet<ConstTensorView> views(const View& view) const {
    QuantizedSet<ConstTensorView> set{view(codes)};
    lowering::for_each_scale(
        [&](std::string_view /*name*/, const auto& stored, auto& seen) {
          if (stored) seen = view(*stored);
        },
        scales, set.scales);
    return set;
  }

  Stored codes;
  ScaleSet<Stored> scales;

 private:
  const void* values_;
  std::optional<Quantizing> quantizing_;
  std::size_t scratch_ = 0;
};

struct Product {
  Operands operands;
  TensorView out;
};

/// One block's share of the workspace.
struct BlockMemory {
  int spans;
  DType sum_dtype;
  std::size_t scores, codes, scales, row_scales, zero_point_sums, sums, end;

  BlockMemory(const AttentionBlock& block, const Sides& sides, const Multiplier& multiplier,
              Arena arena)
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
};

HeadStrides head_strides(const TensorSpec& spec) {
  Shape strides = lowering::broadcast_strides(spec);
  strides.insert(strides.begin(), 4 - strides.size(), 0);
  return {strides[0], strides[1], strides[2], strides[3]};
}

}  // namespace

class AttentionCall::Steps {
 public:
  Steps(const AttentionOperands& operands, const AttentionOptions& options,
        const CallOptions& where)
      : operands_(operands),
        sizes_(operands),
        sides_(options, operands.q.spec.dtype, sizes_),
        device_(operands.q.spec.device),
        qk_{.multiplier = options.qk.multiplier,
            .precision = options.qk.precision,
            .alpha = options.scale.value_or(1 / std::sqrt(static_cast<double>(sizes_.channels))),
            .x_format = sides_.q.format,
            .w_format = sides_.k.format},
        pv_{.multiplier = options.pv.multiplier, .precision = options.pv.precision},
        where_(where) {
    if (where.weights != nullptr) fail("attention: it has no weights to prepare");
    if (!sides_.mixes_integers) {
      pv_.x_format = sides_.p.format;
      pv_.w_format = sides_.v.format;
    }
    // A limit is shared evenly by the codes of q, k and v, a block, and its products.
    const std::optional<std::size_t> share =
        where.workspace_limit ? std::optional(*where.workspace_limit / 3) : std::nullopt;
    where_.workspace_limit = share;
    blocks_ = blocks_of(sizes_, sides_, options, device_,
                        std::min(share.value_or(SIZE_MAX), default_block_bytes(device_)));
    if (blocks_.empty()) return;
    lay_out();
    plan();
    if (where.workspace_limit && bytes_ > *where.workspace_limit) {
      fail("attention: it needs {} bytes of workspace; the limit is {}", bytes_,
           *where.workspace_limit);
    }
  }

  [[nodiscard]] std::size_t bytes() const { return bytes_; }

  [[nodiscard]] TensorSpec output() const {
    const TensorSpec& q = operands_.q.spec;
    return lowering::laid_out_like(q, q.dtype, sizes_.output(), 3);
  }

  void run(const TensorView& out, std::span<std::byte> given) const {
    const DeviceScope device(device_);
    const Stream stream = where_.stream;
    check(device, out);
    if (blocks_.empty()) return;
    Pool::Lease lease;
    if (given.empty()) {
      lease = Pool::of(device).allocate(bytes_, stream, device->queue(stream));
      given = {lease.get(), bytes_};
    }
    const auto start = reinterpret_cast<std::uintptr_t>(given.data());
    std::byte* workspace = given.data() + (round_up(start, kBlockAlignment) - start);
    const Backend& backend = *device;

    // The keys that only round the count up must not be NaN.
    if (blocks_.front().padded_keys > sizes_.keys) backend.clear(workspace, keys_end_, stream);
    for (const Encoded& operand : encoded_) operand.run(backend, workspace, stream);
    if (zero_products_.table != nullptr) {
      const PrefixPass pass{
          {checked_count(v().codes.spec.shape[0] * sizes_.v_channels), 1, zero_products_.keys},
          zero_products(workspace)};
      backend.run(&pass, stream);
    }
    for (std::size_t index = 0; index < blocks_.size(); ++index) {
      const AttentionBlock& block = blocks_[index];
      const BlockMemory memory = memory_of(block);
      const auto multiply = [&](const Product& product, const Options& options, const Plan& plan) {
        call_of(product, options)
            .run(plan, product.out, {workspace + memory.end, plan.workspace_bytes()});
      };
      multiply(scoring(block, memory, workspace), qk_, plans_[index].first);
      const SoftmaxPass softmax = softmax_of(block, memory, workspace);
      backend.run(&softmax, stream);
      multiply(mixing(block, memory, workspace), pv_, plans_[index].second);
      const MixPass mix = mix_of(softmax, memory, workspace, out);
      backend.run(&mix, stream);
    }
  }

 private:
  [[nodiscard]] const Encoded& k() const { return encoded_[0]; }
  [[nodiscard]] const Encoded& v() const { return encoded_[1]; }
  [[nodiscard]] const Encoded& q() const { return encoded_[2]; }

  void lay_out() {
    const std::int64_t keys = blocks_.front().padded_keys;
    encoded_.reserve(3);
    encoded_.emplace_back(operands_.k, sides_.k, 1, keys, false, false, arena_);
    encoded_.emplace_back(operands_.v, sides_.v, 1, keys, true, sides_.centres_v, arena_);
    keys_end_ = arena_.used();
    encoded_.emplace_back(operands_.q, sides_.q, sizes_.sharing, sizes_.queries, false, false,
                          arena_);
    for (AttentionBlock& block : blocks_) {
      if (!operands_.mask) break;
      block.mask = operands_.mask->data;
      block.mask_dtype = operands_.mask->spec.dtype;
      block.mask_strides = head_strides(operands_.mask->spec);
    }
    if (!sides_.mixes_integers) return;
    zero_products_ = {.table = zero_product_table(pv_.multiplier, DeviceScope(device_)),
                      .code_mask = zero_product_mask(pv_.multiplier),
                      .code_dtype = sides_.v.dtype,
                      .keys = keys};
    if (zero_products_.table == nullptr) return;
    prefix_sums_ = arena_.take(
        sizes_.batch * sizes_.heads * sizes_.v_channels * zero_products_.sums_per_line(),
        sizeof(std::int64_t));
  }

  void plan() {
    // A plan depends only on the alignment of its addresses.
    auto* anywhere = reinterpret_cast<std::byte*>(kBlockAlignment);  // NOLINT(*-no-int-to-ptr)
    for (const AttentionBlock& block : blocks_) {
      const BlockMemory memory = memory_of(block);
      const auto& [scores, sums] =
          plans_.emplace_back(call_of(scoring(block, memory, anywhere), qk_).plan(),
                              call_of(mixing(block, memory, anywhere), pv_).plan());
      bytes_ = std::max(bytes_, kBlockAlignment + memory.end +
                                    std::max(scores.workspace_bytes(), sums.workspace_bytes()));
    }
  }

  void check(const DeviceScope& device, const TensorView& out) const {
    check_output_spec(out.spec, kOperation);
    if (out.spec.shape != sizes_.output() || out.spec.device != device_) {
      fail("attention: out has shape {} on {}; expected {} on {}", to_string(out.spec.shape),
           to_string(out.spec.device), to_string(sizes_.output()), to_string(device_));
    }
    if (!is_float(out.spec.dtype)) {
      fail<InvalidType>("attention: out is {}; expected a float type", to_string(out.spec.dtype));
    }
    device.check_memory(out.data, out.spec, where_.stream, kOperation, "out");
    const auto check_input = [&](std::string_view name, const ConstTensorView& view) {
      device.check_memory(view.data, view.spec, where_.stream, kOperation, name);
      if (overlap(out.data, out.spec, view.data, view.spec)) {
        fail("attention: out overlaps {}; expected an output apart from every input", name);
      }
    };
    check_input("q", operands_.q);
    check_input("k", operands_.k);
    check_input("v", operands_.v);
    if (operands_.mask) check_input("mask", *operands_.mask);
  }

  [[nodiscard]] BlockMemory memory_of(const AttentionBlock& block) const {
    return {block, sides_, pv_.multiplier, arena_};
  }

  [[nodiscard]] Call call_of(const Product& product, const Options& options) const {
    static const std::optional<Window> no_window;
    return {product.operands, &product.out.spec, no_window, options, where_};
  }

  [[nodiscard]] TensorView dense(std::byte* address, DType dtype, Shape shape) const {
    return {address, TensorSpec::dense(dtype, std::move(shape), device_)};
  }

  [[nodiscard]] Product scoring(const AttentionBlock& block, const BlockMemory& memory,
                                std::byte* workspace) const {
    auto x = q().views([&](const Stored& stored) {
      return stored.part(workspace, block, block.first_query * sizes_.sharing, block.rows.value());
    });
    auto w = k().views([&](const Stored& stored) {
      return transposed(stored.part(workspace, block, block.first_key, block.keys));
    });
    return {{.x = std::move(x.codes),
             .w = std::move(w.codes),
             .x_scales = std::move(x.scales),
             .w_scales = std::move(w.scales)},
            dense(workspace + memory.scores, DType::f32,
                  {block.heads, block.rows.value(), block.keys})};
  }

  /// Its batch axes are the heads, the parts of v's channels, and the chunks of keys.
  [[nodiscard]] Product mixing(const AttentionBlock& block, const BlockMemory& memory,
                               std::byte* workspace) const {
    const auto batch_of = [&](std::int64_t rows, std::int64_t columns) {
      return Shape{block.heads, block.parts, block.chunks, rows, columns};
    };
    const std::int64_t rows = block.rows.value();
    const std::int64_t chunk = block.chunk.value();
    ConstTensorView w = v().codes.part(workspace, block, block.first_key, block.keys);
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

  [[nodiscard]] SoftmaxPass softmax_of(const AttentionBlock& block, const BlockMemory& memory,
                                       std::byte* workspace) const {
    constexpr int kRunsPerThread = 4;
    const auto& [element, scaling, fixed] = sides_.p.recipe;
    const auto* zero_points =
        sides_.mixes_integers ? Encoded::address<std::int32_t>(v().scales.zero_points, workspace)
                              : nullptr;
    const int runs = block.keys / kRun;
    return {
        .teams = {block.heads * block.rows.value(),
                  std::max(Teams::size_for(device_, runs, kRunsPerThread),
                           Teams::size_for(device_, runs, 1, 16)),
                  std::int64_t{block.keys} * (block.parts + 2)},
        .block = block,
        .coder = {element, scaling.rule, fixed ? std::optional(Codes::of(*fixed)) : std::nullopt},
        .row_coder = {element, ScaleRule::nvfp4_tensor},
        .fixed = {fixed ? fixed->scale : 1},
        .code_dtype = sides_.p.dtype,
        .span_keys = block.keys / memory.spans,
        .v_scales = Encoded::address<float>(v().scales.scales, workspace),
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

  [[nodiscard]] ZeroProducts zero_products(std::byte* workspace) const {
    ZeroProducts products = zero_products_;
    products.codes = v().codes.address<void>(workspace);
    products.sums = reinterpret_cast<std::int64_t*>(workspace + prefix_sums_);
    return products;
  }

  [[nodiscard]] MixPass mix_of(const SoftmaxPass& softmax, const BlockMemory& memory,
                               std::byte* workspace, const TensorView& out) const {
    const std::optional<Quantization>& fixed = sides_.v.recipe.fixed;
    return {.teams = {static_cast<int>(softmax.teams.count * sizes_.v_channels), 1, kRun},
            .block = softmax.block,
            .channels = FastDivisor(sizes_.v_channels),
            .part_channels = FastDivisor(softmax.block.part_channels),
            .terms = softmax.terms,
            .zero_products = zero_products(workspace),
            .sums = workspace + memory.sums,
            .sum_dtype = memory.sum_dtype,
            .sums_are_scaled = !sides_.mixes_integers && sides_.p.recipe.scaling.per == Per::group,
            .v_scale = fixed ? fixed->scale : 1,
            .found_v_scale = softmax.v_is_uniform
                                 ? softmax.v_scales
                                 : Encoded::address<float>(v().scales.tensor_scale, workspace),
            .out = out.data,
            .out_dtype = out.spec.dtype,
            .out_strides = head_strides(out.spec)};
  }

  const AttentionOperands& operands_;
  Sizes sizes_;
  Sides sides_;
  Device device_;
  Options qk_;
  Options pv_;
  CallOptions where_;
  std::vector<AttentionBlock> blocks_;
  Arena arena_;  ///< what all blocks share
  std::vector<Encoded> encoded_;
  std::size_t keys_end_ = 0;
  ZeroProducts zero_products_;
  std::size_t prefix_sums_ = 0;
  std::vector<std::pair<Plan, Plan>> plans_;
  std::size_t bytes_ = 0;
};

AttentionCall::AttentionCall(const AttentionOperands& operands, const AttentionOptions& options,
                             const CallOptions& where)
    : steps_(std::make_shared<const Steps>(operands, options, where)) {}

TensorSpec AttentionCall::output() const { return steps_->output(); }

std::size_t AttentionCall::workspace_bytes() const { return steps_->bytes(); }

void AttentionCall::run(const TensorView& out, std::span<std::byte> workspace) const {
  steps_->run(out, workspace);
}

void attention(const AttentionOperands& operands, const TensorView& out,
               const AttentionOptions& options, const CallOptions& call) {
  AttentionCall(operands, options, call).run(out);
}

}  // namespace anymul
