#include "import/languages/c_functions.hpp"

#include <fmt/format.h>
#include <fmt/ranges.h>

#include <algorithm>
#include <set>

#include "core/fail.hpp"
#include "import/languages/tokens.hpp"
#include "io/file.hpp"
#include "multiplier/files/c_source.hpp"
#include "multiplier/files/numbers.hpp"

namespace anymul::cli {
namespace {

/// Of the list that opens at `open`, without their default values.
std::vector<CParameter> parameters_at(const Tokens& tokens, std::size_t open,
                                      const Source& source) {
  std::vector<CParameter> parameters;
  const std::size_t close = tokens.after_group(open) - 1;
  for (std::size_t first = open + 1, at = first; at <= close; first = ++at) {
    std::size_t last = first;
    for (bool has_default = false; at < close && tokens[at] != ","; ++at) {
      has_default |= tokens[at] == "=";
      if (!has_default) last = at;
    }
    const std::string_view name = tokens[last];
    const auto set = std::ranges::find(source.settings, name, &Setting::name);
    parameters.push_back({std::string(tokens[first].data(), name.data() + name.size()),
                          std::string(name), set != source.settings.end() ? &*set : nullptr});
  }
  return parameters;
}

struct Definitions {
  std::vector<CFunction> functions;  ///< with a result, and two parameters or more
  std::set<std::string> called;      ///< by one of those
};

Definitions definitions_in(std::string_view code, const Source& source) {
  const Tokens tokens(code, "//");
  Definitions found;
  for (std::size_t at = 1; at < tokens.size(); ++at) {
    if (!tokens.is_name(at) || tokens[at + 1] != "(") continue;
    std::size_t body = tokens.after_group(at + 1);
    if (tokens[body] == "noexcept") ++body;
    if (tokens[body] != "{") continue;
    const std::size_t end = tokens.after_group(body);
    CFunction function{std::string(tokens[at]), parameters_at(tokens, at + 1, source)};
    if (function.parameters.size() >= 2 && function.name != "main" && tokens[at - 1] != "void") {
      for (at = body; at < end; ++at) {
        if (tokens[at + 1] == "(" && tokens[at] != function.name) found.called.emplace(tokens[at]);
      }
      found.functions.push_back(std::move(function));
    }
    at = end - 1;
  }
  return found;
}

CFunction choose_function(Definitions definitions, const Source& source) {
  std::vector<CFunction>& functions = definitions.functions;
  const std::string stem = std::filesystem::path(source.files[0]).stem();
  const auto named =
      std::ranges::find(functions, source.top.empty() ? stem : source.top, &CFunction::name);
  if (named != functions.end()) return *named;
  if (!source.top.empty())
    fail("{} defines no function {} of two operands", source.files[0], source.top);
  if (functions.empty()) fail("{} defines no function of two operands", source.files[0]);

  std::vector<std::string> names;
  for (const CFunction& function : functions) names.push_back(function.name);
  std::erase_if(functions, [&](const CFunction& function) {
    return definitions.called.contains(function.name);
  });
  if (functions.size() > 1) {
    std::erase_if(functions,
                  [](const CFunction& function) { return unset_parameters(function).size() != 2; });
  }
  if (functions.size() == 1) return functions[0];
  fail("cannot tell which function is the {}: give --top with one of {}", source.noun(),
       fmt::join(names, ", "));
}

}  // namespace

std::vector<std::string> unset_parameters(const CFunction& function) {
  std::vector<std::string> names;
  for (const CParameter& parameter : function.parameters) {
    if (parameter.setting == nullptr) names.push_back(parameter.name);
  }
  return names;
}

CFunction find_function(const Source& source) {
  const std::string code = code_only(plain_text(read_file(source.files[0], kMaxSourceBytes)));
  CFunction function = choose_function(definitions_in(code, source), source);
  for (const Setting& setting : source.settings) {
    if (std::ranges::find(function.parameters, setting.name, &CParameter::name) ==
        function.parameters.end()) {
      fail("--set {0}: {1} has no parameter {0}; a macro is set with --define", setting.name,
           function.name);
    }
  }
  const std::vector<std::string> unset = unset_parameters(function);
  if (unset.size() > 2) {
    fail(
        "{} has the parameters {}, but only two are operands; give each other one with --set "
        "NAME=VALUE",
        function.name, fmt::join(unset, ", "));
  }
  if (unset.size() < 2) fail("--set leaves {} fewer than two operands", function.name);
  return function;
}

}  // namespace anymul::cli
