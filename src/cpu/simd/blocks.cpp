#include "cpu/simd/blocks.hpp"

#include <algorithm>
#include <cstring>
#include <utility>

#include "arithmetic/operand.hpp"
#include "multiplier/product.hpp"

#undef HWY_TARGET_INCLUDE
#define HWY_TARGET_INCLUDE "cpu/simd/blocks.cpp"
#include "cpu/simd/each_target.hpp"

HWY_BEFORE_NAMESPACE();
namespace anymul::cpu::HWY_NAMESPACE {
namespace {

/// Rows of at least `Bytes`, in pieces of which the last may overlap the one before it.
template <Index Bytes, class T>
void copy_rows(const T* from, Index from_pitch, T* to, Index to_pitch, Extent extent) {
  constexpr Index kPiece = Bytes / sizeof(T);
  if constexpr (kPiece > 1) {
    if (extent.columns < kPiece)
      return copy_rows<Bytes / 2>(from, from_pitch, to, to_pitch, extent);
  }
  const Index last = extent.columns - kPiece;
  for (Index row = 0; row < extent.rows; ++row, from += from_pitch, to += to_pitch) {
    for (Index column = 0;; column = std::min(column + kPiece, last)) {
      std::memcpy(to + column, from + column, Bytes);
      if (column == last) break;
    }
  }
}

#if HWY_TARGET != HWY_SCALAR
/// to[column][row] = from[row][column], for at least a block's worth of rows and of columns. The
/// last pieces overlap those before them.
template <class D, class T>
void transpose(D d, const T* from, Index from_pitch, T* to, Index to_pitch, Extent extent) {
  constexpr Index kHeight = hn::MaxLanes(D());
  constexpr int kWidth = kBlockLanes<T>;
  if constexpr (kHeight > kWidth) {
    if (extent.rows < kHeight)
      return transpose(hn::Half<D>(), from, from_pitch, to, to_pitch, extent);
  }
  // A cache line of each source row at a time, since rows often compete for one cache set.
  constexpr Index kBand = 4 * kWidth;
  for (Index band = 0; band < extent.columns; band += kBand) {
    for (Index next_row = 0; next_row < extent.rows; next_row += kHeight) {
      const Index row = std::min(next_row, extent.rows - kHeight);
      for (Index next = band; next < std::min(band + kBand, extent.columns); next += kWidth) {
        const Index column = std::min(next, extent.columns - kWidth);
        hn::Vec<D> columns[kWidth];
        load_columns(
            d, [&](int i) { return from + (row + i) * from_pitch + column; }, columns);
        ANYMUL_UNROLL
        for (int i = 0; i < kWidth; ++i)
          hn::StoreU(columns[i], d, to + (column + i) * to_pitch + row);
      }
    }
  }
}
#endif

template <class T>
void copy_as(const void* source, Strides from_strides, void* target, Strides to_strides,
             Extent extent) {
  const auto* from = static_cast<const T*>(source);
  auto* to = static_cast<T*>(target);
  if (extent.columns == 1 ||
      (extent.rows > 1 && from_strides.row == 1 && from_strides.column != 1)) {
    std::swap(from_strides.row, from_strides.column);
    std::swap(to_strides.row, to_strides.column);
    std::swap(extent.rows, extent.columns);
  }
  if (from_strides.column == 1 && to_strides.column == 1) {
    return copy_rows<std::max(HWY_MAX_BYTES, 16)>(from, from_strides.row, to, to_strides.row,
                                                  extent);
  }
#if HWY_TARGET != HWY_SCALAR
  if (from_strides.column == 1 && to_strides.row == 1 &&
      std::min(extent.rows, extent.columns) >= kBlockLanes<T>) {
    return transpose(hn::CappedTag<T, 16>(), from, from_strides.row, to, to_strides.column, extent);
  }
#endif
  for (Index row = 0; row < extent.rows; ++row, from += from_strides.row, to += to_strides.row) {
#pragma GCC unroll 4
    for (Index column = 0; column < extent.columns; ++column) {
      std::memcpy(to + column * to_strides.column, from + column * from_strides.column, sizeof(T));
    }
  }
}

void copy(DType type, const void* from, Strides from_strides, void* to, Strides to_strides,
          Extent extent) {
  switch (size_of(type)) {
    case 1:
      return copy_as<std::uint8_t>(from, from_strides, to, to_strides, extent);
    case 2:
      return copy_as<std::uint16_t>(from, from_strides, to, to_strides, extent);
    case 4:
      return copy_as<std::uint32_t>(from, from_strides, to, to_strides, extent);
    default:
      return copy_as<std::uint64_t>(from, from_strides, to, to_strides, extent);
  }
}

/// With constant types, the compiler vectorises this loop.
template <class Value, DType From, DType To>
void convert_as(const void* HWY_RESTRICT from, void* HWY_RESTRICT to, Index count) {
  Index i = 0;
#if HWY_TARGET <= HWY_AVX2 || HWY_TARGET == HWY_NEON  // Elsewhere Highway's fp16 has no infinity.
  const Full<float> d;
  const hn::Rebind<hwy::float16_t, Full<float>> halves;
  if constexpr (From == DType::f16) {
    for (; i + kLanes<float> <= count; i += kLanes<float>) {
      const auto values = hn::LoadU(halves, static_cast<const hwy::float16_t*>(from) + i);
      hn::StoreU(hn::PromoteTo(d, values), d, static_cast<float*>(to) + i);
    }
  } else if constexpr (To == DType::f16) {
    for (; i + kLanes<float> <= count; i += kLanes<float>) {
      const auto values = hn::LoadU(d, static_cast<const float*>(from) + i);
      hn::StoreU(hn::DemoteTo(halves, values), halves, static_cast<hwy::float16_t*>(to) + i);
    }
  }
#endif
  for (; i < count; ++i) store_as(to, To, i, load_as<Value>(from, From, i));
}

constexpr int conversion(DType from, DType to) {
  return static_cast<int>(from) << 8 | static_cast<int>(to);
}

void convert(const void* from, DType from_type, void* to, DType to_type, Index count) {
  using enum DType;
  if (from_type == to_type) {
    std::memcpy(to, from, count * size_of(to_type));
    return;
  }
  switch (conversion(from_type, to_type)) {
    case conversion(f16, f32):
      return convert_as<float, f16, f32>(from, to, count);
    case conversion(bf16, f32):
      return convert_as<float, bf16, f32>(from, to, count);
    case conversion(f32, f16):
      return convert_as<float, f32, f16>(from, to, count);
    case conversion(f32, bf16):
      return convert_as<float, f32, bf16>(from, to, count);
    case conversion(u8, i32):
      return convert_as<std::int32_t, u8, i32>(from, to, count);
    case conversion(i8, i32):
      return convert_as<std::int32_t, i8, i32>(from, to, count);
    case conversion(i32, u8):
    case conversion(i32, i8):
      return convert_as<std::int32_t, i32, u8>(from, to, count);
    case conversion(i64, i32):
      return convert_as<std::int64_t, i64, i32>(from, to, count);
    default:
      break;
  }
  for (Index i = 0; i < count; ++i) {
    if (!is_float(to_type)) {
      store_as(to, to_type, i, load_as<std::int64_t>(from, from_type, i));
    } else if (to_type == f64) {
      store_as(to, to_type, i, load_as<double>(from, from_type, i));
    } else {
      store_as(to, to_type, i, load_as<float>(from, from_type, i));
    }
  }
}

void quantize(const float* HWY_RESTRICT from, Quantizer quantizer, std::int32_t* HWY_RESTRICT to,
              Index count) {
  for (Index i = 0; i < count; ++i) to[i] = quantizer(from[i]);
}

template <OperandFormat Format>
void mask_as(std::int32_t* codes, int bits, Index count) {
  for (Index i = 0; i < count; ++i) codes[i] = masked_code(Format, bits, codes[i]);
}

void mask(std::int32_t* codes, OperandFormat format, int bits, Index count) {
  using enum OperandFormat;
  if (format == unsigned_int) mask_as<unsigned_int>(codes, bits, count);
  if (format == signed_int) mask_as<signed_int>(codes, bits, count);
  if (format == sign_magnitude) mask_as<sign_magnitude>(codes, bits, count);
}

constexpr BlockKernels kBlockKernels{copy, convert, quantize, mask};

}  // namespace
}  // namespace anymul::cpu::HWY_NAMESPACE
HWY_AFTER_NAMESPACE();

#if HWY_ONCE
const anymul::cpu::BlockKernels& anymul::cpu::block_kernels() {
  return *ANYMUL_DISPATCH(kBlockKernels);
}
#endif
