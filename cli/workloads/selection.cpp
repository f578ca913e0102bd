#include "workloads/selection.hpp"

#include <fmt/format.h>

#include <algorithm>
#include <filesystem>
#include <random>

#include "anymul/error.hpp"
#include "api/quantize.hpp"
#include "cpu/threads.hpp"
#include "operand_type.hpp"
#include "words.hpp"

namespace anymul::cli {
namespace {

Multiplier random_table(int bits, OperandFormat format = OperandFormat::unsigned_int) {
  std::mt19937 engine(1);
  std::vector<std::int64_t> table(1 << 2 * bits);
  for (std::int64_t& product : table) product = static_cast<std::int64_t>(engine() % table.size());
  return Multiplier::from_table(table, bits, bits, format);
}

/// Its products are any finite e4m3.
Multiplier random_float_table() {
  std::vector<std::int64_t> table = random_table(8).table();
  for (std::int64_t& pattern : table) pattern = pattern % 0x7f | (pattern & 0x80);
  return Multiplier::from_float_table(table, {"e4m3", "e4m3", "e4m3"});
}

std::vector<Multiplier> load_multipliers(const std::vector<std::string>& words) {
  std::vector<Multiplier> loaded;
  for (const std::string& word : words) {
    if (word == "random" || word == "random12") {
      loaded.push_back(random_table(word == "random" ? 8 : 12).with_name(word));
    } else if (word == "random-frac8") {
      loaded.push_back(random_table(8, OperandFormat::floating).with_name(word));
    } else if (word == "random-e4m3") {
      loaded.push_back(random_float_table().with_name(word));
    } else if (std::filesystem::is_directory(word)) {
      for (const std::string& path : multiplier_files(word)) loaded.emplace_back(path);
    } else {
      loaded.emplace_back(word);
    }
  }
  // Multipliers keep their terms, so a folder of them is factorised here on all cores.
  cpu::parallel_for(std::ssize(loaded), num_threads(), [&](std::int64_t index, int /*worker*/) {
    static_cast<void>(loaded[index].terms());
  });
  return loaded;
}

TensorSpec matrix(DType dtype, const Shape& shape, Device device, bool transposed) {
  TensorSpec spec = TensorSpec::dense(dtype, shape, device);
  if (transposed) spec.strides = {1, shape[0]};
  return spec;
}

TensorSpec offset_by(int bytes, TensorSpec spec) {
  if (bytes % size_of(spec.dtype) != 0) {
    throw InvalidArgument("--offset must be a multiple of the size of each element");
  }
  if (bytes % spec.alignment != 0) spec.alignment = bytes & -bytes;
  return spec;
}

}  // namespace

std::string Variant::settings(const Workload& workload) const {
  std::string text = fmt::format("{} {}", to_string(dtype), to_string(options.precision));
  if (workload.x.size() == 4) text += layout == Layout::row_major ? " nchw" : " nhwc";
  const auto name = [&](const std::optional<Format>& format) {
    return format ? format->name() : std::string(to_string(dtype));
  };
  if (has_formats()) text += fmt::format(" {}*{}", name(options.x_format), name(options.w_format));
  if (has_accumulator()) text += " into " + options.accumulator.name();
  return text;
}

OperandSpecs Variant::specs(const Workload& workload) const {
  const auto spec = [&](const Shape& shape, bool transposed) {
    return offset_by(offset_bytes,
                     shape.size() == 4
                         ? TensorSpec::dense(dtype, shape, device, layout)
                         : matrix(dtype, shape, device, transposed && shape.size() == 2));
  };
  OperandSpecs operands{.x = spec(workload.x, transpose_x), .w = spec(workload.w, transpose_w)};
  if (plan.prepared_weights && workload.operation != Operation::project) operands.w.alignment = 16;
  if (bias && workload.multiplies()) {
    const std::int64_t channels = workload.w[workload.operation == Operation::gemm ? 1 : 0];
    operands.bias = offset_by(
        offset_bytes, TensorSpec::dense(is_float(dtype) ? dtype : DType::i32, {channels}, device));
  }
  return operands;
}

Problem Variant::problem(const Workload& workload) const {
  OperandSpecs operands = specs(workload);
  if (options.w_format) {
    const auto quantized = quantized_specs(operands.w, *options.w_format, workload.w_summed());
    operands.w = quantized.codes;
    operands.w_scales = quantized.scales;
  }
  const Describe describe = describer_of(workload);
  return describe(operands, options,
                  offset_by(offset_bytes, describe(operands, options, {}).output()));
}

Describe describer_of(const Workload& workload) {
  if (workload.operation == Operation::gemm) return Problem::matmul;
  return [window = workload.window](const OperandSpecs& operands, const Options& options,
                                    const std::optional<TensorSpec>& out) {
    return Problem::conv2d(operands, window, options, out);
  };
}

std::vector<Option> Selection::options() {
  return {
      {"workloads", &workload_words, kWorkloadHelp},
      {"-m,--multiplier", &multipliers,
       "Multiplier strings, files, folders of files, or a full-rank table: random, random12 of "
       "12 bits, random-frac8 on significands, or random-e4m3 with float ports"},
      {"--accumulator", &accumulator, kAccumulatorHelp},
      {"--dtype", &dtypes, "Types of the operands, such as float16; auto suits the multiplier"},
      {"--x-format", &x_format, "Quantises x inside the timing, as int8 or mxfp4 do"},
      {"--w-format", &w_format, "Quantises w ahead, as int4:group=32 does"},
      {"--out-dtype", &out_dtype, "Type of the output, if not the default"},
      {"--precision", &precisions, "strict, ordered, tf32, fast"},
      {"--layout", &layouts, "nhwc, nchw"},
      {"--transpose", &transpose, "Which matrices are column-major: none, x, w or both"},
      {"--activation", &activation, "none, relu, sigmoid, tanh, gelu or silu"},
      {"--bias", &bias, "Add a bias: of the operands' type, or int32 for integers"},
      {"--batch", &batch, "Replaces the batch of each layer"},
      {"--codes", &codes, "Distribution of integer operands: relu or uniform"},
      {"--floats", &floats, "Distribution of a float x: normal, softmax or huge"},
      {"--weights", &weights,
       "prepared, raw, or auto: prepared unless products and sums are exact and w has no format"},
      {"--offset", &offset, "Puts the tensors this many bytes past an aligned address"},
      {"--workspace-mb", &workspace_mb, "Limit on the workspace; -1 for none"},
      {"-d,--device", &device, kDeviceHelp},
      {"--threads", &threads, kThreadsHelp},
  };
}

std::vector<Variant> Selection::variants() const {
  Variant variant;
  variant.device = select_device(device, threads);
  variant.options.activation = parse_activation(activation);
  variant.options.accumulator = accumulator;
  if (!x_format.empty()) variant.options.x_format = x_format;
  if (!w_format.empty()) variant.options.w_format = w_format;
  if (!out_dtype.empty()) variant.options.out_dtype = parse_dtype(out_dtype);
  const std::size_t transposed = choose(transpose, {"none", "x", "w", "both"}, "--transpose");
  variant.bias = bias;
  variant.transpose_x = (transposed & 1) != 0;
  variant.transpose_w = (transposed & 2) != 0;
  variant.offset_bytes = static_cast<int>(in_range(offset, 0, 255, "--offset"));
  variant.codes = static_cast<measure::Codes>(choose(codes, {"relu", "uniform"}, "--codes"));
  variant.floats = static_cast<Floats>(choose(floats, {"normal", "softmax", "huge"}, "--floats"));
  if (in_range(workspace_mb, -1, 1 << 30, "--workspace-mb") >= 0) {
    variant.plan.workspace_limit = workspace_mb << 20;
  }
  choose(weights, {"auto", "prepared", "raw"}, "--weights");

  std::vector<Variant> all;
  for (const Multiplier& multiplier : load_multipliers(multipliers)) {
    variant.options.multiplier = multiplier;
    const bool is_plain = multiplier.format() == OperandFormat::native && w_format.empty() &&
                          !variant.has_accumulator();
    variant.plan.prepared_weights = weights == "auto" ? !is_plain : weights == "prepared";
    const int bits = std::max(multiplier.x_bits(), multiplier.w_bits());
    const DType natural = variant.has_formats() ? DType::f32 : operand_type(multiplier, bits);
    for (const std::string& dtype : dtypes) {
      variant.dtype = dtype == "auto" ? natural : parse_dtype(dtype);
      if (variant.has_formats() && !is_float(variant.dtype)) {
        throw InvalidArgument(
            fmt::format("--dtype is {}; expected a float type, which the formats quantise", dtype));
      }
      for (const std::string& precision : precisions) {
        variant.options.precision = parse_precision(precision);
        for (const std::string& layout : layouts) {
          variant.layout = parse_layout(layout);
          all.push_back(variant);
        }
      }
    }
  }
  return all;
}

}  // namespace anymul::cli
