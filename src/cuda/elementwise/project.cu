#include "anymul/tile.cuh"
#include "arithmetic/activation.hpp"
#include "cuda/elementwise/elementwise.hpp"
#include "cuda/elementwise/launch.cuh"
#include "cuda/elementwise/walk.cuh"
#include "cuda/runtime.hpp"

namespace anymul::gpu {
namespace {

template <class T>
struct Projection {
  using Real = std::conditional_t<std::is_same_v<T, double>, double, float>;

  Real a;
  Real b;
  Activation activation;

  __device__ T operator()(T x, T y) const {
    const Real sum =
        rounded_product(a, static_cast<Real>(x)) + rounded_product(b, static_cast<Real>(y));
    return static_cast<T>(activate(activation, sum));
  }
};

template <class T>
using ProjectTile = Tile<T, 256, 16 / sizeof(T)>;

/// The tiles start after `head` elements, which the first block does one by one.
template <class T>
__global__ void __launch_bounds__(ProjectTile<T>::kThreads)
    project_tiles(const T* x, const T* y, T* out, int head, std::int64_t length,
                  Projection<T> projection) {
  ProjectTile<T> xs;
  ProjectTile<T> ys;
  load_tile(xs, x + head, length - head, blockIdx.x);
  load_tile(ys, y + head, length - head, blockIdx.x);
#pragma unroll
  for (int item = 0; item < xs.kItems; ++item) xs[item] = projection(xs[item], ys[item]);
  store_tile(xs, out + head, length - head, blockIdx.x);
  if (blockIdx.x == 0 && threadIdx.x < head) {
    out[threadIdx.x] = projection(x[threadIdx.x], y[threadIdx.x]);
  }
}

template <class T>
__global__ void project_strided(const T* x, const T* y, T* out,
                                const __grid_constant__ ElementWalk<3> walk,
                                Projection<T> projection) {
  if (flat_index() >= walk.elements) return;
  const auto at = walk.offsets(flat_index());
  out[at[0]] = projection(x[at[1]], y[at[2]]);
}

template <class T>
void launch(const void* x, const void* y, void* out, const ElementWalk<3>& walk,
            Projection<T> projection, Stream stream) {
  const auto* xs = static_cast<const T*>(x);
  const auto* ys = static_cast<const T*>(y);
  auto* outs = static_cast<T*>(out);
  if (walk.is_contiguous()) {
    // Misaligned loads cost little, but a store to part of a memory sector does.
    const auto address = reinterpret_cast<std::uintptr_t>(out);
    const auto to_line = static_cast<std::int64_t>((round_up(address, 128) - address) / sizeof(T));
    const auto head = static_cast<int>(std::min(to_line, walk.elements - 1));
    const auto blocks = static_cast<unsigned>(ProjectTile<T>::count(walk.elements - head));
    project_tiles<<<blocks, ProjectTile<T>::kThreads, 0, native(stream)>>>(
        xs, ys, outs, head, walk.elements, projection);
  } else {
    project_strided<<<flat_blocks(walk.elements), kFlatThreads, 0, native(stream)>>>(
        xs, ys, outs, walk, projection);
  }
  check_launch("project");
}

}  // namespace

void project(const ConstTensorView& x, const ConstTensorView& y, double a, double b,
             const TensorView& out, Activation activation, Stream stream) {
  const ElementWalk<3> walk({&out.spec, &x.spec, &y.spec});
  if (walk.elements == 0) return;
  const auto run = [&]<class T>(T) {
    using Real = typename Projection<T>::Real;
    launch<T>(x.data, y.data, out.data, walk,
              {static_cast<Real>(a), static_cast<Real>(b), activation}, stream);
  };
  switch (out.spec.dtype) {
    case DType::f16:
      return run(__half{});
    case DType::bf16:
      return run(__nv_bfloat16{});
    case DType::f32:
      return run(float{});
    default:
      return run(double{});
  }
}

}  // namespace anymul::gpu
