#include "anymul/multiplier.hpp"

#include <nanobind/ndarray.h>
#include <nanobind/stl/optional.h>
#include <nanobind/stl/string.h>
#include <nanobind/stl/tuple.h>

#include <cstdint>
#include <optional>
#include <string>
#include <tuple>
#include <vector>

#include "anymul/operations.hpp"
#include "multiplier/nmed.hpp"
#include "tensors.hpp"

namespace anymul::python {
namespace {

using namespace nb::literals;
using Table = nb::ndarray<const std::int64_t, nb::c_contig, nb::device::cpu>;

void parse(Multiplier* self, const nb::bytes& source) {
  const std::string text = text_of(source);
  const nb::gil_scoped_release unlocked;
  new (self) Multiplier(text);
}

Multiplier from_table(const Table& table, int x_bits, int w_bits, OperandFormat format) {
  const nb::gil_scoped_release unlocked;
  return Multiplier::from_table({table.data(), table.size()}, x_bits, w_bits, format);
}

nb::bytearray table_bytes(const Multiplier& multiplier) {
  const std::vector<std::int64_t> table = multiplier.table();
  return nb::bytearray(table.data(), table.size() * sizeof(std::int64_t));
}

/// Every product of the column `x` with the row `w`.
void fill_products(const Multiplier& multiplier, nb::handle x, nb::handle w, nb::handle out) {
  const Borrowed column = borrow(x, "x");
  const Borrowed row = borrow(w, "w");
  const Borrowed products = borrow(out, "out");
  const nb::gil_scoped_release unlocked;
  matmul({.x = column.view, .w = row.view}, products.writable(),
         {.multiplier = multiplier, .out_dtype = products.view.spec.dtype});
}

auto metrics_of(const Multiplier& multiplier) {
  const ErrorMetrics m = multiplier.metrics();
  return std::tuple(m.mae, m.wce, m.ep, m.mre, m.mse, m.bias, nmed(multiplier, m), m.commutative,
                    m.exhaustive);
}

auto costs_of(const Multiplier& multiplier) {
  const CircuitCosts& costs = multiplier.costs();
  return std::tuple(costs.power_mw, costs.area_um2, costs.delay_ns);
}

Multiplier with_costs(const Multiplier& multiplier, std::optional<double> power_mw,
                      std::optional<double> area_um2, std::optional<double> delay_ns,
                      const nb::bytes& library) {
  return multiplier.with_costs({power_mw, area_um2, delay_ns, text_of(library)});
}

nb::list files_in(const nb::bytes& folder) {
  nb::list paths;
  for (const std::string& path : multiplier_files(text_of(folder))) paths.append(bytes_of(path));
  return paths;
}

}  // namespace

void bind_multiplier(nb::module_& module) {
  nb::enum_<OperandFormat>(module, "OperandFormat")
      .value("native", OperandFormat::native)
      .value("unsigned", OperandFormat::unsigned_int)
      .value("signed", OperandFormat::signed_int)
      .value("signmag", OperandFormat::sign_magnitude)
      .value("float", OperandFormat::floating)
      .value("float_ports", OperandFormat::float_ports);

  nb::class_<Multiplier>(module, "Multiplier")
      .def("__init__", parse)
      .def_static("from_table", from_table)
      .def_static("from_float_table",
                  [](const Table& table, std::string x, std::string w, std::string product) {
                    return Multiplier::from_float_table(
                        {table.data(), table.size()},
                        {std::move(x), std::move(w), std::move(product)});
                  })
      .def_prop_ro("ports",
                   [](const Multiplier& self) {
                     const auto ports = self.ports();
                     return ports ? std::optional(std::tuple(ports->x, ports->w, ports->product))
                                  : std::nullopt;
                   })
      .def_static("from_bytes",
                  [](const nb::bytes& saved) { return Multiplier::from_bytes(text_of(saved)); })
      .def("to_bytes", [](const Multiplier& self) { return bytes_of(self.to_bytes()); })
      .def("save", [](const Multiplier& self, const nb::bytes& path) { self.save(text_of(path)); })
      .def("with_name", [](const Multiplier& self,
                           const nb::bytes& name) { return self.with_name(text_of(name)); })
      .def("with_costs", with_costs, "power_mw"_a, "area_um2"_a, "delay_ns"_a, "library"_a)
      .def("swapped", &Multiplier::swapped)
      .def_prop_ro("name", [](const Multiplier& self) { return bytes_of(self.name()); })
      .def_prop_ro("reading", [](const Multiplier& self) { return bytes_of(self.reading()); })
      .def_prop_ro("costs", costs_of)
      .def_prop_ro("cell_library",
                   [](const Multiplier& self) { return bytes_of(self.costs().library); })
      .def_prop_ro("format", &Multiplier::format)
      .def_prop_ro("x_bits", &Multiplier::x_bits)
      .def_prop_ro("w_bits", &Multiplier::w_bits)
      .def_prop_ro("fingerprint", &Multiplier::fingerprint)
      .def("terms", &Multiplier::terms, WithoutGil())
      .def("metrics", metrics_of, WithoutGil())
      .def("fill_products", fill_products)
      .def("table", table_bytes);

  module.def("multiplier_files", files_in);
}

}  // namespace anymul::python
