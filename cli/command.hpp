// What a command gives the command line. Only parser.cpp includes CLI11, which is slow to compile.
#pragma once

#include <cstdint>
#include <memory>
#include <optional>
#include <span>
#include <string>
#include <variant>
#include <vector>

namespace anymul::cli {

/// An option that takes one word, and may be given again.
struct Repeated {
  std::vector<std::string>* words;
};

/// Where an option's value goes. What is there already is the default. A `bool` is a flag, and a
/// vector takes one or more words.
using Target = std::variant<bool*, std::int64_t*, double*, std::optional<double>*, std::string*,
                            std::vector<std::string>*, Repeated>;

inline constexpr bool kRequired = true;

struct Option {
  const char* names;  ///< "-o,--output", or a bare word for a positional argument
  Target target;
  const char* help;
  bool required = false;
};

class Command {
 public:
  Command() = default;
  Command(const Command&) = delete;
  Command& operator=(const Command&) = delete;
  virtual ~Command() = default;

  virtual std::vector<Option> options() = 0;
  /// Returns the exit status. An exception is printed, and gives status 1.
  virtual int run() = 0;
};

struct CommandEntry {
  const char* name;
  const char* summary;
  std::unique_ptr<Command> (*make)();
};

/// Parses the arguments and runs the command that they name. Wrong usage gives status 2.
int dispatch(std::span<const CommandEntry> commands, int argc, const char* const* argv);

}  // namespace anymul::cli
