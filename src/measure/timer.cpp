#include "measure/timer.hpp"

#include <algorithm>
#include <chrono>
#include <cmath>

#ifdef ANYMUL_CUDA
#include "measure/cuda/stopwatch.hpp"
#endif

namespace anymul::measure {
namespace {

constexpr int kMostRepeats = 64;

std::vector<double> time_on_host(Device /*device*/, const Call& call, int repeats, int trials) {
  using Clock = std::chrono::steady_clock;
  std::vector<double> seconds(trials);
  for (double& trial : seconds) {
    const auto start = Clock::now();
    for (int i = 0; i < repeats; ++i) call({});
    trial = std::chrono::duration<double>(Clock::now() - start).count();
  }
  return seconds;
}

Stopwatch stopwatch_for([[maybe_unused]] Device device) {
#ifdef ANYMUL_CUDA
  if (device.kind == Device::Kind::cuda) return gpu::time_graph_replays;
#endif
  return time_on_host;
}

int whole_count(double wanted, int most) {
  return static_cast<int>(std::clamp<double>(std::floor(wanted), 1, std::max(most, 1)));
}

}  // namespace

Timing time_call(Device device, const Call& call, const TimerOptions& options) {
  const Stopwatch stopwatch = stopwatch_for(device);
  const double warm_up = std::max(stopwatch(device, call, 1, 1).front(), 1e-9);
  const int repeats = whole_count(options.trial_seconds / warm_up + 1, kMostRepeats);
  const int trials = whole_count(options.budget_seconds / (warm_up * repeats), options.trials);

  std::vector<double> seconds = stopwatch(device, call, repeats, trials);
  std::sort(seconds.begin(), seconds.end());
  return {seconds[(seconds.size() - 1) / 2] / repeats, seconds.front() / repeats, trials};
}

}  // namespace anymul::measure
