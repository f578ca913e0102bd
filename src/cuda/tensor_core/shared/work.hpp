// What one launch of a tensor-core main loop computes, as plain data.
//
// Both operands are rows of bytes: x has one for each input position, and w one for each filter and
// tap. A main loop multiplies them a chunk at a time, and knows nothing of layouts or multipliers.
#pragma once

#include <cstddef>
#include <cstdint>

#include "arithmetic/epilogue.hpp"
#include "core/divide.hpp"
#include "core/geometry.hpp"
#include "multiplier/screen.hpp"
#include "multiplier/terms.hpp"

namespace anymul::gpu {

/// The depth of one pipeline stage, which is the width of the shared-memory swizzle.
inline constexpr int kChunkBytes = 128;
/// Addresses and strides of rows are multiples of this.
inline constexpr int kVectorBytes = 16;
/// The aligned vectors that hold a chunk which starts anywhere.
inline constexpr int kSkewedChunkBytes = kChunkBytes + kVectorBytes;
/// A chunk takes four matrix instructions, whatever the type.
inline constexpr int kStepsPerChunk = 4;

/// A warp finishes its sums in blocks of this many pixels and filters.
inline constexpr int kBlockPixels = 16;
inline constexpr int kBlockFilters = 32;
inline constexpr int kBlockSums = kBlockPixels * kBlockFilters;

inline constexpr int kMaxMasks = 9;
/// One look-up lifts a code to this many terms, which fill a register.
inline constexpr int kTermsPerLookUp = 4;
/// The codes that one chunk of w meets when x is looked up.
inline constexpr int kCodesPerChunk = kChunkBytes / kTermsPerLookUp;
inline constexpr int kLookUpTableBytes = 256 * kTermsPerLookUp;

/// Split precision scales both operands by this, so that their low halves are not subnormal.
inline constexpr float kSplitScale = 0x1p16F;

/// Rounds to nearest. NaN may come out as anything.
ANYMUL_HD float tf32_high_half(float value) {
  return bit_cast<float>((bit_cast<std::uint32_t>(value) + 0x1000) & 0xffffe000U);
}

/// The matrix instruction, and what happens to x between shared memory and it.
enum class MathKind : std::uint8_t {
  f16,
  bf16,
  tf32,
  f64,
  int8,
  looked_up_int8,  ///< x holds codes, and each phase has a table of their factors
  masked_bf16,     ///< each term keeps some bits of x
  masked_tf32,
  split_tf32,  ///< fp32 as three products of high and low halves
  // These belong to solvers of their own.
  added_bf16,  ///< bit patterns are added, and the instruction sums the results
  added_tf32,
  added_f32,      ///< the same, summed on ordinary cores
  truncated_f32,  ///< the instruction gives the bits that each product drops
  table_bf16,     ///< significands are looked up, on ordinary cores
};

constexpr bool is_integer(MathKind kind) {
  return kind == MathKind::int8 || kind == MathKind::looked_up_int8;
}

/// Such a loop lifts in registers. It also moves each chunk's sum into ordinary registers, because
/// tensor cores truncate as they accumulate.
constexpr bool lifts_floats(MathKind kind) {
  return kind == MathKind::masked_bf16 || kind == MathKind::masked_tf32 ||
         kind == MathKind::split_tf32;
}

constexpr bool lifts_in_registers(MathKind kind) {
  return kind == MathKind::looked_up_int8 || lifts_floats(kind);
}

constexpr bool adds_patterns(MathKind kind) {
  return kind == MathKind::added_bf16 || kind == MathKind::added_tf32 ||
         kind == MathKind::added_f32;
}

/// The operands are screened, for a float multiplier.
constexpr bool approximates_floats(MathKind kind) {
  return kind == MathKind::masked_bf16 || kind == MathKind::masked_tf32 || adds_patterns(kind) ||
         kind == MathKind::truncated_f32 || kind == MathKind::table_bf16;
}

constexpr bool may_need_repair(MathKind kind) {
  return approximates_floats(kind) || kind == MathKind::split_tf32;
}

/// Zero has no logarithm. The operand that keeps its whole pattern is scaled up so far that the
/// subnormal number which a zero leaves is too small to count. That also leaves room below a
/// truncated product for its dropped bits.
inline constexpr int kPatternBoost = 63;

/// Calls `visit` with `kind` as its template argument, if it is one of the two tiers'.
template <class Visit>
void with_math(MathKind kind, Visit visit) {
  switch (kind) {
    case MathKind::f16:
      return visit.template operator()<MathKind::f16>();
    case MathKind::bf16:
      return visit.template operator()<MathKind::bf16>();
    case MathKind::tf32:
      return visit.template operator()<MathKind::tf32>();
    case MathKind::f64:
      return visit.template operator()<MathKind::f64>();
    case MathKind::int8:
      return visit.template operator()<MathKind::int8>();
    case MathKind::looked_up_int8:
      return visit.template operator()<MathKind::looked_up_int8>();
    case MathKind::masked_bf16:
      return visit.template operator()<MathKind::masked_bf16>();
    case MathKind::masked_tf32:
      return visit.template operator()<MathKind::masked_tf32>();
    case MathKind::split_tf32:
      return visit.template operator()<MathKind::split_tf32>();
    default:
      return;
  }
}

constexpr int element_bytes(MathKind kind) {
  if (is_integer(kind)) return 1;
  if (kind == MathKind::f64) return 8;
  const bool is_bf16 = kind == MathKind::bf16 || kind == MathKind::masked_bf16 ||
                       kind == MathKind::added_bf16 || kind == MathKind::table_bf16;
  return is_bf16 || kind == MathKind::f16 ? 2 : 4;
}

/// Output i and tap t read position i * stride + t * dilation - pad, or zeros outside `extent`.
struct Walk {
  int extent = 1;
  int taps = 1;
  int stride = 1;
  int dilation = 1;
  int pad = 0;
};

/// Strides are in bytes. Bytes past `bytes` read as zeros.
struct ActivationRows {
  const std::byte* data = nullptr;
  std::int64_t group = 0;
  std::int64_t image = 0;
  std::int64_t row = 0;
  std::int64_t column = 0;
  int bytes = 0;
  Walk rows;
  Walk columns;
  bool flat = false;  ///< a matrix: pixel i reads only the row at i * column

