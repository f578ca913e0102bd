// Two inputs and an output of one shape, cut into pieces that fit the first cache.
#pragma once

#include <algorithm>
#include <array>
#include <cstdint>
#include <vector>

#include "anymul/tensor.hpp"
#include "cpu/simd/blocks.hpp"
#include "cpu/threads.hpp"

namespace anymul::cpu {

class ElementPieces {
 public:
  static constexpr Index kElements = 2048;

  enum Role : std::uint8_t { kFirst, kSecond, kOut };
  using Offsets = std::array<Index, 3>;

  /// A block of the two innermost dimensions.
  struct Piece {
    Offsets first{};
    Extent extent;
    int worker = 0;  ///< below `workers()`, and never that of two pieces at once

    [[nodiscard]] Index count() const { return extent.rows * extent.columns; }
  };

  /// The tensors are not empty.
  ElementPieces(const TensorSpec& first, const TensorSpec& second, const TensorSpec& out);

  [[nodiscard]] int workers() const { return workers_; }
  [[nodiscard]] Strides strides(Role role) const {
    return {dimensions_[1].strides[role], dimensions_[0].strides[role]};
  }
  [[nodiscard]] bool is_dense(const Piece& piece, Role role) const {
    return piece.extent.rows == 1 && strides(role).column == 1;
  }

  /// Writes a piece of `out` from adjacent values of another type.
  void store(const Piece& piece, const void* values, DType type, const TensorView& out) const;

  /// Calls `body(piece)` on all threads.
  template <class Body>
  void for_each(const Body& body) const {
    const Index pieces = count();
    parallel_for(ceil_div(pieces, kPerTask), workers_, [&](Index task, int worker) {
      const Index end = std::min(pieces, (task + 1) * kPerTask);
      for (Index index = task * kPerTask; index < end; ++index) body(at(index, worker));
    });
  }

 private:
  static constexpr Index kPerTask = 16;

  struct Dimension {
    Index size = 1;
    Offsets strides{1, 1, 1};
    Index step = 1;  ///< how much of it one piece holds
  };

  [[nodiscard]] Index count() const;
  [[nodiscard]] Piece at(Index index, int worker) const;

  /// At least two, in the output's order from the innermost, merged where all tensors allow it.
  std::vector<Dimension> dimensions_;
  int workers_ = num_threads();
};

}  // namespace anymul::cpu
