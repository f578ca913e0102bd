// From the sums of codes that packing leaves for each position to those of whole windows.
#include "cuda/common/launch.cuh"
#include "cuda/common/ptx.cuh"
#include "cuda/tensor_core/shared/elements.cuh"
#include "cuda/tensor_core/shared/passes.hpp"

namespace anymul::gpu {
namespace {

/// In packed positions.
struct Steps {
  int taps;
  int output;
  int tap;

  Steps(const Axis& axis, std::int64_t pitch)
      : taps(static_cast<int>(axis.taps)),
        output(static_cast<int>(axis.taps == 1 ? pitch : axis.stride * pitch)),
        tap(static_cast<int>(axis.dilation * pitch)) {}
};

__global__ void __launch_bounds__(kPackThreads)
    sum_taps(Piece piece, Steps rows, Steps columns, int image_positions,
             const std::int64_t* code_sums, std::int64_t* window_sums) {
  take_turn_in_stream();
  // Groups are dense here, so they count as further images.
  const int index = blockIdx.x * kPackThreads + threadIdx.x;
  if (index >= piece.groups * piece.pixels) return;
  const Piece::Position at = piece.position(index);
  const std::int64_t* line =
      code_sums + at.image * image_positions + at.row * rows.output + at.column * columns.output;
  std::int64_t sum = 0;
  for (int row = 0; row < rows.taps; ++row, line += rows.tap) {
    for (int column = 0; column < columns.taps; ++column) sum += line[column * columns.tap];
  }
  window_sums[index] = sum;
}

}  // namespace

void sum_windows(const Geometry& geometry, const Piece& piece, const PackedImages& images,
                 const std::int64_t* code_sums, std::int64_t* window_sums, Stream stream) {
  launch(sum_taps,
         {"window sums", stream, ceil_div(piece.groups * piece.pixels, kPackThreads), kPackThreads},
         piece, Steps(geometry.rows, images.columns.size), Steps(geometry.columns, 1),
         static_cast<int>(images.rows.size * images.columns.size), code_sums, window_sums);
}

}  // namespace anymul::gpu
