// Which types suit a multiplier, and what type the result has.
#include <algorithm>
#include <cmath>
#include <limits>

#include "core/fail.hpp"
#include "multiplier/model.hpp"
#include "problem/accumulators.hpp"
#include "problem/details.hpp"

namespace anymul::problem {
namespace {

struct Range {
  std::int64_t min = 0;
  std::int64_t max = 0;

  [[nodiscard]] bool holds(const Range& other) const {
    return min <= other.min && other.max <= max;
  }
  [[nodiscard]] bool holds(std::int64_t code) const { return min <= code && code <= max; }
  [[nodiscard]] double largest() const {
    return std::max(-static_cast<double>(min), static_cast<double>(max));
  }
};

constexpr Range kSignedByte{-128, 127};
constexpr Range kUnsignedByte{0, 255};
Range range_of(DType type) {
  if (type == DType::i64) {
    return {std::numeric_limits<std::int64_t>::min(), std::numeric_limits<std::int64_t>::max()};
  }
  const std::int64_t count = std::int64_t{1} << (8 * size_of(type));
  const bool is_unsigned = type == DType::u8 || type == DType::u16;
  return is_unsigned ? Range{0, count - 1} : Range{-count / 2, count / 2 - 1};
}

Range range_of(const OperandType& operand) {
  return operand.quantized ? Range{operand.codes.min, operand.codes.max} : range_of(operand.dtype);
}

Range codes_of(OperandFormat format, int bits) {
  if (format == OperandFormat::native) return {-65535, 65535};
  const std::int64_t count = std::int64_t{1} << bits;
  if (format == OperandFormat::signed_int) return {-count / 2, count / 2 - 1};
  return {format == OperandFormat::sign_magnitude ? 1 - count : 0, count - 1};
}

bool is_byte(const Range& range) { return kSignedByte.holds(range) || kUnsignedByte.holds(range); }

DType byte_type(const Codes& codes) { return codes.min < 0 ? DType::i8 : DType::u8; }

class TypeChooser {
 public:
  TypeChooser(Problem::Details& problem, std::int64_t depth, const std::optional<TensorSpec>& out)
      : problem_(problem),
        operation_(problem.operation),
        operands_(problem.operands),
        options_(problem.task.datapath.options),
        multiplier_(options_.multiplier),
        x_(problem.task.datapath.x),
        w_(problem.task.datapath.w),
        pad_value_(problem.window ? problem.window->pad_value : 0),
        task_(problem.task),
        depth_(depth),
        asked_(out ? out->dtype : options_.out_dtype) {
    if (options_.out_dtype && options_.out_dtype != asked_) {
      fail<InvalidType>("{}: out is {} but out_dtype is {}", operation_, to_string(*asked_),
                        to_string(*options_.out_dtype));
    }
  }

  DType choose() {
    if (options_.quantize_x) check_quantized("x", x_);
    if (options_.quantize_w) check_quantized("w", w_);
    const bool exact = task_.is_exact();
    if (!exact &&
        (options_.precision == Precision::tf32 || options_.precision == Precision::fast)) {
      fail("{}: precision \"{}\" is for the exact multiplier only; got {}", operation_,
           to_string(options_.precision), multiplier_.name());
    }
    if (operands_.scale) expect_float("scale", operands_.scale->dtype);
    const DType type = task_.is_integer() ? choose_for_integers(exact) : choose_for_floats(exact);
    if (!task_.is_integer()) settle_accumulator(problem_, true);
    return options_.quantize_out ? choose_codes(Codes::of(*options_.quantize_out)) : type;
  }

 private:
  void expect_float(std::string_view name, DType type) const {
    if (!is_float(type)) {
      fail<InvalidType>("{}: {} is {}; expected a float type", operation_, name, to_string(type));
    }
  }

  void check_codes(std::string_view name, const Codes& to) const {
    if (to.min > to.max || !Range{to.min, to.max}.holds(to.zero_point)) {
      fail("{}: quantize_{} has min {}, zero point {} and max {}; expected them in that order",
           operation_, name, to.min, to.zero_point, to.max);
    }
  }

  void check_quantized(std::string_view name, const OperandType& operand) const {
    const Codes& to = operand.codes;
    check_codes(name, to);
    if (is_float(operand.dtype)) return;
    if (!is_byte({to.min, to.max}) || operand.dtype != byte_type(to)) {
      fail<InvalidType>(
          "{0}: quantize_{1} needs a float {1}, or its 8-bit codes as quantize_out writes them; "
          "got {2} for codes {3} to {4}",
          operation_, name, to_string(operand.dtype), to.min, to.max);
    }
  }

