#include "attention/sides.hpp"

#include <algorithm>

#include "accumulator/details.hpp"
#include "arithmetic/datapath.hpp"
#include "core/fail.hpp"
#include "core/layout.hpp"
#include "multiplier/model.hpp"

namespace anymul::attending {
namespace {

using lowering::Recipe;

void check_mask(const TensorSpec& mask, const Shape& scores) {
  check_spec(mask, kOperation, "mask");
  if (mask.dtype != DType::u8 && !is_float(mask.dtype)) {
    fail<InvalidType>("attention: the mask is {}; expected booleans or floats",
                      to_string(mask.dtype));
  }
  if (mask.shape.size() > scores.size() ||
      !std::equal(mask.shape.rbegin(), mask.shape.rend(), scores.rbegin(),
                  [](auto size, auto whole) { return size == 1 || size == whole; })) {
    fail("attention: the mask has shape {}; expected it to broadcast to {}", to_string(mask.shape),
         to_string(scores));
  }
}

void check_options(std::string_view name, const Options& options) {
  static_cast<void>(Scalars::of(kOperation, options));
  if (options != Options{.multiplier = options.multiplier,
                         .precision = options.precision,
                         .quantize_x = options.quantize_x,
                         .quantize_w = options.quantize_w,
                         .x_format = options.x_format,
                         .w_format = options.w_format,
                         .accumulator = options.accumulator}) {
    fail(
        "attention: {} takes only a multiplier, an accumulator, a precision, formats, quantize_x "
        "and "
        "quantize_w",
        name);
  }
}

Side fixed_side(std::string_view name, const Quantization& to) {
  constexpr int kMostBits = 16;
  const bool is_signed = to.min < 0;
  const auto magnitude = static_cast<std::uint64_t>(std::max({to.max, -1 - to.min, 1}));
  const int bits = std::max(bit_width(magnitude) + (is_signed ? 1 : 0), 2);
  if (to.zero_point < to.min || to.zero_point > to.max || bits > kMostBits ||
      (is_signed && to.zero_point != 0)) {
    fail(
        "attention: {} would have codes {} to {} and zero point {}; expected 16 bits at most, and "
        "a zero point among the codes that is 0 if those are signed",
        name, to.min, to.max, to.zero_point);
  }
  const auto element = ElementFormat::integers(bits, is_signed);
  return {{element, {Per::row, 0, ScaleRule::fixed_unless_nan}, to},
          element.name(),
          element.code_dtype()};
}

Side side_of(std::string_view name, const std::optional<Format>& format,
             const std::optional<Quantization>& fixed, DType dtype) {
  if (format && (fixed || format->details().is_static)) {
    fail(
        "attention: {} is in {}; expected a format that is not static, or else only quantize_x or "
        "quantize_w",
        name, format->name());
  }
  if (fixed) return fixed_side(name, *fixed);
  if (format) return {Recipe::for_product(*format), format, format->details().element.code_dtype()};
  return {{ElementFormat::of(dtype), {.rule = ScaleRule::fixed}}, {}, dtype};
}

bool is_fixed(const Scaling& scaling) {
  return scaling.rule == ScaleRule::fixed || scaling.rule == ScaleRule::fixed_unless_nan;
}

/// For a product that gets the codes without their scales.
void leave_unscaled(Side& side) {
  side.format = side.recipe.element.name() + ":per=none";
  side.dtype = side.recipe.element.code_dtype();
}

}  // namespace

Sizes::Sizes(const AttentionOperands& operands) {
  const TensorSpec& q = operands.q.spec;
  const TensorSpec& k = operands.k.spec;
  const TensorSpec& v = operands.v.spec;
  for (const auto& [name, spec] : {std::pair{"q", &q}, {"k", &k}, {"v", &v}}) {
    check_spec(*spec, kOperation, name);
    if (spec->shape.size() != 4) {
      fail("attention: {} has shape {}; expected 4 axes: batch, heads, tokens, channels", name,
           to_string(spec->shape));
    }
  }
  if (!is_float(q.dtype) || q.dtype == DType::f64 || k.dtype != q.dtype || v.dtype != q.dtype) {
    fail<InvalidType>(
        "attention: q, k and v are {}, {} and {}; expected one of float32, float16 or bfloat16",
        to_string(q.dtype), to_string(k.dtype), to_string(v.dtype));
  }
  if (k.device != q.device || v.device != q.device ||
      (operands.mask && operands.mask->spec.device != q.device)) {
    fail("attention: q is on {}; expected all tensors on that device", to_string(q.device));
  }
  const auto expect = [&](bool holds, std::string_view what) {
    if (holds) return;
    fail("attention: q, k and v have shapes {}, {} and {}; expected {}", to_string(q.shape),
         to_string(k.shape), to_string(v.shape), what);
  };
  expect(k.shape[0] == q.shape[0], "one batch size");
  expect(std::equal(k.shape.begin(), k.shape.end() - 1, v.shape.begin()),
         "k and v to differ only in their channels");
  expect(k.shape[3] == q.shape[3] && q.shape[3] > 0,
         "q and k to have the same channels, at least one");
  expect(k.shape[1] > 0 && q.shape[1] % k.shape[1] == 0, "k's heads to divide q's");
  expect(k.shape[2] <= 1 << 24, "2^24 keys at most");
  batch = q.shape[0];
  heads = k.shape[1];
  sharing = q.shape[1] / heads;
  queries = q.shape[2];
  keys = k.shape[2];
  channels = q.shape[3];
  v_channels = v.shape[3];
  if (operands.mask) check_mask(operands.mask->spec, {batch, q.shape[1], queries, keys});
}

Sides::Sides(const AttentionOptions& options, DType dtype, const Sizes& sizes) {
  check_options("qk", options.qk);
  check_options("pv", options.pv);
  q = side_of("q", options.qk.x_format, options.qk.quantize_x, dtype);
  k = side_of("k", options.qk.w_format, options.qk.quantize_w, dtype);
  p = side_of("the probabilities", options.pv.x_format, options.pv.quantize_x, dtype);
  v = side_of("v", options.pv.w_format, options.pv.quantize_w, dtype);
  check_elements(kOperation, options.qk.multiplier, q.recipe.element, k.recipe.element, "q", "k");
  check_elements(kOperation, options.pv.multiplier, p.recipe.element, v.recipe.element,
                 "each probability", "v");

  skips_masked_keys = !options.pv.accumulator.details().is_exact();
  pv_multiplier = options.pv.multiplier;
  if (pv_multiplier.format() == OperandFormat::float_ports) {
    pv_multiplier = {pv_multiplier.model().with_absent_code(), pv_multiplier.label()};
    masked_code = 1 << (pv_multiplier.x_bits() - 1);
  }

  Scaling& of_p = p.recipe.scaling;
  Scaling& of_v = v.recipe.scaling;
  folds_v_scales = !is_fixed(of_v) && of_v.per != Per::tensor;
  mixes_integers = !p.recipe.element.is_float() && !v.recipe.element.is_float();
  centres_v = !mixes_integers && v.recipe.element.is_unsigned();
  if (p.recipe.fixed && (folds_v_scales || p.recipe.fixed->zero_point != 0)) {
    fail(
        "attention: a fixed scale for the probabilities needs a zero point of 0, and one scale for "
        "all of v; otherwise give the probabilities a format");
  }
  if (of_v.group > 0 && of_v.group < sizes.v_channels && sizes.v_channels % of_v.group != 0) {
    fail("attention: v is in {}; expected a group that divides its {} channels",
         v.format.value().name(), sizes.v_channels);
  }

  // A masked key's probability is 0, which would not hide a NaN or an infinity among its values.
  if (of_v.rule == ScaleRule::fixed) of_v = {Per::row, 0, ScaleRule::fixed_unless_special};
  if (of_p.rule == ScaleRule::fixed) of_p.rule = ScaleRule::fixed_unless_nan;
  leave_unscaled(v);
  if (centres_v) {
    v.format.reset();
    v.dtype = v.recipe.element.bits <= 8 ? DType::bf16 : DType::f32;
  }
  if (of_p.per != Per::group) {
    leave_unscaled(p);
  } else if (of_p.rule == ScaleRule::nvfp4) {
    // Its second scale is each row's own, and comes after the product.
    p.format = fmt::format("{}:group={}", p.recipe.element.name(), of_p.group);
  }
}

}  // namespace anymul::attending
