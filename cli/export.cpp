// A layer as $readmemh vectors. Windows are written out in full, padding included, so a testbench
// needs no addressing beyond three nested loops.

#include <fmt/format.h>

#include <algorithm>
#include <filesystem>
#include <iterator>

#include "anymul/npy.hpp"
#include "arrays.hpp"
#include "command.hpp"
#include "core/fail.hpp"
#include "io/file.hpp"
#include "multiplier/product.hpp"
#include "problem/details.hpp"
#include "window_flags.hpp"
#include "words.hpp"

namespace anymul::cli {
namespace {

constexpr double kMostWords = 1 << 26;

/// How numbers become words of a file.
struct WordFormat {
  OperandFormat format;
  int value_bits;

  [[nodiscard]] bool is_float() const { return format == OperandFormat::floating; }
  [[nodiscard]] int bits() const {
    if (is_float()) return 32;
    return value_bits + (format == OperandFormat::sign_magnitude ? 1 : 0);
  }
  [[nodiscard]] std::uint64_t of_code(std::int64_t code) const {
    if (format == OperandFormat::sign_magnitude) {
      const std::int32_t masked = masked_code(format, value_bits, static_cast<std::int32_t>(code));
      return masked < 0 ? (1 << value_bits) - masked : masked;
    }
    return static_cast<std::uint64_t>(code) & (~std::uint64_t{0} >> (64 - value_bits));
  }
  [[nodiscard]] std::uint64_t at(const Tensor& tensor, std::int64_t offset) const {
    if (is_float())
      return bit_cast<std::uint32_t>(load_as<float>(tensor.data, tensor.spec.dtype, offset));
    return of_code(load_as<std::int64_t>(tensor.data, tensor.spec.dtype, offset));
  }
};

WordFormat operand_words(const Multiplier& multiplier, int bits, DType dtype) {
  if (multiplier.format() != OperandFormat::native) return {multiplier.format(), bits};
  if (dtype == DType::f64) fail("vectors hold fp32, so export does not take float64");
  if (is_float(dtype)) return {OperandFormat::floating, 32};
  const bool is_signed = dtype != DType::u8 && dtype != DType::u16;
  return {is_signed ? OperandFormat::signed_int : OperandFormat::unsigned_int,
          8 * static_cast<int>(size_of(dtype))};
}

bool fits_int32(const Tensor& dense) {
  for (std::int64_t at = 0; at < dense.spec.elements(); ++at) {
    const auto value = load_as<std::int64_t>(dense.data, dense.spec.dtype, at);
    if (value != static_cast<std::int32_t>(value)) return false;
  }
  return true;
}

WordFormat sum_words(const Tensor& sums, const std::optional<Tensor>& start) {
  if (start && start->spec.dtype == DType::f64)
    fail("vectors hold fp32, so export does not take a float64 start");
  if (is_float(sums.spec.dtype)) return {OperandFormat::floating, 32};
  const bool fit = fits_int32(sums) && (!start || fits_int32(*start));
  return {OperandFormat::signed_int, fit ? 32 : 64};
}

/// The words `word_at(group, row, column)`, a row on each line.
template <class WordAt>
std::string hex_lines(std::int64_t groups, std::int64_t rows, std::int64_t columns,
                      const WordFormat& format, WordAt word_at) {
  if (static_cast<double>(groups * rows) * static_cast<double>(columns) > kMostWords) {
    fail("the vectors would hold more than {} words in one file; export a smaller batch",
         kMostWords);
  }
  std::string text;
  for (std::int64_t line = 0; line < groups * rows; ++line) {
    for (std::int64_t column = 0; column < columns; ++column) {
      fmt::format_to(std::back_inserter(text), "{:0{}x}{}",
                     word_at(line / rows, line % rows, column), ceil_div(format.bits(), 4),
                     column + 1 == columns ? '\n' : ' ');
    }
  }
  return text;
}

/// A position within a window, counted in (c, r, s) order.
struct Tap {
  std::int64_t channel;
  std::int64_t row;
  std::int64_t column;

