// Convolutions, matrix products and their plans. The package allocates between the steps of a call.
#include "anymul/operations.hpp"

#include <nanobind/stl/optional.h>
#include <nanobind/stl/string.h>
#include <nanobind/stl/string_view.h>
#include <nanobind/stl/tuple.h>
#include <nanobind/stl/vector.h>

#include <nanobind/stl/array.h>
#include <algorithm>
#include <optional>
#include <string>
#include <tuple>
#include <vector>

#include "anymul/memory.hpp"
#include "api/call.hpp"
#include "api/plan_cache.hpp"
#include "api/repeat.hpp"
#include "calls.hpp"
#include "holds.hpp"
#include "options.hpp"
#include "plan/plan.hpp"
#include "tensors.hpp"

namespace anymul::python {
namespace {

using namespace nb::literals;

/// A `Call`, with all that it refers to.
class BoundCall {
 public:
  /// `tensors` are the members of `Operands` and then the output, with None for those left out.
  /// Only `start` comes after the output, if at all.
  BoundCall(const nb::tuple& tensors, nb::handle window, const nb::dict& options,
            std::string algorithm, std::optional<std::size_t> workspace_limit,
            std::uintptr_t stream)
      : options_(to_options(options)),
        where_{to_stream(stream), std::move(algorithm), nullptr, workspace_limit} {
    if (nb::isinstance<PreparedWeights>(tensors[1])) {
      where_.weights = &weights_.emplace(nb::cast<const PreparedWeights&>(tensors[1]));
    }
    operands_ = {
        .x = held_.hold(tensors[0], "x"),
        .w = weights_ ? weights_->view() : held_.hold(tensors[1], "w"),
        .bias = held_.hold_optional(tensors[2], "bias"),
        .scale = held_.hold_optional(tensors[3], "scale"),
        .residual = held_.hold_optional(tensors[4], "residual"),
        .w_zero_point = held_.hold_optional(tensors[5], "w_zero_point"),
        .x_scales = held_.hold_scales(tensors[6]),
        .w_scales = weights_ ? weights_->scales() : held_.hold_scales(tensors[7]),
        .start = tensors.size() > 9 ? held_.hold_optional(tensors[9], "start") : std::nullopt};
    if (!tensors[8].is_none()) out_ = borrow(tensors[8], "out");
    if (!window.is_none())
      window_ = to_window(window, operands_.x.spec.shape, operands_.w.spec.shape);
    where_.workspace_limit = within_pool_limit(workspace_limit, operands_.x.spec.device);
  }
  BoundCall(const BoundCall&) = delete;
  BoundCall& operator=(const BoundCall&) = delete;

  [[nodiscard]] Call get() const {
    return {operands_, out_ ? &out_->view.spec : nullptr, window_, options_, where_};
  }

  /// `out` is used if the call has none. Without `workspace`, it comes from the memory pool.
  void run(const Plan& plan, nb::handle out, nb::handle workspace) const {
    const Borrowed output = out_ ? *out_ : borrow(out, "out");
    Workspace memory(workspace);
    const nb::gil_scoped_release unlocked;
    get().run(plan, output.writable(),
              memory.take(plan.workspace_bytes(), output.view.spec.device, where_.stream));
  }

