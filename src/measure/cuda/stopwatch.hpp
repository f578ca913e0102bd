#pragma once

#include <vector>

#include "measure/timer.hpp"

namespace anymul::gpu {

/// A `measure::Stopwatch` that captures `repeats` calls in one graph, and replays it between
/// events.
std::vector<double> time_graph_replays(Device device, const measure::Call& call, int repeats,
                                       int trials);

}  // namespace anymul::gpu
