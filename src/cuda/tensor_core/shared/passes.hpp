// The kernels that run before and after a main loop.
#pragma once

#include <cstddef>
#include <cstdint>

#include "anymul/device.hpp"
#include "cuda/tensor_core/shared/rows.hpp"

namespace anymul::gpu {

/// One operand of a task, and the form that it is to take.
struct Packing {
  const Geometry& geometry;
  const Scheme& scheme;
  const RowFormat& format;
  const Source& from;
  std::byte* to;
  Stream stream;

  /// One of the scheme's, for this call.
  [[nodiscard]] Encoder encoder(Encoder of_scheme) const {
    of_scheme.quantizer = from.quantizer;
    return of_scheme;
  }
};

/// Encodes the part of x that `piece` reads, as `images`.
void pack_x(const Packing& packing, const Piece& piece, const PackedImages& images);

/// Encodes w as images of one filter each, if `packs_w_like_x`.
void pack_w_like_x(const Packing& packing);

/// Encodes all of w, as `packed_weights` describes it.
void pack_w(const Packing& packing);

/// Writes each filter's sum of `w_only`, as int32.
void sum_filter_constants(const Packing& packing, const std::int32_t* w_only);

/// Adds `Work::partial_sums` in a fixed order, and applies the epilogue.
void finish_partial_sums(MathKind math, const Work& work, Stream stream);

}  // namespace anymul::gpu
