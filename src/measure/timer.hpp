// The one timer behind the tuner and the benchmarks.
#pragma once

#include <functional>
#include <vector>

#include "anymul/device.hpp"

namespace anymul::measure {

struct TimerOptions {
  int trials = 7;
  /// A trial repeats a short call until it lasts this long, to hide the cost of timing it.
  double trial_seconds = 2e-4;
  /// A slow call gets as many trials as fit in this time, and at least one.
  double budget_seconds = 1;
};

struct Timing {
  double median = 0;  ///< seconds per call
  double best = 0;
  int trials = 0;
};

using Call = std::function<void(Stream)>;

/// Times `call` after a warm-up, and returns with the device idle. On a GPU, `call` is captured
/// from a stream of its own, and events time the replays of that graph.
Timing time_call(Device device, const Call& call, const TimerOptions& options = {});

/// Returns, for each of `trials` trials, the seconds that `repeats` calls took.
using Stopwatch = std::vector<double> (*)(Device device, const Call& call, int repeats, int trials);

}  // namespace anymul::measure
