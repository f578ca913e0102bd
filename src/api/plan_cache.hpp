// The plans of the one-call functions, in C++ and in Python.
#pragma once

#include <cstdint>
#include <functional>
#include <optional>
#include <string>

#include "anymul/export.hpp"
#include "anymul/plan.hpp"
#include "arithmetic/datapath.hpp"

namespace anymul {

/// Everything that a plan depends on.
struct PlanKey {
  Datapath datapath;
  OperandSpecs operands;
  std::optional<TensorSpec> out;
  std::optional<Window> window;
  std::string algorithm;
  bool prepared_weights = false;
  std::optional<std::size_t> workspace_limit;
  std::uint64_t context = 0;   ///< `Backend::context`
  std::uint64_t settings = 0;  ///< `Backend::settings`
  std::uint64_t tuning = 0;    ///< `tuning_epoch`

  friend bool operator==(const PlanKey&, const PlanKey&) = default;
};

/// One of the plans that were used last, or else what `make` returns.
Plan cached_plan(const PlanKey& key, const std::function<Plan()>& make);

/// How many plans the cache has had made so far.
ANYMUL_EXPORT std::uint64_t plans_made();
ANYMUL_EXPORT void forget_plans();

}  // namespace anymul
