#include <fmt/format.h>

#include <filesystem>
#include <set>

#include "command.hpp"
#include "core/fail.hpp"
#include "import/job.hpp"
#include "io/file.hpp"
#include "io/text.hpp"
#include "words.hpp"

namespace anymul::cli {
namespace {

class Import final : public Command {
 public:
  std::vector<Option> options() override {
    Source& source = job_.source;
    return {
        {"files", &job_.files,
         "Verilog, VHDL, BLIF or C, then any files that it needs; a folder of such designs; or any "
         "other multiplier",
         kRequired},
        {"-o,--output", &job_.output,
         "The file to write; by default NAME.anymul or NAME.adder, named like the input. For a "
         "folder, a folder"},
        {"--adder", &source.is_adder,
         "It is an adder, for use as an accumulator: x is the running sum, and w the product"},
        {"--top", &source.top, "The module, entity or function, if there are several"},
        {"--set", Repeated{&settings_},
         "NAME=VALUE gives a parameter or generic its value, or ties an input"},
        {"-D,--define", Repeated{&source.defines},
         "NAME or NAME=TEXT defines a macro of Verilog or C"},
        {"-I,--include", Repeated{&source.include_folders},
         "A folder with included files or missing modules"},
        {"--x-port", &source.x_port,
         "The input of the activation; by default the first of the two widest"},
        {"--w-port", &source.w_port, "The input of the weight; by default the other"},
        {"--product-port", &source.product_port, "The output, if there are several"},
        {"--signed", &signed_, "The operands and the product are two's complement"},
        {"--unsigned", &unsigned_, "They are unsigned"},
        {"--significands", &source.has_significands,
         "They are floats' significands, with the leading one: up to 24 bits"},
        {"--bits", &job_.bits, "The widths of a C model's operands, as 8 or 8x4"},
        {"--x-format", &job_.ports.x,
         "For a circuit on whole floats: the format of x, such as e4m3"},
        {"--w-format", &job_.ports.w, "That of w"},
        {"--product-format", &job_.ports.product, "That of the product"},
        {"--swap", &job_.swap, "Exchange x and w"},
        {"--name", &job_.name, "Its name; by default the module's or the function's"},
        {"--liberty", &job_.liberty,
         "A cell library, in which to find the circuit's area, delay and power"},
        {"--x-codes", &x_codes_,
         "A .npy file of the codes that x takes, for the power; by default uniform ones"},
        {"--w-codes", &w_codes_, "Those of w"},
        {"--power", &job_.costs.power_mw, "In mW"},
        {"--area", &job_.costs.area_um2, "In square micrometres"},
        {"--delay", &job_.costs.delay_ns, "In ns"},
        {"--timeout", &job_.timeout, "Seconds that other programs may take in all, for one design"},
        {"--threads", &threads_, kThreadsHelp},
    };
  }

  int run() override {
    constexpr double kLongestTimeout = 1e6;
    if (!(job_.timeout > 0 && job_.timeout <= kLongestTimeout))
      fail("--timeout must be above 0 and at most {}", kLongestTimeout);
    if (signed_ && unsigned_) fail("--signed and --unsigned exclude each other");
    if (signed_ || unsigned_) job_.source.is_signed = signed_;
    if (job_.source.has_significands) {
      if (signed_ || job_.source.is_adder) fail("--significands excludes --signed and --adder");
      job_.source.is_signed = false;
    }
    select_device("cpu", threads_);
    job_.threads = num_threads();
    read_settings();
    read_paths();
    if (std::filesystem::is_directory(job_.files[0])) return run_folder(job_) ? 0 : 1;
    fmt::print("{}", run_job(job_));
    return 0;
  }

 private:
  void read_settings() {
    std::set<std::string> names;
    for (const std::string& text : settings_) {
      const Setting& setting = job_.source.settings.emplace_back(Setting::parse(text));
      if (!names.insert(setting.name).second) fail("--set gives {} twice", setting.name);
    }
    for (const std::string& define : job_.source.defines) {
      if (!is_identifier(define.substr(0, define.find('='))) ||
          define.find_first_of("\n\r\\") != std::string::npos) {
        fail("--define takes NAME or NAME=TEXT, on one line, not {}", excerpt(define));
      }
    }
  }

  void read_paths() {
    for (std::string& folder : job_.source.include_folders) {
      if (!std::filesystem::is_directory(folder)) fail("--include: {} is not a folder", folder);
      folder = std::filesystem::absolute(folder);
    }
    job_.codes = {x_codes_, w_codes_};
    if (job_.liberty.empty()) {
      if (!x_codes_.empty() || !w_codes_.empty()) fail("--x-codes and --w-codes go with --liberty");
      return;
    }
    const InputFile readable(job_.liberty);
    job_.liberty = std::filesystem::absolute(job_.liberty);
  }

  Job job_;
  std::vector<std::string> settings_;
  std::string x_codes_;
  std::string w_codes_;
  std::int64_t threads_ = 0;
  bool signed_ = false;
  bool unsigned_ = false;
};

}  // namespace

std::unique_ptr<Command> make_import() { return std::make_unique<Import>(); }

}  // namespace anymul::cli
