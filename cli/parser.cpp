#include <CLI/CLI.hpp>

#include "command.hpp"

namespace anymul::cli {
namespace {

constexpr int kUsageError = 2;

template <class Value>
CLI::Option* declare(CLI::App& app, const Option& option, Value* target) {
  Value& value = *target;
  if constexpr (std::is_same_v<Value, bool>) {
    return app.add_flag(option.names, value, option.help);
  } else {
    CLI::Option* declared = app.add_option(option.names, value, option.help);
    return value == Value{} ? declared : declared->capture_default_str();
  }
}

CLI::Option* declare(CLI::App& app, const Option& option, Repeated target) {
  return declare(app, option, target.words)->allow_extra_args(false);
}

}  // namespace

int dispatch(std::span<const CommandEntry> commands, int argc, const char* const* argv) {
  CLI::App app("Convolutions and matrix products with any multiplier", "anymul");
  app.set_version_flag("--version", "anymul " ANYMUL_VERSION);
  app.require_subcommand(0, 1);

  std::vector<std::pair<CLI::App*, std::unique_ptr<Command>>> parsers;
  for (const CommandEntry& entry : commands) {
    const auto& [parser, command] =
        parsers.emplace_back(app.add_subcommand(entry.name, entry.summary), entry.make());
    for (const Option& option : command->options()) {
      CLI::App& owner = *parser;
      std::visit([&](auto target) { return declare(owner, option, target); }, option.target)
          ->required(option.required);
    }
  }

  try {
    app.parse(argc, argv);
  } catch (const CLI::ParseError& error) {
    return app.exit(error) == 0 ? 0 : kUsageError;
  }
  for (const auto& [parser, command] : parsers) {
    if (parser->parsed()) return command->run();
  }
  std::cerr << app.help();
  return kUsageError;
}

}  // namespace anymul::cli
