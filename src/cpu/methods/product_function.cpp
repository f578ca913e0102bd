#include "cpu/methods/product_function.hpp"

#include <algorithm>

#include "multiplier/model.hpp"
#include "multiplier/tabulate.hpp"

namespace anymul::cpu {
namespace {

constexpr int kSignificandBits = 24;
constexpr int kWidestTruncCode = 16;
/// Float cores up to this width are tabulated: the part with leading ones fits the second cache.
constexpr int kWidestTabulatedFrac = 9;

ProductKind kind_of(const Task& task) {
  if (task.is_exact()) return ProductKind::exact;
  if (task.has(Feature::float_ports)) return ProductKind::ports;
  const Core& core = task.multiplier().model().core();
  if (core.kind == CoreKind::trunc && (!task.is_integer() || core.x_bits <= kWidestTruncCode)) {
    return ProductKind::trunc;
  }
  if (core.kind == CoreKind::mitchell && !task.is_integer()) return ProductKind::mitchell;
  const bool small = task.is_integer() ? task.byte_codes : core.x_bits <= kWidestTabulatedFrac;
  return core.kind == CoreKind::table || small ? ProductKind::table : ProductKind::any;
}

/// The task's core, or one with the same products that suits the kernels better.
Core core_of(const Task& task, ProductKind kind) {
  if (task.is_exact()) return {};
  if (kind == ProductKind::ports) {
    return {.data = reinterpret_cast<const std::int32_t*>(
                task.multiplier().model().port_products().data())};
  }
  Core core = task.multiplier().model().core();
  if (kind == ProductKind::table && task.byte_codes) {
    return {CoreKind::table,
            OperandFormat::unsigned_int,
            8,
            8,
            {},
            task.multiplier().model().byte_table().data()};
  }
  if (!task.is_integer() && (kind == ProductKind::trunc || kind == ProductKind::mitchell) &&
      core.x_bits > kSignificandBits) {
    // The bits below an fp32 significand are zero, and so are the columns that only they feed.
    core.parameters[0] = std::max(core.parameters[0] - 2 * (core.x_bits - kSignificandBits), 0);
    core.x_bits = core.w_bits = kSignificandBits;
  }
  return core;
}

}  // namespace

ProductFunction::ProductFunction(const Task& task)
    : kind_(kind_of(task)), core_(core_of(task, kind_)) {}

void ProductFunction::prepare() {
  if (kind_ != ProductKind::table || core_.kind == CoreKind::table) return;
  const std::vector<std::int64_t> products = tabulate(core_);
  table_.assign(products.begin(), products.end());
  core_.kind = CoreKind::table;
  core_.data = table_.data();
}

}  // namespace anymul::cpu
