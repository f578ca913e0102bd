// The part of a multiplier string that follows the colon.
#pragma once

#include <initializer_list>
#include <optional>
#include <string>
#include <string_view>
#include <vector>

namespace anymul {

struct PathAndOptions {
  std::string path;
  std::string_view options;
};

/// Of a string that names no built-in. Throws, and lists `builtins`, if it is not like a path
/// either.
PathAndOptions split_path(std::string_view text, std::string_view builtins);

/// Flags and `name=value` pairs, separated by commas. It remembers which names were asked for, so
/// that it can refuse the others.
class OptionList {
 public:
  explicit OptionList(std::string_view text);

  bool flag(std::string_view name);
  /// The one of these flags that is given, or an empty view.
  std::string_view one_of(std::initializer_list<std::string_view> names);
  std::optional<std::string> value(std::string_view name);
  std::optional<int> integer(std::string_view name, int least, int most);
  int required_integer(std::string_view name, int least, int most);

  void refuse_unknown() const;
  /// The options in the order given, without spaces.
  [[nodiscard]] std::string to_string() const;

 private:
  struct Option {
    std::string name;
    std::optional<std::string> value;
  };

  const Option* ask_for(std::string_view name);

  std::vector<Option> options_;
  std::vector<std::string> known_;
};

}  // namespace anymul
