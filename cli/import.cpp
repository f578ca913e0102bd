#include <fmt/format.h>

#include <filesystem>

#include "adders.hpp"
#include "anymul/multiplier.hpp"
#include "arithmetic/format.hpp"
#include "command.hpp"
#include "core/fail.hpp"
#include "import/source.hpp"
#include "io/file.hpp"
#include "io/text.hpp"
#include "multiplier/files/file_kind.hpp"
#include "multiplier/files/load.hpp"
#include "multiplier/limits.hpp"

namespace anymul::cli {
namespace {

bool is_circuit(FileKind kind) { return kind == FileKind::verilog || kind == FileKind::blif; }
bool is_c_model(FileKind kind) {
  return kind == FileKind::c_source || kind == FileKind::cpp_source;
}

/// From a comment such as "// PDK45_PWR = 0.301 mW", as EvoApproxLib writes them.
std::optional<double> commented_cost(std::string_view text, std::string_view key,
                                     std::string_view unit) {
  const std::size_t at = text.find(key);
  if (at == std::string_view::npos) return std::nullopt;
  text = trimmed(text.substr(at + key.size()), " =");
  const auto value = parse_number<double>(take_until(text, ' '));
  return text.starts_with(unit) ? value : std::nullopt;
}

void transpose(StoredTable& square) {
  const std::size_t side = square.widths.rows();
  for (std::size_t row = 0; row < side; ++row) {
    for (std::size_t column = 0; column < row; ++column) {
      std::swap(square.values[row * side + column], square.values[column * side + row]);
    }
  }
}

class Import final : public Command {
 public:
  std::vector<Option> options() override {
    return {
        {"files", &files_,
         "Verilog, BLIF or C, then any files that it needs; or any other multiplier", kRequired},
        {"-o,--output", &output_,
         "The file to write; by default NAME.anymul or NAME.adder, named like the input"},
        {"--adder", &source_.is_adder,
         "It is an adder, for use as an accumulator: x is the running sum, and w the product"},
        {"--top", &source_.top, "The module or function, if there are several"},
        {"--x-port", &source_.x_port, "The input of the activation; by default the first"},
        {"--w-port", &source_.w_port, "The input of the weight; by default the other"},
        {"--product-port", &source_.product_port, "The output, if there are several"},
        {"--signed", &signed_, "The operands and the product are two's complement"},
        {"--unsigned", &unsigned_, "They are unsigned"},
        {"--bits", &bits_, "The widths of a C model's operands, as 8 or 8x4"},
        {"--x-format", &ports_.x, "For a circuit on whole floats: the format of x, such as e4m3"},
        {"--w-format", &ports_.w, "That of w"},
        {"--product-format", &ports_.product, "That of the product"},
        {"--swap", &swap_, "Exchange x and w"},
        {"--name", &name_, "Its name; by default the module's or the function's"},
        {"--power", &costs_.power_mw, "In mW"},
        {"--area", &costs_.area_um2, "In square micrometres"},
        {"--delay", &costs_.delay_ns, "In ns"},
        {"--timeout", &timeout_, "Seconds that Yosys, the compiler and the model may take in all"},
    };
  }

  int run() override {
    constexpr double kLongestTimeout = 1e6;
    if (!(timeout_ > 0 && timeout_ <= kLongestTimeout))
      fail("--timeout must be above 0 and at most {}", kLongestTimeout);
    if (signed_ && unsigned_) fail("--signed and --unsigned exclude each other");
    const FileKind kind = file_kind(files_[0]);
    if (source_.is_adder) {
      import_adder(kind);
    } else {
      import_multiplier(kind);
    }
    return 0;
  }

 private:
  void import_multiplier(FileKind kind) {
    if (has_ports()) check_ports();
    Multiplier multiplier =
        is_circuit(kind) || is_c_model(kind) ? from_source(kind) : from_string();
    multiplier = multiplier.with_costs(overridden(multiplier.costs()))
                     .with_name(name_.empty() ? multiplier.name() : name_);
    const std::string output = output_path(".anymul");
    multiplier.save(output);
    if (!multiplier.reading().empty()) fmt::print("read as {}\n", multiplier.reading());
    fmt::print("saved {}, {} {}x{} bits, to {}\n", multiplier.name(),
               to_string(multiplier.format()), multiplier.x_bits(), multiplier.w_bits(), output);
  }

  void import_adder(FileKind kind) {
    if (!is_circuit(kind) && !is_c_model(kind)) fail("--adder takes Verilog, BLIF or C");
    if (has_ports()) fail("--adder takes no formats; a float format is an accumulator by itself");
    const bool is_named_signed = hints_from_adder_name(stem()).is_signed.value_or(false);
    if (signed_ || (is_named_signed && !unsigned_)) {
      fail("--adder takes no signed adder; an unsigned one adds the low bits of signed sums too");
    }
    unsigned_ = true;
    Evaluated design = evaluate(kind);
    StoredTable& table = design.table;
    check_adder(table);
    if (swap_) transpose(table);
    const Accumulator adder =
        Accumulator::from_table(table.values, table.widths.x, name_.empty() ? design.top : name_,
                                overridden(commented_costs()));
    const std::string output = output_path(".adder");
    adder.save(output);
    fmt::print("saved {}, an adder of {} bits, to {}\n", adder.name(), table.widths.x, output);
  }

  [[nodiscard]] CircuitCosts overridden(CircuitCosts costs) const {
    for (const auto cost :
         {&CircuitCosts::power_mw, &CircuitCosts::area_um2, &CircuitCosts::delay_ns}) {
      if (costs_.*cost) costs.*cost = costs_.*cost;
    }
    return costs;
  }

