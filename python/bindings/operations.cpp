// Convolutions, matrix products and their plans. The package allocates between the steps of a call.
#include "anymul/operations.hpp"

#include <nanobind/stl/optional.h>
#include <nanobind/stl/string.h>
#include <nanobind/stl/string_view.h>
#include <nanobind/stl/tuple.h>
#include <nanobind/stl/vector.h>

#include <algorithm>
#include <optional>
#include <string>
#include <tuple>
#include <vector>

#include "anymul/memory.hpp"
#include "api/call.hpp"
#include "api/plan_cache.hpp"
#include "holds.hpp"
#include "options.hpp"
#include "tensors.hpp"

namespace anymul::python {
namespace {

using namespace nb::literals;

/// A `Call`, with all that it refers to.
class BoundCall {
 public:
  /// `tensors` are the members of `Operands` and then the output, with None for those left out.
  BoundCall(const nb::tuple& tensors, nb::handle window, const nb::dict& options,
            std::string algorithm, std::optional<std::size_t> workspace_limit,
            std::uintptr_t stream)
      : options_(to_options(options)),
        where_{to_stream(stream), std::move(algorithm), nullptr, workspace_limit} {
    if (nb::isinstance<PreparedWeights>(tensors[1])) {
      where_.weights = &weights_.emplace(nb::cast<const PreparedWeights&>(tensors[1]));
    }
    operands_ = {.x = hold(tensors[0], "x"),
                 .w = weights_ ? weights_->view() : hold(tensors[1], "w"),
                 .bias = hold_optional(tensors[2], "bias"),
                 .scale = hold_optional(tensors[3], "scale"),
                 .residual = hold_optional(tensors[4], "residual"),
                 .w_zero_point = hold_optional(tensors[5], "w_zero_point")};
    if (!tensors[6].is_none()) out_ = borrow(tensors[6], "out");
    if (!window.is_none())
      window_ = to_window(window, operands_.x.spec.shape, operands_.w.spec.shape);
    // The pool's limit holds for a workspace from another allocator too.
    if (const auto limit = memory_statistics(operands_.x.spec.device).limit) {
      where_.workspace_limit = std::min(*limit, workspace_limit.value_or(*limit));
    }
  }
  BoundCall(const BoundCall&) = delete;
  BoundCall& operator=(const BoundCall&) = delete;

  [[nodiscard]] Call get() const {
    return {operands_, out_ ? &out_->view.spec : nullptr, window_, options_, where_};
  }

  /// `out` is used if the call has none. Without `workspace`, it comes from the memory pool.
  void run(const Plan& plan, nb::handle out, nb::handle workspace) const {
    const Borrowed output = out_ ? *out_ : borrow(out, "out");
    const Borrowed given = workspace.is_none() ? Borrowed{} : borrow(workspace, "workspace");

    const nb::gil_scoped_release unlocked;
    const std::size_t bytes = plan.workspace_bytes();
    Tensor pooled;
    if (bytes > 0 && !given.owner.is_valid()) {
      const Shape shape{static_cast<std::int64_t>(bytes)};
      pooled = pooled_tensor(TensorSpec::dense(DType::u8, shape, output.view.spec.device),
                             where_.stream);
    }
    void* address = given.owner.is_valid() ? given.writable().data : pooled.data;
    get().run(plan, output.writable(), {static_cast<std::byte*>(address), bytes});
  }

 private:
  ConstTensorView hold(nb::handle source, const char* name) {
    Borrowed borrowed = borrow(source, name);
    owners_.push_back(std::move(borrowed.owner));
    return std::move(borrowed.view);
  }

  std::optional<ConstTensorView> hold_optional(nb::handle source, const char* name) {
    return source.is_none() ? std::nullopt : std::optional(hold(source, name));
  }

  Options options_;
  CallOptions where_;
  std::optional<PreparedWeights> weights_;
  std::vector<nb::ndarray<nb::ro>> owners_;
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

void prepare_weights(PreparedWeights* self, nb::handle w, std::uintptr_t stream) {
  const Borrowed weights = borrow(w, "w");
  const nb::gil_scoped_release unlocked;
  new (self) PreparedWeights(weights.view, to_stream(stream));
}

}  // namespace

void bind_operations(nb::module_& module) {
  nb::class_<Problem>(module, "Problem").def_prop_ro("output", [](const Problem& self) {
    return self.output();
  });
  const nb::class_<PlanOptions> plan_options(module, "PlanOptions");

  nb::class_<PreparedWeights>(module, "PreparedWeights")
      .def("__init__", prepare_weights)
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
