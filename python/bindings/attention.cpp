// Attention. The package allocates between the steps of a call.
#include <nanobind/stl/optional.h>
#include <nanobind/stl/string.h>
#include <nanobind/stl/tuple.h>

#include "attention/call.hpp"
#include "calls.hpp"
#include "options.hpp"

namespace anymul::python {
namespace {

using namespace nb::literals;

/// An `AttentionCall`, with all that it refers to.
class BoundAttention {
 public:
  /// Whether it is causal, the window, and the first position.
  using Reach = std::tuple<bool, std::optional<std::int64_t>, std::optional<std::int64_t>>;

  BoundAttention(const nb::tuple& tensors, const nb::dict& qk, const nb::dict& pv,
                 std::optional<double> scale, const Reach& reach, std::string algorithm,
                 std::optional<std::size_t> workspace_limit, std::uintptr_t stream)
      : operands_{held_.hold(tensors[0], "q"), held_.hold(tensors[1], "k"),
                  held_.hold(tensors[2], "v"), held_.hold_optional(tensors[3], "mask")},
        options_{to_options(qk),     to_options(pv),     scale,
                 std::get<0>(reach), std::get<1>(reach), std::get<2>(reach)},
        where_{to_stream(stream), std::move(algorithm), nullptr,
               within_pool_limit(workspace_limit, operands_.q.spec.device)},
        call_(planned()) {}
  BoundAttention(const BoundAttention&) = delete;
  BoundAttention& operator=(const BoundAttention&) = delete;

  [[nodiscard]] const AttentionCall& get() const { return call_; }

  void run(nb::handle out, nb::handle workspace) const {
    const Borrowed output = borrow(out, "out");
    Workspace memory(workspace);
    const nb::gil_scoped_release unlocked;
    call_.run(output.writable(),
              memory.take(call_.workspace_bytes(), operands_.q.spec.device, where_.stream));
  }

 private:
  [[nodiscard]] AttentionCall planned() const {
    const nb::gil_scoped_release unlocked;
    return {operands_, options_, where_};
  }

  HeldTensors held_;
  AttentionOperands operands_;
  AttentionOptions options_;
  CallOptions where_;
  AttentionCall call_;
};

}  // namespace

void bind_attention(nb::module_& module) {
  nb::class_<BoundAttention>(module, "Attention")
      .def(nb::init<const nb::tuple&, const nb::dict&, const nb::dict&, std::optional<double>,
                    const BoundAttention::Reach&, std::string, std::optional<std::size_t>,
                    std::uintptr_t>(),
           "tensors"_a, "qk"_a, "pv"_a, "scale"_a.none(), "reach"_a, "algorithm"_a,
           "workspace_limit"_a.none(), "stream"_a)
      .def_prop_ro("output", [](const BoundAttention& self) { return self.get().output(); })
      .def_prop_ro("workspace_bytes",
                   [](const BoundAttention& self) { return self.get().workspace_bytes(); })
      .def("run", &BoundAttention::run, "out"_a, "workspace"_a.none());
}

}  // namespace anymul::python
