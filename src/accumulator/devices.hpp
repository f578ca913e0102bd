// The blocks of NVIDIA's tensor cores. The figures are from Khattak and Mikaitis, "Accurate Models
// of NVIDIA Tensor Cores", and from MMA-Sim.
#pragma once

#include <algorithm>
#include <array>
#include <optional>
#include <string_view>

#include "accumulator/details.hpp"

namespace anymul {

inline constexpr std::array<std::string_view, 5> kDeviceNames{"v100", "a100", "ada", "h100",
                                                              "b200"};

inline bool is_device_name(std::string_view name) {
  return std::ranges::count(kDeviceNames, name) > 0;
}

/// Operands that one instruction multiplies with each other.
enum class OperandFamily : std::uint8_t { fp16, bf16, tf32, fp8, fp6_and_fp4 };

std::optional<OperandFamily> family_of(const ElementFormat& x, const ElementFormat& w);

/// Throws if the device has no instruction for these operands and these sums.
BlockShape block_of_device(std::string_view device, const ElementFormat& x, const ElementFormat& w,
                           bool has_fp16_sums);

}  // namespace anymul
