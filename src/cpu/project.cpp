#include "cpu/project.hpp"

#include <algorithm>
#include <array>
#include <cstdlib>
#include <vector>

#include "cpu/simd/projection.hpp"
#include "cpu/threads.hpp"
#include "cpu/tiled/reader.hpp"

namespace anymul::cpu {
namespace {

constexpr Index kPieceElements = 2048;
constexpr Index kPiecesPerTask = 16;

enum Role { kX, kY, kOut };
using Offsets = std::array<Index, 3>;

struct Dimension {
  Index size = 1;
  Offsets strides{1, 1, 1};
};

/// At least two, in the output's order from the innermost, merged where all tensors allow it.
std::vector<Dimension> merged_dimensions(const TensorSpec& x, const TensorSpec& y,
                                         const TensorSpec& out) {
  std::vector<Dimension> all;
  for (std::size_t axis = 0; axis < out.shape.size(); ++axis) {
    if (out.shape[axis] != 1)
      all.push_back({out.shape[axis], {x.strides[axis], y.strides[axis], out.strides[axis]}});
  }
  std::ranges::sort(all, {},
                    [](const Dimension& dimension) { return std::abs(dimension.strides[kOut]); });

  std::vector<Dimension> merged;
  for (const Dimension& dimension : all) {
    const auto continues = [&](Role role) {
      return dimension.strides[role] == merged.back().strides[role] * merged.back().size;
    };
    if (!merged.empty() && continues(kX) && continues(kY) && continues(kOut)) {
      merged.back().size *= dimension.size;
    } else {
      merged.push_back(dimension);
    }
  }
  merged.resize(std::max<std::size_t>(merged.size(), 2));
  return merged;
}

/// Cuts the two innermost dimensions into pieces that fit the first cache.
class Projection {
 public:
  Projection(const ConstTensorView& x, const ConstTensorView& y, double a, double b,
             const TensorView& out, Activation activation)
      : x_(x.data),
        y_(y.data),
        out_(out.data),
        a_(a),
        b_(b),
        activation_(activation),
        type_(out.spec.dtype),
        real_(type_ == DType::f64 ? DType::f64 : DType::f32),
        dimensions_(merged_dimensions(x.spec, y.spec, out.spec)),
        kernel_(projection_kernel(real_)),
        blocks_(block_kernels()),
        reader_({type_}, real_) {
    piece_.columns = std::min(dimensions_[0].size, kPieceElements);
    piece_.rows = kPieceElements / piece_.columns;
  }

  [[nodiscard]] Index pieces() const {
    Index count = 1;
    for (std::size_t i = 0; i < dimensions_.size(); ++i)
      count *= ceil_div(dimensions_[i].size, step(i));
    return count;
  }

  void run(Index piece) const {
    Offsets first{};
    Extent extent;
    for (std::size_t i = 0; i < dimensions_.size(); ++i) {
      const Dimension& dimension = dimensions_[i];
      const Index steps = ceil_div(dimension.size, step(i));
      const Index position = piece % steps * step(i);
      piece /= steps;
      for (const Role role : {kX, kY, kOut}) first[role] += position * dimension.strides[role];
      if (i < 2)
        (i == 0 ? extent.columns : extent.rows) = std::min(step(i), dimension.size - position);
    }

    alignas(64) std::byte buffers[2][kPieceElements * sizeof(double)];
    const auto strides = [&](Role role) {
      return Strides{dimensions_[1].strides[role], dimensions_[0].strides[role]};
    };
    const auto usable = [&](Role role) {
      return type_ == real_ && extent.rows == 1 && strides(role).column == 1;
    };
    const auto input = [&](const void* data, Role role) -> const void* {
      if (usable(role)) return element_at(data, type_, first[role]);
      reader_.read({data}, first[role], strides(role), extent, buffers[role], extent.columns);
      return buffers[role];
    };
    const Index count = extent.rows * extent.columns;
    std::byte* out = element_at(out_, type_, first[kOut]);
    kernel_(input(x_, kX), input(y_, kY), a_, b_, usable(kOut) ? out : buffers[0], count,
            activation_);
    if (usable(kOut)) return;
    blocks_.convert(buffers[0], real_, buffers[1], type_, count);
    blocks_.copy(type_, buffers[1], {extent.columns, 1}, out, strides(kOut), extent);
  }

 private:
  [[nodiscard]] Index step(std::size_t dimension) const {
    return dimension == 0 ? piece_.columns : dimension == 1 ? piece_.rows : 1;
  }

  const void* x_;
  const void* y_;
  void* out_;
  double a_;
  double b_;
  Activation activation_;
  DType type_;
  DType real_;
  std::vector<Dimension> dimensions_;
  ProjectionKernel* kernel_;
  const BlockKernels& blocks_;
  Reader reader_;
  Extent piece_;
};

}  // namespace

void project(const ConstTensorView& x, const ConstTensorView& y, double a, double b,
             const TensorView& out, Activation activation) {
  if (out.spec.elements() == 0) return;
  const Projection projection(x, y, a, b, out, activation);
  const Index pieces = projection.pieces();
  parallel_for(ceil_div(pieces, kPiecesPerTask), num_threads(), [&](Index task, int /*worker*/) {
    const Index end = std::min(pieces, (task + 1) * kPiecesPerTask);
    for (Index piece = task * kPiecesPerTask; piece < end; ++piece) projection.run(piece);
  });
}

}  // namespace anymul::cpu
