#include "lowering/chain.hpp"

#include <algorithm>
#include <numeric>

namespace anymul::lowering {

Task leaving(Task task, std::size_t bytes) {
  // A default limit is only an aim, and one that is far missed should not starve the product too.
  const std::size_t limit = task.workspace_limit;
  task.workspace_limit = bytes < limit ? limit - bytes : limit / 2;
  return task;
}

Answer ask(const Target& target, const Task& task) {
  return task.encodings ? with_encodings(target, task) : in_pieces(target, task);
}

Answer ask_whole(const Target& target, const Task& task) {
  const Features missing = task.features() - target.solver.supports;
  // Lifting and folded scales would change an accumulator's steps.
  const bool needs_floats = missing.has(Feature::coded_floats) || missing.has(Feature::float_ports);
  if (missing.has(Feature::accumulator) || (needs_floats && task.has(Feature::accumulator))) {
    return {.declined = refusal(target.solver.supports, task.features())};
  }
  if (needs_floats) return expanded(target, task);
  if (missing.has(Feature::group_scales)) return in_slices(target, task);
  return with_zero_points(target, task);
}

Source advanced(Source source, std::int64_t elements, std::int64_t scales) {
  source.data = advanced(source.data, elements, size_of(source.type.dtype));
  source.scales.scales = advanced(source.scales.scales, scales, sizeof(float));
  source.scales.zero_points = advanced(source.scales.zero_points, scales, sizeof(std::int32_t));
  return source;
}

int alignment_after(int alignment, std::int64_t elements, const OperandType& type) {
  return static_cast<int>(
      std::gcd<std::int64_t>(alignment, elements * static_cast<std::int64_t>(size_of(type.dtype))));
}

}  // namespace anymul::lowering
