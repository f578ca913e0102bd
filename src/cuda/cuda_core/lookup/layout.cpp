#include "cuda/cuda_core/lookup/layout.hpp"

#include <algorithm>

namespace anymul::gpu::lookup {
namespace {

/// Also keeps every index within a piece below 2^31.
constexpr std::size_t kLargestWorkspace = std::size_t{192} << 20;

std::int64_t span(Axis axis, std::int64_t outputs) {
  axis.output = outputs;
  return axis.span();
}

/// Halves the outermost extent that is not one yet.
bool shrink(Piece& piece) {
  for (std::int64_t* extent : {&piece.groups, &piece.images, &piece.rows, &piece.columns}) {
    if (*extent > 1) {
      *extent = ceil_div(*extent, 2);
      return true;
    }
  }
  return false;
}

}  // namespace

Packing Packing::of(const Geometry& geometry) {
  const Packing plain{false, geometry.channels, geometry.rows, geometry.columns};
  const Packing folded{true,
                       geometry.channels * geometry.columns.taps,
                       geometry.rows,
                       {.input = geometry.columns.output, .output = geometry.columns.output}};
  return folded.steps() * 8 < plain.steps() * 7 ? folded : plain;
}

CodeShape Packing::shape(const Piece& piece) const {
  return {chunks(), piece.images, span(rows, piece.rows), span(columns, piece.columns)};
}

std::size_t packed_weight_bytes(const Geometry& geometry) {
  return sizeof(std::uint16_t) * geometry.groups() * round_up(geometry.filters, kTileFilters) *
         Packing::of(geometry).steps() * kChunk;
}

std::optional<Layout> Layout::of(const Task& task, int planes, int splits) {
  const Geometry& geometry = task.geometry;
  Layout layout{.packing = Packing::of(geometry),
                .piece = {{},
                          geometry.groups(),
                          geometry.images,
                          geometry.rows.output,
                          geometry.columns.output},
                .planes = planes,
                .splits = splits,
                .writes_output = planes == 1 && splits == 1 && task.epilogue.is_plain() &&
                                 task.epilogue.out_dtype == DType::i32 &&
                                 geometry.groups() == geometry.group_sizes[0],
                .adds_floats = task.has(Feature::float_ports)};

  const std::size_t room = std::min(task.workspace_limit, kLargestWorkspace);
  do {
    const Piece& piece = layout.piece;
    const CodeShape shape = layout.packing.shape(piece);
    // In floating point, since a huge dilation may overflow any integer.
    const double codes = static_cast<double>(piece.groups * shape.chunks * shape.images * kChunk) *
                         static_cast<double>(shape.rows) * static_cast<double>(shape.columns);
    const double sums = static_cast<double>(piece.groups * piece.pixels() * geometry.filters) *
                        (layout.writes_output ? 0.0 : 4.0 * planes * splits);
    if (codes + sums + 256 <= static_cast<double>(room)) {
      layout.code_bytes = round_up(static_cast<std::size_t>(codes), 256);
      layout.sum_bytes = static_cast<std::size_t>(sums);
      return layout;
    }
  } while (shrink(layout.piece));
  return {};
}

}  // namespace anymul::gpu::lookup
