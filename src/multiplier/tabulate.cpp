#include "multiplier/tabulate.hpp"

#include <algorithm>
#include <cmath>

#include "core/fail.hpp"

namespace anymul {

void check_operands(std::string_view what, int x_bits, int w_bits, OperandFormat format, int most) {
  if (format == OperandFormat::native || format == OperandFormat::float_ports) {
    fail("{} cannot have the {} format", what, to_string(format));
  }
  if (std::min(x_bits, w_bits) < 1 || std::max(x_bits, w_bits) > most) {
    fail("{} takes operands of 1 to {} bits, not {} and {}", what, most, x_bits, w_bits);
  }
  if (format == OperandFormat::floating && x_bits != w_bits) {
    fail("the float format needs operands of one width, not {} and {} bits", x_bits, w_bits);
  }
}

std::vector<std::int64_t> tabulate(const Core& core) {
  std::vector<std::int64_t> table(std::size_t{1} << (core.x_bits + core.w_bits));
  const AnyCore product{core};
  for (std::uint32_t index = 0; index < table.size(); ++index) {
    table[index] =
        static_cast<std::int64_t>(product(index >> core.w_bits, index & ((1U << core.w_bits) - 1)));
  }
  return table;
}

std::vector<std::int32_t> pack_terms(std::span<const Term> terms) {
  std::vector<std::int32_t> data;
  for (const Term& term : terms) {
    data.push_back(static_cast<std::int32_t>(term.scale));
    data.push_back(static_cast<std::int32_t>(term.scale >> 32));
  }
  for (const auto factor : {&Term::x, &Term::w}) {
    for (std::size_t code = 0; code < (terms.front().*factor).size(); ++code) {
      for (const Term& term : terms) data.push_back((term.*factor)[code]);
    }
  }
  return data;
}

std::vector<Term> unpack_terms(const Core& core) {
  const TermsCore packed{core.data, core.parameters[0], core.x_bits};
  std::vector<Term> terms(packed.count);
  for (int index = 0; index < packed.count; ++index) {
    Term& term = terms[index];
    term.scale = packed.scale(index);
    for (std::uint32_t x = 0; x >> core.x_bits == 0; ++x) {
      term.x.push_back(packed.x_factors(x)[index]);
    }
    for (std::uint32_t w = 0; w >> core.w_bits == 0; ++w) {
      term.w.push_back(packed.w_factors(w)[index]);
    }
  }
  return terms;
}

long double bound_of_sum(std::span<const Term> terms) {
  const auto largest = [](const std::vector<std::int32_t>& factor) {
    const auto [least, most] = std::ranges::minmax(factor);
    return std::max<long double>(-static_cast<long double>(least), most);
  };
  long double bound = 0;
  for (const Term& term : terms) {
    bound += std::fabs(static_cast<long double>(term.scale)) * largest(term.x) * largest(term.w);
  }
  return bound;
}

}  // namespace anymul
