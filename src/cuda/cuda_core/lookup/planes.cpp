#include "cuda/cuda_core/lookup/planes.hpp"

#include <algorithm>
#include <cmath>
#include <span>
#include <vector>

#include "core/element.hpp"
#include "cuda/runtime.hpp"
#include "multiplier/model.hpp"
#include "multiplier/ports.hpp"

namespace anymul::gpu {
namespace {

/// What is left of `value` after the planes before, cut to bf16.
std::uint16_t float_entry(float value, std::size_t plane) {
  const auto top = [](float whole) {
    return static_cast<std::uint16_t>(bit_cast<std::uint32_t>(whole) >> 16);
  };
  for (; plane > 0; --plane) value = std::isfinite(value) ? value - bf16_to_float(top(value)) : 0;
  return top(value);
}

}  // namespace

int TablePlanes::count_for(const Multiplier& multiplier) {
  if (multiplier.format() == OperandFormat::float_ports) {
    return PortFormats::of(multiplier.model().core()).product.fraction_bits / 8 + 1;
  }
  const auto [lowest, highest] = std::ranges::minmax(multiplier.model().byte_table());
  return std::int64_t{highest} - lowest <= 0xffff ? 1 : 2;
}

TablePlanes::TablePlanes(const Multiplier& multiplier) {
  const Multiplier::Model& model = multiplier.model();
  const bool has_ports = multiplier.format() == OperandFormat::float_ports;
  const std::span<const std::int32_t> table = model.byte_table();
  const std::span<const float> values =
      has_ports ? model.port_products() : std::span<const float>();
  if (!has_ports) lowest_ = std::ranges::min(table);
  const std::size_t count = count_for(multiplier);
  std::vector<std::uint16_t> entries(count * kEntries);
  for (std::size_t plane = 0; plane < count; ++plane) {
    for (std::size_t w = 0; w < kByteCodes; ++w) {
      for (std::size_t x = 0; x < kByteCodes; ++x) {
        const std::size_t at = x * kByteCodes + w;
        entries[plane * kEntries + w * kByteCodes + x] =
            has_ports
                ? float_entry(values[at], plane)
                : static_cast<std::uint16_t>((std::int64_t{table[at]} - lowest_) >> (16 * plane));
      }
    }
  }
  entries_ = upload(std::as_bytes(std::span(entries)));
}

}  // namespace anymul::gpu
