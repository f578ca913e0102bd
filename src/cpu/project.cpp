#include "cpu/project.hpp"

#include "cpu/element_pieces.hpp"
#include "cpu/simd/projection.hpp"
#include "cpu/tiled/reader.hpp"

namespace anymul::cpu {

void project(const ConstTensorView& x, const ConstTensorView& y, double a, double b,
             const TensorView& out, Activation activation) {
  using enum ElementPieces::Role;
  if (out.spec.elements() == 0) return;
  const DType type = out.spec.dtype;
  const DType real = type == DType::f64 ? DType::f64 : DType::f32;
  ProjectionKernel* const kernel = projection_kernel(real);
  const Reader reader({type}, real);
  const ElementPieces pieces(x.spec, y.spec, out.spec);
  pieces.for_each([&](const ElementPieces::Piece& piece) {
    alignas(64) std::byte buffers[2][ElementPieces::kElements * sizeof(double)];
    const auto usable = [&](ElementPieces::Role role) {
      return type == real && pieces.is_dense(piece, role);
    };
    const auto input = [&](const void* data, ElementPieces::Role role) -> const void* {
      if (usable(role)) return element_at(data, type, piece.first[role]);
      reader.read({data}, piece.first[role], pieces.strides(role), piece.extent, buffers[role],
                  piece.extent.columns);
      return buffers[role];
    };
    std::byte* result = usable(kOut) ? element_at(out.data, type, piece.first[kOut]) : buffers[0];
    kernel(input(x.data, kFirst), input(y.data, kSecond), a, b, result, piece.count(), activation);
    if (!usable(kOut)) pieces.store(piece, result, real, out);
  });
}

}  // namespace anymul::cpu
