// How a task's arithmetic becomes ordinary products on tensor cores.
#pragma once

#include <cstddef>
#include <string>
#include <vector>

#include "cuda/tensor_core/shared/encoder.hpp"
#include "cuda/tensor_core/shared/work.hpp"
#include "solver/task.hpp"

namespace anymul::gpu {

/// Consecutive terms that make one phase.
struct TermRange {
  int first = 0;
  int count = 1;
  int shift = 0;  ///< as in `Phase`
  bool w_is_unsigned = false;
};

struct Scheme {
  std::string declined;  ///< why tensor cores cannot serve the task; empty if they can
  MathKind math = MathKind::f16;
  int element_bytes = 2;
  Encoder x;  ///< without the address of its factors
  Encoder w;
  std::vector<TermRange> phases{1};
  int w_chunks = 1;  ///< how many terms of w meet one float of x
  std::vector<std::uint32_t> masks;
  /// The caller's elements are already what tensor cores read.
  bool x_is_ready = false;
  bool w_is_ready = false;
  bool has_filter_constants = false;

  [[nodiscard]] bool looks_up() const { return math == MathKind::looked_up_int8; }
};

/// Byte terms are lifted ahead of the main loop, or with `looks_up` inside it.
Scheme scheme_for(const Task& task, bool looks_up);

/// What `Encoder::factors` must point to, `ByteTerms::w_only` by w's decoded code, and
/// `Work::look_up_tables`.
struct FactorTables {
  std::vector<std::byte> x;
  std::vector<std::byte> w;
  std::vector<std::int32_t> w_only;
  std::vector<std::byte> look_ups;
};

FactorTables factor_tables(const Task& task, const Scheme& scheme);

}  // namespace anymul::gpu
