// Products of a netlist. Each warp slices its 32 operands into planes, the netlist's own kernel
// takes those through the gates, and each thread then picks its product's bits.
#include "cuda/common/ptx.cuh"
#include "cuda/cuda_core/netlist/gates.hpp"
#include "cuda/elementwise/launch.cuh"
#include "cuda/elementwise/walk.cuh"
#include "cuda/multiply/kernels.hpp"
#include "cuda/runtime.hpp"
#include "multiplier/model.hpp"
#include "multiplier/tabulate.hpp"

namespace anymul::gpu {
namespace {

static_assert(kWarp == kPlaneLanes);

struct SlicedProducts {
  Core core;
  Source x;
  Source w;
  void* out;
  DType out_type;
  ElementWalk<3> walk;
  std::int64_t warps;
  // As [bit][warp].
  Plane* x_planes;
  Plane* w_planes;
  Plane* product_planes;

  /// Calls `use` with this thread's offset in the output and its product under `function`.
  template <class Function, class Use>
  __device__ void with_product(const Function& function, const Use& use) const {
    if (flat_index() >= walk.elements) return;
    const auto at = walk.offsets(flat_index());
    if (core.format == OperandFormat::floating) {
      use(at[0], float_product(core, function, x.value<float>(at[1]), w.value<float>(at[2])));
    } else {
      use(at[0], integer_product(core, function, x.code(at[1]), w.code(at[2])));
    }
  }
};

__global__ void __launch_bounds__(kFlatThreads)
    slice_operands(const __grid_constant__ SlicedProducts call) {
  const std::int64_t warp = flat_index() / kWarp;
  if (warp >= call.warps) return;
  std::uint32_t x_pattern = 0;
  std::uint32_t w_pattern = 0;
  const auto note = [&](std::uint32_t x, std::uint32_t w) {
    x_pattern = x;
    w_pattern = w;
    return std::uint64_t{0};
  };
  call.with_product(note, [](std::int64_t /*at*/, auto /*product*/) {});
  const auto slice = [&](std::uint32_t pattern, int bits, Plane* planes) {
    for (int bit = 0; bit < bits; ++bit) {
      const Plane plane = __ballot_sync(kWholeWarp, static_cast<int>(pattern >> bit & 1));
      if (lane_index() == 0) planes[bit * call.warps + warp] = plane;
    }
  };
  slice(x_pattern, call.core.x_bits, call.x_planes);
  slice(w_pattern, call.core.w_bits, call.w_planes);
}

__global__ void __launch_bounds__(kFlatThreads)
    gather_products(const __grid_constant__ SlicedProducts call) {
  const auto gather = [&](std::uint32_t /*x*/, std::uint32_t /*w*/) {
    const int outputs = call.core.parameters[1];
    const Plane* planes = call.product_planes + flat_index() / kWarp;
    std::int64_t pattern = 0;
    for (int bit = 0; bit < outputs; ++bit)
      pattern |= std::int64_t{planes[bit * call.warps] >> lane_index() & 1} << bit;
    return static_cast<std::uint64_t>(
        operand_value(pattern, outputs, call.core.format == OperandFormat::signed_int));
  };
  call.with_product(gather, [&](std::int64_t at, auto product) {
    store_as(call.out, call.out_type, at, product);
  });
}

}  // namespace

void multiply_by_gates(const Task& task, const GateKernel& gates, const ConstTensorView& x,
                       const ConstTensorView& w, const TensorView& out, Stream stream) {
  const Core& core = task.multiplier().model().core();
  const ElementWalk<3> walk({&out.spec, &x.spec, &w.spec});
  const std::int64_t warps = ceil_div(walk.elements, kWarp);
  const int planes = core.x_bits + core.w_bits + core.parameters[1];
  const Tensor scratch(TensorSpec::dense(DType::i32, {planes, warps}, out.spec.device), stream);
  auto* const x_planes = static_cast<Plane*>(scratch.data);
  Plane* const w_planes = x_planes + core.x_bits * warps;
  Plane* const product_planes = w_planes + core.w_bits * warps;
  const SlicedProducts call{core,
                            {x.data, task.datapath.x},
                            {w.data, task.datapath.w},
                            out.data,
                            out.spec.dtype,
                            walk,
                            warps,
                            x_planes,
                            w_planes,
                            product_planes};

  const unsigned blocks = flat_blocks(walk.elements);
  slice_operands<<<blocks, kFlatThreads, 0, native(stream)>>>(call);
  check_launch("multiply");
  // To the gates, each warp's products are the one run of a group with one pixel and one filter.
  gates.run({{.groups = warps, .lines = 1, .depth = kWarp, .planes = x_planes},
             {.groups = warps, .lines = 1, .depth = kWarp, .planes = w_planes}},
            {0, warps, product_planes}, stream);
  gather_products<<<blocks, kFlatThreads, 0, native(stream)>>>(call);
  check_launch("multiply");
}

}  // namespace anymul::gpu
