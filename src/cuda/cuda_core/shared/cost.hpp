// What the cost estimates of the solvers without tensor cores share.
#pragma once

#include <vector>

#include "cuda/costs.hpp"
#include "solver/solver.hpp"

namespace anymul::gpu {

/// About how many instructions the task's arithmetic spends on a product of decoded operands.
double instructions_per_product(const Task& task, const GpuCosts& costs);

/// How many instructions a multiprocessor runs in a second, over all its lanes, in practice.
double instruction_rate(const DeviceInfo& device);

/// The few that are worth a tuner's time, the cheapest first.
std::vector<Candidate> cheapest(std::vector<Candidate> candidates);

/// Moving x, w and the output once.
double memory_seconds(const Task& task, const DeviceInfo& device);

}  // namespace anymul::gpu
