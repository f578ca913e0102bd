#include "cuda/tensor_core/shared/scheme.hpp"

#include <fmt/format.h>

#include <algorithm>
#include <cmath>
#include <span>
#include <utility>

#include "cuda/cuda_core/shared/truncation.hpp"
#include "multiplier/model.hpp"

namespace anymul::gpu {
namespace {

/// A split of this many chunks fits int32 whatever the factors are.
constexpr int kChunksInInt32 = 512;
/// Two loops have no registers for a second set of sums, which would keep a long sum
/// accurate. So their sums are split after this many products.
constexpr int kLongestFloatSum = 2048;
/// The share of shared memory that any kernel may have.
constexpr int kMostTableBytes = 48 << 10;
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

/// Sizes the table of an operand whose factors have `entries` values each.
void lay_out_table(Encoder& encoder, int terms, std::size_t entries) {
  const OperandType& type = encoder.type;
  encoder.terms = terms;
  if (encoder.needs_decoding()) encoder.codes = static_cast<int>(entries);
  if (round_up(terms, Encoder::kAbreastInShared) * encoder.codes > kMostTableBytes ||
      encoder.codes > 2 * kByteCodes) {
    encoder.abreast = Encoder::kAbreastInGlobal;
  }
  if (!encoder.needs_decoding() || type.format == OperandFormat::native) {
    encoder.has_negative_codes = type.is_signed() || type.dtype == DType::i16;
  } else {
    encoder.has_negative_codes = type.format != OperandFormat::unsigned_int;
  }
}

template <class Factors>
bool is_identity(const Encoder& encoder, const Factors& factors) {
  if (encoder.terms != 1 || encoder.needs_decoding()) return false;
  for (int index = 0; index < kByteCodes; ++index) {
    const auto factor = factors[encoder.code_at(index) & (factors.size() - 1)];
    if (static_cast<std::uint8_t>(factor) != index) return false;
  }
  return true;
}

std::vector<TermRange> phases_of(std::span<const ByteTerm> terms, int longest) {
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

/// Joins phases, from the lowest up, for as long as their sums fit int32.
void add_planes(Scheme& scheme, std::span<const ByteTerm> terms, std::int64_t depth) {
  double largest_sum = 0;
  for (auto index = static_cast<int>(scheme.phases.size()) - 1; index >= 0; --index) {
    const TermRange& phase = scheme.phases[index];
    const int shift = terms[phase.first].shift;
    double own = 0;
    for (const ByteTerm& term : std::span(terms).subspan(phase.first, phase.count)) {
      own += static_cast<double>(depth) * term.largest_product;
    }
    if (own >= 0x1p31) scheme.longest_split = kChunksInInt32;
    if (!scheme.planes.empty()) {
      Plane& plane = scheme.planes.back();
      largest_sum += std::ldexp(own, shift - plane.shift);
      if (largest_sum < 0x1p31) {
        plane = {index, plane.phases + 1, plane.shift};
        continue;
      }
    }
    scheme.planes.push_back({index, 1, shift});
    largest_sum = own;
  }
}

Scheme integer_scheme(const Task& task, bool looks_up) {
  if (task.has(Feature::float64)) {
    return declined("operands are quantised from float64");
  }
  if (looks_up && !task.byte_codes) return declined("only bytes are looked up");
  const ByteTerms* terms = task.byte_terms();
  if (terms == nullptr) return declined("the table does not separate");
  const std::span<const ByteTerm> multiplied = multiplied_terms(*terms);
  if (multiplied.empty()) return declined("the products do not depend on x");
  const auto count = static_cast<int>(multiplied.size());
  Scheme scheme =
      start(task, looks_up ? MathKind::looked_up_int8 : MathKind::int8, Encoding::byte_factors);
  scheme.phases = phases_of(multiplied, looks_up ? kTermsPerLookUp : count);
  if (count > kMostByteTerms || std::ssize(scheme.phases) > kMostPhases) {
    return declined(fmt::format("{} terms at {} scales are too many", count, scheme.phases.size()));
  }
  const Geometry& geometry = task.geometry;
  if (task.has(Feature::wide_sums) ||
      (task.epilogue.out_dtype == DType::i64 && !task.epilogue.is_plain())) {
    if (looks_up) return declined("only sums in int32 are looked up");
    add_planes(scheme, multiplied, geometry.depth());
  }
  lay_out_table(scheme.x, looks_up ? 1 : count, multiplied[0].x.size());
  lay_out_table(scheme.w, count, multiplied[0].w.size());
  scheme.x.padding = task.datapath.x.padding & (scheme.x.codes - 1);
  if (!scheme.x.needs_decoding() && scheme.x.code_at(scheme.x.padding) != task.datapath.x.padding) {
    return declined("x's type does not hold the padding");
  }
  const bool padded = geometry.rows.reads_padding() || geometry.columns.reads_padding();
  scheme.x_is_ready =
      (looks_up ? !scheme.x.needs_decoding() : is_identity(scheme.x, multiplied[0].x)) &&
      (!padded || scheme.x.padding == 0) && scheme.planes.empty();
  scheme.w_is_ready = !looks_up && is_identity(scheme.w, multiplied[0].w);
  scheme.has_filter_constants =
      std::ranges::any_of(terms->w_only, [](std::int64_t value) { return value != 0; });
  return scheme;
}

void limit_sums(Scheme& scheme) {
  scheme.longest_split = kLongestFloatSum * scheme.element_bytes / kChunkBytes;
}

void boost(Scheme& scheme, int x_exponent, int w_exponent) {
  scheme.x.screen = scheme.x.screen.boosted(x_exponent);
  scheme.w.screen = scheme.w.screen.boosted(w_exponent);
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
  boost(scheme, kXBoost, kWBoost);
  scheme.w.terms = count;
  scheme.core = {RepairCore::Form::terms, task.datapath.x.bits, task.datapath.w.bits, count};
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

Scheme added_scheme(const Task& task, bool on_tensor_cores) {
  const Core& core = task.multiplier().model().core();
  const auto logarithms = Logarithms::of(core);
  if (!logarithms) return declined("the multiplier does not add logarithms");
  const int bits =
      std::min(core.x_bits, ElementFormat::of(task.datapath.x.dtype).fraction_bits + 1);
  if (on_tensor_cores && bits > kTf32Bits) return declined("the operands do not fit TF32");
  const MathKind narrowest = bits <= kBf16Bits ? MathKind::added_bf16 : MathKind::added_tf32;
  Scheme scheme =
      start(task, on_tensor_cores ? narrowest : MathKind::added_f32, Encoding::screened);
  scheme.x.screen = logarithms->x;
  scheme.w.screen = logarithms->w;
  // A wider significand has only zeros below fp32's bits.
  const int width = std::min(core.x_bits, FLT_MANT_DIG);
  scheme.core = {RepairCore::Form::added, width, width, 0, logarithms->w.addend};
  // Tensor cores meet x's pattern with w's fraction. Ordinary cores do the opposite.
  boost(scheme, on_tensor_cores ? kPatternBoost : 0, on_tensor_cores ? 0 : kPatternBoost);
  return scheme;
}

Scheme truncated_scheme(const Task& task) {
  const auto shape = ShortCut::of(task.multiplier().model().core());
  if (!shape || shape->cut >= shape->frac) {
    return declined(
        fmt::format("it takes trunc with a cut below frac, of up to {}", kDroppedColumns));
  }
  Scheme scheme = start(task, MathKind::truncated_f32, Encoding::screened);
  scheme.x.screen = scheme.w.screen = {.kept = ~0U << (FLT_MANT_DIG - shape->frac)};
  boost(scheme, kPatternBoost, 0);
  limit_sums(scheme);
  scheme.core = {RepairCore::Form::truncated, shape->frac, shape->frac, 0, 0, shape->cut};
  return scheme;
}

Scheme table_scheme(const Task& task) {
  const Core& core = task.multiplier().model().core();
  if (std::max(core.x_bits, core.w_bits) > kBf16Bits) {
    return declined(fmt::format("its table has significands of up to {} bits", kBf16Bits));
  }
  Scheme scheme = start(task, MathKind::table_bf16, Encoding::screened);
  boost(scheme, kXBoost, kWBoost);
  scheme.core = {RepairCore::Form::table, core.x_bits, core.w_bits};
  scheme.planes = {Plane{}};
  limit_sums(scheme);
  return scheme;
}

}  // namespace

std::span<const ByteTerm> multiplied_terms(const ByteTerms& terms) {
  static const ByteTerm zero{.x = std::vector<std::int8_t>(kByteCodes),
                             .w = std::vector<std::uint8_t>(kByteCodes),
                             .largest_product = 1};
  if (terms.terms.empty() && terms.w_only.size() == kByteCodes) return {&zero, 1};
  return terms.terms;
}

Scheme scheme_for(const Task& task, Way way) {
  if (way == Way::table) return table_scheme(task);
  if (way == Way::truncated) return truncated_scheme(task);
  if (way == Way::added || way == Way::added_on_tensor_cores) {
    return added_scheme(task, way == Way::added_on_tensor_cores);
  }
  if (task.is_integer()) return integer_scheme(task, way == Way::looked_up);
  if (way == Way::looked_up) return declined("only codes are looked up");
  return task.is_exact() ? exact_float_scheme(task) : lifted_float_scheme(task);
}

}  // namespace anymul::gpu
