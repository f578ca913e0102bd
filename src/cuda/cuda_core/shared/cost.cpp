#include "cuda/cuda_core/shared/cost.hpp"

#include <algorithm>

#include "multiplier/model.hpp"

namespace anymul::gpu {

double instructions_per_product(const Task& task) {
  if (task.arithmetic == Arithmetic::exact_float) return task.x.dtype == DType::f64 ? 2.5 : 1.5;
  if (task.arithmetic == Arithmetic::exact_integer) return 3;
  const Core& core = task.multiplier.model().core();
  switch (core.kind) {
    case CoreKind::table:
      // A larger table misses the caches.
      return core.x_bits + core.w_bits <= 16 ? 22 : 300;
    case CoreKind::trunc:
      return core.parameters[0] == 0 ? 12 : 40;
    case CoreKind::baugh_wooley:
      return 100;
    case CoreKind::broken_array:
    case CoreKind::mitchell:
      return 36;
    case CoreKind::terms:
      return 12 + 25.0 * core.parameters[0];
    case CoreKind::drum:
    case CoreKind::kulkarni:
    case CoreKind::lmul:
      break;
  }
  return 14;
}

double instruction_rate(const DeviceInfo& device) {
  constexpr double kLanes = 128;
  constexpr double kBusy = 0.75;
  return device.clock_hz * kLanes * kBusy;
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
  return (bytes(task.x.dtype, g.images * g.channels * g.rows.input * g.columns.input) +
          bytes(task.w.dtype, g.filters * g.depth()) +
          bytes(task.epilogue.out_dtype, g.filters * g.pixels())) /
         device.bytes_per_second;
}

}  // namespace anymul::gpu
