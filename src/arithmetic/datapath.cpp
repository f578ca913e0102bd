#include "arithmetic/datapath.hpp"

#include <cmath>
#include <type_traits>

#include "accumulator/details.hpp"
#include "arithmetic/option_table.hpp"
#include "core/fail.hpp"
#include "multiplier/model.hpp"

namespace anymul {
namespace {

DType dtype_of(const TensorSpec& spec) { return spec.dtype; }
DType dtype_of(const ConstTensorView& view) { return view.spec.dtype; }

template <class T>
std::optional<DType> dtype_of(const std::optional<T>& tensor) {
  return tensor ? std::optional(dtype_of(*tensor)) : std::nullopt;
}

Options with_scalars(Options options, const Scalars& scalars) {
  options.alpha = scalars.alpha;
  options.beta = scalars.beta;
  if (options.quantize_x) options.quantize_x->scale = scalars.x_scale;
  if (options.quantize_w) options.quantize_w->scale = scalars.w_scale;
  if (options.quantize_out) options.quantize_out->scale = scalars.out_scale;
  return options;
}

/// Whether an option is set that no `Feature` stands for. A new one is such until it is named here.
bool has_other_options(const Options& options) {
  return options != Options{.multiplier = options.multiplier,
                            .precision = options.precision,
                            .activation = options.activation,
                            .out_dtype = options.out_dtype,
                            .quantize_x = options.quantize_x,
                            .quantize_w = options.quantize_w,
                            .quantize_out = options.quantize_out,
                            .x_format = options.x_format,
                            .w_format = options.w_format,
                            .accumulator = options.accumulator};
}

}  // namespace

Scalars Scalars::of(std::string_view operation, const Options& options) {
  const auto scale = [&](std::string_view name, const std::optional<Quantization>& to) {
    if (to && (!std::isnormal(to->scale) || to->scale < 0)) {
      fail("{}: quantize_{} has scale {}; expected a positive, finite number", operation, name,
           to->scale);
    }
    return to ? to->scale : 1;
  };
  return {options.alpha, options.beta, scale("x", options.quantize_x),
          scale("w", options.quantize_w), scale("out", options.quantize_out)};
}

template <class T>
Datapath Datapath::of(const OperandSet<T>& operands, const Options& options,
                      std::int32_t pad_value) {
  // This stops compiling when `OperandSet` gains a member, so none is forgotten. The scales
  // of a format follow from it and from their shapes.
  const auto& [x, w, bias, scale, residual, w_zero_point, x_scales, w_scales, start] = operands;
  const Multiplier& multiplier = options.multiplier;
  const auto operand = [&](const T& tensor, const std::optional<Quantization>& to, int bits) {
    // Integers are the quantiser's codes already, and take only its zero point.
    const DType dtype = dtype_of(tensor);
    return OperandType{dtype, to && is_float(dtype), to ? Codes::of(*to) : Codes{},
                       multiplier.format(), bits};
  };
  Datapath datapath{.x = operand(x, options.quantize_x, multiplier.x_bits()),
                    .w = operand(w, options.quantize_w, multiplier.w_bits()),
                    .options = with_scalars(options, {}),
                    .has_alpha = options.alpha != 1,
                    .has_beta = options.beta != 0,
                    .scale = dtype_of(scale),
                    .bias = dtype_of(bias),
                    .residual = dtype_of(residual),
                    .w_zero_point = dtype_of(w_zero_point),
                    .start = dtype_of(start)};
  OperandType& padded = datapath.x;
  if (datapath.is_integer()) {
    padded.padding = options.quantize_x ? padded.codes.zero_point : padded.masked(pad_value);
  }
  return datapath;
}

template Datapath Datapath::of(const OperandSpecs&, const Options&, std::int32_t);
template Datapath Datapath::of(const Operands&, const Options&, std::int32_t);

bool Datapath::is_integer() const {
  if (x.element.exists()) return false;
  if (is_exact()) return x.quantized || !is_float(x.dtype);
  return options.multiplier.format() != OperandFormat::floating;
}

Features Datapath::features() const {
  const bool integers = is_integer();
  const bool has_ports = options.multiplier.format() == OperandFormat::float_ports;
  Features used{is_exact()  ? (integers ? Feature::exact_integers : Feature::exact_floats)
                : has_ports ? Feature::float_ports
                : integers  ? Feature::approximate_integers
                            : Feature::approximate_floats};
  used.add(Feature::float64, x.dtype == DType::f64 || w.dtype == DType::f64);
  used.add(Feature::quantized_operands, x.quantized || w.quantized);
  used.add(Feature::ordered_sums, options.precision == Precision::ordered && !integers);
  used.add(Feature::coded_floats, x.element.exists() && !has_ports);
  used.add(Feature::accumulator, !options.accumulator.details().is_exact() || start.has_value());
  used.add(Feature::netlist, options.multiplier.model().core().kind == CoreKind::netlist);
  used.add(Feature::zero_points,
           x.codes.zero_point != 0 || w.codes.zero_point != 0 || w_zero_point.has_value());
  used.add(Feature::alpha, has_alpha);
  used.add(Feature::scale, scale.has_value());
  used.add(Feature::bias, bias.has_value());
  used.add(Feature::beta, has_beta);
  used.add(Feature::residual, residual.has_value());
  used.add(options.activation == Activation::relu ? Feature::relu : Feature::smooth_activation,
           options.activation != Activation::none);
  used.add(Feature::quantized_output, options.quantize_out.has_value());
  used.add(Feature::other_options, has_other_options(options));
  return used;
}

Datapath Datapath::for_weights() const {
  // The exact product of bytes lifts differently for each signedness of x.
  Datapath reduced{{is_exact() && x.is_signed() ? DType::i8 : DType::u8}, w, options};
  // Any option that is not named here keeps forms apart.
  Options& kept = reduced.options;
  kept.precision = Precision::strict;
  kept.activation = Activation::none;
  kept.out_dtype = {};
  kept.quantize_x = kept.quantize_out = {};
  return reduced;
}

std::size_t Datapath::hash() const {
  // `==` sees every member, so the hash need only take those that vary most.
  std::size_t value = std::hash<std::string>{}(options.multiplier.fingerprint());
  for (const int part :
       {x.codes.zero_point, w.codes.zero_point, static_cast<int>(options.activation)}) {
    value = value * 1'000'003 + static_cast<std::size_t>(part);
  }
  return value;
}

std::string Datapath::to_string(const Scalars* scalars) const {
  const bool for_keys = scalars == nullptr;
  const auto scalar = [&](auto value) { return for_keys ? "*" : fmt::format("{}", value); };
  const Options shown = with_scalars(options, for_keys ? Scalars{} : *scalars);
  const Options defaults;
  std::string text =
      fmt::format("multiplier={} precision={}",
                  for_keys ? options.multiplier.fingerprint() : options.multiplier.name(),
                  word_of(options.precision));
  for_each_option([&]<class Value>(const OptionEntry<Value>& entry) {
    const std::string_view name = entry.name;
    const Value& value = shown.*entry.member;
    const auto print = [&](const auto& word) { text += fmt::format(" {}={}", name, word); };
    if (name == "alpha" || name == "beta") {
      if (name == "alpha" ? has_alpha : has_beta)
        print(scalar(name == "alpha" ? shown.alpha : shown.beta));
      return;
    }
    // The output's own description has its type.
    if (name == "multiplier" || name == "precision" || name == "out_dtype") return;
    if (value == defaults.*entry.member) return;
    if constexpr (std::is_same_v<Value, std::optional<Quantization>>) {
      print(fmt::format("{},{},{},{}", scalar(value->scale), value->zero_point, value->min,
                        value->max));
    } else if constexpr (std::is_arithmetic_v<Value>) {
      print(value);
    } else {
      print(word_of(value));
    }
  });
  return text;
}

}  // namespace anymul
