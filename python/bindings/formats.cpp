// Formats, and quantising a tensor. The package allocates the results.
#include <nanobind/stl/optional.h>
#include <nanobind/stl/string.h>
#include <nanobind/stl/string_view.h>
#include <nanobind/stl/tuple.h>
#include <nanobind/stl/vector.h>

#include "api/quantize.hpp"
#include "arithmetic/format.hpp"
#include "calls.hpp"

namespace anymul::python {
namespace {

using namespace nb::literals;

const char* per_of(const Format& format) {
  switch (format.details().scaling.per) {
    case Per::none:
      break;
    case Per::tensor:
      return "tensor";
    case Per::row:
      return "row";
    case Per::group:
      return "group";
  }
  return "none";
}

auto specs_for(nb::handle values, const Format& format, const Axes& summed) {
  auto [codes, set] = quantized_specs(borrow(values, "the tensor").view.spec, format, summed);
  return std::tuple(codes, set.scales, set.zero_points, set.tensor_scale);
}

TensorView writable(const ConstTensorView& view) { return Borrowed{.view = view}.writable(); }

void run_quantize(nb::handle values, nb::handle given, const Format& format, const Axes& summed,
                  nb::handle codes, nb::handle scales, std::uintptr_t stream) {
  HeldTensors held;
  const ConstTensorView from = held.hold(values, "the tensor");
  const ScaleSet<ConstTensorView> calibration = held.hold_scales(given);
  const ScaleSet<ConstTensorView> set = held.hold_scales(scales);
  const auto optional = [](const auto& view) {
    return view ? std::optional(writable(*view)) : std::nullopt;
  };
  const QuantizedSet<TensorView> to{
      writable(held.hold(codes, "codes")),
      {optional(set.scales), optional(set.zero_points), optional(set.tensor_scale)}};
  const nb::gil_scoped_release unlocked;
  quantize(from, calibration, format, summed, to, to_stream(stream));
}

void run_dequantize(nb::handle codes, nb::handle scales, const Format& format, const Axes& summed,
                    nb::handle out, std::uintptr_t stream) {
  HeldTensors held;
  const QuantizedSet<ConstTensorView> from{held.hold(codes, "codes"), held.hold_scales(scales)};
  const TensorView to = writable(held.hold(out, "out"));
  const nb::gil_scoped_release unlocked;
  dequantize(from, format, summed, to, to_stream(stream));
}

}  // namespace

void bind_formats(nb::module_& module) {
  const auto element = [](const Format& self) { return self.details().element; };
  nb::class_<Format>(module, "Format")
      .def(nb::init<std::string_view>())
      .def_prop_ro("name", &Format::name)
      .def_prop_ro("element", [=](const Format& self) { return element(self).name(); })
      .def_prop_ro("is_float", [=](const Format& self) { return element(self).is_float(); })
      .def_prop_ro("is_unsigned", [=](const Format& self) { return element(self).is_unsigned(); })
      .def_prop_ro("bits", [=](const Format& self) { return int{element(self).bits}; })
      .def_prop_ro("largest", [=](const Format& self) { return element(self).largest(); })
      .def_prop_ro("code_dtype",
                   [=](const Format& self) { return to_string(element(self).code_dtype()); })
      .def_prop_ro("per", per_of)
      .def_prop_ro("group", [](const Format& self) { return self.details().scaling.group; })
      .def_prop_ro("by_powers_of_two",
                   [](const Format& self) { return self.details().scaling.by_powers_of_two(); })
      .def_prop_ro("is_static", [](const Format& self) { return self.details().is_static; });

  module.def("check_elements",
             [](const Multiplier& multiplier, std::string_view x, std::string_view w) {
               check_elements("the formats", multiplier, Format(x).details().element,
                              Format(w).details().element);
             });
  module.def("quantized_specs", specs_for);
  module.def("quantize", run_quantize, "values"_a, "given"_a.none(), "format"_a, "summed"_a,
             "codes"_a, "scales"_a.none(), "stream"_a);
  module.def("dequantize", run_dequantize, "codes"_a, "scales"_a.none(), "format"_a, "summed"_a,
             "out"_a, "stream"_a);
}

}  // namespace anymul::python
