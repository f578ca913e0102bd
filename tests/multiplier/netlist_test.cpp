#include "multiplier/circuits/netlist.hpp"

#include <gtest/gtest.h>

#include "anymul/error.hpp"
#include "multiplier/circuits/simulator.hpp"
#include "multiplier/files/load.hpp"
#include "multiplier/limits.hpp"
#include "multiplier/model.hpp"
#include "multiplier/tabulate.hpp"
#include "support/case.hpp"
#include "support/netlists.hpp"

namespace anymul::test {
namespace {

TEST(Netlist, EveryWayToRunItGivesItsDefinition) {
  Random random(0);
  for (const auto& [x_bits, w_bits, format] : {std::tuple{16, 16, OperandFormat::unsigned_int},
                                               {9, 13, OperandFormat::signed_int},
                                               {14, 3, OperandFormat::unsigned_int},
                                               {24, 24, OperandFormat::floating}}) {
    const bool is_signed = format == OperandFormat::signed_int;
    const auto defined = [&, bits = x_bits + w_bits](std::uint32_t x, std::uint32_t w) {
      return operand_value(static_cast<std::int64_t>(or_array_product(x, w, 6)), bits, is_signed);
    };
    const Netlist netlist = or_array(x_bits, w_bits, 6);
    const Multiplier multiplier = multiplier_from_netlist(netlist, format);
    const Multiplier swapped = multiplier.swapped();
    std::vector<std::uint32_t> x(kSlotLanes);
    std::vector<std::uint32_t> w(kSlotLanes);
    for (std::uint32_t& pattern : x) pattern = random.between(0, (1 << x_bits) - 1);
    for (std::uint32_t& pattern : w) pattern = random.between(0, (1 << w_bits) - 1);
    Simulator simulator(netlist, is_signed);
    std::vector<std::int64_t> products(1 << kMaxIntegerBits);
    simulator.pairs(x.data(), w.data(), products.data());
    for (int i = 0; i < kSlotLanes; ++i) {
      ASSERT_EQ(products[i], defined(x[i], w[i]));
      ASSERT_EQ(products[i], AnyCore{multiplier.model().core()}(x[i], w[i]));
      ASSERT_EQ(products[i], AnyCore{swapped.model().core()}(w[i], x[i]));
    }
    if (w_bits > kMaxIntegerBits) continue;
    simulator.row(x[0], products.data());
    for (int i = 0; i >> w_bits == 0; ++i) ASSERT_EQ(products[i], defined(x[0], i));
  }
}

TEST(Netlist, HasTheErrorsOfItsTable) {
  const Multiplier netlist = multiplier_from_netlist(or_array(9, 9, 4), OperandFormat::signed_int);
  const ErrorMetrics own = netlist.metrics();
  const ErrorMetrics table =
      Multiplier::from_table(netlist.table(), 9, 9, OperandFormat::signed_int).metrics();
  EXPECT_EQ(std::tie(own.mae, own.wce, own.mre, own.bias, own.commutative),
            std::tie(table.mae, table.wce, table.mre, table.bias, table.commutative));
}

TEST(Netlist, IsSavedAsVersion3AndTakesOtherFormats) {
  const Netlist netlist = or_array(14, 14, 3);
  const Multiplier saved = multiplier_from_netlist(netlist, OperandFormat::unsigned_int)
                               .with_costs({.area_um2 = 2, .library = "cells"});
  const std::string bytes = saved.to_bytes();
  EXPECT_TRUE(bytes.starts_with("anymul multiplier 3\n"));
  EXPECT_EQ(Multiplier::from_bytes(bytes), saved);
  EXPECT_EQ(Multiplier::from_bytes(bytes).costs(), saved.costs());
  EXPECT_EQ(parse_multiplier_file("m.anymul", bytes, "frac=14"),
            multiplier_from_netlist(netlist, OperandFormat::floating));
}

TEST(Netlist, RefusesBadWiring) {
  const Netlist good = or_array(9, 9, 0);
  const auto is_refused = [&](const auto& damage) {
    Netlist netlist = good;
    damage(netlist);
    EXPECT_THROW(multiplier_from_netlist(netlist, OperandFormat::unsigned_int), InvalidArgument);
  };
  is_refused([](Netlist& netlist) { netlist.gates[0].a = 2 * netlist.first_gate(); });
  is_refused([](Netlist& netlist) { netlist.gates[0].b = -1; });
  is_refused([](Netlist& netlist) { netlist.gates[0].kind = GateKind{2}; });
  is_refused([](Netlist& netlist) { netlist.outputs[0] = 1 << 20; });
  is_refused([](Netlist& netlist) { netlist.outputs.clear(); });
  is_refused([](Netlist& netlist) { netlist.gates.resize(kMaxGates + 1); });
}

}  // namespace
}  // namespace anymul::test
