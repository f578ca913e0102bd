#pragma once

#include "multiplier/core.hpp"
#include "solver/task.hpp"

namespace anymul::gpu::direct {

inline constexpr int kDotThreads = 256;
/// Channels that a thread fetches at once.
inline constexpr int kDotBatch = 8;

/// How many threads share a sum, along each of its axes. Powers of two.
struct Lanes {
  int channels = 1;
  int taps = 1;

  [[nodiscard]] ANYMUL_HD int count() const { return channels * taps; }
};

/// Each thread takes its taps in turn, and the channels of each in order. There must be at most
/// `kDotThreads` lanes, and fewer than 2^31 outputs and taps.
void run_dots(const Task& task, const Core& core, Lanes lanes, const Arguments& arguments);

}  // namespace anymul::gpu::direct
