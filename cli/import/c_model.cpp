// The model is compiled into a program of its own, so that its faults cannot harm this one.

#include <fmt/format.h>

#include <algorithm>
#include <cstdlib>
#include <cstring>

#include "adders.hpp"
#include "core/fail.hpp"
#include "core/portable.hpp"
#include "import/source.hpp"
#include "io/file.hpp"
#include "io/text.hpp"
#include "multiplier/files/c_source.hpp"
#include "multiplier/files/file_kind.hpp"
#include "multiplier/files/numbers.hpp"
#include "multiplier/limits.hpp"

namespace anymul::cli {
namespace {

// Valid as C and as C++. With widths and a sign as arguments it writes the table. With none it
// writes two masks, of the operand bits that ever change the product.
constexpr std::string_view kDriver = R"(
#undef main
static int64_t anymul_call(int64_t x, int64_t w) { return (int64_t)ANYMUL_MODEL(x, w); }

static int64_t anymul_operand(int64_t pattern, int bits, int is_signed) {
  return is_signed && pattern >> (bits - 1) ? pattern - (1 << bits) : pattern;
}

int main(int count, char** words) {
  FILE* out = fopen("values", "wb");
  if (count == 1) {
    int64_t used[2] = {0, 0};
    for (int trial = 0; trial < 4096; ++trial) {
      const int64_t x = rand() & 0xffff, w = rand() & 0xffff, product = anymul_call(x, w);
      for (int64_t bit = 1; bit <= 0xffff; bit *= 2) {
        if (!(used[0] & bit) && anymul_call(x ^ bit, w) != product) used[0] |= bit;
        if (!(used[1] & bit) && anymul_call(x, w ^ bit) != product) used[1] |= bit;
      }
    }
    fwrite(used, sizeof used, 1, out);
    return fclose(out);
  }
  const int x_bits = atoi(words[1]), w_bits = atoi(words[2]), is_signed = atoi(words[3]);
  for (int x = 0; x < 1 << x_bits; ++x) {
    for (int w = 0; w < 1 << w_bits; ++w) {
      const int64_t product =
          anymul_call(anymul_operand(x, x_bits, is_signed), anymul_operand(w, w_bits, is_signed));
      fwrite(&product, sizeof product, 1, out);
    }
  }
  return fclose(out);
}
)";

struct Function {
  std::string name;
  std::optional<CIntegerType> result;
  std::optional<CIntegerType> x;
  std::optional<CIntegerType> w;
  std::size_t start = 0;  ///< of its body
};

/// The functions of two parameters that `code` defines.
std::vector<Function> binary_functions(std::string_view code) {
  constexpr auto kNowhere = std::string_view::npos;
  std::vector<Function> functions;
  for (std::size_t brace = code.find('{'); brace != kNowhere; brace = code.find('{', brace + 1)) {
    std::string_view rest = code.substr(0, brace);
    rest = trimmed(rest.substr(rest.find_last_of(";{}") + 1));
    if (!rest.ends_with(')') || std::ranges::count(rest, ',') != 1) continue;
    const std::string_view head = trimmed(take_until(rest, '('));
    const std::size_t name_at = head.find_last_of(" \t\n") + 1;
    const std::string_view name = head.substr(name_at);
    if (name_at == 0 || !is_identifier(name) || name == "if" || name == "main") continue;
    const auto x = integer_type_in(take_until(rest, ','));
    functions.push_back({std::string(name), integer_type_in(head.substr(0, name_at)), x,
                         integer_type_in(rest), brace});
  }
  return functions;
}

/// The function that the user names, or the one named like the file, or the only one that no
/// later code calls.
Function choose_function(std::string_view code, const Source& source) {
  std::vector<Function> functions = binary_functions(code);
  const std::string stem = std::filesystem::path(source.files[0]).stem();
  const auto named =
      std::ranges::find(functions, source.top.empty() ? stem : source.top, &Function::name);
  if (named != functions.end()) return *named;
  if (!source.top.empty())
    fail("{} defines no function {} of two operands", source.files[0], source.top);
  if (functions.size() == 1) return functions[0];

  std::vector<std::string> names;
  for (const Function& function : functions) names.push_back(function.name);
  std::erase_if(functions, [&](const Function& function) {
    return code.find(function.name + "(", function.start) != std::string_view::npos;
  });
  if (functions.size() == 1) return functions[0];
  if (names.empty()) fail("{} defines no function of two operands", source.files[0]);
  fail("cannot tell which function is the {}: give --top with one of {}", source.noun(),
       fmt::join(names, ", "));
}

void compile(const Source& source, const Function& function, const Workbench& workbench) {
  const bool is_cpp = file_kind(source.files[0]) == FileKind::cpp_source;
  const char* chosen = std::getenv(is_cpp ? "CXX" : "CC");
  const std::string driver = is_cpp ? "driver.cpp" : "driver.c";
  write_file_atomically(workbench.path(driver), {kDriver});
  std::vector<std::string> words{chosen != nullptr && *chosen != '\0' ? chosen
                                 : is_cpp                             ? "c++"
                                                                      : "cc",
                                 "-O1",
                                 "-w",
                                 "-fwrapv",
                                 "-fgnu89-inline",
                                 "-Dmain=anymul_model_main",
                                 "-DANYMUL_MODEL=" + function.name};
  if (is_cpp) std::erase(words, "-fgnu89-inline");
  std::filesystem::path model = source.files[0];
  if (!is_quotable(model.native())) {
    words.insert(words.end(), {"-iquote", workbench.link("folder", model.parent_path())});
    model = workbench.link("file", model);
  }
  for (const char* header : {"stdint.h", "stdio.h", "stdlib.h", model.c_str()}) {
    words.insert(words.end(), {"-include", header});
  }
  words.insert(words.end(), source.files.begin() + 1, source.files.end());
  words.insert(words.end(), {driver, "-lm", "-o", "model"});
  workbench.run(words, "the compiler", "C models need one: install gcc or clang, or set CC.");
}

std::vector<std::int64_t> run_model(const Workbench& workbench, std::vector<std::string> arguments,
                                    std::size_t count) {
  arguments.insert(arguments.begin(), workbench.path("model"));
  workbench.run(arguments, "the C model");
  const InputFile file(workbench.path("values"));
  std::vector<std::int64_t> values(count);
  if (file.size() != count * sizeof(values[0])) fail("the C model ended its program early");
  file.read(0, file.size(), values.data());
  return values;
}

Widths find_widths(const Source& source, const Function& function, const Workbench& workbench) {
  const auto is_byte = [](const std::optional<CIntegerType>& type) {
    return type && type->bits == kByteBits;
  };
  if (is_byte(function.x) && is_byte(function.w)) return {kByteBits, kByteBits};
  const auto used = run_model(workbench, {}, 2);
  const Widths widths{bit_width(used[0]), bit_width(used[1])};
  if (source.is_adder && std::max(widths.x, widths.w) > kMaxTableBits) {
    fail(
        "{} reads more than {} bits, but an adder has at most that many; if it only leaves its "
        "operands unmasked, give --bits",
        function.name, kMaxTableBits);
  }
  if (std::min(widths.x, widths.w) < 2 || std::max(widths.x, widths.w) > kMaxTableBits) {
    fail("cannot tell the widths of {}'s operands: give --bits, up to {}", function.name,
         kMaxTableBits);
  }
  return widths;
}

void check_parameters(const Function& function, const Widths& widths) {
  for (const auto& [type, bits] : {std::pair{function.x, widths.x}, {function.w, widths.w}}) {
    if (type && type->bits < bits) {
      fail("an operand of {} bits does not fit {}'s parameter of {}", bits, function.name,
           type->bits);
    }
  }
}

}  // namespace