  [[noreturn]] void refuse_operands(std::string_view expected) const {
    fail<InvalidType>("{}: x is {} and w is {}; multiplier {} takes {}", operation_,
                      to_string(x_.dtype), to_string(w_.dtype), multiplier_.name(), expected);
  }

  /// The type that was asked for, if it is among `allowed`, or else the first of them.
  [[nodiscard]] DType pick(std::initializer_list<DType> allowed, std::string_view expected) const {
    if (!asked_ || options_.quantize_out) return *allowed.begin();
    if (std::ranges::count(allowed, *asked_) == 0) {
      fail<InvalidType>("{}: the output is {}; expected {}", operation_, to_string(*asked_),
                        expected);
    }
    return *asked_;
  }

  /// With formats, the result has x's float type.
  [[nodiscard]] DType real_units() const {
    using enum DType;
    if (operands_.bias) expect_float("bias", operands_.bias->dtype);
    if (operands_.residual) expect_float("residual", operands_.residual->dtype);
    const DType x = operands_.x.dtype;
    return pick({x == f16 || x == bf16 ? x : f32, f32, f16, bf16},
                "float32, float16 or bfloat16, since formats give real units");
  }

  [[nodiscard]] DType choose_for_floats(bool exact) const {
    using enum DType;
    if (task_.encodings) return real_units();
    const DType type = x_.dtype;
    if (!exact && (type != w_.dtype || !is_float(type) || type == f64)) {
      refuse_operands("operands of one type: float32, float16 or bfloat16");
    }
    if (type != w_.dtype) refuse_operands("floats of one type, or integers");
    if (x_.quantized || w_.quantized || operands_.w_zero_point) {
      fail(
          "{}: quantised operands and zero points need integer arithmetic on both x and w; "
          "multiplier {} is given floats",
          operation_, multiplier_.name());
    }
    if (pad_value_ != 0) {
      fail("{}: pad_value is {}; floats are always padded with 0", operation_, pad_value_);
    }
    if (operands_.bias) expect_float("bias", operands_.bias->dtype);
    if (operands_.residual) expect_float("residual", operands_.residual->dtype);
    if (type == f64) return pick({f64}, "float64, like the operands");
    return pick({type, f32, f16, bf16}, "float32, float16 or bfloat16");
  }

  /// The codes that reach the core, after masking.
  [[nodiscard]] Range masked_range(std::string_view name, const OperandType& operand,
                                   const std::optional<Quantization>& to) const {
    const OperandFormat format = multiplier_.format();
    const Range codes = codes_of(format, operand.bits);
    if (is_float(operand.dtype) && !operand.quantized) {
      refuse_operands(format == OperandFormat::native
                          ? "floats of one type, or integers"
                          : "integer codes, or floats with quantize_x and quantize_w");
    }
    if (to && !codes.holds({to->min, to->max})) {
      fail("{}: quantize_{} gives codes {} to {}; multiplier {} takes {} to {}", operation_, name,
           to->min, to->max, multiplier_.name(), codes.min, codes.max);
    }
    const Range given = range_of(operand);
    if (codes.holds(given)) return given;
    if (format == OperandFormat::native) refuse_operands("integers of up to 16 bits");
    // Masking a type of the other signedness would read its codes as different numbers.
    if (codes.min < 0 ? given.min == 0 : !given.holds(codes) && given.min < 0) {
      fail<InvalidType>("{}: {} is {}; multiplier {} takes {} codes, {} to {}", operation_, name,
                        to_string(operand.dtype), multiplier_.name(),
                        codes.min < 0 ? "signed" : "unsigned", codes.min, codes.max);
    }
    return codes;
  }

  void check_padding(const Range& x) const {
    if (options_.quantize_x) {
      if (pad_value_ != 0 && pad_value_ != x_.codes.zero_point) {
        fail("{}: pad_value is {}, but quantize_x pads with its zero point, {}", operation_,
             pad_value_, x_.codes.zero_point);
      }
    } else if (!range_of(x_).holds(pad_value_) && !x.holds(pad_value_)) {
      fail("{}: pad_value is {}; expected a code that x's type, {}, holds", operation_, pad_value_,
           to_string(x_.dtype));
    }
  }

  /// A bound on what taking out the zero points adds to one product.
  [[nodiscard]] double largest_correction(const Range& x, const Range& w) const {
    const double x_zero = std::abs(x_.codes.zero_point);
    const double w_zero = operands_.w_zero_point ? w.largest() : std::abs(w_.codes.zero_point);
    return x_zero * w.largest() + w_zero * (x.largest() + x_zero);
  }

