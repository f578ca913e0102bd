// A float multiplier as one exact convolution for each of its terms.
#include "cpu/methods/dot_method.hpp"
#include "cpu/methods/methods.hpp"
#include "cpu/methods/unsafe_products.hpp"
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

class LiftedFloats final : public DotMethod {
 public:
  LiftedFloats(const Task& task, InputStride input_stride, const FloatTerms& terms,
               const DotKernel& kernel)
      : DotMethod(task, input_stride, kernel, std::ssize(terms.terms)),
        terms_(terms.terms),
        index_bits_(task.multiplier().x_bits() - 1),
        unsafe_(task, input_stride),
        kernel_(kernel),
        lifting_(lifting_kernels()),
        lift_(kernel.word_channels == 2 ? lifting_.to_bf16 : lifting_.to_f32) {
    recipe_.weight_format = "terms";
    recipe_.lifts_weights = true;
    const auto cycles = [](std::uint32_t mask) { return mask != 0 ? 0.2 : 1.3; };
    for (const FloatTerm& term : terms_) {
      w_masks_.push_back(kept_bits(term.w));
      recipe_.per_input += cycles(term.x_mask);
      recipe_.per_packed_weight += cycles(w_masks_.back());
    }
  }

  [[nodiscard]] Index scratch_bytes(const Tile& /*tile*/, const Patch& patch) const override {
    return lifted_bytes(patch);
  }

  void prepare() override { unsafe_.prepare(); }

  void accumulate(const Step& step) const override {
    const auto* x = reinterpret_cast<const float*>(step.patch.data);
    const Index count = step.patch.positions() * step.patch.pitch;
    for (Index pass = 0; pass < recipe_.panels.passes; ++pass) {
      lift_(x_factor(pass), x, step.scratch, count);
      kernel_.run(dot_products(step, pass, step.scratch));
    }
    unsafe_.add(step, step.notes());
  }

 private:
  [[nodiscard]] FloatFactor x_factor(Index pass) const {
    return {terms_[pass].x.data(), index_bits_, terms_[pass].x_mask, unsafe_.x_bounds()};
  }

  void lift_weights(Index pass, const void* from, void* to, Index count) const override {
    lift_({terms_[pass].w.data(), index_bits_, w_masks_[pass], unsafe_.w_bounds()},
          static_cast<const float*>(from), to, count);
  }
  [[nodiscard]] std::uint32_t note(const void* weights, Index count) const override {
    return static_cast<std::uint32_t>(
        lifting_.count_unsafe(unsafe_.w_bounds(), static_cast<const float*>(weights), count));
  }

  const std::vector<FloatTerm>& terms_;
  std::vector<std::uint32_t> w_masks_;
  int index_bits_;
  UnsafeProducts unsafe_;
  DotKernel kernel_;
  const LiftingKernels& lifting_;
  decltype(LiftingKernels::to_f32) lift_;
};

}  // namespace

std::unique_ptr<Method> make_lifted_floats(const Task& task, InputStride input_stride) {
  constexpr int kBf16Bits = 8;
  const FloatTerms& terms = *task.multiplier().model().float_terms();
  const DotKernels kernels = dot_kernels();
  if (input_stride)
    return std::make_unique<LiftedFloats>(task, input_stride, terms, kernels.f32_by_lane);
  const bool in_pairs = kernels.bf16.run != nullptr && terms.significant_bits <= kBf16Bits &&
                        task.geometry.channels > 1;
  return std::make_unique<LiftedFloats>(task, input_stride, terms,
                                        in_pairs ? kernels.bf16 : kernels.f32);
}

}  // namespace anymul::cpu