  [[nodiscard]] CircuitCosts commented_costs() const {
    const std::string text = read_file(files_[0], kMaxMultiplierFileBytes);
    return {commented_cost(text, "PDK45_PWR", "mW"), commented_cost(text, "PDK45_AREA", "um2"),
            commented_cost(text, "PDK45_DELAY", "ns")};
  }

  [[nodiscard]] std::string stem() const { return std::filesystem::path(files_[0]).stem(); }
  [[nodiscard]] bool has_ports() const { return ports_ != FloatPorts{}; }

  /// Bit patterns have the widths of their formats, and no sign.
  void check_ports() {
    if (ports_.x.empty() || ports_.w.empty() || ports_.product.empty())
      fail("float ports need all of --x-format, --w-format and --product-format");
    if (signed_ || unsigned_ || !bits_.empty())
      fail("float ports exclude --signed, --unsigned and --bits");
    bits_ = fmt::format("{}x{}", bits_of(ports_.x), bits_of(ports_.w));
    unsigned_ = true;
  }

  static int bits_of(const std::string& port) { return Format(port).details().element.bits; }

  /// The formats are those of the file's own ports, before --swap.
  [[nodiscard]] Multiplier with_ports(std::span<const std::int64_t> patterns,
                                      const Widths& widths) const {
    if (widths != Widths{bits_of(ports_.x), bits_of(ports_.w)}) {
      fail("the operands have {} and {} bits, but {} and {} have {}", widths.x, widths.w, ports_.x,
           ports_.w, bits_);
    }
    const Multiplier multiplier = Multiplier::from_float_table(patterns, ports_);
    return swap_ ? multiplier.swapped() : multiplier;
  }

  [[nodiscard]] Multiplier with_ports(StoredTable table, bool is_circuit) const {
    const int bits = bits_of(ports_.product);
    if (is_circuit && table.element_bits != bits) {
      fail("the product has {} bits, but {} has {}", table.element_bits, ports_.product, bits);
    }
    // A signed C type of the product's width holds its bit pattern as a negative number.
    for (std::int64_t& pattern : table.values) {
      if (pattern < 0 && table.element_bits == bits) pattern += std::int64_t{1} << bits;
    }
    return with_ports(table.values, table.widths);
  }

  /// The flags that are options of a multiplier string too.
  [[nodiscard]] std::string reading_options() const {
    std::vector<std::string> options;
    if (signed_ || unsigned_) options.emplace_back(signed_ ? "signed" : "unsigned");
    if (!bits_.empty()) options.push_back("bits=" + bits_);
    if (swap_ && !has_ports()) options.emplace_back("swap");
    return fmt::format("{}", fmt::join(options, ","));
  }

  [[nodiscard]] Multiplier from_string() const {
    if (files_.size() > 1) fail("only a circuit or a C model takes more than one file");
    const std::string options = reading_options();
    if (options.empty()) return files_[0];
    const bool has_options =
        !std::filesystem::exists(files_[0]) && files_[0].find(':') != std::string::npos;
    const Multiplier read = fmt::format("{}{}{}", files_[0], has_options ? ',' : ':', options);
    if (!has_ports()) return read;
    return with_ports(read.table(), {read.x_bits(), read.w_bits()}).with_name(stem());
  }

  Evaluated evaluate(FileKind kind) {
    for (const std::string& file : files_) {
      const InputFile readable(file);
      source_.files.push_back(std::filesystem::absolute(file));
    }
    if (signed_ || unsigned_) source_.is_signed = signed_;
    source_.widths = parse_widths(bits_);
    if (!bits_.empty() && !source_.widths) {
      fail("--bits must be N or NxM, each at most {}, not {}", kMaxTableBits, bits_);
    }
    const Workbench workbench(timeout_);
    Evaluated design = (is_circuit(kind) ? evaluate_circuit : evaluate_c_model)(source_, workbench);
    fmt::print("{}: {}{}\n", design.top, design.operands, swap_ ? ", before --swap" : "");
    return design;
  }

  Multiplier from_source(FileKind kind) {
    const auto [top, operands, table] = evaluate(kind);
    // Only a note, as a multiplier may be any table.
    if (!has_ports() && (hints_from_adder_name(top).widths || resembles_adder(table))) {
      fmt::print(stderr,
                 "anymul: {} looks like an adder, but is read as a multiplier; give --adder to "
                 "make an accumulator of it\n",
                 top);
    }
    return (has_ports() ? with_ports(table, is_circuit(kind))
                        : multiplier_from_stored(table, hints_from_name(top).widths ? top : stem(),
                                                 reading_options()))
        .with_name(top)
        .with_costs(commented_costs());
  }

  [[nodiscard]] std::string output_path(const char* extension) const {
    std::string output = output_;
    if (output.empty()) {
      output = stem();
      const bool has_options = !std::filesystem::exists(files_[0]);
      output = output.substr(0, has_options ? output.find(':') : std::string::npos) + extension;
    }
    std::error_code missing;
    for (const std::string& file : files_) {
      if (file_kind(file) != FileKind::saved &&
          std::filesystem::equivalent(file, output, missing)) {
        fail("the output {} would replace an input", output);
      }
    }
    return output;
  }

  std::vector<std::string> files_;
  std::string output_;
  std::string bits_;
  std::string name_;
  Source source_;
  FloatPorts ports_;
  CircuitCosts costs_;
  double timeout_ = 120;
  bool signed_ = false;
  bool unsigned_ = false;
  bool swap_ = false;
};

}  // namespace

std::unique_ptr<Command> make_import() { return std::make_unique<Import>(); }

}  // namespace anymul::cli
