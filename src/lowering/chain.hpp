// A task that a solver cannot take as it is may reduce to ones that it can. Each lowering removes
// one obstacle, asks the rest of the chain, and wraps what comes back:
//
//     encodings    floats become codes and scales
//     pieces       filters and pixels are cut so that the workspace keeps its limit
//     expansion    the codes of a float product become floats, or lifted factors
//     slices       each group of scales becomes a product of its own
//     zero points  the codes are added up for the epilogue
//
// So a solver keeps its name and its settings, whatever the formats.
#pragma once

#include <functional>
#include <memory>
#include <string>
#include <vector>

#include "solver/backend.hpp"

namespace anymul::lowering {

struct Target {
  const Solver& solver;
  const DeviceInfo& device;
  const Backend& backend;
};

struct Route {
  Candidate candidate;  ///< with the time and memory of every step
  std::function<std::unique_ptr<Kernel>()> build;

  /// All that a call needs, with the packed weights unless they are prepared.
  [[nodiscard]] std::size_t bytes(const Task& task) const {
    return block_bytes(candidate.workspace_bytes) +
           (task.prepared_weights ? 0 : block_bytes(candidate.packed_weight_bytes));
  }
};

/// Routes, or the reason that there are none.
struct Answer {
  std::vector<Route> routes;
  std::string declined;
  bool only_by_name = false;

  /// Puts a `Step(inner kernel, inner candidate, shared...)` around each route's kernel.
  /// `add_costs` turns the inner candidate into the outer.
  template <class Step, class AddCosts, class... Shared>
  void wrap(const AddCosts& add_costs, const Shared&... shared) {
    for (Route& route : routes) {
      route.build = [inner = std::move(route.build), candidate = route.candidate, shared...] {
        return std::make_unique<Step>(inner(), candidate, shared...);
      };
      route.candidate.workspace_bytes = block_bytes(route.candidate.workspace_bytes);
      route.candidate.packed_weight_bytes = block_bytes(route.candidate.packed_weight_bytes);
      add_costs(route.candidate);
    }
  }
};

/// `task`, with `bytes` less of workspace for what follows.
Task leaving(Task task, std::size_t bytes);

/// The whole chain. Touches no device.
Answer ask(const Target& target, const Task& task);
/// The steps after the pieces.
Answer ask_whole(const Target& target, const Task& task);

Answer with_encodings(const Target& target, const Task& task);
Answer in_pieces(const Target& target, const Task& task);
Answer expanded(const Target& target, const Task& task);
Answer in_slices(const Target& target, const Task& task);
/// The only place where a solver is asked, so that none sees a feature that it does not list.
Answer with_zero_points(const Target& target, const Task& task);

/// What a solver that lifts makes of a task with coded floats.
struct Lifted {
  Task task;
  int terms = 1;  ///< products of `task` for each of the original's
};
Lifted lifted(const Task& task);

/// The address `count` elements after `data`, which may be null.
template <class T>
T* advanced(T* data, std::int64_t count, std::size_t size) {
  using Byte = std::conditional_t<std::is_const_v<T>, const std::byte, std::byte>;
  if (data == nullptr) return nullptr;
  return reinterpret_cast<T*>(reinterpret_cast<Byte*>(data) +
                              count * static_cast<std::int64_t>(size));
}

/// `source`, that many elements and scales further on.
Source advanced(Source source, std::int64_t elements, std::int64_t scales);

/// What is left of an alignment after any multiple of this many elements.
int alignment_after(int alignment, std::int64_t elements, const OperandType& type);

}  // namespace anymul::lowering