Evaluated evaluate_c_model(const Source& source, const Workbench& workbench) {
  const std::string code =
      code_only(plain_text(read_file(source.files[0], kMaxMultiplierFileBytes)));
  const Function function = choose_function(code, source);
  compile(source, function, workbench);

  const auto hints_from = [&](std::string_view text) {
    return source.is_adder ? hints_from_adder_name(text) : hints_from_name(text);
  };
  NameHints name = hints_from(function.name);
  if (!name.widths) name = hints_from(std::filesystem::path(source.files[0]).stem().string());
  const auto stated = source.widths ? source.widths : name.widths;
  const Widths widths = stated ? *stated : find_widths(source, function, workbench);
  check_parameters(function, widths);
  const bool has_signed_ports =
      function.x && function.w && function.x->is_signed && function.w->is_signed;
  const bool is_signed = source.is_signed.value_or(name.is_signed.value_or(has_signed_ports));
  // A model that declares unsigned operands expects bit patterns, even if it is signed.
  const bool passes_negatives = is_signed && (!function.x || function.x->is_signed);
  const std::vector<std::string> arguments{std::to_string(widths.x), std::to_string(widths.w),
                                           passes_negatives ? "1" : "0"};
  return {function.name,
          source.is_adder ? "the running sum is the first parameter and the product the second"
                          : "x is the first parameter and w the second",
          {.kind = "a C model",
           .widths = widths,
           .values = run_model(workbench, arguments, widths.entries()),
           .element_bits = function.result ? function.result->bits : 64,
           .has_signed_ports = has_signed_ports,
           .usual_signed_indexing = Indexing::twos_complement}};
}

}  // namespace anymul::cli