  Tap(const Geometry& shape, std::int64_t index)
      : channel(index / shape.taps()),
        row(index % shape.taps() / shape.columns.taps),
        column(index % shape.columns.taps) {}
};

std::string x_lines(const Task& task, const Tensor& x, const WordFormat& format) {
  const Geometry& shape = task.geometry;
  return hex_lines(shape.groups(), shape.pixels(), shape.depth(), format,
                   [&](std::int64_t group, std::int64_t row, std::int64_t index) {
                     const Tap tap(shape, index);
                     Pixel pixel = pixel_at(shape, group, row);
                     pixel.row = shape.rows.source(pixel.row, tap.row);
                     pixel.column = shape.columns.source(pixel.column, tap.column);
                     if (!shape.rows.inside(pixel.row) || !shape.columns.inside(pixel.column))
                       return format.of_code(task.datapath.x.padding);
                     return format.at(
                         x, offset_of(shape, shape.x, pixel) + tap.channel * shape.x.channel);
                   });
}

std::string w_lines(const Geometry& shape, const Tensor& w, const WordFormat& format) {
  return hex_lines(shape.groups(), shape.filters, shape.depth(), format,
                   [&](std::int64_t group, std::int64_t filter, std::int64_t index) {
                     const Tap tap(shape, index);
                     const FilterStrides& step = shape.w;
                     return format.at(w, step.origin + shape.offset(step.group, group) +
                                             filter * step.filter + tap.channel * step.channel +
                                             tap.row * step.row + tap.column * step.column);
                   });
}

std::string sum_lines(const Geometry& shape, const Tensor& sums, const ImageStrides& step,
                      const WordFormat& format) {
  return hex_lines(shape.groups(), shape.pixels(), shape.filters, format,
                   [&](std::int64_t group, std::int64_t row, std::int64_t filter) {
                     return format.at(sums, offset_of(shape, step, pixel_at(shape, group, row)) +
                                                filter * step.channel);
                   });
}

std::string start_lines(const Task& task, const std::optional<Tensor>& start,
                        const WordFormat& format) {
  const Geometry& shape = task.geometry;
  if (start) return sum_lines(shape, *start, task.epilogue.start.strides, format);
  return hex_lines(shape.groups(), shape.pixels(), shape.filters, format,
                   [](auto... /*place*/) { return 0U; });
}

/// A comment on how the sums were made, if they are not plain sums.
std::string accumulator_comment(const Task& task) {
  if (!task.has(Feature::accumulator)) return {};
  std::string name = task.datapath.options.accumulator.name();
  std::ranges::replace_if(
      name, [](unsigned char letter) { return letter < ' '; }, '?');
  return fmt::format("// It begins at start[g][m][n], and the accumulator {} takes k in order.\n",
                     name);
}

class Export final : public Command {
 public:
  std::vector<Option> options() override {
    std::vector<Option> all{
        {"x", &x_, "The activations, a .npy file: NCHW, or the left matrix", kRequired},
        {"w", &w_, "The weights, a .npy file: KCRS, or the right matrix", kRequired},
        {"-m,--multiplier", &multiplier_, "A multiplier string or file"},
        {"--accumulator", &accumulator_, kAccumulatorHelp},
        {"--start", &start_, kStartHelp},
        {"-o,--output", &folder_,
         "The folder for x.hex, w.hex, sums.hex, layer.vh and an accumulator's start.hex",
         kRequired}};
    window_.add_options(all);
    return all;
  }

  int run() override {
    Arrays arrays{{.x = load_npy(x_), .w = load_npy(w_)}};
    if (!start_.empty()) arrays.operands.start = load_npy(start_);
    const Problem problem = describe(arrays);
    const Task& task = problem.details().task;
    const Multiplier& multiplier = task.multiplier();
    if (problem.products() == 0) fail("the layer is empty");
    const WordFormat x_words =
        operand_words(multiplier, multiplier.x_bits(), task.datapath.x.dtype);
    const WordFormat w_words =
        operand_words(multiplier, multiplier.w_bits(), task.datapath.w.dtype);
    const std::string x = x_lines(task, arrays.operands.x, x_words);
    const std::string w = w_lines(task.geometry, arrays.operands.w, w_words);
    const Tensor result = arrays.run(Plan(problem));
    const WordFormat result_words = sum_words(result, arrays.operands.start);
    const std::string sums =
        sum_lines(task.geometry, result, task.epilogue.out_strides, result_words);

    const Geometry& shape = task.geometry;
    const std::string sizes = fmt::format(
        "// sums[g][m][n] is the sum over k of T(x[g][m][k], w[g][n][k]), with {} operands.\n{}"
        "localparam GROUPS = {};\nlocalparam M = {};\nlocalparam N = {};\nlocalparam K = {};\n"
        "localparam X_BITS = {};\nlocalparam W_BITS = {};\nlocalparam SUM_BITS = {};\n",
        to_string(x_words.format), accumulator_comment(task), shape.groups(), shape.pixels(),
        shape.filters, shape.depth(), x_words.bits(), w_words.bits(), result_words.bits());
    const std::filesystem::path folder(folder_);
    std::filesystem::create_directories(folder);
    write_file_atomically(folder / "x.hex", {x});
    write_file_atomically(folder / "w.hex", {w});
    write_file_atomically(folder / "sums.hex", {sums});
    if (task.has(Feature::accumulator)) {
      write_file_atomically(folder / "start.hex",
                            {start_lines(task, arrays.operands.start, result_words)});
    }
    write_file_atomically(folder / "layer.vh", {sizes});
    fmt::print("wrote {} sums of {} products each to {}\n", result.spec.elements(), shape.depth(),
               folder_);
    return 0;
  }

 private:
  /// Float sums are in the one order that hardware can reproduce.
  [[nodiscard]] Problem describe(const Arrays& arrays) const {
    Options options{.multiplier = multiplier_, .accumulator = accumulator_};
    const bool has_floats = is_float(arrays.operands.x.spec.dtype);
    if (has_floats) options.precision = Precision::ordered;
    options.out_dtype = has_floats ? DType::f32 : DType::i64;
    OperandSpecs operands{arrays.operands.x.spec, arrays.operands.w.spec};
    if (arrays.operands.start) operands.start = arrays.operands.start->spec;
    if (operands.w.shape.size() == 4) return Problem::conv2d(operands, window_.window(), options);
    if (window_ != WindowFlags()) fail("stride, padding and the like need w with four axes, KCRS");
    return Problem::matmul(operands, options);
  }

  std::string x_;
  std::string w_;
  std::string multiplier_ = "exact";
  std::string accumulator_ = "exact";
  std::string start_;
  std::string folder_;
  WindowFlags window_;
};

}  // namespace

std::unique_ptr<Command> make_export() { return std::make_unique<Export>(); }

}  // namespace anymul::cli
