#include "anymul/tensor.hpp"
#include "anymul/tile.cuh"
#include "cuda/runtime.hpp"
#include "measure/cuda/ceilings.hpp"
#include "measure/timer.hpp"

namespace anymul::gpu {
namespace {

constexpr int kThreads = 256;
constexpr int kChains = 8;
constexpr int kSteps = 4096;

using ReadTile = Tile<unsigned, kThreads, 16>;

// Each kernel ends with a store that almost never happens, so that the compiler keeps its work.

__global__ void __launch_bounds__(kThreads) read_memory(unsigned* data, std::int64_t length) {
  ReadTile tile;
  load_tile(tile, data, length, blockIdx.x);
  unsigned digest = 0;
  for (const unsigned item : tile.items) digest ^= item;
  if (digest == 0x9e3779b9) *data = 0;
}

template <class Real>
__global__ void __launch_bounds__(kThreads) multiply_add(Real factor, void* sink) {
  Real chains[kChains];
  for (int chain = 0; chain < kChains; ++chain) chains[chain] = threadIdx.x + chain;
#pragma unroll 64
  for (int step = 0; step < kSteps; ++step) {
    for (Real& value : chains) value = fma(value, factor, Real{1});
  }
  Real total = 0;
  for (const Real value : chains) total += value;
  if (total == factor) *static_cast<Real*>(sink) = total;
}

int attribute(cudaDeviceAttr which, Device device) {
  int value = 0;
  check(cudaDeviceGetAttribute(&value, which, device.index), "reading the GPU's attributes");
  return value;
}

}  // namespace

double bandwidth_ceiling(Device device) {
  const std::int64_t bytes = std::int64_t{20} * attribute(cudaDevAttrL2CacheSize, device);
  const std::int64_t length = bytes / sizeof(unsigned);
  const Tensor memory(TensorSpec::dense(DType::i32, {length}, device));
  synchronize(device);
  const auto read = [&](Stream stream) {
    read_memory<<<static_cast<unsigned>(ReadTile::count(length)), kThreads, 0, native(stream)>>>(
        static_cast<unsigned*>(memory.data), length);
    check_launch("bandwidth ceiling");
  };
  return static_cast<double>(bytes) / measure::time_call(device, read, {.trials = 5}).best;
}

double core_ceiling(Device device, DType type) {
  const int blocks = 16 * attribute(cudaDevAttrMultiProcessorCount, device);
  const Tensor sink(TensorSpec::dense(DType::f64, {1}, device));
  synchronize(device);
  const auto compute = [&](Stream stream) {
    if (type == DType::f64) {
      multiply_add<<<blocks, kThreads, 0, native(stream)>>>(-0.99, sink.data);
    } else {
      multiply_add<<<blocks, kThreads, 0, native(stream)>>>(-0.99F, sink.data);
    }
    check_launch("arithmetic ceiling");
  };
  const double products = static_cast<double>(blocks) * kThreads * kChains * kSteps;
  return products / measure::time_call(device, compute, {.trials = 5}).best;
}

}  // namespace anymul::gpu
