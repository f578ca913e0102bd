// The model is compiled into a program of its own, so that its faults cannot harm this one.

#include <fmt/format.h>
#include <fmt/ranges.h>

#include <algorithm>
#include <array>

#include "adders.hpp"
#include "core/fail.hpp"
#include "core/portable.hpp"
#include "import/languages/c_functions.hpp"
#include "import/source.hpp"
#include "io/file.hpp"
#include "multiplier/files/file_kind.hpp"

namespace anymul::cli {
namespace {

// Both are valid as C and as C++. This one follows the model's text, and needs no header, since a
// model may have types of its own under the standard names.
constexpr std::string_view kCalls = R"(
#define ANYMUL_CALL(anymul_x, anymul_w) {call}
#define ANYMUL_OPERAND(pattern, sign) (((long long)(pattern) ^ (sign)) - (sign))
#define ANYMUL_DESCRIBE(value) *anymul_to++ = 8 * sizeof(value); *anymul_to++ = (__typeof__(value))-1 < 0;

void anymul_types(long long* anymul_to) {{
{descriptions}  *anymul_to = 8 * sizeof ANYMUL_CALL(0, 0);
}}

long long anymul_call(long long anymul_x, long long anymul_w) {{ return ANYMUL_CALL(anymul_x, anymul_w); }}

__attribute__((flatten))
void anymul_line(int anymul_is_column, int anymul_fixed, const int* anymul_bits, const int* anymul_signs,
                 long long* __restrict anymul_to) {{
  const int anymul_count = 1 << anymul_bits[!anymul_is_column];
  const long long anymul_one = ANYMUL_OPERAND(anymul_fixed, anymul_signs[anymul_is_column]);
  const long long anymul_sign = anymul_signs[!anymul_is_column];
  int anymul_i;
  if (anymul_is_column) {{
    for (anymul_i = 0; anymul_i < anymul_count; ++anymul_i)
      anymul_to[anymul_i] = ANYMUL_CALL(ANYMUL_OPERAND(anymul_i, anymul_sign), anymul_one);
  }} else {{
    for (anymul_i = 0; anymul_i < anymul_count; ++anymul_i)
      anymul_to[anymul_i] = ANYMUL_CALL(anymul_one, ANYMUL_OPERAND(anymul_i, anymul_sign));
  }}
}}
)";

// `types` writes what the compiler makes of the function, and `masks` the operand bits that ever
// change the product. `table` and `serve` take the widths and a sign.
constexpr std::string_view kDriver = R"(
#include <stdio.h>
#include <stdlib.h>
#include <string.h>
#undef main
void anymul_types(long long*);
long long anymul_call(long long, long long);
void anymul_line(int, int, const int*, const int*, long long*);
static long long values[1 << 16];

int main(int count, char** words) {
  FILE* out = strcmp(words[1], "serve") ? fopen("values", "wb") : fdopen(3, "wb");
  if (!strcmp(words[1], "types")) {
    anymul_types(values);
    fwrite(values, sizeof *values, atoi(words[2]), out);
  } else if (!strcmp(words[1], "masks")) {
    for (int trial = 0; trial < 4096; ++trial) {
      const long long x = rand() & 0x1ffff, w = rand() & 0x1ffff, product = anymul_call(x, w);
      for (long long bit = 1; bit <= 0x1ffff; bit *= 2) {
        if (!(values[0] & bit) && anymul_call(x ^ bit, w) != product) values[0] |= bit;
        if (!(values[1] & bit) && anymul_call(x, w ^ bit) != product) values[1] |= bit;
      }
    }
    fwrite(values, sizeof *values, 2, out);
  } else {
    const int bits[2] = {atoi(words[2]), atoi(words[3])}, is_signed = atoi(words[4]);
    const int signs[2] = {is_signed << (bits[0] - 1), is_signed << (bits[1] - 1)};
    FILE* in = strcmp(words[1], "serve") ? NULL : fdopen(3, "rb");
    int request[2] = {0, 0};
    for (; in ? fread(request, sizeof request, 1, in) == 1 : request[1] < 1 << bits[0]; ++request[1]) {
      anymul_line(request[0], request[1], bits, signs, values);
      fwrite(values, sizeof *values, 1 << bits[!request[0]], out);
      fflush(out);
    }
  }
  return fclose(out);
}
)";