  /// Of the products alone, under the accumulator, which it settles.
  double largest_sum(const Range& x, const Range& w) {
    if (!task_.has(Feature::accumulator))
      return static_cast<double>(depth_) * task_.largest_product;
    const bool is_signed =
        x.min < 0 || w.min < 0 || multiplier_.format() == OperandFormat::signed_int;
    settle_accumulator(problem_, is_signed);
    const Multiplier::Model& model = multiplier_.model();
    const auto is_negative = [](std::int32_t product) { return product < 0; };
    task_.has_negative_products = is_signed || model.core().kind == CoreKind::terms ||
                                  std::ranges::any_of(model.core_data(), is_negative);
    // An int64 start must leave room for the products.
    const double from =
        operands_.start ? std::min(range_of(operands_.start->dtype).largest(), 0x1p62) : 0;
    return task_.steps.largest_sum(depth_, task_.largest_product, from,
                                   task_.has_negative_products || operands_.start);
  }

  /// Whether every step of the epilogue works on integers.
  [[nodiscard]] bool keeps_integers() const {
    Features integer_steps{Feature::zero_points, Feature::relu};
    integer_steps.add(Feature::bias, operands_.bias && !is_float(operands_.bias->dtype));
    return task_.datapath.features().within(kSumFeatures | integer_steps);
  }

  DType choose_for_integers(bool exact) {
    using enum DType;
    const Range x = masked_range("x", x_, options_.quantize_x);
    const Range w = masked_range("w", w_, options_.quantize_w);
    check_padding(x);
    if (operands_.w_zero_point && operands_.w_zero_point->dtype != i32) {
      fail<InvalidType>("{}: w_zero_point is {}; expected int32", operation_,
                        to_string(operands_.w_zero_point->dtype));
    }
    if (operands_.w_zero_point && w_.codes.zero_point != 0) {
      fail("{}: both w_zero_point and quantize_w give w a zero point; expected one", operation_);
    }

    const bool wide = exact ? !is_byte(x) || !is_byte(w)
                            : std::max(multiplier_.x_bits(), multiplier_.w_bits()) > 8;
    task_.byte_codes = !wide && (multiplier_.format() != OperandFormat::sign_magnitude ||
                                 (kSignedByte.holds(x) && kSignedByte.holds(w)));

    const double product = exact ? x.largest() * w.largest()
                                 : static_cast<double>(multiplier_.model().largest_product());
    const auto depth = static_cast<double>(depth_);
    task_.largest_product = product;
    const double sum = largest_sum(x, w) + depth * largest_correction(x, w);
    if (sum >= 0x1p63) {
      fail("{}: a sum of {} products of up to {:.0f} can overflow int64", operation_, depth_,
           product);
    }

    if (task_.encodings) return real_units();
    if (!keeps_integers()) {
      return pick({f32, f16, bf16},
                  "float32, float16 or bfloat16: sums stay integer only under an integer bias "
                  "and relu");
    }
    const DType type =
        pick({wide || (task_.has(Feature::accumulator) && sum >= 0x1p31) ? i64 : i32, i32, i64, f32,
              f16, bf16},
             "int32, int64, float32, float16 or bfloat16; 8-bit codes need quantize_out");
    if (type == i32 && sum >= 0x1p31) {
      fail("{}: a sum of {} products of up to {:.0f} can overflow int32; ask for an int64 output",
           operation_, depth_, product);
    }
    return type;
  }

  [[nodiscard]] DType choose_codes(const Codes& to) const {
    check_codes("out", to);
    if (!is_byte({to.min, to.max})) {
      fail("{}: quantize_out gives codes {} to {}; expected them to fit int8 or uint8", operation_,
           to.min, to.max);
    }
    if (task_.datapath.has_beta) fail("{}: beta must be 0 with quantize_out", operation_);
    const DType type = byte_type(to);
    if (asked_ && asked_ != type) {
      fail<InvalidType>("{}: the output is {}, but quantize_out gives {}", operation_,
                        to_string(*asked_), to_string(type));
    }
    return type;
  }

  Problem::Details& problem_;
  std::string_view operation_;
  const OperandSpecs& operands_;
  const Options& options_;
  const Multiplier& multiplier_;
  const OperandType& x_;
  const OperandType& w_;
  std::int32_t pad_value_;
  Task& task_;
  std::int64_t depth_;
  std::optional<DType> asked_;
};

}  // namespace

DType choose_types(Problem::Details& problem, std::int64_t depth,
                   const std::optional<TensorSpec>& out) {
  return TypeChooser(problem, depth, out).choose();
}

}  // namespace anymul::problem
