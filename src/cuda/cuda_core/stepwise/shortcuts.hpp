// Which shortcut gives a task's bits, and the tables that it needs.
#pragma once

#include <cstddef>
#include <vector>

#include "cuda/cuda_core/stepwise/kernels.hpp"
#include "solver/solver.hpp"

namespace anymul::gpu {

/// Without its table.
ShortcutCall shortcut_for(const Task& task, const DeviceInfo& device);
std::vector<std::byte> table_for(const Task& task, const ShortcutCall& shortcut);

}  // namespace anymul::gpu
