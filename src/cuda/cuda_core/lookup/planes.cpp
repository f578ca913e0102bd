#include "cuda/cuda_core/lookup/planes.hpp"

#include <algorithm>
#include <span>
#include <vector>

#include "cuda/runtime.hpp"
#include "multiplier/model.hpp"

namespace anymul::gpu {

int TablePlanes::count_for(const Multiplier& multiplier) {
  const auto [lowest, highest] = std::ranges::minmax(multiplier.model().byte_table());
  return std::int64_t{highest} - lowest <= 0xffff ? 1 : 2;
}

TablePlanes::TablePlanes(const Multiplier& multiplier)
    : lowest_(std::ranges::min(multiplier.model().byte_table())) {
  const std::span<const std::int32_t> table = multiplier.model().byte_table();
  const std::size_t count = count_for(multiplier);
  std::vector<std::uint16_t> entries(count * kEntries);
  for (std::size_t plane = 0; plane < count; ++plane) {
    for (std::size_t w = 0; w < kByteCodes; ++w) {
      for (std::size_t x = 0; x < kByteCodes; ++x) {
        const std::int64_t above = std::int64_t{table[x * kByteCodes + w]} - lowest_;
        entries[plane * kEntries + w * kByteCodes + x] =
            static_cast<std::uint16_t>(above >> (16 * plane));
      }
    }
  }
  entries_ = upload(std::as_bytes(std::span(entries)));
}

}  // namespace anymul::gpu
