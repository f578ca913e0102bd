// A block of sums in shared memory, which lets a warp pick the order in which it visits them.
#pragma once

#include <cstddef>
#include <cstdint>
#include <type_traits>

#include "cuda/common/ptx.cuh"
#include "cuda/tensor_core/shared/work.hpp"

namespace anymul::gpu {

template <class T, int kCount>
struct alignas(sizeof(T) * kCount < 16 ? sizeof(T) * kCount : 16) Vector {
  T values[kCount];
};

/// A plain assignment may be compiled to one store for each element.
template <class T, int kCount>
__device__ __forceinline__ void store_vector(T* to, const Vector<T, kCount>& vector) {
  constexpr std::size_t kBytes = sizeof(vector);
  using Word =
      std::conditional_t<kBytes == 4, unsigned, std::conditional_t<kBytes == 8, uint2, uint4>>;
  const auto words = bit_cast<Vector<Word, kBytes / sizeof(Word)>>(vector);
#pragma unroll
  for (std::size_t at = 0; at < kBytes / sizeof(Word); ++at)
    __stwb(reinterpret_cast<Word*>(to) + at, words.values[at]);
}

/// For data that is read only once, and should not crowd the caches.
template <class T, int kCount>
__device__ __forceinline__ Vector<T, kCount> load_vector_once(const T* from) {
  using Word = std::conditional_t<sizeof(T) * kCount == 8, uint2, uint4>;
  return bit_cast<Vector<T, kCount>>(__ldcs(reinterpret_cast<const Word*>(from)));
}

inline std::int64_t count_blocks(const Work& work) {
  return std::int64_t{work.piece.groups} * ceil_div(work.piece.pixels, kBlockPixels) *
         ceil_div(work.filters, kBlockFilters);
}

template <class T>
struct Block {
  T* sums;
  int group;
  int first_pixel;
  int first_filter;

  /// Block `number` of the `count_blocks` that a piece has.
  static __device__ __forceinline__ Block numbered(const Work& work, int number, T* sums) {
    const int across = ceil_div(work.filters, kBlockFilters);
    const int down = ceil_div(work.piece.pixels, kBlockPixels);
    return {sums, number / across / down, number / across % down * kBlockPixels,
            number % across * kBlockFilters};
  }

  /// Swizzled in runs of four filters, so that rows and columns both spread over the banks.
  static __device__ __forceinline__ unsigned index(unsigned pixel, unsigned filter) {
    return pixel * kBlockFilters + (filter ^ (pixel % 4 * 8 + (pixel & 4)));
  }

  __device__ __forceinline__ T& at(unsigned pixel, unsigned filter) const {
    return sums[index(pixel, filter)];
  }

  template <class Other>
  __device__ __forceinline__ Block<Other> as() const {
    static_assert(sizeof(Other) == sizeof(T));
    return {reinterpret_cast<Other*>(sums), group, first_pixel, first_filter};
  }

  /// Takes 16 sums from each lane, in the order of the matrix instructions' results.
  __device__ __forceinline__ void fill(const T* fragments) const {
    const unsigned lane = lane_index();
    const unsigned first = index(lane / 4, lane % 4 * 2);
#pragma unroll
    for (unsigned pair = 0; pair < 8; ++pair) {
      T* const to = sums + (first ^ (pair / 2 * 8)) + pair % 2 * 8 * kBlockFilters;
      *reinterpret_cast<Vector<T, 2>*>(to) = {fragments[2 * pair], fragments[2 * pair + 1]};
    }
  }

  /// This block's place in `Work::partial_sums`.
  __device__ __forceinline__ Vector<T, 4>* partial_sums(const Work& work, int split) const {
    const std::int64_t strip = std::int64_t{split * work.piece.groups + group} *
                                   ceil_div(work.piece.pixels, kBlockPixels) +
                               first_pixel / kBlockPixels;
    return static_cast<Vector<T, 4>*>(work.partial_sums) +
           (strip * ceil_div(work.filters, kBlockFilters) + first_filter / kBlockFilters) *
               (kBlockSums / 4);
  }
};

}  // namespace anymul::gpu
