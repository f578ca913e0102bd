// Runs the passes of src/passes/. A team is part of a warp, or else a whole block.
#include <algorithm>

#include "cuda/common/launch.cuh"
#include "cuda/common/ptx.cuh"
#include "cuda/elementwise/elementwise.hpp"
#include "passes/all.hpp"

namespace anymul::gpu {
namespace {

constexpr int kThreadsOfSmallTeams = 128;

struct Team {
  int lane;
  int size;

  template <class T, class Combine>
  __device__ __forceinline__ T reduce(T value, const Combine& combine) const {
    value = reduce_lanes(value, min(size, kWarp), combine);
    if (size <= kWarp) return value;
    __shared__ std::uint64_t of_warps[Teams::kLargest / kWarp];
    __syncthreads();  // All have read the results of the reduction before.
    if (lane % kWarp == 0) of_warps[lane / kWarp] = as_word(value);
    __syncthreads();  // Each warp reads the results of all.
    const int warps = size / kWarp;
    return reduce_lanes(from_word<T>(of_warps[lane % warps]), warps, combine);
  }

 private:
  template <class T>
  using Word = std::conditional_t<sizeof(T) == 8, std::uint64_t, std::uint32_t>;

  template <class T>
  static __device__ __forceinline__ Word<T> as_word(const T& value) {
    return bit_cast<Word<T>>(value);
  }
  template <class T>
  static __device__ __forceinline__ T from_word(std::uint64_t word) {
    return bit_cast<T>(static_cast<Word<T>>(word));
  }

  /// Other teams of the warp may have gone another way, so each names only its own lanes.
  template <class T, class Combine>
  static __device__ __forceinline__ T reduce_lanes(T value, int lanes, const Combine& combine) {
    const unsigned members = kWholeWarp >> (kWarp - lanes) << (lane_index() & -lanes);
    __syncwarp(members);  // A shuffle alone would not make earlier writes visible.
    for (int distance = lanes / 2; distance > 0; distance /= 2) {
      value = combine(value, from_word<T>(__shfl_xor_sync(members, as_word(value), distance)));
    }
    return value;
  }
};

/// The others keep to 64 registers, so that more threads can wait for memory at once.
template <class Pass>
constexpr int kResidentBlocks =
    std::is_same_v<Pass, SoftmaxPass> || std::is_same_v<Pass, MixPass> ||
            std::is_same_v<Pass, SeenSumsPass> || std::is_same_v<Pass, FinishSumsPass>
        ? 1
        : 2;

template <class Pass>
__global__ void __launch_bounds__(Teams::kLargest, kResidentBlocks<Pass>)
    run_teams(const __grid_constant__ Pass pass) {
  take_turn_in_stream();
  const int size = pass.teams.size;
  const std::int64_t thread = std::int64_t{blockIdx.x} * blockDim.x + threadIdx.x;
  const std::int64_t index = thread >> (__ffs(size) - 1);
  if (index >= pass.teams.count) return;
  pass(Team{static_cast<int>(threadIdx.x) & (size - 1), size}, static_cast<int>(index));
}

}  // namespace

void run_pass(const AnyPass& pass, Stream stream) {
  std::visit(
      [&]<class Pass>(const Pass* one) {
        const Teams& teams = one->teams;
        if (teams.count == 0) return;
        const int threads = teams.size > kWarp ? teams.size : kThreadsOfSmallTeams;
        launch(run_teams<Pass>,
               {"a pass around a product", stream,
                ceil_div(std::int64_t{teams.count} * teams.size, threads), threads},
               *one);
      },
      pass);
}

}  // namespace anymul::gpu
