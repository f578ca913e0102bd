// The ring of stages between the thread that copies and the warps that multiply.
#pragma once

#include <cstdint>

#include "cuda/common/ptx.cuh"
#include "cuda/tensor_core/hopper/ptx.cuh"
#include "cuda/tensor_core/hopper/shape.hpp"

namespace anymul::gpu::hopper {

/// One thread's place in the ring.
class Ring {
 public:
  struct Stage {
    std::uint32_t x;
    std::uint32_t w;
    std::uint32_t filled;  ///< the barrier that counts its bytes
  };

  __device__ __forceinline__ Ring(const SharedLayout& layout, std::uint32_t shared, int cluster)
      : layout_(layout),
        shared_(shared),
        releases_(lane_index() < cluster),
        to_emptied_(in_block(shared, releases_ ? lane_index() : 0) - shared + kToEmptied) {}

  /// By one thread, before the cluster synchronises.
  __device__ __forceinline__ void init(int releasing_warps) const {
    for (int index = 0; index < layout_.stages; ++index) {
      init_barrier(stage(index).filled, 1);
      init_barrier(stage(index).filled + kToEmptied, releasing_warps);
    }
    publish_barriers();
  }

  __device__ __forceinline__ Stage next_empty() {
    wait_for_barrier(stage(index_).filled + kToEmptied, parity_ ^ 1);
    return advance();
  }

  __device__ __forceinline__ Stage next_filled() {
    wait_for_barrier(stage(index_).filled, parity_);
    return advance();
  }

  /// By a whole warp. Every block of the cluster writes into this stage, so all are told.
  __device__ __forceinline__ void release(const Stage& done, bool wanted = true) const {
    arrive_if(releases_ && wanted, done.filled + to_emptied_);
  }

 private:
  /// From a stage's first barrier to the one that counts the warps that are done with it.
  static constexpr int kToEmptied = kMaxStages * 8;

  [[nodiscard]] __device__ __forceinline__ Stage stage(int index) const {
    const std::uint32_t x = shared_ + index * layout_.stage_bytes;
    return {x, x + layout_.w_at, shared_ + layout_.barriers_at + index * 8};
  }

  __device__ __forceinline__ Stage advance() {
    const Stage current = stage(index_);
    if (++index_ == layout_.stages) {
      index_ = 0;
      parity_ ^= 1;
    }
    return current;
  }

  const SharedLayout& layout_;
  std::uint32_t shared_;
  bool releases_;
  std::uint32_t to_emptied_;  ///< in the block that this lane tells
  int index_ = 0;
  std::uint32_t parity_ = 0;
};

}  // namespace anymul::gpu::hopper
