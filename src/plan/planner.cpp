#include "plan/planner.hpp"

#include <algorithm>
#include <limits>

#include "core/fail.hpp"
#include "lowering/chain.hpp"
#include "plan/backends.hpp"
#include "plan/tuned.hpp"
#include "problem/details.hpp"

namespace anymul {
namespace {

/// What solvers that work in pieces aim for when the caller sets no limit.
constexpr std::size_t kDefaultWorkspace = 256'000'000;
/// With formats it also holds the codes, and large weights are lifted into it at each call. With an
/// accumulator it holds the operands in the order of their steps.
constexpr std::size_t kDefaultWorkspaceWithFormats = std::size_t{1} << 30;

WorkspaceLayout lay_out(const Task& task, const Candidate& candidate) {
  const std::size_t own = block_bytes(candidate.workspace_bytes);
  const std::size_t end =
      own + (task.prepared_weights ? 0 : block_bytes(candidate.packed_weight_bytes));
  return {own, end == 0 ? 0 : end + kBlockAlignment};
}

lowering::Answer routes_of(const Solver& solver, const Task& task, const DeviceInfo& device) {
  return lowering::ask({solver, device, backend_of(device.device)}, task);
}

/// Adds the candidates of one solver that fit the limit, or else returns why there are none.
std::string ask(const Solver& solver, Task task, const DeviceInfo& device,
                std::optional<std::size_t> limit, std::vector<Choice>& choices) {
  const bool makes_copies = task.encodings || task.has(Feature::accumulator);
  const std::size_t budget =
      limit.value_or(makes_copies ? kDefaultWorkspaceWithFormats : kDefaultWorkspace);
  task.may_be_cut = limit || makes_copies;
  const std::size_t known = choices.size();
  std::size_t least = std::numeric_limits<std::size_t>::max();
  // The packed weights share the budget, but only a first offer tells their size.
  Candidate others{.workspace_bytes = kBlockAlignment};
  for (int attempt = 0; attempt < 2; ++attempt) {
    task.workspace_limit = budget - std::min(budget, lay_out(task, others).bytes);
    lowering::Answer answer = routes_of(solver, task, device);
    if (answer.routes.empty() && attempt == 0) return answer.declined;
    for (const auto& [candidate, build] : answer.routes) {
      least = std::min(least, lay_out(task, candidate).bytes);
      others.packed_weight_bytes =
          std::max(others.packed_weight_bytes, candidate.packed_weight_bytes);
    }
    // The default with formats holds too, wherever it can.
    const bool is_bound = limit || (makes_copies && least <= budget);
    for (auto& [candidate, build] : answer.routes) {
      const WorkspaceLayout workspace = lay_out(task, candidate);
      if (is_bound && workspace.bytes > budget) continue;
      choices.push_back(
          {{&solver, candidate, answer.only_by_name, task, device, std::move(build)}, workspace});
    }
    if (choices.size() > known) return {};
  }
  return fmt::format("needs {} bytes of workspace; the limit is {}", least, budget);
}

auto rank_of(const SubPlan& way) { return std::pair(way.only_by_name, way.candidate.seconds); }

void check_name(const Problem& problem, const std::string& name, std::span<const Solver> solvers) {
  if (name.empty() || std::ranges::count(solvers, name, &Solver::name) > 0) return;
  std::string names;
  for (const Solver& solver : solvers) {
    names += fmt::format("{}{}", names.empty() ? "" : ", ", solver.name);
  }
  fail("{}: unknown algorithm \"{}\" on {}; expected one of {}", problem.details().operation, name,
       to_string(problem.details().device()), names);
}

bool has_no_output(const Geometry& geometry) {
  return geometry.groups() == 0 || geometry.pixels() == 0 || geometry.filters == 0;
}

/// Puts the choice that a plan would make first.
Survey ranked_survey(const Problem& problem, const PlanOptions& options) {
  Survey found = survey(problem, options);
  prefer_tuned(problem, options, found.choices);
  return found;
}

}  // namespace

std::vector<SubPlan> sub_plans(const Task& task, const DeviceInfo& device) {
  std::vector<SubPlan> ways;
  for (const Solver& solver : backend_of(device.device).solvers()) {
    lowering::Answer answer = routes_of(solver, task, device);
    if (answer.only_by_name) continue;
    for (auto& [candidate, build] : answer.routes) {
      if (candidate.workspace_bytes > task.workspace_limit) continue;
      ways.push_back({&solver, candidate, false, task, device, std::move(build)});
    }
  }
  std::ranges::stable_sort(ways, {}, rank_of);
  return ways;
}

Survey survey(Task task, const PlanOptions& options, const DeviceInfo& device,
              std::span<const Solver> solvers) {
  task.prepared_weights = options.prepared_weights;
  const bool no_products = task.products() == 0;

  Survey result;
  for (const Solver& solver : solvers) {
    // Every algorithm agrees on a problem with no products, so one of them stands for all.
    const std::string_view wanted =
        no_products ? backend_of(device.device).solver_of_empty_sums(task) : options.algorithm;
    if (!wanted.empty() && solver.name != wanted) {
      if (no_products)
        result.declined.push_back({std::string(solver.name), "there are no products"});
    } else if (has_no_output(task.geometry)) {
      result.choices.push_back({{.solver = &solver, .task = task, .device = device}});
    } else {
      const std::size_t known = result.choices.size();
      std::string reason = ask(solver, task, device, options.workspace_limit, result.choices);
      if (result.choices.size() == known) {
        result.declined.push_back({std::string(solver.name), std::move(reason)});
      }
    }
  }
  std::ranges::stable_sort(result.choices, {}, rank_of);
  return result;
}

Survey survey(const Problem& problem, const PlanOptions& options, const DeviceInfo& device,
              std::span<const Solver> solvers) {
  check_name(problem, options.algorithm, solvers);
  return survey(problem.details().task, options, device, solvers);
}

Survey survey(const Problem& problem, const PlanOptions& options) {
  const Device device = problem.details().device();
  return survey(problem, options, describe(device), backend_of(device).solvers());
}

Choice choose(const Problem& problem, const PlanOptions& options) {
  Survey found = ranked_survey(problem, options);
  const bool named = !options.algorithm.empty();
  if (!found.choices.empty() && (named || !found.choices.front().only_by_name)) {
    return std::move(found.choices.front());
  }
  const std::string_view operation = problem.details().operation;
  if (named && found.declined.size() == 1) {
    fail("{}: algorithm \"{}\" does not apply: {}", operation, options.algorithm,
         found.declined.front().declined);
  }
  std::string reasons;
  for (const Algorithm& algorithm : found.declined) {
    reasons += fmt::format("\n  {}: {}", algorithm.name, algorithm.declined);
  }
  fail("{}: no algorithm applies to {}{}", operation, problem.to_string(), reasons);
}

std::vector<Algorithm> algorithms(const Problem& problem, const PlanOptions& options) {
  PlanOptions unnamed = options;
  unnamed.algorithm.clear();
  const Survey found = ranked_survey(problem, unnamed);
  std::vector<Algorithm> result;
  for (const Choice& choice : found.choices) {
    if (std::ranges::count(result, choice.solver->name, &Algorithm::name) > 0) continue;
    result.push_back(
        {std::string(choice.solver->name), {}, choice.candidate.seconds, choice.workspace.bytes});
  }
  std::stable_partition(result.begin(), result.end(), [&](const Algorithm& algorithm) {
    return algorithm.name == options.algorithm;
  });
  result.insert(result.end(), found.declined.begin(), found.declined.end());
  return result;
}

}  // namespace anymul