constexpr std::string_view kCompilerRemedy = "C models need one: install gcc or clang, or set CC.";
constexpr Tool kCCompiler{"the compiler", "cc", "CC", kCompilerRemedy};
constexpr Tool kCppCompiler{"the compiler", "c++", "CXX", kCompilerRemedy};
constexpr Tool kModel{"the C model", "./model"};

std::string calls_of(const CFunction& function) {
  std::vector<std::string> arguments;
  std::string descriptions;
  for (bool has_x = false; const auto& [declaration, name, setting] : function.parameters) {
    descriptions +=
        fmt::format("  {{ {0} = (__typeof__({1}))0; ANYMUL_DESCRIBE({1}) }}\n", declaration, name);
    if (setting == nullptr) {
      arguments.emplace_back(std::exchange(has_x, true) ? "anymul_w" : "anymul_x");
    } else {
      arguments.push_back(setting->number ? std::to_string(*setting->number) : setting->text);
    }
  }
  return fmt::format(
      fmt::runtime(kCalls), fmt::arg("descriptions", descriptions),
      fmt::arg("call", fmt::format("{}({})", function.name, fmt::join(arguments, ", "))));
}

void compile(const Source& source, const CFunction& function, bool is_wide, Workbench& workbench) {
  const bool is_cpp = file_kind(source.files[0]) == FileKind::cpp_source;
  const char* extension = is_cpp ? ".cpp" : ".c";
  const std::filesystem::path model = source.files[0];
  std::vector<std::string> words{"-O1", "-w",    "-fwrapv", "-Dmain=anymul_model_main",
                                 "-o",  "model", "-iquote", workbench.link(model.parent_path())};
  if (!is_cpp) words.emplace_back("-fgnu89-inline");
  if (is_wide) words.insert(words.end(), {"-O3", "-march=native", "-ffp-contract=off"});
  for (const std::string& folder : source.include_folders)
    words.push_back("-I" + workbench.link(folder));
  for (const std::string& define : source.defines) words.push_back("-D" + define);
  const std::string calls = fmt::format("calls{}", extension);
  words.insert(words.end(), source.files.begin() + 1, source.files.end());
  words.insert(words.end(),
               {calls, workbench.write(fmt::format("driver{}", extension), kDriver), "-lm"});

  // Some models count on these headers, and others clash with them.
  const std::string text =
      fmt::format("#include \"{}\"\n{}", workbench.link_source(model), calls_of(function));
  const Tool& compiler = is_cpp ? kCppCompiler : kCCompiler;
  workbench.write(calls, "#include <stdint.h>\n#include <stdio.h>\n#include <stdlib.h>\n" + text);
  const auto complaint = workbench.attempt(compiler, words);
  if (!complaint) return;
  workbench.write(calls, text);
  if (const auto alone = workbench.attempt(compiler, words)) {
    fail<Error>("the compiler failed:\n{}",
                complaint->find("conflicting") != std::string::npos ? *alone : *complaint);
  }
}

std::vector<std::int64_t> run_model(Workbench& workbench, std::vector<std::string> arguments,
                                    std::size_t count) {
  workbench.run(kModel, std::move(arguments));
  const InputFile file(workbench.path("values"));
  std::vector<std::int64_t> values(count);
  if (file.size() != count * sizeof(values[0])) fail("the C model ended its program early");
  file.read(0, file.size(), values.data());
  return values;
}

struct Type {
  int bits = 0;
  bool is_signed = false;
};

struct Signature {
  std::vector<Type> operands;
  int result_bits = 0;
};

Signature signature_of(const CFunction& function, Workbench& workbench) {
  const std::size_t count = 2 * function.parameters.size() + 1;
  const auto facts = run_model(workbench, {"types", std::to_string(count)}, count);
  Signature signature{.result_bits = static_cast<int>(facts.back())};
  for (std::size_t at = 0; const CParameter& parameter : function.parameters) {
    const Type type{static_cast<int>(facts[at]), facts[at + 1] != 0};
    at += 2;
    if (parameter.setting == nullptr) {
      signature.operands.push_back(type);
    } else if (parameter.setting->number) {
      static_cast<void>(parameter.setting->fitting(type.bits));
    }
  }
  return signature;
}

