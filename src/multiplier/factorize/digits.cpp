#include "multiplier/factorize/digits.hpp"

#include <algorithm>
#include <array>
#include <bit>
#include <cstdlib>
#include <functional>

#include <mutex>
#include <numeric>
#include <set>
#include <utility>
#include <vector>

#include "multiplier/factorize/closed_form.hpp"
#include "multiplier/factorize/phases.hpp"
#include "multiplier/factorize/search.hpp"
#include "multiplier/limits.hpp"
#include "multiplier/tabulate.hpp"

namespace anymul {
namespace {

using factorize::kByteSpan;
using factorize::Placement;
using factorize::Range;
using factorize::TermShape;

/// In bits. It leaves int64 room to move a digit within its byte.
constexpr int kWidestTerm = 54;

/// A factor's value for each code, without the power of two that all of them share.
struct WideFactor {
  std::vector<std::int64_t> values;
  int shift = 0;
  Range range;

  explicit WideFactor(std::vector<std::int64_t> given) : values(std::move(given)) {
    const std::int64_t any_bits =
        std::reduce(values.begin(), values.end(), std::int64_t{0}, std::bit_or());
    if (any_bits != 0) shift = std::countr_zero(static_cast<std::uint64_t>(any_bits));
    for (std::int64_t& value : values) value >>= shift;
    const auto [least, most] = std::ranges::minmax(values);
    range = {least, most};
  }
  [[nodiscard]] int bits() const { return shift + bit_width(range.magnitude()); }
};

struct WideTerm {
  WideFactor x;
  WideFactor w;
};

/// Some bits of a factor. The highest digit has all that are left, and the sign.
struct Digit {
  const WideFactor* factor;
  int first_bit;
  std::int64_t mask;

  [[nodiscard]] int shift() const { return factor->shift + first_bit; }
  [[nodiscard]] std::vector<std::int32_t> values() const {
    std::vector<std::int32_t> digits(factor->values.size());
    std::ranges::transform(factor->values, digits.begin(), [&](std::int64_t value) {
      return static_cast<std::int32_t>(value >> first_bit & mask);
    });
    return digits;
  }
  [[nodiscard]] Range range() const {
    if (mask >= 0) return {0, mask};
    return {factor->range.least >> first_bit, factor->range.most >> first_bit};
  }
};

using Span = std::int64_t (Range::*)() const;

/// The first digit leaves `spare` bits of its byte free, so that it can move to a lower phase.
std::vector<Digit> digits_of(const WideFactor& factor, Span span, int spare) {
  std::vector<Digit> digits{{&factor, 0, -1}};
  for (; (digits.back().range().times(1 << spare).*span)() > kByteSpan; spare = 0) {
    digits.back().mask = kByteSpan >> spare;
    digits.push_back({&factor, digits.back().first_bit + kByteBits - spare, -1});
  }
  return digits;
}

/// With as many spare bits as cost no further digit.
std::vector<Digit> loosest_digits_of(const WideFactor& factor, Span span) {
  std::vector<Digit> digits = digits_of(factor, span, 0);
  for (int spare = 1; spare < kByteBits; ++spare) {
    std::vector<Digit> looser = digits_of(factor, span, spare);
    if (looser.size() > digits.size()) break;
    digits = std::move(looser);
  }
  return digits;
}

/// One way to split all the terms.
struct Split {
  std::vector<std::pair<Digit, Digit>> pairs;
  std::vector<TermShape> shapes;
  std::vector<Placement> placements;
  std::size_t phases = 0;

  /// Every pair can move to a multiple of `grid` bits. A coarser grid has fewer phases, but more
  /// pairs. With a grid of 0, the spare bits lie where they happen to fit.
  Split(const std::vector<WideTerm>& terms, int grid) {
    for (const WideTerm& term : terms) {
      const auto& x = term.x;
      const auto& w = term.w;
      if (grid == 0) {
        add(loosest_digits_of(x, &Range::x_span), loosest_digits_of(w, &Range::w_span));
        continue;
      }
      const int spare = (x.shift + w.shift) % grid;
      const auto digits = [&](int x_spare) {
        return std::pair(digits_of(x, &Range::x_span, x_spare),
                         digits_of(w, &Range::w_span, spare - x_spare));
      };
      auto best = digits(0);
      for (int x_spare = 1; x_spare <= spare; ++x_spare) {
        best = std::ranges::min(best, digits(x_spare), {}, [](const auto& both) {
          return both.first.size() * both.second.size();
        });
      }
      add(best.first, best.second);
    }
    placements = factorize::place_in_phases(shapes);
    std::set<std::pair<int, bool>> distinct;
    for (const Placement& one : placements) distinct.emplace(one.shift, one.w_is_signed);
    phases = distinct.size();
  }

  /// A phase costs about half as much as a product.
  [[nodiscard]] std::pair<bool, std::size_t> cost() const {
    return {phases > kMostPhases, 2 * pairs.size() + phases};
  }