 private:
  Options options_;
  CallOptions where_;
  std::optional<PreparedWeights> weights_;
  HeldTensors held_;
  Operands operands_;
  std::optional<Borrowed> out_;
  std::optional<Window> window_;
};

void run_projection(nb::handle x, nb::handle y, double a, double b, nb::handle out,
                    std::optional<std::string_view> activation, std::uintptr_t stream) {
  const Borrowed left = borrow(x, "x");
  const Borrowed right = borrow(y, "y");
  const Borrowed output = borrow(out, "out");
  const nb::gil_scoped_release unlocked;
  project(left.view, right.view, a, b, output.writable(),
          activation ? parse_activation(*activation) : Activation::none, to_stream(stream));
}

void prepare_weights(PreparedWeights* self, nb::handle w, nb::handle scales,
                     std::uintptr_t stream) {
  HeldTensors held;
  const ConstTensorView weights = held.hold(w, "w");
  const ScaleSet<ConstTensorView> set = held.hold_scales(scales);
  const nb::gil_scoped_release unlocked;
  new (self) PreparedWeights(weights, set, to_stream(stream));
}

const Candidate& candidate_of(const Repeat& repeat) {
  return repeat.plan().state().choice().candidate;
}

void bind_repeat(nb::module_& module) {
  using Addresses = std::vector<std::uintptr_t>;
  nb::class_<Repeat>(module, "Repeat")
      .def("__init__",
           [](Repeat* self, const BoundCall& call, bool keeps_packed) {
             const nb::gil_scoped_release unlocked;
             new (self) Repeat(call.get(), keeps_packed);
           })
      .def_prop_ro("output", [](const Repeat& self) { return self.plan().problem().output(); })
      .def_prop_ro("workspace_bytes",
                   [](const Repeat& self) { return self.plan().workspace_bytes(); })
      .def_prop_ro("algorithm", [](const Repeat& self) { return self.plan().algorithm(); })
      .def_prop_ro("config", [](const Repeat& self) { return candidate_of(self).config; })
      .def_prop_ro("estimated_seconds",
                   [](const Repeat& self) { return candidate_of(self).seconds; })
      .def_prop_ro("products", [](const Repeat& self) { return self.plan().problem().products(); })
      .def_prop_ro("packed_bytes", &Repeat::packed_bytes)
      .def_prop_ro("is_stale", &Repeat::is_stale)
      .def(
          "pack",
          [](const Repeat& self, const Addresses& operands, std::uintptr_t packed,
             std::uintptr_t stream) { self.pack(operands, packed, to_stream(stream)); },
          WithoutGil())
      .def(
          "run",
          [](const Repeat& self, const Addresses& operands, std::uintptr_t out,
             std::uintptr_t workspace, std::uintptr_t packed, std::uintptr_t stream) {
            self.run(operands, out, workspace, packed, to_stream(stream));
          },
          WithoutGil());
}

}  // namespace

std::optional<std::size_t> within_pool_limit(std::optional<std::size_t> limit, Device device) {
  const auto of_pool = memory_statistics(device).limit;
  return of_pool ? std::min(*of_pool, limit.value_or(*of_pool)) : limit;
}

void bind_operations(nb::module_& module) {
  nb::class_<Problem>(module, "Problem").def_prop_ro("output", [](const Problem& self) {
    return self.output();
  });
  const nb::class_<PlanOptions> plan_options(module, "PlanOptions");

  nb::class_<PreparedWeights>(module, "PreparedWeights")
      .def("__init__", prepare_weights, "w"_a, "scales"_a.none(), "stream"_a)
      .def_prop_ro("spec", [](const PreparedWeights& self) { return self.view().spec; });

  nb::class_<Plan>(module, "Plan")
      .def_prop_ro("workspace_bytes", &Plan::workspace_bytes)
      .def_prop_ro("output", [](const Plan& self) { return self.problem().output(); });

  nb::class_<BoundCall>(module, "Call")
      .def(nb::init<const nb::tuple&, nb::handle, const nb::dict&, std::string,
                    std::optional<std::size_t>, std::uintptr_t>(),
           "tensors"_a, "window"_a.none(), "options"_a, "algorithm"_a, "workspace_limit"_a.none(),
           "stream"_a)
      .def(
          "describe",
          [](const BoundCall& self) {
            return std::tuple(self.get().problem(), self.get().plan_options());
          },
          WithoutGil())
      .def(
          "plan", [](const BoundCall& self) { return self.get().plan(); }, WithoutGil())
      .def("run", &BoundCall::run, "plan"_a, "out"_a.none(), "workspace"_a.none());

  bind_repeat(module);
  module.attr("option_kinds") = option_kinds();
  module.def("plans_made", plans_made);
  module.def("forget_plans", forget_plans, WithoutGil());
  module.def(
      "algorithms",
      [](const Problem& problem, const PlanOptions& options) {
        std::vector<std::tuple<std::string, std::string, double, std::size_t>> rows;
        for (const Algorithm& one : algorithms(problem, options)) {
          rows.emplace_back(one.name, one.declined, one.estimated_seconds, one.workspace_bytes);
        }
        return rows;
      },
      WithoutGil());
  module.def("project", run_projection, "x"_a, "y"_a, "a"_a, "b"_a, "out"_a, "activation"_a,
             "stream"_a);
}

}  // namespace anymul::python
