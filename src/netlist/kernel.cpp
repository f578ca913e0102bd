#include "netlist/kernel.hpp"

#include "multiplier/model.hpp"

namespace anymul::netlist {
namespace {

constexpr stepwise::PanelShape kAllAbreast{0, 0, 1};

std::size_t plane_bytes(const Sliced& side) {
  return block_bytes(side.plane_count() * sizeof(Plane));
}

}  // namespace

std::string obstacle(const Task& task) {
  constexpr std::int64_t kLongestSum = 1 << 29;
  if (!task.has(Feature::netlist)) return "it is for multipliers that are kept as netlists";
  return task.geometry.depth() > kLongestSum ? "a sum may have 2^29 products at most" : "";
}

SlicedCall call_of(const Task& task) {
  const Geometry& geometry = task.geometry;
  const Core& core = task.multiplier().model().core();
  const auto depth = static_cast<int>(geometry.depth());
  return {{geometry.groups(), geometry.pixels(), depth, core.x_bits, core.format},
          {geometry.groups(), geometry.filters, depth, core.w_bits, core.format},
          core.parameters[1],
          task.has(Feature::ordered_sums)};
}

SlicedKernel::SlicedKernel(const Task& task, const Backend& backend)
    : StepwiseKernel(task, kAllAbreast, backend), sliced_(call_of(task)) {}

Candidate SlicedKernel::candidate(const Task& task, const DeviceInfo& device,
                                  const Backend& backend) {
  const SlicedCall call = call_of(task);
  Candidate candidate = StepwiseKernel::candidate(task, kAllAbreast, device, backend);
  candidate.workspace_bytes += plane_bytes(call.x) + plane_bytes(call.w);
  return candidate;
}

void SlicedKernel::add_up(const stepwise::SumsCall& lined_up, Stream stream) const {
  SlicedCall call = sliced_;
  call.x.words = lined_up.x;
  call.w.words = lined_up.w;
  call.sums = lined_up.sums.data;
  std::byte* free = static_cast<std::byte*>(call.sums) +
                    block_bytes(call.sum_count() * size_of(lined_up.sums.dtype));
  for (Sliced* side : {&call.x, &call.w}) {
    side->planes = reinterpret_cast<Plane*>(free);
    free += plane_bytes(*side);
  }
  add_slices(call, free, stream);
}

}  // namespace anymul::netlist
