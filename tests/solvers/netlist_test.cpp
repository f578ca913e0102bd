#include <gtest/gtest.h>

#include "support/check.hpp"
#include "support/environment.hpp"
#include "support/kinds.hpp"
#include "support/netlists.hpp"

namespace anymul::test {
namespace {

using enum DType;
using enum OperandFormat;

Multiplier netlist(int x_bits, int w_bits, OperandFormat format) {
  return multiplier_from_netlist(or_array(x_bits, w_bits, 5), format);
}

const std::vector<Kind>& kinds() {
  static const std::vector<Kind> all{
      {netlist(16, 16, unsigned_int), u16, u16},
      {netlist(13, 7, signed_int), i16, i8},
      {netlist(9, 14, sign_magnitude), i32, i16},
      {netlist(24, 24, floating), f32, f32},
      {netlist(13, 13, floating), f32, f32, Precision::ordered},
      {netlist(13, 13, floating), f16, f16},
  };
  return all;
}

using Netlists = DeviceTest;

TEST_P(Netlists, SolverAgrees) {
  Random random(1);
  for (const Kind& kind : kinds()) {
    std::vector<Case> cases{product(kind, {1, 1}, {1, 1}), product(kind, {2, 3, 32}, {2, 32, 5}),
                            product(kind, {2, 290}, {290, 3}), product(kind, {45, 2}, {2, 3}),
                            convolution(kind, {2, 8, 4, 3}, {4, 4, 3, 3}, 1, 2)};
    cases[1].values = is_integer(kind) ? Values::extreme : Values::special;
    cases[4] = in_order(cases[4], Order::turned);
    add_quantization(cases[4], random);
    add_epilogue(cases[4], random);
    for (const Case& test : cases) {
      for_each_instruction_set(device(),
                               [&] { EXPECT_GT(Checker(test).check(device(), "netlist"), 0); });
    }
  }
}

TEST_P(Netlists, SumsGoInBatchesUnderASmallWorkspace) {
  for (const Kind& kind : {kinds()[1], kinds()[4]}) {
    Case test = product(kind, {41, 33}, {33, 29});
    test.workspace_limit = 1 << 17;
    EXPECT_GT(Checker(test).check(device(), "netlist"), 0);
  }
}

TEST_P(Netlists, NoOtherSolverMistakesOne) {
  for (const Kind& kind : kinds()) check_every_solver(product(kind, {4, 9}, {9, 3}), device());
}

ANYMUL_TEST_ON_EACH_DEVICE(Netlists);

}  // namespace
}  // namespace anymul::test
