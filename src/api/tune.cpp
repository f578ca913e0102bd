#include <algorithm>
#include <chrono>

#include "anymul/tuning.hpp"
#include "api/random_operands.hpp"
#include "core/fail.hpp"
#include "plan/tuned.hpp"

namespace anymul {
namespace {

/// Estimates are rough, but not by this factor.
constexpr double kHopeless = 20;
/// How many of the quickest are timed a second time, with more care.
constexpr std::size_t kFinalists = 3;
/// A smaller gain over the planner's choice is noise.
constexpr double kWorthwhile = 0.98;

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

  const RandomOperands operands(problem);
  const auto start = std::chrono::steady_clock::now();
  std::vector<Trial> trials;
  for (const Choice& choice : choices) {
    const std::chrono::duration<double> spent = std::chrono::steady_clock::now() - start;
    if (!trials.empty() && spent.count() > options.seconds) break;
    try {
      trials.push_back({&choice, operands.time(choice, {3, 1e-4, options.seconds / 20})});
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
      trial.seconds = operands.time(*trial.choice, {9, 2e-4, options.seconds / 10});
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
