#include "import/job.hpp"

#include <fmt/format.h>
#include <fmt/ranges.h>

#include <algorithm>
#include <filesystem>

#include "adders.hpp"
#include "arithmetic/format.hpp"
#include "core/fail.hpp"
#include "import/costs.hpp"
#include "import/wide.hpp"
#include "io/file.hpp"
#include "multiplier/files/load.hpp"
#include "multiplier/files/numbers.hpp"

namespace anymul::cli {
namespace {

void transpose(StoredTable& square) {
  const std::size_t side = square.widths.rows();
  for (std::size_t row = 0; row < side; ++row) {
    for (std::size_t column = 0; column < row; ++column) {
      std::swap(square.values[row * side + column], square.values[column * side + row]);
    }
  }
}

int bits_of(const std::string& port) { return Format(port).details().element.bits; }

class Importer {
 public:
  explicit Importer(Job job)
      : job_(std::move(job)),
        source_(job_.source),
        kind_(file_kind(job_.files[0])),
        workbench_(job_.timeout) {}

  std::string run() {
    if (!job_.liberty.empty() && !is_circuit(kind_))
      fail("--liberty needs a circuit: Verilog, VHDL or BLIF");
    output_ = output_path();
    source_.is_adder ? import_adder() : import_multiplier();
    return report_;
  }

 private:
  template <class... Values>
  void say(fmt::format_string<Values...> format, Values&&... values) {
    report_ += fmt::format(format, std::forward<Values>(values)...) + '\n';
  }

  void import_multiplier() {
    if (has_ports()) check_ports();
    Multiplier multiplier = is_circuit(kind_) || is_c_model(kind_) ? from_source() : from_string();
    multiplier = multiplier.with_costs(overridden(multiplier.costs()))
                     .with_name(job_.name.empty() ? multiplier.name() : job_.name);
    multiplier.save(output_);
    if (!multiplier.reading().empty()) say("read as {}", multiplier.reading());
    say("saved {}, {} {}x{} bits, to {}", multiplier.name(), to_string(multiplier.format()),
        multiplier.x_bits(), multiplier.w_bits(), output_);
  }

  void import_adder() {
    if (!is_circuit(kind_) && !is_c_model(kind_)) fail("--adder takes VHDL, Verilog, BLIF or C");
    if (has_ports()) fail("--adder takes no formats; a float format is an accumulator by itself");
    if (source_.is_signed.value_or(hints_from_adder_name(stem()).is_signed.value_or(false))) {
      fail("--adder takes no signed adder; an unsigned one adds the low bits of signed sums too");
    }
    source_.is_signed = false;
    Evaluated design = evaluate();
    StoredTable& table = design.table;
    check_adder(table);
    if (job_.swap) transpose(table);
    const Accumulator adder = Accumulator::from_table(table.values, table.widths.x,
                                                      job_.name.empty() ? design.top : job_.name,
                                                      overridden(costs_of(design)));
    adder.save(output_);
    say("saved {}, an adder of {} bits, to {}", adder.name(), table.widths.x, output_);
  }

  /// Figures from the user are for no known library, unless others stay beside them.
  [[nodiscard]] CircuitCosts overridden(CircuitCosts costs) const {
    bool keeps_some = false;
    for (const auto cost :
         {&CircuitCosts::power_mw, &CircuitCosts::area_um2, &CircuitCosts::delay_ns}) {
      keeps_some |= costs.*cost && !(job_.costs.*cost);
      if (job_.costs.*cost) costs.*cost = job_.costs.*cost;
    }
    if (!keeps_some) costs.library.clear();
    return costs;
  }

  CircuitCosts costs_of(const Evaluated& design) {
    if (job_.liberty.empty())
      return commented_costs(plain_text(read_file(job_.files[0], kMaxSourceBytes)));
    std::vector<std::string> codes = job_.codes;
    if (job_.swap) std::ranges::reverse(codes);
    const Stimulus stimulus = stimulus_for(design.table.widths, codes, source_.has_significands);
    const CircuitCosts costs =
        synthesised_costs(*design.netlist, job_.liberty, stimulus, workbench_);
    say("in {}: {:.6g} um2, {:.4g} ns, and {:.4g} mW at {} MHz", costs.library, *costs.area_um2,
        *costs.delay_ns, *costs.power_mw, kCostMegahertz);
    return costs;
  }

  [[nodiscard]] std::string stem() const { return std::filesystem::path(job_.files[0]).stem(); }
  [[nodiscard]] bool has_ports() const { return job_.ports != FloatPorts{}; }

  /// Bit patterns have the widths of their formats, and no sign.
  void check_ports() {
    const FloatPorts& ports = job_.ports;
    if (ports.x.empty() || ports.w.empty() || ports.product.empty())
      fail("float ports need all of --x-format, --w-format and --product-format");
    if (source_.is_signed || !job_.bits.empty() || source_.has_significands)
      fail("float ports exclude --signed, --unsigned, --significands and --bits");
    job_.bits = fmt::format("{}x{}", bits_of(ports.x), bits_of(ports.w));
    source_.is_signed = false;
  }

  /// The formats are those of the file's own ports, before --swap.
  [[nodiscard]] Multiplier with_ports(std::span<const std::int64_t> patterns,
                                      const Widths& widths) const {
    const FloatPorts& ports = job_.ports;
    if (widths != Widths{bits_of(ports.x), bits_of(ports.w)}) {
      fail("the operands have {} and {} bits, but {} and {} have {}", widths.x, widths.w, ports.x,
           ports.w, job_.bits);
    }
    const Multiplier multiplier = Multiplier::from_float_table(patterns, ports);
    return job_.swap ? multiplier.swapped() : multiplier;
  }

