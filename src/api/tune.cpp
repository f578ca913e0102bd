#include <algorithm>
#include <chrono>

#include "anymul/tuning.hpp"
#include "core/fail.hpp"
#include "core/layout.hpp"
#include "measure/random.hpp"
#include "measure/timer.hpp"
#include "plan/tuned.hpp"
#include "problem/details.hpp"

namespace anymul {
namespace {

/// Estimates are rough, but not by this factor.
constexpr double kHopeless = 20;
/// How many of the quickest are timed a second time, with more care.
constexpr std::size_t kFinalists = 3;
/// A smaller gain over the planner's choice is noise.
constexpr double kWorthwhile = 0.98;

/// Random tensors for a problem.
class Workload {
 public:
  explicit Workload(const Problem& problem) : problem_(problem) {
    const Multiplier& multiplier = problem.details().options.multiplier;
    const auto operand = [&](const TensorSpec& spec, measure::Role role) {
      return make(spec, measure::distribution_for(multiplier, spec.dtype, role));
    };
    const measure::Distribution small{0, 1, 0, 0};
    operands_ = {operand(problem.operands().x, measure::Role::x),
                 operand(problem.operands().w, measure::Role::w)};
    for_each_optional(
        [&](std::string_view /*name*/, const auto& spec, auto& view) {
          if (spec) view = make(*spec, small);
        },
        problem.operands(), operands_);
    out_ = make(problem.output(), small);
  }

  [[nodiscard]] double time(const Choice& choice, const measure::TimerOptions& options) const {
    const Plan plan = make_plan(problem_, choice);
    Operands operands = operands_;
    // Fresh ones, so that the forms of the candidates do not pile up.
    std::optional<PreparedWeights> weights;
    if (choice.task.prepared_weights) {
      plan.prepare(weights.emplace(operands_.w));
      operands.w = weights->view();
    }
    const Device device = out_.spec.device;
    const std::size_t bytes = plan.workspace_bytes();
    const Tensor workspace(
        TensorSpec::dense(DType::u8, {static_cast<std::int64_t>(bytes)}, device));
    const auto call = [&](Stream stream) {
      plan.run(operands, out_,
               {stream,
                {static_cast<std::byte*>(workspace.data), bytes},
                weights ? &*weights : nullptr});
    };
    return measure::time_call(device, call, options).median;
  }

 private:
  /// At an address with no more alignment than `spec` promises, since that changes the speed.
  TensorView make(const TensorSpec& spec, const measure::Distribution& distribution) {
    const Extent extent = extent_of(spec);
    const std::int64_t before = round_up(-extent.begin, 16) + spec.alignment % 16;
    const auto elements = (before + extent.end) / static_cast<std::int64_t>(size_of(spec.dtype));
    const Tensor& memory = tensors_.emplace_back(measure::random_tensor(
        TensorSpec::dense(spec.dtype, {std::max<std::int64_t>(elements, 1)}, spec.device),
        distribution, static_cast<std::uint32_t>(tensors_.size())));
    return {static_cast<std::byte*>(memory.data) + before, spec};
  }

  const Problem& problem_;
  std::vector<Tensor> tensors_;
  Operands operands_;
  TensorView out_;
};

struct Trial {
  const Choice* choice;
  double seconds;
};

}  // namespace

TuneResult tune(const Problem& problem, const TuneOptions& options) {
  if (!(options.seconds >= 0)) fail("tune: seconds is {}; expected 0 or more", options.seconds);
  const std::string usual(choose(problem, options.plan).solver->name);
  if (problem.products() == 0) return {usual, 0, 0, usual};
  std::vector<Choice> choices = survey(problem, options.plan).choices;
  const double hopeless = kHopeless * choices.front().candidate.seconds;
  std::erase_if(choices, [&](const Choice& choice) {
    return (choice.only_by_name && options.plan.algorithm.empty()) ||
           choice.candidate.seconds > hopeless;
  });

  const Workload workload(problem);
  const auto start = std::chrono::steady_clock::now();
  std::vector<Trial> trials;
  for (const Choice& choice : choices) {
    const std::chrono::duration<double> spent = std::chrono::steady_clock::now() - start;
    if (!trials.empty() && spent.count() > options.seconds) break;
    try {
      trials.push_back({&choice, workload.time(choice, {3, 1e-4, options.seconds / 20})});
    } catch (const OutOfMemory&) {
      if (trials.empty()) throw;
    }
  }

  const auto timed = static_cast<int>(trials.size());
  std::ranges::sort(trials.begin() + 1, trials.end(), {}, &Trial::seconds);
  trials.resize(std::min(trials.size(), 1 + kFinalists));
  std::erase_if(trials, [limit = 1.25 * trials[0].seconds](const Trial& trial) {
    return trial.seconds > limit;
  });
  if (trials.size() > 1) {
    for (Trial& trial : trials) {
      trial.seconds = workload.time(*trial.choice, {9, 2e-4, options.seconds / 10});
    }
  }
  const Trial& untuned = trials.front();
  const Trial& quickest = *std::ranges::min_element(trials, {}, &Trial::seconds);
  const Trial& best = quickest.seconds < kWorthwhile * untuned.seconds ? quickest : untuned;
  remember_tuned(problem, options.plan, *best.choice, best.seconds);
  return {std::string(best.choice->solver->name), best.seconds, untuned.seconds,
          std::string(untuned.choice->solver->name), timed};
}

}  // namespace anymul
