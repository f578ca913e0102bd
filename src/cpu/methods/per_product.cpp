#include "cpu/methods/methods.hpp"
#include "cpu/methods/product_function.hpp"

namespace anymul::cpu {
namespace {

class PerProduct final : public Method {
 public:
  PerProduct(const Task& task, InputStride input_stride)
      : Method(task, input_stride),
        function_(task),
        ordered_(task.precision() == Precision::ordered) {
    constexpr Index kChunkDepth = 256;
    Panels& panels = recipe_.panels;
    limit_chunks(kChunkDepth / panels.taps);
    if (task.is_integer()) {
      recipe_.element = DType::i32;
      const bool fits = function_.kind() == ProductKind::any ? task.sums_fit_int32()
                                                             : chunk_fits_int32(task, panels);
      recipe_.sum = fits ? DType::i32 : DType::i64;
    } else if (task.has(Feature::float_ports)) {
      recipe_.element = DType::i32;
      recipe_.sum = DType::f32;
    } else {
      recipe_.element = recipe_.sum = task.datapath.x.dtype == DType::f64 ? DType::f64 : DType::f32;
    }
    kernel_ = function_.kernel(recipe_.sum);
    panels.word = recipe_.element;
    panels.lanes = panels.panel_filters = kernel_.lanes;
    recipe_.weight_format = "values";
    recipe_.pixel_multiple = kProductPixels;

    recipe_.per_product = kernel_.cycles_per_product;
    recipe_.per_weight = 0.2;
    recipe_.per_sum = 3 / static_cast<double>(kernel_.lanes);
  }

  void prepare() override { function_.prepare(); }

  void accumulate(const Step& step) const override {
    kernel_.run({&step.patch, step.tile.pixels(), step.panels(), step.tile.filters.count, step.sums,
                 function_.core(), recipe_.input_stride.has_value(), ordered_});
  }

 private:
  ProductFunction function_;
  bool ordered_;
  ProductKernel kernel_;
};

}  // namespace

std::unique_ptr<Method> make_per_product(const Task& task, InputStride input_stride) {
  return std::make_unique<PerProduct>(task, input_stride);
}

}  // namespace anymul::cpu
