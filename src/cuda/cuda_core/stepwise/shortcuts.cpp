#include "cuda/cuda_core/stepwise/shortcuts.hpp"

#include <algorithm>
#include <cmath>
#include <span>

#include "multiplier/model.hpp"
#include "stepwise/arithmetic.hpp"

namespace anymul::gpu {
namespace {

constexpr ElementFormat kFp16 = ElementFormat::of(DType::f16);
constexpr ElementFormat kFp32 = ElementFormat::of(DType::f32);
constexpr std::size_t kTableKernelBytes = 160 << 10;
constexpr double kLargestSplitProduct = 0x1p60;

/// What is known of a float product's operand from its format alone.
struct Operand {
  int bits;  ///< significant
  double least;
  double largest;

  explicit Operand(const ElementFormat& element)
      : bits(element.fraction_bits + 1),
        least(element.is_float() ? std::ldexp(least_normal(element), -element.fraction_bits) : 1),
        largest(element.largest() + (element.is_float() ? 0 : 1)) {}

  [[nodiscard]] bool fits(const Operand& other) const {
    return bits <= other.bits && least >= other.least && largest <= other.largest;
  }
};

/// A tile's parts are chunks, or else groups of scales along the channels.
bool has_simple_parts(const Task& task) {
  if (!task.has(Feature::group_scales)) return true;
  const bool has_zero_points = task.x_groups.has_zero_points || task.w_groups.has_zero_points;
  return task.geometry.taps() == 1 && task.steps.chunk == 0 &&
         !(task.is_integer() && has_zero_points);
}

ShortcutCall for_integers(const Task& task, const DeviceInfo& device) {
  const StepRule& rule = task.steps;
  if (rule.kind != StepKind::saturate ||
      std::ldexp(1.0, rule.bits) + task.largest_product >= 0x1p31) {
    return {};
  }
  if (task.is_exact()) return {Shortcut::clamped};
  if (!task.byte_codes || device.shared_bytes < kTableKernelBytes) return {};
  const auto [least, most] = std::ranges::minmax(task.multiplier().model().byte_table());
  if (std::int64_t{most} - least > UINT16_MAX) return {};
  return {.kind = Shortcut::clamped_table, .least_product = least};
}

ShortcutCall for_blocks(const Task& task, const Operand& x, const Operand& w) {
  const BlockShape& block = task.steps.block;
  // A product is below 4 units, and the sum before it below 2.
  const bool fits_int32 = std::ldexp(4.0 * block.size + 2, block.align) < 0x1p31;
  const bool applies = task.is_exact() && task.accumulator().format == kFp32 && fits_int32 &&
                       block.size <= kStagedSteps &&
                       (task.steps.cuts_to_tf32 || x.bits + w.bits <= Operand(kFp32).bits);
  return {applies ? Shortcut::blocks : Shortcut::none};
}

/// Whether both bf16 and the sum's format hold each product, range apart.
bool has_short_products(const Task& task, const Operand& sum) {
  const int dropped = Operand(kFp32).bits - std::min(sum.bits, 8);
  return std::ranges::all_of(stepwise::float_table(task), [&](float product) {
    return !std::isfinite(product) ||
           (bit_cast<std::uint32_t>(product) % (1U << dropped) == 0 &&
            std::fabs(product) <= kLargestSplitProduct && std::fmod(product, sum.least) == 0);
  });
}

ShortcutCall for_nearest(const Task& task, const DeviceInfo& device, const Operand& x,
                         const Operand& w) {
  const Accumulator::Details& accumulator = task.accumulator();
  const Operand sum(accumulator.format);
  if (!accumulator.saturates && accumulator.format == kFp32 && task.is_exact()) {
    return {Shortcut::fused};
  }
  const bool has_two_terms =
      stepwise::product_kind(task) == stepwise::WordProducts::Kind::core && w.bits == 2;
  if (!accumulator.saturates && accumulator.format == kFp16 && x.fits(sum) && w.fits(sum) &&
      (task.is_exact() || has_two_terms)) {
    return {Shortcut::halves};
  }
  if (sum.bits > Operand(kFp16).bits) return {};
  const auto overflow = static_cast<float>(task.steps.sum(2 * sum.largest));
  if (stepwise::product_kind(task) == stepwise::WordProducts::Kind::table &&
      device.shared_bytes >= kTableKernelBytes && has_short_products(task, sum)) {
    return {Shortcut::split_table, accumulator.format.fraction_bits, true, overflow};
  }
  // A sum among the format's subnormals must need no rounding.
  if (!task.is_exact() || x.bits + w.bits > sum.bits || x.least * w.least < sum.least ||
      x.largest * w.largest > kLargestSplitProduct) {
    return {};
  }
  // Rounding to nearest moves a sum by at most twice the product.
  const double reach = 2 * x.largest * w.largest * static_cast<double>(task.geometry.depth());
  return {Shortcut::split, accumulator.format.fraction_bits, reach > sum.largest, overflow};
}

template <class T>
std::vector<std::byte> bytes_of(const std::vector<T>& values) {
  const std::span bytes = std::as_bytes(std::span(values));
  return {bytes.begin(), bytes.end()};
}

}  // namespace

ShortcutCall shortcut_for(const Task& task, const DeviceInfo& device) {
  const StepRule& rule = task.steps;
  if (task.epilogue.start.present || rule.watch != Watch::nothing || !has_simple_parts(task) ||
      task.geometry.depth() == 0) {
    return {};
  }
  if (task.is_integer()) return for_integers(task, device);
  const Operand x(task.datapath.x.float_element());
  const Operand w(task.datapath.w.float_element());
  if (rule.kind == StepKind::block) return for_blocks(task, x, w);
  const Accumulator::Details& accumulator = task.accumulator();
  if (accumulator.rounding != Rounding::even || accumulator.flushes || rule.rounds_products)
    return {};
  return for_nearest(task, device, x, w);
}

std::vector<std::byte> table_for(const Task& task, const ShortcutCall& shortcut) {
  const Multiplier::Model& model = task.multiplier().model();
  if (shortcut.kind == Shortcut::clamped_table) {
    std::vector<std::uint16_t> raised;
    for (const std::int32_t product : model.byte_table()) {
      raised.push_back(static_cast<std::uint16_t>(product - shortcut.least_product));
    }
    return bytes_of(raised);
  }
  if (shortcut.kind == Shortcut::split_table) {
    std::vector<std::uint16_t> halves;
    for (const float product : stepwise::float_table(task))
      halves.push_back(float_to_bf16(product));
    return bytes_of(halves);
  }
  if (shortcut.kind != Shortcut::halves || task.is_exact()) return {};
  std::vector<float> factors;
  for (int fraction = 0; fraction < 1 << kFp16.fraction_bits; ++fraction) {
    const float x = 1 + std::ldexp(static_cast<float>(fraction), -kFp16.fraction_bits);
    for (const float w : {2.0F, 3.0F}) {
      factors.push_back(float_product(model.core(), AnyCore{model.core()}, x, w));
    }
  }
  return bytes_of(factors);
}

}  // namespace anymul::gpu
