// The strings of the built-in accumulators.
#include <fmt/format.h>
#include <fmt/ranges.h>

#include <algorithm>
#include <array>
#include <limits>

#include "accumulator/details.hpp"
#include "accumulator/devices.hpp"
#include "core/fail.hpp"
#include "io/text.hpp"
#include "multiplier/option_list.hpp"

namespace anymul {
namespace {

using Details = Accumulator::Details;

constexpr std::array<std::string_view, 7> kRoundings{"even", "away", "zero",      "up",
                                                     "down", "odd",  "stochastic"};
// With these limits a block's sum is exact in a double.
constexpr int kLargestBlock = 1024;
constexpr int kWidestAlignment = 40;

void read_chunk(Details& details, OptionList& options) {
  details.chunk =
      options.integer("chunk", 1, std::numeric_limits<int>::max()).value_or(details.chunk);
  options.refuse_unknown();
}

void read_rounded(Details& details, const ElementFormat& format, OptionList& options) {
  details.kind = StepKind::rounded;
  details.format = format;
  details.stem = format.name();
  const std::string mode = options.value("round").value_or("even");
  const auto* found = std::ranges::find(kRoundings, mode);
  if (found == kRoundings.end()) {
    fail("round must be one of {}, not {}", fmt::join(kRoundings, ", "), excerpt(mode));
  }
  details.rounding = static_cast<Rounding>(found - kRoundings.begin());
  if (const auto seed = options.value("seed")) {
    if (details.rounding != Rounding::stochastic) fail("a seed needs round=stochastic");
    const auto number = parse_number<std::uint32_t>(*seed);
    if (!number) fail("seed must be an integer from 0 to 2^32 - 1, not {}", excerpt(*seed));
    details.seed = *number;
  }
  if (const auto product = options.value("product")) {
    details.product = ElementFormat::parse(*product);
    if (!details.product || !details.product->is_float()) {
      fail("product must be a float format such as fp16 or e5m2, not {}", excerpt(*product));
    }
  }
  details.saturates = options.flag("saturate");
  details.flushes = options.flag("flush");
}

void read_block_output(Details& details, OptionList& options) {
  details.kind = StepKind::block;
  const std::string out = options.value("out").value_or("fp32");
  if (out != "fp32" && out != "fp16") fail("out must be fp32 or fp16, not {}", excerpt(out));
  details.format = ElementFormat::of(out == "fp16" ? DType::f16 : DType::f32);
}

void read_block(Details& details, OptionList& options) {
  BlockShape& block = details.block;
  block.size = options.required_integer("size", 1, kLargestBlock);
  block.align = options.required_integer("align", 1, kWidestAlignment);
  const auto keep = options.integer("keep", 1, kFloatFractionBits);
  block.keep = keep.value_or(block.keep);
  block.floor = options.integer("floor", -2 * kFloatBias, kFloatBias).value_or(block.floor);
  read_block_output(details, options);
  if (keep && details.format.bits == 16) {
    fail("keep is for fp32 sums; out=fp16 rounds to nearest even");
  }
}

}  // namespace

std::optional<Details> parse_builtin_accumulator(std::string_view stem, std::string_view text) {
  Details details{.stem = std::string(stem)};
  const auto format = ElementFormat::parse(stem);
  const bool is_float = format && format->is_float();
  if (!is_float && !is_device_name(stem) && stem != "exact" && stem != "wrap" &&
      stem != "saturate" && stem != "loa" && stem != "block") {
    return std::nullopt;
  }
  OptionList options(text);
  if (is_float) {
    read_rounded(details, *format, options);
  } else if (stem == "wrap" || stem == "saturate") {
    details.kind = stem == "wrap" ? StepKind::wrap : StepKind::saturate;
    details.bits = options.required_integer("bits", 1, 64);
  } else if (stem == "loa") {
    details.kind = StepKind::loa;
    details.bits = options.required_integer("low", 0, 32);
  } else if (stem == "block") {
    read_block(details, options);
  } else if (stem != "exact") {
    details.device = stem;
    read_block_output(details, options);
  }
  read_chunk(details, options);
  return details;
}

void apply_file_options(Details& details, std::string_view text) {
  OptionList options(text);
  read_chunk(details, options);
}

std::string options_of(const Details& details) {
  std::string text;
  const auto add = [&](bool is_given, std::string_view name, const auto&... value) {
    if (!is_given) return;
    text.append(text.empty() ? ":" : ",").append(name);
    ((text += fmt::format("={}", value)), ...);
  };
  const StepKind kind = details.kind;
  const BlockShape& block = details.block;
  add(kind == StepKind::wrap || kind == StepKind::saturate, "bits", details.bits);
  add(kind == StepKind::loa, "low", details.bits);
  add(details.rounding != Rounding::even, "round",
      kRoundings.at(static_cast<std::size_t>(details.rounding)));
  add(details.seed != 0, "seed", details.seed);
  if (details.product) add(true, "product", details.product->name());
  add(details.saturates, "saturate");
  add(details.flushes, "flush");
  add(block.size > 0, "size", block.size);
  add(block.size > 0, "align", block.align);
  add(block.size > 0 && details.format.bits != 16, "keep", block.keep);
  add(block.floor != BlockShape::kNoFloor, "floor", block.floor);
  add(kind == StepKind::block && details.format.bits == 16, "out", "fp16");
  add(details.chunk > 0, "chunk", details.chunk);
  return text;
}

std::string builtin_accumulator_names() {
  return fmt::format("exact, wrap, saturate, loa, fp16, bf16, fp32, eXmY, block, {}",
                     fmt::join(kDeviceNames, ", "));
}

}  // namespace anymul
