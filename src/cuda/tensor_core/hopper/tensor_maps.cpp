#include "cuda/tensor_core/hopper/tensor_maps.hpp"

#include <cudaTypedefs.h>
#include <fmt/format.h>

#include <array>
#include <cstdlib>

#include "anymul/error.hpp"
#include "cuda/runtime.hpp"
#include "cuda/tensor_core/hopper/shape.hpp"

namespace anymul::gpu::hopper {
namespace {

constexpr int kRank = 4;
constexpr int kMaxCorner = 127;
constexpr int kMaxStride = 8;

void check_encoding(CUresult status) {
  if (status != CUDA_SUCCESS) {
    throw DeviceError(fmt::format("encoding a tensor map: error {}", static_cast<int>(status)));
  }
}

/// TF32 is rounded as it is copied. Everything else moves as bits.
CUtensorMapDataType data_type(MathKind math) {
  if (math == MathKind::tf32) return CU_TENSOR_MAP_DATA_TYPE_TFLOAT32;
  if (is_integer(math)) return CU_TENSOR_MAP_DATA_TYPE_UINT8;
  return element_bytes(math) == 2 ? CU_TENSOR_MAP_DATA_TYPE_UINT16 : CU_TENSOR_MAP_DATA_TYPE_UINT32;
}

struct Extents {
  std::array<std::int64_t, kRank> sizes;
  std::array<std::int64_t, kRank - 1> strides;

  [[nodiscard]] const cuuint64_t* size_data() const {
    return reinterpret_cast<const cuuint64_t*>(sizes.data());
  }
  [[nodiscard]] const cuuint64_t* stride_data() const {
    return reinterpret_cast<const cuuint64_t*>(strides.data());
  }
};

/// The swizzle spans a row. Skewed rows need none: their length spreads them over the banks.
CUtensorMapSwizzle swizzle(int row_bytes) {
  if (row_bytes == kSkewedChunkBytes) return CU_TENSOR_MAP_SWIZZLE_NONE;
  if (row_bytes == 32) return CU_TENSOR_MAP_SWIZZLE_32B;
  return row_bytes == 64 ? CU_TENSOR_MAP_SWIZZLE_64B : CU_TENSOR_MAP_SWIZZLE_128B;
}

CUtensorMap map_boxes(MathKind math, const std::byte* data, const Extents& extents, int box_rows,
                      int row_bytes = kChunkBytes) {
  static const auto encode = reinterpret_cast<PFN_cuTensorMapEncodeTiled_v12000>(
      driver_function("cuTensorMapEncodeTiled"));
  const std::array<cuuint32_t, kRank> box{static_cast<cuuint32_t>(row_bytes / element_bytes(math)),
                                          static_cast<cuuint32_t>(box_rows), 1, 1};
  const std::array<cuuint32_t, kRank> steps{1, 1, 1, 1};
  CUtensorMap map;
  check_encoding(encode(&map, data_type(math), kRank, const_cast<std::byte*>(data),
                        extents.size_data(), extents.stride_data(), box.data(), steps.data(),
                        CU_TENSOR_MAP_INTERLEAVE_NONE, swizzle(row_bytes),
                        CU_TENSOR_MAP_L2_PROMOTION_L2_128B, CU_TENSOR_MAP_FLOAT_OOB_FILL_NONE));
  return map;
}

/// Drivers up to CUDA 13.1 set a bit that makes im2col copies from a small tensor fault.
void mend_small_tensor(CUtensorMap& map, std::int64_t bytes) {
  static const bool affected = [] {
    int version = 0;
    check(cudaDriverGetVersion(&version), "the driver's version");
    return version <= 13010;
  }();
  if (affected && bytes < (1 << 17)) map.opaque[1] &= ~(std::uint64_t{1} << 21);
}

/// Windows start between -pad and the last position plus this.
int upper_corner(const Walk& walk, std::int64_t outputs) {
  return static_cast<int>((outputs - 1) * walk.stride - walk.pad - (walk.extent - 1));
}

CUtensorMap map_windows(MathKind math, const ActivationRows& x, const Work& work) {
  static const auto encode = reinterpret_cast<PFN_cuTensorMapEncodeIm2col_v12000>(
      driver_function("cuTensorMapEncodeIm2col"));
  const int row_bytes = staged_row_bytes(work);
  const std::int64_t images = std::int64_t{work.piece.groups} * work.piece.images;
  const Extents extents{{x.bytes / element_bytes(math), x.columns.extent, x.rows.extent, images},
                        {x.column, x.row, x.image}};
  const std::array lower{-x.columns.pad, -x.rows.pad};
  const std::array upper{upper_corner(x.columns, work.piece.columns.value() + x.overhang()),
                         upper_corner(x.rows, work.piece.rows.value())};
  const std::array<cuuint32_t, kRank> steps{1, static_cast<cuuint32_t>(x.columns.stride),
                                            static_cast<cuuint32_t>(x.rows.stride), 1};
  CUtensorMap map;
  check_encoding(encode(&map, data_type(math), kRank, const_cast<std::byte*>(x.data),
                        extents.size_data(), extents.stride_data(), lower.data(), upper.data(),
                        row_bytes / element_bytes(math),
                        x.chunk_rows(work.tiling.pixels, work.piece.columns.value()), steps.data(),
                        CU_TENSOR_MAP_INTERLEAVE_NONE, swizzle(row_bytes),
                        CU_TENSOR_MAP_L2_PROMOTION_L2_128B, CU_TENSOR_MAP_FLOAT_OOB_FILL_NONE));
  mend_small_tensor(map, (images - 1) * x.image + (x.rows.extent - 1) * x.row +
                             (x.columns.extent - 1) * x.column + x.bytes);
  return map;
}

}  // namespace

bool can_map(const ActivationRows& x, const Box& box) {
  const auto fits = [](const Walk& walk, std::int64_t outputs) {
    return walk.stride <= kMaxStride && walk.pad <= kMaxCorner &&
           std::abs(upper_corner(walk, outputs)) <= kMaxCorner &&
           (walk.taps - 1) * walk.dilation <= kMaxCorner;
  };
  if (x.slides && x.columns.taps > kMaxSlidingTaps) return false;
  return x.flat || (fits(x.rows, box.rows) && fits(x.columns, box.columns + x.overhang()) &&
                    (box.groups == 1 || x.group == box.images * x.image));
}

CUtensorMap map_x(MathKind math, const Work& work) {
  ActivationRows x = work.x;
  x.bytes += x.skew();
  x.data -= x.skew();
  if (!x.flat) return map_windows(math, x, work);
  return map_boxes(math, x.data,
                   {{x.bytes / element_bytes(math), work.piece.pixels, 1, work.piece.groups},
                    {x.column, x.group, x.group}},
                   work.tiling.pixels, staged_row_bytes(work));
}

CUtensorMap map_w(MathKind math, const Work& work) {
  const WeightRows& w = work.w;
  const int elements = w.bytes / element_bytes(math);
  const int taps = work.x.taps();
  if (w.channel != 0) {
    return map_boxes(
        math, w.data,
        {{work.filters, elements, taps, work.piece.groups}, {w.channel, w.tap, w.group}},
        kSquare / work.tiling.cluster);
  }
  return map_boxes(math, w.data,
                   {{elements, work.filters, taps, work.piece.groups}, {w.filter, w.tap, w.group}},
                   work.tiling.filters / work.tiling.cluster);
}

}  // namespace anymul::gpu::hopper
