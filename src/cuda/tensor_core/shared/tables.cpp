#include "cuda/tensor_core/shared/tables.hpp"

#include <algorithm>

#include <iterator>
#include <span>

#include "multiplier/model.hpp"

namespace anymul::gpu {
namespace {

/// What `factors` has for the code that `encoder` finds at `index`.
template <class T>
T entry_at(const Encoder& encoder, const std::vector<T>& factors, std::uint32_t index) {
  return factors[encoder.code_at(index) & (factors.size() - 1)];
}

template <class Side>
std::vector<std::byte> byte_factors(const Encoder& encoder, std::span<const ByteTerm> terms,
                                    Side side) {
  const std::size_t abreast = encoder.abreast;
  const std::size_t codes = encoder.codes;
  std::vector<std::byte> table(round_up(terms.size(), abreast) * codes);
  for (std::size_t term = 0; term < terms.size(); ++term) {
    std::byte* const first = &table[term / abreast * codes * abreast + term % abreast];
    for (std::uint32_t index = 0; index < codes; ++index) {
      first[index * abreast] = static_cast<std::byte>(entry_at(encoder, terms[term].*side, index));
    }
  }
  return table;
}

FactorTables byte_tables(const ByteTerms& terms, const Scheme& scheme) {
  const std::span<const ByteTerm> all = multiplied_terms(terms);
  FactorTables tables{.w = byte_factors(scheme.w, all, &ByteTerm::w)};
  if (scheme.looks_up()) {
    for (const TermRange& phase : scheme.phases) {
      std::ranges::copy(byte_factors(scheme.x, all.subspan(phase.first, phase.count), &ByteTerm::x),
                        std::back_inserter(tables.look_ups));
    }
    // Packing then only moves the codes.
    tables.x.resize(kLookUpTableBytes);
    for (std::size_t code = 0; code < kByteCodes; ++code) {
      tables.x[kTermsPerLookUp * code] = static_cast<std::byte>(code);
    }
  } else {
    tables.x = byte_factors(scheme.x, all, &ByteTerm::x);
  }
  for (int index = 0; scheme.has_filter_constants && index < scheme.w.codes; ++index) {
    tables.w_only.push_back(entry_at(scheme.w, terms.w_only, index));
  }
  return tables;
}

std::vector<std::byte> float_factors(const FloatTerms& terms, std::vector<float> FloatTerm::*side) {
  std::vector<std::byte> table;
  for (const FloatTerm& term : terms.terms) {
    const auto bytes = std::as_bytes(std::span(term.*side));
    table.insert(table.end(), bytes.begin(), bytes.end());
  }
  return table;
}

std::vector<float> significand_products(const Core& core) {
  const auto number = [](int fraction) {
    return 1 + static_cast<float>(fraction) / kTableFractions;
  };
  std::vector<float> products;
  for (int w = 0; w < kTableFractions; ++w) {
    for (int x = 0; x < kTableFractions; ++x) {
      products.push_back(float_product(core, AnyCore{core}, number(x), number(w)));
    }
  }
  return products;
}

}  // namespace

FactorTables factor_tables(const Task& task, const Scheme& scheme) {
  const Multiplier::Model& model = task.multiplier().model();
  if (scheme.w.encoding == Encoding::byte_factors) return byte_tables(*task.byte_terms(), scheme);
  if (scheme.w.encoding == Encoding::float_factors) {
    return {float_factors(*model.float_terms(), &FloatTerm::x),
            float_factors(*model.float_terms(), &FloatTerm::w)};
  }
  if (scheme.math != MathKind::table_bf16) return {};
  return {.significand_products = significand_products(model.core())};
}

}  // namespace anymul::gpu