Widths find_widths(const Source& source, const CFunction& function, const Signature& signature,
                   Workbench& workbench) {
  if (std::ranges::all_of(signature.operands,
                          [](const Type& type) { return type.bits == kByteBits; })) {
    return {kByteBits, kByteBits};
  }
  const auto used = run_model(workbench, {"masks"}, 2);
  const Widths widths{bit_width(used[0]), bit_width(used[1])};
  if (source.is_adder && std::max(widths.x, widths.w) > kMaxTableBits) {
    fail(
        "{} reads more than {} bits, but an adder has at most that many; if it only leaves its "
        "operands unmasked, give --bits",
        function.name, kMaxTableBits);
  }
  if (std::min(widths.x, widths.w) < 2 || std::max(widths.x, widths.w) > kMaxIntegerBits) {
    fail("cannot tell the widths of {}'s operands: give --bits, up to {}", function.name,
         kMaxIntegerBits);
  }
  return widths;
}

class ModelLines final : public Lines {
 public:
  ModelLines(const Workbench& workbench, const std::vector<std::string>& arguments,
             const Widths& widths)
      : server_(workbench, kModel, arguments), widths_(widths) {}

  void row(std::uint32_t x, double* values) override { ask({0, x}, widths_.columns(), values); }
  void column(std::uint32_t w, double* values) override { ask({1, w}, widths_.rows(), values); }

 private:
  void ask(std::array<std::uint32_t, 2> request, std::size_t count, double* values) {
    answer_.resize(count);
    server_.ask(std::as_bytes(std::span(request)), std::as_writable_bytes(std::span(answer_)));
    std::ranges::copy(answer_, values);
  }

  Server server_;
  Widths widths_;
  std::vector<std::int64_t> answer_;
};

}  // namespace

Evaluated evaluate_c_model(const Source& source, Workbench& workbench) {
  const CFunction function = find_function(source);
  compile(source, function, false, workbench);
  const Signature signature = signature_of(function, workbench);
  const Type x = signature.operands[0];
  const Type w = signature.operands[1];

  const auto hints_from = [&](std::string_view text) {
    return source.is_adder ? hints_from_adder_name(text) : hints_from_name(text, kMaxIntegerBits);
  };
  NameHints name = hints_from(function.name);
  if (!name.widths) name = hints_from(std::filesystem::path(source.files[0]).stem().string());
  const auto stated = source.widths ? source.widths : name.widths;
  const Widths widths = stated ? *stated : find_widths(source, function, signature, workbench);
  for (const auto& [type, bits] : {std::pair{x, widths.x}, {w, widths.w}}) {
    if (type.bits < bits) {
      fail("an operand of {} bits does not fit {}'s parameter of {}", bits, function.name,
           type.bits);
    }
  }
  const bool has_signed_ports = x.is_signed && w.is_signed;
  const bool is_signed = source.is_signed.value_or(name.is_signed.value_or(has_signed_ports));
  // A model that declares unsigned operands expects bit patterns, even if it is signed.
  const bool passes_negatives = is_signed && x.is_signed;

  const std::vector<std::string> names = unset_parameters(function);
  Evaluated evaluated{
      function.name,
      source.is_adder ? fmt::format("the running sum is {} and the product {}", names[0], names[1])
                      : fmt::format("x is {} and w is {}", names[0], names[1]),
      {.kind = "a C model",
       .widths = widths,
       .element_bits = signature.result_bits,
       .has_signed_ports = has_signed_ports,
       .usual_signed_indexing = Indexing::twos_complement}};
  const std::vector<std::string> arguments{evaluated.is_wide() ? "serve" : "table",
                                           std::to_string(widths.x), std::to_string(widths.w),
                                           passes_negatives ? "1" : "0"};
  if (!evaluated.is_wide()) {
    evaluated.table.values = run_model(workbench, arguments, widths.entries());
    return evaluated;
  }
  if (source.has_significands)
    fail("a C model of significands has {} bits at most; import its circuit", kMaxTableBits);
  compile(source, function, true, workbench);
  evaluated.lines = [&workbench, arguments, widths] {
    return std::make_unique<ModelLines>(workbench, arguments, widths);
  };
  return evaluated;
}

}  // namespace anymul::cli