 private:
  void add(const std::vector<Digit>& x_digits, const std::vector<Digit>& w_digits) {
    for (const Digit& x : x_digits) {
      for (const Digit& w : w_digits) {
        pairs.emplace_back(x, w);
        shapes.push_back({std::int64_t{1} << (x.shift() + w.shift()), x.range(), w.range()});
      }
    }
  }
};

std::optional<ByteTerms> split_into_digits(std::vector<WideTerm> terms, std::size_t w_codes) {
  ByteTerms result{.w_only = std::vector<std::int64_t>(w_codes)};
  std::erase_if(terms, [&](const WideTerm& term) {
    if (term.x.range.x_span() != 0) return term.w.range.magnitude() == 0;
    for (std::size_t code = 0; code < w_codes; ++code) {
      result.w_only[code] += term.x.range.least * term.w.values[code]
                             << (term.x.shift + term.w.shift);
    }
    return true;
  });

  Split best(terms, 0);
  for (const int grid : {1, 2, 4, 8}) {
    if (Split other(terms, grid); other.cost() < best.cost()) best = std::move(other);
  }
  if (best.pairs.size() > kMostByteTerms) return std::nullopt;
  for (const Placement& placement : best.placements) {
    const auto& [x, w] = best.pairs[placement.term];
    factorize::append(best.shapes[placement.term], placement, x.values(), w.values(), result);
  }
  return result;
}

/// The terms of an unsigned table of up to 8 bits.
std::optional<std::vector<ClosedFormTerm>> searched_terms(const Core& core) {
  if (core.x_bits > kByteBits || core.w_bits > kByteBits) return std::nullopt;
  const std::vector<std::int64_t> table = tabulate(core);
  std::vector<factorize::Vector> rest(kByteCodes);
  for (std::size_t at = 0; at < table.size(); ++at) {
    const std::size_t w = at % (std::size_t{1} << core.w_bits);
    if (std::abs(table[at] - table[w]) >= factorize::kValueLimit) return std::nullopt;
    rest[at >> core.w_bits][w] = static_cast<std::int32_t>(table[at] - table[w]);
  }
  const auto found = factorize::find_terms(rest);
  if (!found) return std::nullopt;
  std::vector<ClosedFormTerm> terms{{[](std::uint32_t /*x*/) { return 1; },
                                     [function = AnyCore{core}](std::uint32_t w) {
                                       return static_cast<std::int64_t>(function(0, w));
                                     }}};
  for (const factorize::RankOne& term : *found) {
    const std::int64_t x_scale =
        factorize::Spans(term).x_takes_odd_part ? factorize::odd_part(term.scale) : 1;
    terms.push_back({[=](std::uint32_t x) { return x_scale * term.x[x]; },
                     [=](std::uint32_t w) { return term.scale / x_scale * term.w[w]; }});
  }
  return terms;
}

/// How many bits tell the masked codes of a port apart.
int index_bits(OperandFormat format, int bits) {
  return std::max(bits + (format == OperandFormat::sign_magnitude ? 1 : 0), kByteBits);
}

WideFactor sampled(const Factor& factor, OperandFormat format, int bits) {
  const int width = index_bits(format, bits);
  std::vector<std::int64_t> values(std::size_t{1} << width);
  for (std::int64_t index = 0; index < std::ssize(values); ++index) {
    const std::int64_t code = operand_value(index, width, format == OperandFormat::sign_magnitude);
    const std::int64_t value = factor(std::abs(code) & ((1 << bits) - 1));
    values[index] = code < 0 ? -value : value;
  }
  return WideFactor(std::move(values));
}

struct CodeType {
  int bits;
  bool is_signed;

  [[nodiscard]] bool holds(CodeRange range) const {
    const std::int32_t least = is_signed ? -(1 << (bits - 1)) : 0;
    return range.least >= least && range.most < least + (1 << bits);
  }
  [[nodiscard]] WideFactor identity() const {
    std::vector<std::int64_t> codes(std::size_t{1} << bits);
    for (std::int64_t index = 0; index < std::ssize(codes); ++index) {
      codes[index] = operand_value(index, bits, is_signed);
    }
    return WideFactor(std::move(codes));
  }
};

constexpr std::array<CodeType, 5> kCodeTypes{
    {{8, true}, {8, false}, {16, true}, {16, false}, {17, true}}};

std::size_t narrowest_type(CodeRange range) {
  return std::find_if(kCodeTypes.begin(), kCodeTypes.end() - 1,
                      [&](const CodeType& type) { return type.holds(range); }) -
         kCodeTypes.begin();
}

}  // namespace

std::optional<ByteTerms> find_digit_terms(const Core& core) {
  auto forms = closed_form_terms(core);
  if (!forms) forms = searched_terms(core);
  if (!forms || forms->size() > kMostByteTerms) return std::nullopt;
  std::vector<WideTerm> terms;
  for (const ClosedFormTerm& form : *forms) {
    terms.push_back(
        {sampled(form.x, core.format, core.x_bits), sampled(form.w, core.format, core.w_bits)});
    if (terms.back().x.bits() + terms.back().w.bits() > kWidestTerm) return std::nullopt;
  }
  return split_into_digits(std::move(terms),
                           std::size_t{1} << index_bits(core.format, core.w_bits));
}

const ByteTerms& exact_byte_terms(CodeRange x, CodeRange w) {
  struct Entry {
    std::once_flag once;
    ByteTerms terms;
  };
  static std::array<std::array<Entry, kCodeTypes.size()>, kCodeTypes.size()> entries;
  const std::size_t x_type = narrowest_type(x);
  const std::size_t w_type = narrowest_type(w);
  Entry& entry = entries[x_type][w_type];
  std::call_once(entry.once, [&] {
    const WideTerm term{kCodeTypes[x_type].identity(), kCodeTypes[w_type].identity()};
    entry.terms = split_into_digits({term}, term.w.values.size()).value();
  });
  return entry.terms;
}

}  // namespace anymul
