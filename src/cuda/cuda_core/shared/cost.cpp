#include "cuda/cuda_core/shared/cost.hpp"

#include <algorithm>

#include "multiplier/model.hpp"

namespace anymul::gpu {

double instructions_per_product(const Task& task, const GpuCosts& costs) {
  if (task.has(Feature::exact_integers)) return costs.integer_product;
  if (task.is_exact()) return task.has(Feature::float64) ? costs.f64_product : costs.float_product;
  const Core& core = task.multiplier().model().core();
  switch (core.kind) {
    case CoreKind::table:
      return core.x_bits + core.w_bits <= 16 ? costs.table_product : costs.large_table_product;
    case CoreKind::trunc:
      return core.parameters[0] == 0 ? costs.whole_array_product : costs.truncated_product;
    case CoreKind::baugh_wooley:
      return costs.baugh_wooley_product;
    case CoreKind::broken_array:
    case CoreKind::mitchell:
      return costs.broken_or_mitchell_product;
    case CoreKind::terms:
      return costs.whole_array_product + costs.product_per_term * core.parameters[0];
    case CoreKind::drum:
    case CoreKind::kulkarni:
    case CoreKind::lmul:
    case CoreKind::netlist:
      break;
  }
  return costs.simple_core_product;
}

double instruction_rate(const DeviceInfo& device) {
  return device.clock_hz * costs_of(device).busy_lanes;
}

std::vector<Candidate> cheapest(std::vector<Candidate> candidates) {
  constexpr std::size_t kWorthTuning = 8;
  std::ranges::stable_sort(candidates, {}, &Candidate::seconds);
  candidates.resize(std::min(candidates.size(), kWorthTuning));
  return candidates;
}

double memory_seconds(const Task& task, const DeviceInfo& device) {
  const Geometry& g = task.geometry;
  const auto bytes = [&](DType type, std::int64_t per_group) {
    return static_cast<double>(size_of(type)) * static_cast<double>(g.groups() * per_group);
  };
  return (bytes(task.datapath.x.dtype, g.images * g.channels * g.rows.input * g.columns.input) +
          bytes(task.datapath.w.dtype, g.filters * g.depth()) +
          bytes(task.epilogue.out_dtype, g.filters * g.pixels())) /
         device.bytes_per_second;
}

}  // namespace anymul::gpu
