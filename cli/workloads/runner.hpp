#pragma once

#include <functional>
#include <optional>
#include <string>
#include <vector>

#include "measure/timer.hpp"
#include "solver/solver.hpp"
#include "tolerance.hpp"
#include "workloads/inputs.hpp"

namespace anymul::cli {

struct Lifting {
  DType dtype = DType::bf16;
  Precision precision = Precision::strict;
};

struct Result {
  const Workload* workload = nullptr;
  const Variant* variant = nullptr;
  std::string requested;  ///< the algorithm that was asked for, if any
  std::string skipped;    ///< why nothing ran; empty if it did

  /// Of the multiplier, or fewer on the short elements of a format. An accumulator has none.
  std::optional<int> terms;
  /// What a solver that lifts would multiply in place of a format's small floats.
  std::optional<Lifting> lifting;

  std::string algorithm;
  Config config{};
  std::string launch_settings;  ///< the same by name
  bool chosen = true;           ///< the planner would pick this one among those requested
  double estimated_seconds = 0;
  std::size_t workspace_bytes = 0;
  DType out_dtype = DType::f32;
  double products = 0;
  double bytes = 0;  ///< the least traffic: each operand read once, and the output written once

  measure::Timing timing;
  Agreement agreement;

  [[nodiscard]] std::string settings() const { return variant->settings(*workload); }
  [[nodiscard]] bool is_wrong() const { return agreement.wrong() != 0; }
};

enum class Sweep : std::uint8_t {
  choice,      ///< what the planner picks
  solvers,     ///< each solver's own best
  candidates,  ///< every launch setting of every solver
};

struct RunSettings {
  std::vector<std::string> algorithms;
  std::vector<std::string> excluded;  ///< parts of the names of solvers to leave out
  Sweep sweep = Sweep::choice;
  /// A sweep leaves out what is estimated to be this many times slower than the best.
  double slowest = 30;
  std::optional<measure::TimerOptions> timer;  ///< without one, results are only checked
  int samples = 64;
};

using ResultSink = std::function<void(const Result&)>;

/// Runs and checks `workload` in each variant, and hands each result over as soon as it is there.
void run_workload(const Workload& workload, const std::vector<Variant>& variants,
                  const RunSettings& settings, const ResultSink& sink);

}  // namespace anymul::cli
