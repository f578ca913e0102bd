#pragma once

#include <cstddef>
#include <memory>
#include <optional>
#include <span>
#include <string>
#include <vector>

#include "anymul/export.hpp"
#include "anymul/problem.hpp"

namespace anymul {

struct PlanOptions {
  /// A name from `algorithms`. Empty lets the planner choose.
  std::string algorithm;
  std::optional<std::size_t> workspace_limit;
  /// The plan will run on `PreparedWeights`, so work on them costs no time and no workspace.
  bool prepared_weights = false;
};

/// One solver's answer to a problem.
struct Algorithm {
  std::string name;
  std::string declined;  ///< why it does not apply; empty if it does
  double estimated_seconds = 0;
  std::size_t workspace_bytes = 0;
};

/// Every solver of the problem's device: those that apply, the planner's choice first, then the
/// rest.
ANYMUL_EXPORT std::vector<Algorithm> algorithms(const Problem& problem,
                                                const PlanOptions& options = {});

/// A copy of constant weights that keeps each lifted or packed form that a plan has asked for.
/// Copies share it, and threads may too.
class PreparedWeights {
 public:
  ANYMUL_EXPORT explicit PreparedWeights(const ConstTensorView& w, Stream stream = {});
  /// Of weights that are the codes of a format.
  ANYMUL_EXPORT PreparedWeights(const ConstTensorView& codes,
                                const ScaleSet<ConstTensorView>& scales, Stream stream);

  /// The copies, to be given as `Operands::w` and `w_scales`.
  [[nodiscard]] ANYMUL_EXPORT const ConstTensorView& view() const;
  [[nodiscard]] ANYMUL_EXPORT const ScaleSet<ConstTensorView>& scales() const;

  /// The library's own view. Not part of the interface.
  class State;
  [[nodiscard]] State& state() const { return *state_; }

 private:
  std::shared_ptr<State> state_;
};

/// Where a call runs, and on what.
struct RunOptions {
  Stream stream;
  /// At least `Plan::workspace_bytes()` on the problem's device, at any address.
  std::span<std::byte> workspace;
  const PreparedWeights* weights = nullptr;
};

/// A problem bound to a solver. Immutable: threads may run one plan on their own workspaces.
class Plan {
 public:
  ANYMUL_EXPORT explicit Plan(const Problem& problem, const PlanOptions& options = {});

  [[nodiscard]] ANYMUL_EXPORT const Problem& problem() const;
  [[nodiscard]] ANYMUL_EXPORT const std::string& algorithm() const;
  [[nodiscard]] ANYMUL_EXPORT std::size_t workspace_bytes() const;

  /// Adds the form that this plan reads to `weights`, unless it is there already.
  ANYMUL_EXPORT void prepare(const PreparedWeights& weights, Stream stream = {}) const;

  /// Never allocates, tunes or synchronises.
  ANYMUL_EXPORT void run(const Operands& operands, const TensorView& out,
                         const RunOptions& options = {}) const;

  /// The library's own view. Not part of the interface.
  class State;
  explicit Plan(std::shared_ptr<const State> state);
  [[nodiscard]] const State& state() const { return *state_; }

 private:
  std::shared_ptr<const State> state_;
};

}  // namespace anymul
