#include "multiplier/option_list.hpp"

#include <fmt/format.h>
#include <fmt/ranges.h>

#include <algorithm>
#include <filesystem>

#include "core/fail.hpp"
#include "io/text.hpp"

namespace anymul {

PathAndOptions split_path(std::string_view text, std::string_view builtins) {
  const auto is_file = [](std::string_view path) {
    std::error_code ignored;
    return std::filesystem::exists(path, ignored);
  };
  if (text.find('\0') != std::string_view::npos) fail("a path cannot hold a null character");
  // A path may hold colons itself, so options are split off only from one that does not exist.
  const std::size_t colon = is_file(text) ? std::string_view::npos : text.rfind(':');
  const bool has_options =
      colon != std::string_view::npos && text.find('/', colon) == std::string_view::npos;
  const std::string_view path = has_options ? text.substr(0, colon) : text;
  if (path.find_first_of("./") == std::string_view::npos && !is_file(path)) {
    fail("no built-in or file has that name; the built-ins are {}", builtins);
  }
  return {std::string(path), has_options ? text.substr(colon + 1) : ""};
}

OptionList::OptionList(std::string_view text) {
  constexpr std::size_t kMostOptions = 32;
  while (!text.empty()) {
    std::string_view item = trimmed(take_until(text, ','));
    const bool has_value = item.find('=') != std::string_view::npos;
    Option option{std::string(trimmed(take_until(item, '=')))};
    if (has_value) option.value = trimmed(item);
    if (option.name.empty()) fail("an option has no name");
    if (std::ranges::count(options_, option.name, &Option::name) != 0) {
      fail("the option {} is given twice", excerpt(option.name));
    }
    if (options_.size() == kMostOptions) fail("there are more than {} options", kMostOptions);
    options_.push_back(std::move(option));
  }
}

const OptionList::Option* OptionList::ask_for(std::string_view name) {
  if (std::ranges::count(known_, name) == 0) known_.emplace_back(name);
  const auto found = std::ranges::find(options_, name, &Option::name);
  return found == options_.end() ? nullptr : &*found;
}

bool OptionList::flag(std::string_view name) {
  const Option* option = ask_for(name);
  if (option != nullptr && option->value) fail("the option {} takes no value", name);
  return option != nullptr;
}

std::string_view OptionList::one_of(std::initializer_list<std::string_view> names) {
  std::string_view given;
  for (const std::string_view name : names) {
    if (!flag(name)) continue;
    if (!given.empty()) fail("the options {} and {} exclude each other", given, name);
    given = name;
  }
  return given;
}

std::optional<std::string> OptionList::value(std::string_view name) {
  const Option* option = ask_for(name);
  if (option == nullptr) return std::nullopt;
  if (!option->value) fail("the option {0} needs a value, as in {0}=8", name);
  return option->value;
}

std::optional<int> OptionList::integer(std::string_view name, int least, int most) {
  const auto text = value(name);
  if (!text) return std::nullopt;
  const auto number = parse_number<int>(*text);
  if (!number || *number < least || *number > most) {
    fail("{} must be an integer from {} to {}, not {}", name, least, most, excerpt(*text));
  }
  return number;
}

int OptionList::required_integer(std::string_view name, int least, int most) {
  const auto number = integer(name, least, most);
  if (!number) fail("the option {}=N is missing", name);
  return *number;
}

void OptionList::refuse_unknown() const {
  for (const Option& option : options_) {
    if (std::ranges::count(known_, option.name) != 0) continue;
    if (known_.empty()) fail("it takes no options, but {} is given", excerpt(option.name));
    fail("unknown option {}; it takes {}", excerpt(option.name), fmt::join(known_, ", "));
  }
}

std::string OptionList::to_string() const {
  std::string text;
  for (const auto& [name, value] : options_) {
    text += fmt::format("{}{}{}{}", text.empty() ? "" : ",", name, value ? "=" : "",
                        value.value_or(""));
  }
  return text;
}

}  // namespace anymul
