#include "cuda/tensor_core/shared/scheme.hpp"

#include <fmt/format.h>

#include <algorithm>
#include <iterator>
#include <span>
#include <utility>

#include "multiplier/model.hpp"

namespace anymul::gpu {
namespace {

/// Far above this a look-up is always faster, and the factors outgrow shared memory.
constexpr int kMaxByteTerms = 128;
/// Splitting costs each product up to 8 roundoffs, which the bound of a shorter sum cannot absorb.
constexpr int kLeastSplitDepth = 16;
constexpr std::uint32_t kLeadingOne = 1U << 23;
constexpr int kBf16Bits = 8;
constexpr int kTf32Bits = 11;

Scheme declined(std::string reason) { return {.declined = std::move(reason)}; }

Scheme start(const Task& task, MathKind math, Encoding encoding) {
  return {.math = math,
          .element_bytes = element_bytes(math),
          .x = {encoding, task.datapath.x},
          .w = {encoding, task.datapath.w}};
}

/// The index into `ByteTerms` of what `Encoder` looks up at `index`.
std::size_t term_index(const Encoder& encoder, int index) {
  if (encoder.needs_decoding()) return index;
  const int code = encoder.type.dtype == DType::i8 ? static_cast<std::int8_t>(index) : index;
  return static_cast<std::uint8_t>(encoder.type.masked(code));
}

template <class Factors>
bool is_identity(const Encoder& encoder, const Factors& factors) {
  if (encoder.terms != 1 || encoder.needs_decoding()) return false;
  for (int index = 0; index < kByteCodes; ++index) {
    if (static_cast<std::uint8_t>(factors[term_index(encoder, index)]) != index) return false;
  }
  return true;
}

std::vector<TermRange> phases_of(const std::vector<ByteTerm>& terms, int longest) {
  std::vector<TermRange> phases;
  for (int index = 0; index < std::ssize(terms); ++index) {
    const ByteTerm& term = terms[index];
    if (index > 0 && term.shift == phases.back().shift &&
        term.w_is_signed != phases.back().w_is_unsigned && phases.back().count < longest) {
      ++phases.back().count;
      continue;
    }
    if (index > 0) phases.back().shift -= term.shift;
    phases.push_back({index, 1, term.shift, !term.w_is_signed});
  }
  return phases;
}

Scheme integer_scheme(const Task& task, bool looks_up) {
  if (task.epilogue.out_dtype == DType::i64 && !task.epilogue.is_plain()) {
    return declined("an epilogue on int64 sums");
  }
  if (task.has(Feature::float64)) {
    return declined("operands are quantised from float64");
  }
  const ByteTerms* terms = task.byte_terms();
  if (terms == nullptr || terms->terms.empty()) return declined("the table does not separate");
  const auto count = static_cast<int>(terms->terms.size());
  Scheme scheme =
      start(task, looks_up ? MathKind::looked_up_int8 : MathKind::int8, Encoding::byte_factors);
  scheme.phases = phases_of(terms->terms, looks_up ? kTermsPerLookUp : count);
  if (count > kMaxByteTerms || std::ssize(scheme.phases) > kMaxPhases) {
    return declined(fmt::format("{} terms at {} scales are too many", count, scheme.phases.size()));
  }
  scheme.x.terms = looks_up ? 1 : count;
  scheme.w.terms = count;
  scheme.x.padding = static_cast<std::uint8_t>(task.datapath.x.padding);
  const Geometry& geometry = task.geometry;
  const bool padded = geometry.rows.reads_padding() || geometry.columns.reads_padding();
  scheme.x_is_ready =
      (looks_up ? !scheme.x.needs_decoding() : is_identity(scheme.x, terms->terms[0].x)) &&
      (!padded || scheme.x.padding == 0);
  scheme.w_is_ready = !looks_up && is_identity(scheme.w, terms->terms[0].w);
  scheme.has_filter_constants =
      std::ranges::any_of(terms->w_only, [](std::int64_t value) { return value != 0; });
  return scheme;
}

/// For a whole register of x.
std::uint32_t term_mask(std::uint32_t significand_bits, bool in_bf16) {
  const std::uint32_t mask = 0xff800000 | significand_bits;
  return in_bf16 ? (mask >> 16) * 0x10001 : mask;
}

Scheme lifted_float_scheme(const Task& task) {
  const FloatTerms* lifted = task.multiplier().model().float_terms();
  if (lifted == nullptr) return declined("the multiplier does not separate");
  if (lifted->significant_bits > kTf32Bits) {
    return declined(fmt::format("factors of {} bits do not fit TF32", lifted->significant_bits));
  }
  const std::vector<FloatTerm>& terms = lifted->terms;
  const auto count = static_cast<int>(terms.size());
  const bool masked = count <= kMaxMasks && std::ranges::all_of(terms, [](const auto& term) {
                        return term.x_mask >= kLeadingOne;
                      });
  const bool in_bf16 = lifted->significant_bits <= kBf16Bits &&
                       !(masked && std::ranges::any_of(terms, [](const auto& term) {
                           return term.x_mask % 0x10000;
                         }));

  Scheme scheme =
      start(task, in_bf16 ? MathKind::masked_bf16 : MathKind::masked_tf32, Encoding::float_factors);
  scheme.w.terms = count;
  if (masked) {
    scheme.x.encoding = Encoding::screened;
    scheme.w_chunks = count;
    for (const FloatTerm& term : terms) scheme.masks.push_back(term_mask(term.x_mask, in_bf16));
  } else {
    scheme.x.terms = scheme.phases[0].count = count;
    scheme.masks = {~0U};
  }
  return scheme;
}

Scheme exact_float_scheme(const Task& task) {
  const DType dtype = task.datapath.x.dtype;
  const MathKind math = dtype == DType::f16                     ? MathKind::f16
                        : dtype == DType::bf16                  ? MathKind::bf16
                        : dtype == DType::f64                   ? MathKind::f64
                        : task.precision() == Precision::strict ? MathKind::split_tf32
                                                                : MathKind::tf32;
  Scheme scheme = start(task, math, Encoding::verbatim);
  scheme.x_is_ready = true;
  scheme.w_is_ready = math != MathKind::split_tf32;
  if (math == MathKind::split_tf32) {
    if (task.geometry.depth() < kLeastSplitDepth) {
      return declined(fmt::format("split precision needs sums of {} products", kLeastSplitDepth));
    }
    scheme.w.encoding = Encoding::split;
    scheme.w.terms = scheme.w_chunks = 2;
  }
  return scheme;
}

template <class Side>
std::vector<std::byte> byte_factors(const Encoder& encoder, std::span<const ByteTerm> terms,
                                    Side side) {
  std::vector<std::byte> table(round_up(terms.size(), 4) * kByteCodes);
  for (std::size_t term = 0; term < terms.size(); ++term) {
    for (int index = 0; index < kByteCodes; ++index) {
      table[(term / 4 * kByteCodes + index) * 4 + term % 4] =
          static_cast<std::byte>((terms[term].*side)[term_index(encoder, index)]);
    }
  }
  return table;
}

std::vector<std::byte> float_factors(const FloatTerms& terms, std::vector<float> FloatTerm::*side) {
  std::vector<std::byte> table;
  for (const FloatTerm& term : terms.terms) {
    const auto bytes = std::as_bytes(std::span(term.*side));
    table.insert(table.end(), bytes.begin(), bytes.end());
  }
  return table;
}

}  // namespace

Scheme scheme_for(const Task& task, bool looks_up) {
  if (task.is_integer()) return integer_scheme(task, looks_up);
  if (looks_up) return declined("only codes are looked up");
  return task.is_exact() ? exact_float_scheme(task) : lifted_float_scheme(task);
}

FactorTables factor_tables(const Task& task, const Scheme& scheme) {
  FactorTables tables;
  if (scheme.w.encoding == Encoding::float_factors) {
    const FloatTerms& terms = *task.multiplier().model().float_terms();
    tables.w = float_factors(terms, &FloatTerm::w);
    if (scheme.x.encoding == Encoding::float_factors)
      tables.x = float_factors(terms, &FloatTerm::x);
  } else if (scheme.w.encoding == Encoding::byte_factors) {
    const ByteTerms& terms = *task.byte_terms();
    const std::span<const ByteTerm> all = terms.terms;
    tables.w = byte_factors(scheme.w, all, &ByteTerm::w);
    if (scheme.looks_up()) {
      for (const TermRange& phase : scheme.phases) {
        std::ranges::copy(
            byte_factors(scheme.x, all.subspan(phase.first, phase.count), &ByteTerm::x),
            std::back_inserter(tables.look_ups));
      }
      // Packing then only moves the codes.
      tables.x.resize(kLookUpTableBytes);
      for (std::size_t code = 0; code < kByteCodes; ++code)
        tables.x[4 * code] = static_cast<std::byte>(code);
    } else {
      tables.x = byte_factors(scheme.x, all, &ByteTerm::x);
    }
    for (int index = 0; scheme.has_filter_constants && index < kByteCodes; ++index) {
      tables.w_only.push_back(static_cast<std::int32_t>(terms.w_only[term_index(scheme.w, index)]));
    }
  }
  return tables;
}

}  // namespace anymul::gpu
