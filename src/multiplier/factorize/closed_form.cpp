#include "multiplier/factorize/closed_form.hpp"

#include <map>
#include <utility>

#include "multiplier/tabulate.hpp"

namespace anymul {
namespace {

using Terms = std::vector<ClosedFormTerm>;

Factor masking(std::uint32_t mask, int bits, bool is_signed) {
  return [=](std::uint32_t pattern) { return operand_value(pattern & mask, bits, is_signed); };
}

Factor constant(std::int64_t value) {
  return [value](std::uint32_t /*pattern*/) { return value; };
}

/// Bits of one operand that meet the same bits of the other share a term. In the float format those
/// are bits of w, so that every mask of x keeps the leading one, and lifting x is a single AND.
Terms array_terms(const Core& core, std::uint32_t x_kept, std::uint32_t w_kept) {
  const int bits = core.x_bits;
  const int cut = core.parameters[0];
  const bool is_signed = core.kind == CoreKind::baugh_wooley;
  const bool splits_w = core.format == OperandFormat::floating;
  const auto [split_kept, other_kept] =
      splits_w ? std::pair(w_kept, x_kept) : std::pair(x_kept, w_kept);
  std::map<std::uint32_t, std::uint32_t> bits_that_meet;
  for (int i = 0; i < bits; ++i) {
    std::uint32_t met = 0;
    for (int j = 0; j < bits; ++j) met |= i + j >= cut ? other_kept & (1U << j) : 0;
    if (met != 0 && (split_kept >> i & 1) != 0) bits_that_meet[met] |= 1U << i;
  }
  Terms terms;
  for (const auto& [met, split] : bits_that_meet) {
    const auto [x_mask, w_mask] = splits_w ? std::pair(met, split) : std::pair(split, met);
    terms.push_back({masking(x_mask, bits, is_signed), masking(w_mask, bits, is_signed),
                     is_signed ? 0 : x_mask});
  }
  // A cut through a Baugh-Wooley array's inverted bits leaves a constant.
  if (const auto at_zero = static_cast<std::int64_t>(AnyCore{core}(0, 0)); at_zero != 0) {
    terms.push_back({constant(1), constant(at_zero)});
  }
  return terms;
}

Terms drum_terms(const Core& core) {
  const Factor shortened = [drum = DrumCore{core.parameters[0]}](std::uint32_t pattern) {
    return drum.shortened(pattern);
  };
  return {{shortened, shortened}};
}

/// A digit 3 of x is 2 + 1. The 2 meets w as it is, and the 1 sees each 3 of w as a 1.
Terms kulkarni_terms() {
  return {{KulkarniCore::threes, [](std::uint32_t w) { return w - 2 * KulkarniCore::threes(w); }},
          {[](std::uint32_t x) { return x - KulkarniCore::threes(x); },
           [](std::uint32_t w) { return w; }}};
}

/// (1 + a) * 1 + 1 * (b + offset).
Terms lmul_terms(const Core& core) {
  const std::uint32_t one = 1U << (core.x_bits - 1);
  const std::uint32_t all = 2 * one - 1;
  const auto offset = static_cast<std::uint32_t>(core.parameters[1]);
  return {{constant(one), [=](std::uint32_t w) { return (w & (one - 1)) + offset; }, one},
          {masking(all, core.x_bits, false), constant(one), all}};
}

Terms user_terms(const Core& core) {
  const TermsCore packed{core.data, core.parameters[0], core.x_bits};
  Terms terms;
  for (int term = 0; term < packed.count; ++term) {
    terms.push_back(
        {[=](std::uint32_t x) { return packed.x_factors(x)[term]; },
         [=](std::uint32_t w) { return packed.scale(term) * packed.w_factors(w)[term]; }});
  }
  return terms;
}

}  // namespace

std::optional<std::vector<ClosedFormTerm>> closed_form_terms(const Core& core) {
  switch (core.kind) {
    case CoreKind::trunc:
    case CoreKind::baugh_wooley:
      return array_terms(core, ~0U, ~0U);
    case CoreKind::broken_array:
      return array_terms(core, core.parameters[1], core.parameters[2]);
    case CoreKind::drum:
      return drum_terms(core);
    case CoreKind::kulkarni:
      return kulkarni_terms();
    case CoreKind::lmul:
      if (core.parameters[0] == 0) return lmul_terms(core);
      break;
    case CoreKind::terms:
      return user_terms(core);
    case CoreKind::table:
    case CoreKind::netlist:
    case CoreKind::mitchell:
      break;
  }
  return std::nullopt;
}

}  // namespace anymul
