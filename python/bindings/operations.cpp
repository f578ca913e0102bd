// Problems, plans and their execution. The package caches plans and allocates the output.
#include "anymul/operations.hpp"

#include <nanobind/stl/array.h>
#include <nanobind/stl/optional.h>
#include <nanobind/stl/string.h>
#include <nanobind/stl/string_view.h>
#include <nanobind/stl/tuple.h>
#include <nanobind/stl/vector.h>

#include <array>
#include <optional>
#include <string>
#include <tuple>
#include <vector>

#include "holds.hpp"
#include "tensors.hpp"

namespace anymul::python {
namespace {

using namespace nb::literals;

/// The tensors of one call.
class Inputs {
 public:
  Inputs(nb::handle x, nb::handle w, nb::handle bias, nb::handle scale, nb::handle residual,
         nb::handle w_zero_point, nb::handle out_tensor) {
    nb::try_cast(w, weights);
    operands = {.x = hold(x, "x"),
                .w = weights != nullptr ? weights->view() : hold(w, "w"),
                .bias = hold_optional(bias, "bias"),
                .scale = hold_optional(scale, "scale"),
                .residual = hold_optional(residual, "residual"),
                .w_zero_point = hold_optional(w_zero_point, "w_zero_point")};
    if (!out_tensor.is_none()) out = borrow(out_tensor, "out");
  }

  Operands operands;
  const PreparedWeights* weights = nullptr;
  std::optional<Borrowed> out;

 private:
  ConstTensorView hold(nb::handle source, const char* name) {
    Borrowed borrowed = borrow(source, name);
    owners_.push_back(std::move(borrowed.owner));
    return std::move(borrowed.view);
  }

  std::optional<ConstTensorView> hold_optional(nb::handle source, const char* name) {
    return source.is_none() ? std::nullopt : std::optional(hold(source, name));
  }

  std::vector<nb::ndarray<nb::ro>> owners_;
};

/// All that a plan depends on in a call's tensors: the key of the plan cache.
struct Signature {
  OperandSpecs operands;
  std::optional<TensorSpec> out;
  bool prepared = false;

  [[nodiscard]] auto tie() const {
    return std::tie(operands.x, operands.w, operands.bias, operands.scale, operands.residual,
                    operands.w_zero_point, out, prepared);
  }