  /// A chunk holds the positions under a whole line of every window, each once. The main loop
  /// slides over them for the taps of that line.
  bool slides = false;
  /// `data` need not be aligned. Rows are copied from the vector boundary before them, and the main
  /// loop skips the difference.
  bool skewed = false;

  [[nodiscard]] ANYMUL_HD int skew() const {
    return static_cast<int>(reinterpret_cast<std::uintptr_t>(data) % kVectorBytes);
  }
  [[nodiscard]] ANYMUL_HD int taps() const { return rows.taps * columns.taps; }
  /// How many positions follow the last window's first, on each line of a chunk.
  [[nodiscard]] ANYMUL_HD int overhang() const {
    return slides ? (columns.taps - 1) * columns.dilation : 0;
  }
  /// The rows of one chunk, for a tile of `pixels` in an output that is `width` wide.
  [[nodiscard]] int chunk_rows(int pixels, int width) const {
    return round_up(pixels + overhang() * (ceil_div(pixels - 1, width) + 1), 8);
  }
};

struct WeightRows {
  const std::byte* data = nullptr;
  std::int64_t group = 0;
  std::int64_t filter = 0;
  std::int64_t tap = 0;
  int bytes = 0;
  /// If not 0, the filters are adjacent instead, and this is the stride of the channels.
  std::int64_t channel = 0;
};

/// A stretch of the rows whose products share one scale and one instruction.
struct Phase {
  int x_begin = 0;
  int w_begin = 0;
  FastDivisor chunks;
  std::uint8_t shift = 0;  ///< integer sums move left by this after the phase
  bool w_is_unsigned = false;
};

/// The order of the sum: by phase, tap and chunk.
struct Schedule {
  int phase_count = 1;
  int taps = 1;  ///< that have chunks of x to themselves
  /// A chunk of x that slides, or is lifted in registers, meets several consecutive chunks of w.
  int w_chunks = 1;
  int x_chunk_bytes = kChunkBytes;
  FastDivisor taps_per_row;
  std::uint32_t masks[kMaxMasks] = {};  ///< one for each of those chunks of w
  Phase phases[kMostPhases];

  [[nodiscard]] int chunks() const {
    int chunks = 0;
    for (int index = 0; index < phase_count; ++index) chunks += phases[index].chunks.value();
    return chunks * taps;
  }
};

/// A box of output positions.
struct Piece {
  Pixel origin;
  int groups = 1;
  int images = 1;
  FastDivisor rows;
  FastDivisor columns;
  int pixels = 1;  ///< per group

  struct Position {
    int image;
    int row;
    int column;
  };

  [[nodiscard]] ANYMUL_HD Position position(int pixel) const {
    const auto [line, column] = columns.divide(pixel);
    const auto [image, row] = rows.divide(line);
    return {image, row, column};
  }
  /// The same position in the whole problem.
  [[nodiscard]] ANYMUL_HD Pixel whole(int group, int pixel) const {
    const Position at = position(pixel);
    return {origin.group + group, origin.image + at.image, origin.row + at.row,
            origin.column + at.column};
  }
};

struct Tile {
  int group;
  int split;
  int pixel;
  int filter;
};

/// How thread blocks share a piece. The blocks of a cluster take adjacent pixels.
struct Tiling {
  /// Tiles go down bands of this many, so that those in flight share both operands in L2.
  static constexpr int kBand = 8;

