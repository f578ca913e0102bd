#include "cpu/element_pieces.hpp"

#include <cstdlib>

namespace anymul::cpu {

ElementPieces::ElementPieces(const TensorSpec& first, const TensorSpec& second,
                             const TensorSpec& out) {
  std::vector<Dimension> all;
  for (std::size_t axis = 0; axis < out.shape.size(); ++axis) {
    if (out.shape[axis] == 1) continue;
    all.push_back(
        {out.shape[axis], {first.strides[axis], second.strides[axis], out.strides[axis]}});
  }
  std::ranges::sort(all, {},
                    [](const Dimension& dimension) { return std::abs(dimension.strides[kOut]); });

  for (const Dimension& dimension : all) {
    const auto continues = [&](Role role) {
      return dimension.strides[role] == dimensions_.back().strides[role] * dimensions_.back().size;
    };
    if (!dimensions_.empty() && continues(kFirst) && continues(kSecond) && continues(kOut)) {
      dimensions_.back().size *= dimension.size;
    } else {
      dimensions_.push_back(dimension);
    }
  }
  dimensions_.resize(std::max<std::size_t>(dimensions_.size(), 2));
  dimensions_[0].step = std::min(dimensions_[0].size, kElements);
  dimensions_[1].step = kElements / dimensions_[0].step;
}

Index ElementPieces::count() const {
  Index count = 1;
  for (const Dimension& dimension : dimensions_) count *= ceil_div(dimension.size, dimension.step);
  return count;
}

ElementPieces::Piece ElementPieces::at(Index index, int worker) const {
  Piece piece{.worker = worker};
  for (std::size_t i = 0; i < dimensions_.size(); ++i) {
    const Dimension& dimension = dimensions_[i];
    const Index steps = ceil_div(dimension.size, dimension.step);
    const Index position = index % steps * dimension.step;
    index /= steps;
    for (const Role role : {kFirst, kSecond, kOut})
      piece.first[role] += position * dimension.strides[role];
    if (i < 2) {
      (i == 0 ? piece.extent.columns : piece.extent.rows) =
          std::min(dimension.step, dimension.size - position);
    }
  }
  return piece;
}

void ElementPieces::store(const Piece& piece, const void* values, DType type,
                          const TensorView& out) const {
  const BlockKernels& blocks = block_kernels();
  const DType out_type = out.spec.dtype;
  std::byte* first = element_at(out.data, out_type, piece.first[kOut]);
  if (is_dense(piece, kOut)) return blocks.convert(values, type, first, out_type, piece.count());
  alignas(64) std::byte converted[kElements * sizeof(double)];
  blocks.convert(values, type, converted, out_type, piece.count());
  blocks.copy(out_type, converted, {piece.extent.columns, 1}, first, strides(kOut), piece.extent);
}

}  // namespace anymul::cpu
