#include <algorithm>

#include "arithmetic/format.hpp"
#include "cpu/methods/dot_method.hpp"
#include "cpu/methods/methods.hpp"
#include "multiplier/limits.hpp"

namespace anymul::cpu {
namespace {

class ExactFloats final : public DotMethod {
 public:
  ExactFloats(const Task& task, InputStride input_stride, const DotKernel& kernel)
      : DotMethod(task, input_stride, kernel, 1), kernel_(kernel) {
    recipe_.weight_format = "values";
    recipe_.element = kernel.word;
  }

  void accumulate(const Step& step) const override {
    kernel_.run(dot_products(step, 0, step.patch.data));
  }

 private:
  DotKernel kernel_;
};

/// bf16 operands, two to a word.
class ExactPairs final : public DotMethod {
 public:
  ExactPairs(const Task& task, const DotKernel& kernel)
      : DotMethod(task, {}, kernel, 1), kernel_(kernel) {
    recipe_.weight_format = "values";
    recipe_.lifts_weights = true;
    recipe_.per_input = 0.3;
  }

  [[nodiscard]] Index scratch_bytes(const Tile& /*tile*/, const Patch& patch) const override {
    return lifted_bytes(patch);
  }

  void accumulate(const Step& step) const override {
    lift_weights(0, step.patch.data, step.scratch, step.patch.positions() * step.patch.pitch);
    kernel_.run(dot_products(step, 0, step.scratch));
  }

 private:
  void lift_weights(Index /*pass*/, const void* from, void* to, Index count) const override {
    const auto* floats = static_cast<const float*>(from);
    std::transform(floats, floats + count, static_cast<std::uint16_t*>(to), [](float value) {
      return static_cast<std::uint16_t>(bit_cast<std::uint32_t>(value) >> 16);
    });
  }

  DotKernel kernel_;
};

/// The processor's bf16 products flush subnormals, which a caller's own bf16 may hold. Two formats
/// reach them only under a scale so small that folding it in has lost bits already.
bool may_use_pairs(const Task& task) {
  const auto is_short = [](const std::optional<Format>& format) {
    return format && format->details().element.bits <= kByteBits;
  };
  const Options& options = task.datapath.options;
  return task.datapath.x.dtype == DType::bf16 && task.geometry.channels % 2 == 0 &&
         is_short(options.x_format) && is_short(options.w_format);
}

}  // namespace

std::unique_ptr<Method> make_exact_floats(const Task& task, InputStride input_stride) {
  const DotKernels kernels = dot_kernels();
  if (!input_stride && kernels.products.bf16.run != nullptr && may_use_pairs(task)) {
    return std::make_unique<ExactPairs>(task, kernels.products.bf16);
  }
  const DotKernel& singles = input_stride ? kernels.products.f32_by_lane : kernels.products.f32;
  const DotKernel& doubles = input_stride ? kernels.f64_by_lane : kernels.f64;
  return std::make_unique<ExactFloats>(task, input_stride,
                                       task.datapath.x.dtype == DType::f64 ? doubles : singles);
}

}  // namespace anymul::cpu
