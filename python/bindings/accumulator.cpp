#include "anymul/accumulator.hpp"

#include <nanobind/ndarray.h>
#include <nanobind/stl/optional.h>
#include <nanobind/stl/string.h>
#include <nanobind/stl/tuple.h>

#include <cstdint>
#include <optional>
#include <string>
#include <tuple>

#include "accumulator/details.hpp"
#include "bindings.hpp"

namespace anymul::python {
namespace {

using namespace nb::literals;
using Table = nb::ndarray<const std::int64_t, nb::c_contig, nb::device::cpu>;
using Cost = std::optional<double>;

Accumulator from_table(const Table& table, int bits, const nb::bytes& name, Cost power_mw,
                       Cost area_um2, Cost delay_ns) {
  return Accumulator::from_table({table.data(), table.size()}, bits, text_of(name),
                                 {power_mw, area_um2, delay_ns});
}

}  // namespace

void bind_accumulator(nb::module_& module) {
  nb::class_<Accumulator>(module, "Accumulator")
      .def("__init__", [](Accumulator* self,
                          const nb::bytes& source) { new (self) Accumulator(text_of(source)); })
      .def_static("from_table", from_table, "table"_a, "bits"_a, "name"_a, "power_mw"_a.none(),
                  "area_um2"_a.none(), "delay_ns"_a.none())
      .def_static("from_bytes",
                  [](const nb::bytes& bytes) { return Accumulator::from_bytes(text_of(bytes)); })
      .def("to_bytes", [](const Accumulator& self) { return bytes_of(self.to_bytes()); })
      .def("save", [](const Accumulator& self, const nb::bytes& path) { self.save(text_of(path)); })
      .def("watching",
           [](const Accumulator& self, bool overflow) {
             return watching(self, overflow ? Watch::overflow : Watch::bits);
           })
      .def_prop_ro("name", [](const Accumulator& self) { return bytes_of(self.name()); })
      .def_prop_ro("fingerprint", &Accumulator::fingerprint)
      .def_prop_ro("cell_library",
                   [](const Accumulator& self) { return bytes_of(self.costs().library); })
      .def_prop_ro("costs", [](const Accumulator& self) {
        const CircuitCosts& costs = self.costs();
        return std::tuple(costs.power_mw, costs.area_um2, costs.delay_ns);
      });
}

}  // namespace anymul::python
