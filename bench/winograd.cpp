// Winograd on the GPU: the input transform's bandwidth at the ends of a very large arena, and the
// whole convolution's time, workspace and error over every output.
#include <cuda_runtime_api.h>
#include <fmt/format.h>

#include <algorithm>
#include <cmath>
#include <memory>

#include "anymul/anymul.hpp"
#include "cuda/runtime.hpp"
#include "measure/random.hpp"
#include "measure/timer.hpp"

namespace anymul {
namespace {

constexpr Device kGpu = Device::cuda();

struct Layer {
  const char* name;
  std::int64_t channels;
  std::int64_t size;
  std::int64_t padding;

  [[nodiscard]] Problem problem(DType type = DType::f32) const {
    return Problem::conv2d(
        {TensorSpec::dense(type, {32, channels, size, size}, kGpu, Layout::channels_last),
         TensorSpec::dense(type, {channels, channels, 3, 3}, kGpu, Layout::channels_last)},
        {.padding = Padding::all(padding)});
  }
};

constexpr Layer kWide{"wide", 64, 226, 0};
constexpr Layer kV56{"v56", 256, 56, 1};

std::size_t bytes_of(const TensorSpec& spec) { return spec.elements() * size_of(spec.dtype); }

void time_input_transform() {
  std::size_t free = 0;
  std::size_t total = 0;
  gpu::check(cudaMemGetInfo(&free, &total), "reading the free memory");
  const std::size_t size = free / 100 * 95 / 256 * 256;
  void* memory = nullptr;
  gpu::check(cudaMalloc(&memory, size), "allocating the arena");
  const std::unique_ptr<void, cudaError_t (*)(void*)> owner(memory, cudaFree);
  auto* arena = static_cast<std::byte*>(memory);
  fmt::print("input transform of wide, in an arena of {:.1f} GB\n",
             1e-9 * static_cast<double>(size));

  const Problem problem = kWide.problem();
  const WinogradTransforms transforms(problem);
  const std::size_t x_bytes = bytes_of(problem.operands().x);
  const std::size_t v_bytes = bytes_of(transforms.v_spec());
  for (const std::size_t offset : {0, 12}) {
    for (const bool x_first : {true, false}) {
      std::byte* start = arena + offset;
      std::byte* end = start + size - 256;
      const TensorView x(x_first ? start : end - x_bytes, problem.operands().x);
      const TensorView v(x_first ? end - v_bytes : start, transforms.v_spec());
      measure::fill(x, measure::random_pattern(DType::f32, {}, 1));
      const auto call = [&](Stream stream) { transforms.transform_input(x, v, stream); };
      const double seconds = measure::time_call(kGpu, call, {.trials = 21}).median;
      fmt::print("  {:2} bytes off, x at the {:6} {:.3f} ms, {:.2f} TB/s\n", offset,
                 x_first ? "start:" : "end:", 1e3 * seconds,
                 1e-12 * static_cast<double>(x_bytes + v_bytes) / seconds);
    }
  }
}

/// The same random values in fp32 and in fp64.
struct Twins {
  Tensor floats;
  Tensor doubles;

  Twins(const TensorSpec& spec, std::uint32_t seed)
      : floats(spec), doubles({DType::f64, spec.shape, spec.strides, kGpu}) {
    const Tensor pattern = measure::random_pattern(DType::f32, {}, seed);
    const Tensor widened(TensorSpec::dense(DType::f64, pattern.spec.shape));
    std::copy_n(static_cast<const float*>(pattern.data), pattern.spec.elements(),
                static_cast<double*>(widened.data));
    measure::fill(floats, pattern);
    measure::fill(doubles, widened);
  }
};

double relative_norm(const Tensor& floats, const Tensor& doubles) {
  double error = 0;
  double norm = 0;
  const std::int64_t elements = floats.spec.elements();
  for (std::int64_t i = 0; i < elements; ++i) {
    const double expected = static_cast<const double*>(doubles.data)[i];
    error += std::pow(static_cast<const float*>(floats.data)[i] - expected, 2);
    norm += expected * expected;
  }
  return std::sqrt(error / norm);
}

void time_convolution(const Layer& layer) {
  const Problem problem = layer.problem();
  const Twins x(problem.operands().x, 1);
  const Twins w(problem.operands().w, 2);
  const Tensor exact(layer.problem(DType::f64).output());
  conv2d({x.doubles, w.doubles}, exact, {.padding = Padding::all(layer.padding)});
  const Tensor expected = exact.to(Device::cpu());

  fmt::print("{} in fp32, NHWC, prepared weights\n", layer.name);
  const PreparedWeights weights(w.floats);
  const Tensor out(problem.output());
  for (const char* algorithm : {"winograd", "winograd-2x2", ""}) {
    const Plan plan(problem, {.algorithm = algorithm, .prepared_weights = true});
    plan.prepare(weights);
    const std::size_t bytes = plan.workspace_bytes();
    const Tensor workspace(TensorSpec::dense(DType::u8, {static_cast<std::int64_t>(bytes)}, kGpu));
    const auto call = [&](Stream stream) {
      plan.run({x.floats, weights.view()}, out,
               {stream, {static_cast<std::byte*>(workspace.data), bytes}, &weights});
    };
    const double seconds = measure::time_call(kGpu, call, {.trials = 11}).median;
    fmt::print("  {:13} {:.3f} ms, {:3.0f} MB of workspace, {:.1e} from fp64\n", plan.algorithm(),
               1e3 * seconds, 1e-6 * static_cast<double>(bytes),
               relative_norm(out.to(Device::cpu()), expected));
  }
}

}  // namespace
}  // namespace anymul

int main() try {
  fmt::print("{}\n", anymul::device_name(anymul::kGpu));
  anymul::time_input_transform();
  anymul::time_convolution(anymul::kWide);
  anymul::time_convolution(anymul::kV56);
} catch (const anymul::Error& error) {
  fmt::print(stderr, "{}\n", error.what());
  return 1;
}
