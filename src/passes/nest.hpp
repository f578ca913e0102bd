// Nested loops over several tensors in step, entered at any index.
#pragma once

#include <algorithm>
#include <array>
#include <cstdint>
#include <cstdlib>
#include <limits>
#include <vector>

#include "anymul/error.hpp"
#include "core/divide.hpp"

namespace anymul {

/// Passes count their teams, and the steps of one, in an int.
inline int checked_count(std::int64_t count) {
  if (count > std::numeric_limits<int>::max() - (1 << 16)) {
    throw InvalidArgument("a tensor in a format may have 2^31 blocks or runs of elements at most");
  }
  return static_cast<int>(count);
}

/// A role is a tensor, or a coordinate that the loops should keep track of.
template <int kRoles>
class Nest {
 public:
  using Offsets = std::array<std::int64_t, kRoles>;

  struct Loop {
    std::int64_t size = 1;
    Offsets strides{};
  };

  Nest() = default;
  /// Neighbouring indices are neighbours in the first role.
  explicit Nest(std::vector<Loop> loops) {
    std::int64_t count = 1;
    for (const Loop& loop : loops) count *= loop.size;
    count_ = checked_count(count);
    std::erase_if(loops, [&](const Loop& loop) { return loop.size == 1 || count == 0; });
    std::ranges::stable_sort(loops, {}, [](const Loop& loop) { return std::abs(loop.strides[0]); });
    for (const Loop& loop : loops) add(loop);
  }

  [[nodiscard]] ANYMUL_HD int count() const { return count_; }
  /// The step from index 0 to index 1.
  [[nodiscard]] const Offsets& first_strides() const { return strides_[0]; }

  [[nodiscard]] ANYMUL_HD Offsets at(int index, Offsets offsets = {}) const {
    ANYMUL_ROLLED
    for (int loop = 0; loop < depth_; ++loop) {
      const auto [outer, position] = sizes_[loop].divide(index);
      for (int role = 0; role < kRoles; ++role) offsets[role] += position * strides_[loop][role];
      index = outer;
    }
    return offsets;
  }

 private:
  static constexpr int kDeepest = 8;

  void add(const Loop& loop) {
    if (depth_ > 0) {
      const std::int64_t inner = sizes_[depth_ - 1].value();
      if (std::ranges::equal(strides_[depth_ - 1], loop.strides, {},
                             [&](std::int64_t stride) { return stride * inner; })) {
        sizes_[depth_ - 1] = FastDivisor(inner * loop.size);
        return;
      }
    }
    if (depth_ == kDeepest)
      throw InvalidArgument("a tensor in a format may have 8 strided axes at most");
    sizes_[depth_] = FastDivisor(loop.size);
    strides_[depth_++] = loop.strides;
  }

  int count_ = 0;
  int depth_ = 0;
  FastDivisor sizes_[kDeepest];
  Offsets strides_[kDeepest] = {};
};

}  // namespace anymul
