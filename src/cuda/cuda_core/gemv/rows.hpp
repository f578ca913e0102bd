#pragma once

#include <cstddef>
#include <cstdint>

#include "multiplier/terms.hpp"
#include "solver/task.hpp"

namespace anymul::gpu::gemv {

inline constexpr int kThreads = 512;
/// A team multiplies one row by this many filters, which share the work on x's codes.
inline constexpr int kFilters = 4;
/// A lane loads this many codes at once.
inline constexpr int kCodes = 16;
inline constexpr std::size_t kTableBytes = sizeof(std::uint16_t) * kByteCodes * kByteCodes;

/// T(x, w) = lowest + entries[x * 256 + w], by the operands' bytes.
struct Table {
  const std::uint16_t* entries = nullptr;
  std::int32_t lowest = 0;
  std::int32_t of_zeros = 0;  ///< entries[0]
};

struct Settings {
  int lanes = 32;  ///< that share a sum
  bool stages_table = true;
};

/// How many teams the task needs.
inline std::int64_t team_count(const Geometry& geometry) {
  return geometry.groups() * geometry.pixels() * ceil_div<std::int64_t>(geometry.filters, kFilters);
}

void run_rows(const Task& task, const Table& table, const Settings& settings, int blocks,
              const Arguments& arguments);

}  // namespace anymul::gpu::gemv
