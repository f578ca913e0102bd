#include "cpu/methods/dot_method.hpp"
#include "cpu/methods/methods.hpp"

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

}  // namespace

std::unique_ptr<Method> make_exact_floats(const Task& task, InputStride input_stride) {
  const DotKernels kernels = dot_kernels();
  const DotKernel& singles = input_stride ? kernels.f32_by_lane : kernels.f32;
  const DotKernel& doubles = input_stride ? kernels.f64_by_lane : kernels.f64;
  return std::make_unique<ExactFloats>(task, input_stride,
                                       task.datapath.x.dtype == DType::f64 ? doubles : singles);
}

}  // namespace anymul::cpu
