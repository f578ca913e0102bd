#include "support/netlists.hpp"

#include "multiplier/circuits/logic.hpp"

namespace anymul::test {

Netlist or_array(int x_bits, int w_bits, int low) {
  Logic logic(x_bits, w_bits);
  std::vector<Literal> sum(x_bits + w_bits, kFalse);
  for (int j = 0; j < w_bits; ++j) {
    Literal carry = kFalse;
    for (int i = 0; i < x_bits; ++i) {
      const Literal bit = logic.both(logic.x(i), logic.w(j));
      Literal& column = sum[i + j];
      if (i + j < low) {
        column = logic.either(column, bit);
        continue;
      }
      const Literal half = logic.differ(column, bit);
      column = logic.differ(half, carry);
      carry = logic.choose(half, carry, bit);
    }
    sum[x_bits + j] = carry;
  }
  sum[0] = inverted(sum[0]);
  return logic.netlist(sum);
}

std::uint64_t or_array_product(std::uint64_t x, std::uint64_t w, int low) {
  const std::uint64_t mask = (std::uint64_t{1} << low) - 1;
  std::uint64_t added = 0;
  std::uint64_t joined = 0;
  for (int j = 0; w >> j != 0; ++j) {
    const std::uint64_t row = (w >> j & 1) * (x << j);
    added += row & ~mask;
    joined |= row & mask;
  }
  return (added | joined) ^ 1;
}

}  // namespace anymul::test
