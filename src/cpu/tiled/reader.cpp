#include "cpu/tiled/reader.hpp"

#include <algorithm>

namespace anymul::cpu {
namespace {

constexpr Index kPieceElements = 2048;
constexpr Index kPieceColumns = 128;

}  // namespace

Reader::Reader(const OperandType& type, DType element)
    : blocks_(block_kernels()), type_(type), element_(element) {
  const bool mask_keeps_byte = type.format == OperandFormat::native ||
                               (type.bits >= 8 && type.format != OperandFormat::sign_magnitude);
  verbatim_ = is_float(element)
                  ? type.dtype == element
                  : element == DType::u8 && size_of(type.dtype) == 1 && mask_keeps_byte;
}

void Reader::decode(const void* from, const Quantizer& quantizer, void* to, Index count) const {
  if (is_float(element_)) return blocks_.convert(from, type_.dtype, to, element_, count);
  alignas(64) float values[kPieceElements];
  alignas(64) std::int32_t codes[kPieceElements];
  if (!type_.quantized) {
    blocks_.convert(from, type_.dtype, codes, DType::i32, count);
  } else if (type_.dtype == DType::f32) {
    blocks_.quantize(static_cast<const float*>(from), quantizer, codes, count);
  } else {
    blocks_.convert(from, type_.dtype, values, DType::f32, count);
    blocks_.quantize(values, quantizer, codes, count);
  }
  blocks_.mask(codes, type_.format, type_.bits, count);
  blocks_.convert(codes, DType::i32, to, element_, count);
}

void Reader::read(const Source& operand, Index first, Strides strides, Extent extent, void* to,
                  Index pitch) const {
  const std::byte* from = element_at(operand.data, type_.dtype, first);
  if (verbatim_) return blocks_.copy(element_, from, strides, to, {pitch, 1}, extent);

  // Elements are decoded in dense pieces, so that narrow blocks fill whole vectors too.
  alignas(64) std::byte raw[kPieceElements * sizeof(double)];
  alignas(64) std::byte decoded[kPieceElements * sizeof(double)];
  for (Index column = 0; column < extent.columns; column += kPieceColumns) {
    const Index width = std::min(kPieceColumns, extent.columns - column);
    const Index height = kPieceElements / width;
    for (Index row = 0; row < extent.rows; row += height) {
      const Extent piece{std::min(height, extent.rows - row), width};
      const std::byte* source =
          element_at(from, type_.dtype, row * strides.row + column * strides.column);
      std::byte* target = element_at(to, element_, row * pitch + column);
      if (strides.row != width || (strides.column != 1 && width > 1)) {
        blocks_.copy(type_.dtype, source, strides, raw, {width, 1}, piece);
        source = raw;
      }
      decode(source, operand.quantizer, pitch == width ? target : decoded, piece.rows * width);
      if (pitch != width) blocks_.copy(element_, decoded, {width, 1}, target, {pitch, 1}, piece);
    }
  }
}

}  // namespace anymul::cpu
