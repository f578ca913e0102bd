// Adds the scaled sums of a product's groups in order, and applies the epilogue.
#pragma once

#include <cstdint>

#include "arithmetic/epilogue.hpp"
#include "core/divide.hpp"
#include "passes/pass.hpp"
#include "passes/runs.hpp"

namespace anymul {

/// A thread takes a run of filters.
struct CombinePass {
  Teams teams;
  FastDivisor filter_runs;
  FastDivisor pixels;
  std::int64_t planes = 0;  ///< each holds one part of every sum, as [group][pixel][filter]
  Geometry geometry;

  Epilogue epilogue;
  const float* parts = nullptr;

  template <class Team>
  ANYMUL_HD void operator()(const Team& /*team*/, int index) const {
    const auto [position, filter_run] = filter_runs.divide(index);
    const std::int64_t filter = std::int64_t{filter_run} * kRun;
    const std::int64_t plane_size = geometry.groups() * geometry.pixels() * geometry.filters;
    RunPlace place{position * geometry.filters + filter, 1, run_length(geometry.filters - filter)};
    float sums[kRun] = {};
    for (std::int64_t plane = 0; plane < planes; ++plane, place.first += plane_size) {
      float part[kRun];
      load_run(parts, place, part);
      for (int i = 0; i < kRun; ++i) sums[i] += part[i];
    }
    const auto [group, in_group] = pixels.divide(position);
    const Pixel pixel = pixel_at(geometry, group, in_group);
    ANYMUL_ROLLED
    for (int i = 0; i < place.count; ++i) {
      finish(epilogue, geometry, pixel, filter + i, sums[0]);
      // Indexing by `i` would move a kernel's sums out of its registers.
      for (int next = 1; next < kRun; ++next) sums[next - 1] = sums[next];
    }
  }
};

}  // namespace anymul
