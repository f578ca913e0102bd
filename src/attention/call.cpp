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
#include "attention/seen_sums.hpp"
#include "attention/stages.hpp"
#include "core/fail.hpp"
#include "core/layout.hpp"
#include "plan/pool.hpp"
#include "problem/details.hpp"

namespace anymul {
namespace {

using namespace attending;  // NOLINT(google-build-using-namespace)

/// Without a limit, blocks are as large as keeps a GPU busy, or fits the CPU's caches.
std::size_t default_block_bytes(Device device) {
  return std::size_t{device == Device::cpu() ? 16U : 768U} << 20;
}

Accumulator with_keys_as_columns(const Accumulator& accumulator) {
  Accumulator::Details details = accumulator.details();
  if (details.watch != Watch::nothing) fail("attention: its sums cannot be watched");
  if (details.rounding != Rounding::stochastic) return accumulator;
  details.draws_by_column = false;
  return Accumulator(std::move(details));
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
            .w_format = sides_.k.format,
            .accumulator = with_keys_as_columns(options.qk.accumulator)},
        pv_{.multiplier = sides_.pv_multiplier,
            .precision = options.pv.precision,
            .accumulator = with_keys_as_columns(options.pv.accumulator)},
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
    if (const auto& mask = operands.mask) {
      for (AttentionBlock& block : blocks_) {
        block.mask = mask->data;
        block.mask_dtype = mask->spec.dtype;
        block.mask_strides = head_strides(mask->spec);
      }
    }
    stages_.emplace(operands, sizes_, sides_, pv_.multiplier, blocks_.front().padded_keys);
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

    // A graph reads the tables at each replay.
    if (seen_sums_ && device->queue(stream).capture != 0)
      device->attach_to_graph(stream, seen_sums_);
    stages_->encode(backend, workspace, stream);
    for (std::size_t index = 0; index < blocks_.size(); ++index) {
      const AttentionBlock& block = blocks_[index];
      const BlockMemory memory = stages_->memory_of(block);
      const auto multiply = [&](const Product& product, const Options& options, const Plan& plan) {
        call_of(product, options)
            .run(plan, product.out, {workspace + memory.end, plan.workspace_bytes()});
      };
      multiply(stages_->scoring(block, memory, workspace), qk_, scoring_plans_[index]);
      const SoftmaxPass softmax = stages_->softmax_of(block, memory, workspace);
      const PlainSoftmaxPass plain{softmax};
      backend.run(softmax.is_plain() ? AnyPass(&plain) : AnyPass(&softmax), stream);
      const Product mixing = stages_->mixing(block, memory, workspace);
      if (seen_sums_) {
        const SeenSumsPass pass = seen_sums_->pass(softmax, mixing);
        backend.run(&pass, stream);
      } else {
        multiply(mixing, pv_, mixing_plans_[index]);
      }
      const MixPass mix = stages_->mix_of(softmax, memory, workspace, out);
      backend.run(&mix, stream);
    }
  }

 private:
  void plan() {
    // A plan depends only on the alignment of its addresses.
    auto* anywhere = reinterpret_cast<std::byte*>(kBlockAlignment);  // NOLINT(*-no-int-to-ptr)
    for (const AttentionBlock& block : blocks_) {
      const BlockMemory memory = stages_->memory_of(block);
      const auto add = [&](std::vector<Plan>& plans, const Product& product,
                           const Options& options) {
        const Plan& plan = plans.emplace_back(call_of(product, options).plan());
        bytes_ = std::max(bytes_, kBlockAlignment + memory.end + plan.workspace_bytes());
      };
      add(scoring_plans_, stages_->scoring(block, memory, anywhere), qk_);
      const Product mixing = stages_->mixing(block, memory, anywhere);
      if (!sides_.skips_masked_keys) {
        add(mixing_plans_, mixing, pv_);
      } else if (!seen_sums_) {
        seen_sums_ = std::make_shared<const SeenSums>(call_of(mixing, pv_).problem().details().task,
                                                      *DeviceScope(device_));
      }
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

  [[nodiscard]] Call call_of(const Product& product, const Options& options) const {
    static const std::optional<Window> no_window;
    return {product.operands, &product.out.spec, no_window, options, where_};
  }

  const AttentionOperands& operands_;
  Sizes sizes_;
  Sides sides_;
  Device device_;
  Options qk_;
  Options pv_;
  CallOptions where_;
  std::vector<AttentionBlock> blocks_;
  std::optional<Stages> stages_;  ///< if there are blocks
  std::vector<Plan> scoring_plans_;
  std::vector<Plan> mixing_plans_;
  std::shared_ptr<const SeenSums> seen_sums_;  ///< in place of those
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
