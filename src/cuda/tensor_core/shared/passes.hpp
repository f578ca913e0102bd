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

/// Encodes the part of x that `piece` reads, as `images`. Unless `code_sums` is null, it gets the
/// sum of each position's codes.
void pack_x(const Packing& packing, const Piece& piece, const PackedImages& images,
            std::int64_t* code_sums);

/// Adds up the sums of the positions under each window of `piece`.
void sum_windows(const Geometry& geometry, const Piece& piece, const PackedImages& images,
                 const std::int64_t* code_sums, std::int64_t* window_sums, Stream stream);

/// Encodes w as images of one filter each, if `packs_w_like_x`.
void pack_w_like_x(const Packing& packing);

/// Encodes all of w, as `packed_weights` describes it.
void pack_w(const Packing& packing);

/// Writes each filter's sum of `w_only`, as int32, or as int64 if the scheme has wide sums.
void sum_filter_constants(const Packing& packing, const std::int64_t* w_only);

/// Adds `Work::partial_sums` in a fixed order, and applies the epilogue.
void finish_partial_sums(MathKind math, const Work& work, Stream stream);

/// Partial sums in int32 that make up sums in int64.
struct WideSums {
  int planes = 0;
  std::uint8_t shifts[kMostPhases] = {};
  const std::int64_t* filter_constants = nullptr;  ///< in place of those of `Work`
};

/// The same, where each plane's splits follow those of the plane before.
void finish_wide_sums(const Work& work, const WideSums& sums, Stream stream);

}  // namespace anymul::gpu
