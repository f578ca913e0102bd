// A float multiplier as one exact convolution for each of its terms, or as one that adds
// logarithms.
#include <algorithm>
#include <utility>
#include <vector>

#include "cpu/methods/dot_method.hpp"
#include "cpu/methods/methods.hpp"
#include "cpu/methods/repair.hpp"
#include "cpu/simd/lifting.hpp"
#include "multiplier/model.hpp"

namespace anymul::cpu {
namespace {

/// The significand bits that `factors` keep, if that is all they do; else 0.
std::uint32_t kept_bits(const std::vector<float>& factors) {
  const std::size_t one = factors.size();
  const auto scale = static_cast<float>(one);
  if (factors.back() < 0 || factors.back() >= 2) return 0;
  const auto mask = static_cast<std::uint32_t>(factors.back() * scale);
  for (std::size_t fraction = 0; fraction < one; ++fraction) {
    if (factors[fraction] * scale != static_cast<float>((one + fraction) & mask)) return 0;
  }
  return mask << (24 - bit_width(one));
}

/// What the operands become for one pass.
struct Pass {
  FloatFactor x;
  FloatFactor w;
};

class LiftedFloats final : public DotMethod {
 public:
  LiftedFloats(const Task& task, InputStride input_stride, std::string_view weight_format,
               std::vector<Pass> passes, const DotKernel& kernel)
      : DotMethod(task, input_stride, kernel, std::ssize(passes)),
        passes_(std::move(passes)),
        repair_(task, input_stride),
        kernel_(kernel),
        lifting_(lifting_kernels()),
        lift_(kernel.word_channels == 2 ? lifting_.to_bf16 : lifting_.to_f32),
        // The last bit of a term of two larger operands is a normal number.
        least_x_exponent_(task.multiplier().x_bits() + task.multiplier().w_bits() - 1 +
                          (kExponentBias - kLeastWExponent)) {
    recipe_.weight_format = weight_format;
    recipe_.lifts_weights = true;
    const auto cycles = [](const FloatFactor& factor) { return factor.mask != 0 ? 0.2 : 1.3; };
    for (Pass& pass : passes_) {
      pass.x.screen = pass.x.screen.boosted(kXBoost);
      pass.w.screen = pass.w.screen.boosted(kWBoost);
      recipe_.per_input += cycles(pass.x);
      recipe_.per_packed_weight += cycles(pass.w);
    }
  }

  [[nodiscard]] Index scratch_bytes(const Tile& tile, const Patch& patch) const override {
    return own_sums_at(patch) + own_sums_bytes(tile) + repair_.scratch_bytes(recipe_.panels);
  }

  void prepare() override { repair_.prepare(); }

  void accumulate(const Step& step) const override {
    const auto* x = reinterpret_cast<const float*>(step.patch.data);
    const Index count = step.patch.positions() * step.patch.pitch;
    std::byte* const own = step.scratch + own_sums_at(step.patch);
    auto* const parts = reinterpret_cast<float*>(own);
    for (Index pass = 0; pass < recipe_.panels.passes; ++pass) {
      lift_(passes_[pass].x, x, step.scratch, count);
      DotProducts call = dot_products(step, pass, step.scratch);
      call.sums = parts;
      call.overwrite = pass == 0;
      kernel_.run(call);
    }
    const Index filters = step.tile.filters.count;
    const bool may_underflow = lifting_.count_below(least_x_exponent_, x, count) > 0 ||
                               std::count(step.notes(), step.notes() + filters, 0U) != filters;
    if (lifting_.add_trusted(parts, step.sums, {step.tile.pixels(), filters}, may_underflow)) {
      repair_.add(step, parts, own + own_sums_bytes(step.tile));
    }
  }

 private:
  static constexpr int kExponentBias = 127;
  /// Trained networks have whole filters of weights that have decayed nearly this far.
  static constexpr int kLeastWExponent = kExponentBias - 56;

  void lift_weights(Index pass, const void* from, void* to, Index count) const override {
    lift_(passes_[pass].w, static_cast<const float*>(from), to, count);
  }
  [[nodiscard]] std::uint64_t note(const void* weights, Index count) const override {
    return lifting_.count_below(kLeastWExponent, static_cast<const float*>(weights), count);
  }

  std::vector<Pass> passes_;
  Repair repair_;
  DotKernel kernel_;
  const LiftingKernels& lifting_;
  decltype(LiftingKernels::to_f32) lift_;
  int least_x_exponent_;
};

const DotKernel& kernel_for(const FloatKernels& kernels, const Task& task, InputStride input_stride,
                            int significant_bits) {
  constexpr int kBf16Bits = 8;
  if (input_stride) return kernels.f32_by_lane;
  const bool in_pairs =
      kernels.bf16.run != nullptr && significant_bits <= kBf16Bits && task.geometry.channels > 1;
  return in_pairs ? kernels.bf16 : kernels.f32;
}

}  // namespace

std::unique_ptr<Method> make_lifted_floats(const Task& task, InputStride input_stride) {
  const FloatTerms& terms = *task.multiplier().model().float_terms();
  const int index_bits = task.multiplier().x_bits() - 1;
  std::vector<Pass> passes;
  for (const FloatTerm& term : terms.terms) {
    passes.push_back(
        {{term.x_mask, term.x.data(), index_bits}, {kept_bits(term.w), term.w.data(), index_bits}});
  }
  return std::make_unique<LiftedFloats>(
      task, input_stride, "terms", std::move(passes),
      kernel_for(dot_kernels().products, task, input_stride, terms.significant_bits));
}

std::unique_ptr<Method> make_float_logarithms(const Task& task, InputStride input_stride) {
  constexpr std::uint32_t kWholeSignificand = 0xffffff;
  const auto logarithms = Logarithms::of(task.multiplier().model().core());
  if (!logarithms) return nullptr;
  const Pass pass{{.mask = kWholeSignificand, .screen = logarithms->x},
                  {.mask = kWholeSignificand, .screen = logarithms->w}};
  return std::make_unique<LiftedFloats>(
      task, input_stride, "logarithms", std::vector{pass},
      kernel_for(dot_kernels().logarithms, task, input_stride, task.multiplier().x_bits()));
}

}  // namespace anymul::cpu