  [[nodiscard]] std::size_t hash() const {
    constexpr std::size_t prime = 1'000'003;
    std::size_t value = 0;
    for (const Shape* sizes : {&operands.x.shape, &operands.x.strides, &operands.w.shape}) {
      for (const std::int64_t size : *sizes) value = value * prime + static_cast<std::size_t>(size);
    }
    return value;
  }
};

Signature signature_of(const Inputs& inputs) {
  return {.operands = specs_of(inputs.operands),
          .out = inputs.out ? std::optional(inputs.out->view.spec) : std::nullopt,
          .prepared = inputs.weights != nullptr};
}

using QuantizationTuple = std::optional<std::tuple<float, int, int, int>>;

std::optional<Quantization> to_quantization(const QuantizationTuple& values) {
  if (!values) return std::nullopt;
  const auto [scale, zero_point, min, max] = *values;
  return Quantization{.scale = scale, .zero_point = zero_point, .min = min, .max = max};
}

Activation to_activation(std::optional<std::string_view> name) {
  return name ? parse_activation(*name) : Activation::none;
}

void make_options(Options* self, const Multiplier& multiplier, std::string_view precision,
                  std::optional<std::string_view> activation, double alpha, double beta,
                  std::optional<std::string_view> out_dtype, const QuantizationTuple& quantize_x,
                  const QuantizationTuple& quantize_w, const QuantizationTuple& quantize_out) {
  new (self) Options{.multiplier = multiplier,
                     .precision = parse_precision(precision),
                     .activation = to_activation(activation),
                     .alpha = alpha,
                     .beta = beta,
                     .out_dtype = out_dtype ? std::optional(parse_dtype(*out_dtype)) : std::nullopt,
                     .quantize_x = to_quantization(quantize_x),
                     .quantize_w = to_quantization(quantize_w),
                     .quantize_out = to_quantization(quantize_out)};
}

using Pair = std::array<std::int64_t, 2>;

void make_window(Window* self, Pair stride, Pair dilation, std::array<Pair, 2> padding,
                 std::int64_t groups, std::int32_t pad_value, bool flip) {
  new (self) Window{.stride = stride,
                    .dilation = dilation,
                    .padding = {padding[0][0], padding[0][1], padding[1][0], padding[1][1]},
                    .groups = groups,
                    .pad_value = pad_value,
                    .flip = flip};
}

void make_problem(Problem* self, const Signature& tensors, const Options& options,
                  const Window* window) {
  new (self)
      Problem(window != nullptr ? Problem::conv2d(tensors.operands, *window, options, tensors.out)
                                : Problem::matmul(tensors.operands, options, tensors.out));
}

/// `out` is used if the inputs have none. Without `workspace`, it comes from the memory pool.
void run(const Plan& plan, const Inputs& inputs, nb::handle out, nb::handle workspace,
         std::uintptr_t stream) {
  const Borrowed output = inputs.out ? *inputs.out : borrow(out, "out");
  const Borrowed given = workspace.is_none() ? Borrowed{} : borrow(workspace, "workspace");
  RunOptions options{.stream = to_stream(stream), .weights = inputs.weights};

  const nb::gil_scoped_release unlocked;
  Tensor pooled;
  if (const std::size_t bytes = plan.workspace_bytes(); bytes > 0) {
    if (!given.owner.is_valid()) {
      const Shape shape{static_cast<std::int64_t>(bytes)};
      pooled = pooled_tensor(TensorSpec::dense(DType::u8, shape, output.view.spec.device),
                             options.stream);
    }
    void* address = given.owner.is_valid() ? given.writable().data : pooled.data;
    options.workspace = {static_cast<std::byte*>(address), bytes};
  }
  if (inputs.weights != nullptr) plan.prepare(*inputs.weights, options.stream);
  plan.run(inputs.operands, output.writable(), options);
}

void run_projection(nb::handle x, nb::handle y, double a, double b, nb::handle out,
                    std::optional<std::string_view> activation, std::uintptr_t stream) {
  const Borrowed left = borrow(x, "x");
  const Borrowed right = borrow(y, "y");
  const Borrowed output = borrow(out, "out");
  const nb::gil_scoped_release unlocked;
  project(left.view, right.view, a, b, output.writable(), to_activation(activation),
          to_stream(stream));
}

void prepare_weights(PreparedWeights* self, nb::handle w, std::uintptr_t stream) {
  const Borrowed weights = borrow(w, "w");
  const nb::gil_scoped_release unlocked;
  new (self) PreparedWeights(weights.view, to_stream(stream));
}

void bind_descriptions(nb::module_& module) {
  nb::class_<Signature>(module, "Signature")
      .def_prop_ro("x", [](const Signature& self) { return self.operands.x; })
      .def_prop_ro("w", [](const Signature& self) { return self.operands.w; })
      .def_ro("prepared", &Signature::prepared)
      .def("__hash__", &Signature::hash)
      .def(
          "__eq__", [](const Signature& a, const Signature& b) { return a.tie() == b.tie(); },
          nb::is_operator());

  nb::class_<Options>(module, "Options")
      .def("__init__", make_options, "multiplier"_a, "precision"_a, "activation"_a, "alpha"_a,
           "beta"_a, "out_dtype"_a, "quantize_x"_a, "quantize_w"_a, "quantize_out"_a);
  nb::class_<Window>(module, "Window")
      .def("__init__", make_window, "stride"_a, "dilation"_a, "padding"_a, "groups"_a,
           "pad_value"_a, "flip"_a);
  nb::class_<Problem>(module, "Problem")
      .def("__init__", make_problem, "tensors"_a, "options"_a, "window"_a.none(), WithoutGil())
      .def_prop_ro("output", [](const Problem& self) { return self.output(); });
  nb::class_<PlanOptions>(module, "PlanOptions")
      .def(nb::init<std::string, std::optional<std::size_t>, bool>(), "algorithm"_a,
           "workspace_limit"_a, "prepared_weights"_a);
}

}  // namespace

void bind_operations(nb::module_& module) {
  bind_descriptions(module);

  nb::class_<PreparedWeights>(module, "PreparedWeights")
      .def("__init__", prepare_weights)
      .def_prop_ro("spec", [](const PreparedWeights& self) { return self.view().spec; });

  using nb::handle;
  nb::class_<Inputs>(module, "Inputs")
      .def(nb::init<handle, handle, handle, handle, handle, handle, handle>(), "x"_a.none(),
           "w"_a.none(), "bias"_a.none(), "scale"_a.none(), "residual"_a.none(),
           "w_zero_point"_a.none(), "out"_a.none(), nb::keep_alive<1, 3>())
      .def("signature", signature_of);

  nb::class_<Plan>(module, "Plan")
      .def(nb::init<const Problem&, const PlanOptions&>(), WithoutGil())
      .def_prop_ro("workspace_bytes", &Plan::workspace_bytes)
      .def("run", run, "inputs"_a, "out"_a.none(), "workspace"_a.none(), "stream"_a);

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
