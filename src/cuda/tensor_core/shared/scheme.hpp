// How a task's arithmetic becomes ordinary products on tensor cores.
#pragma once

#include <cstddef>
#include <span>
#include <string>
#include <vector>

#include "cuda/tensor_core/shared/encoder.hpp"
#include "cuda/tensor_core/shared/work.hpp"
#include "solver/task.hpp"

namespace anymul::gpu {

/// Where a multiplier's work is done. Tuning files hold these numbers.
enum class Way : std::uint8_t {
  packed = 0,     ///< as x is packed, or by masks in the main loop
  looked_up = 1,  ///< the main loop looks up the factors of x
  added_on_tensor_cores = 2,
  added = 3,
  table = 4,
  truncated = 5,
};

/// Consecutive terms that make one phase.
struct TermRange {
  int first = 0;
  int count = 1;
  int shift = 0;  ///< as in `Phase`
  bool w_is_unsigned = false;
};

/// Consecutive phases whose sum fits int32, or a single phase. Each has a launch of its own.
struct Plane {
  int first_phase = 0;
  int phases = 1;
  int shift = 0;  ///< of its sums, in the result
};

struct Scheme {
  std::string declined;  ///< why tensor cores cannot serve the task; empty if they can
  MathKind math = MathKind::f16;
  int element_bytes = 2;
  Encoder x;  ///< without the address of its factors
  Encoder w;
  std::vector<TermRange> phases{1};
  /// If there are any, all sums pass through memory, and integer ones are finished in int64.
  std::vector<Plane> planes;
  /// If not 0, a sum must be split into parts of at most this many chunks of each phase.
  int longest_split = 0;
  int w_chunks = 1;  ///< how many terms of w meet one float of x
  std::vector<std::uint32_t> masks;
  RepairCore core;  ///< without its addresses
  /// The caller's elements are already what tensor cores read.
  bool x_is_ready = false;
  bool w_is_ready = false;
  bool has_filter_constants = false;

  [[nodiscard]] bool looks_up() const { return math == MathKind::looked_up_int8; }
  [[nodiscard]] bool has_wide_sums() const { return is_integer(math) && !planes.empty(); }
};

Scheme scheme_for(const Task& task, Way way);

/// A byte table that depends on w alone has no terms. It gets one of zeros, for the main loop.
std::span<const ByteTerm> multiplied_terms(const ByteTerms& terms);

}  // namespace anymul::gpu
