// Fills the padding around images of codes, or of their scales.
#pragma once

#include <cstdint>

#include "anymul/options.hpp"
#include "passes/nest.hpp"
#include "passes/pass.hpp"
#include "passes/runs.hpp"

namespace anymul {

/// A thread takes a group of channels at one position.
struct BorderPass {
  enum Role : std::uint8_t { kImage, kZeroPoint, kRow, kColumn, kChannel, kRoles };
  using Loops = Nest<kRoles>;

  Teams teams;
  Loops positions;
  Padding padding;
  std::int64_t rows = 0;  ///< with the padding
  std::int64_t columns = 0;
  std::int64_t channels = 0;
  std::int64_t group = 0;  ///< the channels that share a zero point
  std::int64_t channel_stride = 1;
  DType dtype = DType::u8;
  std::int32_t bits = 0;

  const std::int32_t* zero_points = nullptr;  ///< take the place of `bits`
  void* images = nullptr;

  template <class Team>
  ANYMUL_HD void operator()(const Team& /*team*/, int index) const {
    const Loops::Offsets at = positions.at(index);
    if (at[kRow] >= padding.top && at[kRow] < rows - padding.bottom &&
        at[kColumn] >= padding.left && at[kColumn] < columns - padding.right) {
      return;
    }
    std::int32_t run[kRun];
    for (std::int32_t& code : run) code = zero_points ? zero_points[at[kZeroPoint]] : bits;
    const std::int64_t count = channels - at[kChannel] < group ? channels - at[kChannel] : group;
    for (std::int64_t channel = 0; channel < count; channel += kRun) {
      store_codes(
          images, dtype,
          {at[kImage] + channel * channel_stride, channel_stride, run_length(count - channel)},
          run);
    }
  }
};

}  // namespace anymul