  [[nodiscard]] Multiplier with_ports(StoredTable table) const {
    const int bits = bits_of(job_.ports.product);
    if (is_circuit(kind_) && table.element_bits != bits) {
      fail("the product has {} bits, but {} has {}", table.element_bits, job_.ports.product, bits);
    }
    // A signed C type of the product's width holds its bit pattern as a negative number.
    for (std::int64_t& pattern : table.values) {
      if (pattern < 0 && table.element_bits == bits) pattern += std::int64_t{1} << bits;
    }
    return with_ports(table.values, table.widths);
  }

  /// The flags that are options of a multiplier string too. `frac` stands for sign and widths.
  [[nodiscard]] std::string reading_options(int frac = 0) const {
    std::vector<std::string> options;
    if (frac != 0) options.push_back(fmt::format("frac={}", frac));
    if (frac == 0 && source_.is_signed)
      options.emplace_back(*source_.is_signed ? "signed" : "unsigned");
    if (frac == 0 && !job_.bits.empty()) options.push_back("bits=" + job_.bits);
    if (job_.swap && !has_ports()) options.emplace_back("swap");
    return fmt::format("{}", fmt::join(options, ","));
  }

  [[nodiscard]] Multiplier from_string() const {
    const std::string& text = job_.files[0];
    if (job_.files.size() > 1) fail("only a circuit or a C model takes more than one file");
    if (!source_.settings.empty() || !source_.defines.empty() || source_.has_significands) {
      fail("--set, --define and --significands are for circuits and C models");
    }
    const std::string options = reading_options();
    if (options.empty()) return text;
    const bool has_options = !std::filesystem::exists(text) && text.find(':') != std::string::npos;
    Multiplier read = fmt::format("{}{}{}", text, has_options ? ',' : ':', options);
    if (!has_ports()) return read;
    return with_ports(read.table(), {read.x_bits(), read.w_bits()}).with_name(stem());
  }

  Evaluated evaluate() {
    for (const std::filesystem::path file : job_.files) {
      const InputFile readable(file);
      const bool is_library = file.extension() == ".lib";
      if (!is_library && is_circuit(kind_) && is_circuit(file_kind(file)) &&
          file_kind(file) != kind_) {
        fail("{} is in another language than {}", file.string(), job_.files[0]);
      }
      (is_library ? source_.cell_libraries : source_.files)
          .push_back(std::filesystem::absolute(file));
    }
    if (!job_.liberty.empty()) source_.cell_libraries.push_back(job_.liberty);
    source_.widths = parse_widths(job_.bits, source_.most_bits());
    if (!job_.bits.empty() && !source_.widths) {
      fail("--bits must be N or NxM, each at most {}, not {}", source_.most_bits(), job_.bits);
    }
    Evaluated design =
        (is_circuit(kind_) ? evaluate_circuit : evaluate_c_model)(source_, workbench_);
    const Widths& widths = design.table.widths;
    if (design.is_wide() && source_.widths.value_or(widths) != widths) {
      fail("its operands have {}x{} bits, but the options say {}", widths.x, widths.w, job_.bits);
    }
    say("{}: {}{}", design.top, design.operands, job_.swap ? ", before --swap" : "");
    return design;
  }

  [[nodiscard]] Multiplier arithmetic_of(const Evaluated& design) const {
    const StoredTable& table = design.table;
    if (has_ports()) return with_ports(table);
    const std::string name =
        hints_from_name(design.top, kMaxIntegerBits).widths ? design.top : stem();
    if (design.is_wide()) {
      const Multiplier multiplier = wide_multiplier(design, source_, name, job_.threads);
      return job_.swap ? multiplier.swapped() : multiplier;
    }
    // Only a note, as a multiplier may be any table.
    if (hints_from_adder_name(design.top).widths || resembles_adder(table)) {
      fmt::print(stderr,
                 "anymul: {} looks like an adder, but is read as a multiplier; give --adder to "
                 "make an accumulator of it\n",
                 design.top);
    }
    return multiplier_from_stored(table, name,
                                  reading_options(source_.has_significands ? table.widths.x : 0));
  }

  Multiplier from_source() {
    const Evaluated design = evaluate();
    // The costs come first, since a proof takes longer than their errors should.
    const CircuitCosts costs = costs_of(design);
    return arithmetic_of(design).with_name(design.top).with_costs(costs);
  }

  [[nodiscard]] std::string output_path() const {
    std::string output = job_.output;
    if (output.empty()) {
      output = stem();
      const bool has_options = !std::filesystem::exists(job_.files[0]);
      output =
          output.substr(0, has_options ? output.find(':') : std::string::npos) + job_.extension();
    }
    std::vector<std::string> inputs = job_.files;
    inputs.push_back(job_.liberty);
    inputs.insert(inputs.end(), job_.codes.begin(), job_.codes.end());
    std::error_code missing;
    for (const std::string& file : inputs) {
      if (file_kind(file) != FileKind::saved &&
          std::filesystem::equivalent(file, output, missing)) {
        fail("the output {} would replace an input", output);
      }
    }
    return output;
  }

  Job job_;
  Source& source_;
  FileKind kind_;
  Workbench workbench_;
  std::string output_;
  std::string report_;
};

}  // namespace

std::string run_job(Job job) { return Importer(std::move(job)).run(); }

}  // namespace anymul::cli
