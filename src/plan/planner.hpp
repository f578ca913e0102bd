// Asks each solver for its candidates and ranks them. Touches no device.
#pragma once

#include <cstddef>
#include <span>
#include <string>
#include <vector>

#include "anymul/plan.hpp"
#include "solver/backend.hpp"
#include "solver/sub_plan.hpp"

namespace anymul {

/// Where the parts of a workspace begin, from its first aligned address. The kernel's own is at 0.
struct WorkspaceLayout {
  std::size_t packed_weights = 0;
  std::size_t bytes = 0;  ///< with room to align any address
};

/// One way to run a problem.
struct Choice : SubPlan {
  WorkspaceLayout workspace;
};

struct Survey {
  /// The cheapest first, and those that must be named after all the others.
  std::vector<Choice> choices;
  std::vector<Algorithm> declined;
};

/// Every candidate of `solvers`, or of the one that `options` names, within the workspace limit.
Survey survey(Task task, const PlanOptions& options, const DeviceInfo& device,
              std::span<const Solver> solvers);
/// The same for a problem. Throws if `options` names none of the solvers.
Survey survey(const Problem& problem, const PlanOptions& options, const DeviceInfo& device,
              std::span<const Solver> solvers);
/// The same for the problem's own device.
Survey survey(const Problem& problem, const PlanOptions& options = {});

/// The saved choice if there is a valid one, or else the cheapest. Throws if there is none.
Choice choose(const Problem& problem, const PlanOptions& options);

/// The plan of one particular choice from `survey`.
Plan make_plan(const Problem& problem, Choice choice);

}  // namespace anymul