  int pixels = 0;  ///< of one block's tile
  int filters = 0;
  int cluster = 1;
  int pixel_tiles = 0;  ///< counted in clusters
  int count = 0;
  FastDivisor splits;  ///< how many blocks share one sum
  FastDivisor per_group;
  FastDivisor per_band;
  FastDivisor last_band;  ///< its height

  [[nodiscard]] ANYMUL_HD Tile tile(int index, int rank_in_cluster) const {
    const auto [whole, split] = splits.divide(index);
    const auto [group, in_group] = per_group.divide(whole);
    const auto [band, in_band] = per_band.divide(in_group);
    const bool full = (band + 1) * kBand <= pixel_tiles;
    const auto [across, lower] =
        full ? FastDivisor::Result{in_band / kBand, in_band % kBand} : last_band.divide(in_band);
    const int down = band * kBand + lower;
    return {group, split, (down * cluster + rank_in_cluster) * pixels, across * filters};
  }
};

/// A float multiplier's core, in the form that its scheme has.
struct RepairCore {
  enum class Form : std::uint8_t { terms, table, added, truncated };

  Form form = Form::terms;
  int x_bits = 0;
  int w_bits = 0;
  int terms = 0;
  std::uint32_t offset = 0;  ///< as `Screen::addend`
  int cut = 0;
  const float* x_factors = nullptr;  ///< as `Encoding::float_factors`
  const float* w_factors = nullptr;
  const float* table = nullptr;  ///< by w's fraction, and then x's
};

/// The caller's operands, for the sums that a main loop cannot get right.
struct Originals {
  const void* x = nullptr;
  const void* w = nullptr;
  DType dtype = DType::f32;
  RepairCore core;
};

/// The fractions that index each side of a table of significand products: those of bf16.
inline constexpr int kTableFractions = 128;

/// Which parts of the epilogue a task needs, worked out once so that kernels need not.
struct Passes {
  bool scales = false;          ///< zero points, conversion to float, scale or bias
  bool rectifies = false;       ///< relu, as part of that pass
  bool alters = false;          ///< beta, the residual or any other activation
  bool stores_vectors = false;  ///< runs of four filters are dense and aligned in the output
  /// A sum still fits int32 once zero points within the range of the codes are taken out.
  bool has_narrow_terms = false;
  bool is_quick = false;        ///< `finish_quickly` can take every step
  bool stores_at_once = false;  ///< fp32 sums go from their registers to the output
  std::int16_t least_w_code = 0;
};

struct Work {
  ActivationRows x;
  WeightRows w;
  Piece piece;
  Tiling tiling;
  int filters = 0;
  Passes passes;
  const std::uint32_t* look_up_tables = nullptr;  ///< by phase and code
  /// Null, or sums of `ByteTerms::w_only` by group and filter. Groups are padded to an even length,
  /// and a tile may read past the last.
  const std::int32_t* filter_constants = nullptr;
  /// With more than one split, or with planes, blocks of sums go here instead of through the
  /// epilogue.
  void* partial_sums = nullptr;
  std::uint32_t zero = 0;  ///< one that the compiler does not know
  Epilogue epilogue;
  Geometry geometry;
  Schedule schedule;
  Originals originals;
};

/// One split's share of a phase, in chunks.
struct Share {
  int first = 0;
  int count = 0;

  ANYMUL_HD Share(const Work& work, const Phase& phase, int split) {
    const auto [each, extra] = work.tiling.splits.divide(work.schedule.taps * phase.chunks.value());
    first = split * each + (split < extra ? split : extra);
    count = each + (split < extra ? 1 : 0);
  }
};

/// Where a phase's chunk `index` lies.
struct ChunkPlace {
  int tap;
  int down;  ///< from the window's corner, in positions
  int across;
  int x_byte;
  int w_byte;

  ANYMUL_HD ChunkPlace(const Work& work, const Phase& phase, int index) {
    const auto [whole_taps, chunk] = phase.chunks.divide(index);
    const auto [row, column] = work.schedule.taps_per_row.divide(whole_taps);
    tap = work.x.slides ? whole_taps * work.schedule.w_chunks : whole_taps;
    down = row * work.x.rows.dilation;
    across = column * work.x.columns.dilation;
    x_byte = phase.x_begin + chunk * work.schedule.x_chunk_bytes;
    w_byte = phase.w_begin + chunk * (work.x.slides ? 1 : work.schedule.w_chunks) * kChunkBytes;
  }
};

}  // namespace anymul::gpu
