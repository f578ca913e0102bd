// What the planner gives a solver whose problem reduces to others.
#pragma once

#include <functional>
#include <memory>
#include <vector>

#include "solver/solver.hpp"

namespace anymul {

/// One way to run a task.
struct SubPlan {
  const Solver* solver = nullptr;
  Candidate candidate;  ///< with the passes around the solver
  bool only_by_name = false;
  Task task;
  DeviceInfo device;

  /// The kernel takes out the zero points itself, so its arguments lack the sums of codes.
  std::function<std::unique_ptr<Kernel>()> build;
};

/// The ways that the device's solvers offer within `task.workspace_limit`, the cheapest first. The
/// caller finds room for the packed weights. Touches no device.
std::vector<SubPlan> sub_plans(const Task& task, const DeviceInfo& device);

}  // namespace anymul
