// The look-up solver's three passes over a piece, and the packing of its weights.
#pragma once

#include <cstddef>
#include <cstdint>

#include "cuda/cuda_core/lookup/layout.hpp"
#include "cuda/cuda_core/lookup/planes.hpp"
#include "cuda/cuda_core/shared/call.hpp"

namespace anymul::gpu::lookup {

/// Shared memory for the teams' expanded rows, and for a plane of the table if there is room.
inline constexpr std::size_t kRowBytes =
    sizeof(std::uint16_t) * kTeams * kByteCodes * kChunk * kTileFilters;
inline constexpr std::size_t kPlaneBytes = sizeof(std::uint16_t) * TablePlanes::kEntries;

/// Where the tiles of a piece put their sums. The strides count from the piece's first output.
struct Sums {
  std::uint32_t* data;
  ImageStrides strides;
  std::int64_t split_stride;
  std::uint32_t addend;
};

/// One pass of the tiles over a piece, through one plane of the table.
struct Sweep {
  const std::byte* codes;
  const std::byte* weights;
  const std::uint16_t* plane;
  Sums sums;
  int tile_pixels;
  int processors;
  bool plane_in_shared_memory;
};

void pack_weights(const Geometry& geometry, const Source& w, std::byte* packed, Stream stream);

void pack_codes(const Call& call, const Packing& packing, const Piece& piece, std::byte* codes,
                Stream stream);

void run_tiles(const Layout& layout, const Piece& piece, std::int64_t filters, const Sweep& sweep,
               Stream stream);

/// The place in the workspace, at `data`, for a piece's sums of the first plane.
Sums workspace_sums(const Call& call, const Piece& piece, std::uint32_t* data);

/// Adds up the planes, the splits and `addend`, and applies the epilogue.
void finish_sums(const Call& call, const Layout& layout, const Piece& piece, const Sums& sums,
                 std::int64_t addend, Stream stream);

}  // namespace anymul::gpu::lookup
