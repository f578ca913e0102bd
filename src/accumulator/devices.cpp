#include "accumulator/devices.hpp"

#include <string>

#include "core/fail.hpp"

namespace anymul {
namespace {

using enum OperandFamily;

struct Instruction {
  std::string_view device;
  OperandFamily operands;
  BlockShape block;
  int fp16_floor;
};

constexpr Instruction kInstructions[] = {
    {"v100", fp16, {4, 23, 23}, -19},
    {"a100", fp16, {8, 24, 23, -132}, -20},
    {"a100", bf16, {8, 24, 23, -132}, -20},
    {"a100", tf32, {4, 24, 23, -132}, -20},
    {"ada", fp16, {8, 24, 23, -132}, -20},
    {"ada", bf16, {8, 24, 23, -132}, -20},
    {"ada", tf32, {4, 24, 23, -132}, -20},
    {"ada", fp8, {16, 13, 13, -132}, -20},
    {"h100", fp16, {16, 25, 23, -133}, -21},
    {"h100", bf16, {16, 25, 23, -133}, -21},
    {"h100", tf32, {8, 25, 23, -133}, -21},
    {"h100", fp8, {32, 13, 13, -133}, -21},
    {"b200", fp16, {16, 25, 23, -133}, -21},
    {"b200", bf16, {16, 25, 23, -133}, -21},
    {"b200", tf32, {8, 25, 23, -133}, -21},
    {"b200", fp8, {32, 25, 23, -133}, -21},
    {"b200", fp6_and_fp4, {32, 25, 23, -133}, -21},
};

constexpr std::array kFamilyNames{"fp16", "bf16", "fp32 (as TF32)", "e4m3 and e5m2",
                                  "e2m3, e3m2 and e2m1"};

std::optional<OperandFamily> family_of(const ElementFormat& element) {
  const auto is = [&](int exponent_bits, int fraction_bits) {
    return element == ElementFormat::floats(exponent_bits, fraction_bits);
  };
  if (is(5, 10)) return fp16;
  if (is(8, 7)) return bf16;
  if (is(8, 10) || is(8, 23)) return tf32;
  if (is(4, 3) || is(5, 2)) return fp8;
  if (is(2, 3) || is(3, 2) || is(2, 1)) return fp6_and_fp4;
  return std::nullopt;
}

}  // namespace

std::optional<OperandFamily> family_of(const ElementFormat& x, const ElementFormat& w) {
  const auto of_x = family_of(x);
  const auto of_w = family_of(w);
  if (!of_x || !of_w) return std::nullopt;
  if (std::min(*of_x, *of_w) >= fp8) return std::max(*of_x, *of_w);
  return of_x == of_w ? of_x : std::nullopt;
}

BlockShape block_of_device(std::string_view device, const ElementFormat& x, const ElementFormat& w,
                           bool has_fp16_sums) {
  const auto family = family_of(x, w);
  std::string choices;
  for (const Instruction& instruction : kInstructions) {
    if (instruction.device != device) continue;
    choices.append(choices.empty() ? "" : "; ")
        .append(kFamilyNames.at(static_cast<std::size_t>(instruction.operands)));
    if (instruction.operands != family) continue;
    BlockShape block = instruction.block;
    if (!has_fp16_sums) return block;
    if (family == bf16 || family == tf32) fail("it has no fp16 sums of {} operands", x.name());
    block.floor = instruction.fp16_floor;
    return block;
  }
  fail("it cannot multiply {} by {}; both operands must be in one of: {}", x.name(), w.name(),
       choices);
}

}  // namespace anymul
