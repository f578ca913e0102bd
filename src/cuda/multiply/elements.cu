// One product for each thread.
#include "cuda/cuda_core/shared/cores.cuh"
#include "cuda/elementwise/launch.cuh"
#include "cuda/elementwise/walk.cuh"
#include "cuda/multiply/kernels.hpp"
#include "cuda/runtime.hpp"

namespace anymul::gpu {
namespace {

template <class Real>
struct ExactFloats {
  __device__ Real operator()(const Source& x, std::int64_t x_at, const Source& w,
                             std::int64_t w_at) const {
    return rounded_product(x.value<Real>(x_at), w.value<Real>(w_at));
  }
};

struct Floats {
  Core core;

  __device__ float operator()(const Source& x, std::int64_t x_at, const Source& w,
                              std::int64_t w_at) const {
    const auto a = x.value<float>(x_at);
    const auto b = w.value<float>(w_at);
    return visit_device_core(
        core, [&](const auto& function) { return float_product(core, function, a, b); });
  }
};

struct Integers {
  Core core;

  __device__ std::int64_t operator()(const Source& x, std::int64_t x_at, const Source& w,
                                     std::int64_t w_at) const {
    const std::int32_t a = x.code(x_at);
    const std::int32_t b = w.code(w_at);
    if (core.format == OperandFormat::native) return std::int64_t{a} * b;
    return visit_device_core(
        core, [&](const auto& function) { return integer_product(core, function, a, b); });
  }
};

struct Ports {
  const std::int32_t* products;

  __device__ float operator()(const Source& x, std::int64_t x_at, const Source& w,
                              std::int64_t w_at) const {
    return bit_cast<float>(__ldg(products + x.code(x_at) * kByteCodes + w.code(w_at)));
  }
};

template <class Product>
__global__ void __launch_bounds__(kFlatThreads)
    multiply_kernel(const __grid_constant__ Source x, const __grid_constant__ Source w, void* out,
                    DType out_type, const __grid_constant__ ElementWalk<3> walk,
                    const __grid_constant__ Product product) {
  if (flat_index() >= walk.elements) return;
  const auto at = walk.offsets(flat_index());
  store_as(out, out_type, at[0], product(x, at[1], w, at[2]));
}

}  // namespace

void multiply_elements(const Task& task, const Core& core, const ConstTensorView& x,
                       const ConstTensorView& w, const TensorView& out, Stream stream) {
  const ElementWalk<3> walk({&out.spec, &x.spec, &w.spec});
  const auto launch = [&](const auto& product) {
    multiply_kernel<<<flat_blocks(walk.elements), kFlatThreads, 0, native(stream)>>>(
        Source{x.data, task.datapath.x}, Source{w.data, task.datapath.w}, out.data, out.spec.dtype,
        walk, product);
    check_launch("multiply");
  };
  if (task.has(Feature::float_ports)) return launch(Ports{core.data});
  if (task.is_integer()) return launch(Integers{core});
  if (!task.is_exact()) return launch(Floats{core});
  task.has(Feature::float64) ? launch(ExactFloats<double>{}) : launch(ExactFloats<float>{});
}

}  // namespace anymul::gpu
