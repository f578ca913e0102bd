#include "import/languages/tokens.hpp"

#include <algorithm>
#include <cctype>

namespace anymul::cli {
namespace {

bool is_in_word(unsigned char letter) {
  return std::isalnum(letter) != 0 || letter == '_' || letter == '$';
}

std::size_t length_through(std::string_view text, std::string_view end, std::size_t from) {
  const std::size_t at = text.find(end, from);
  return at == std::string_view::npos ? text.size() : at + end.size();
}

std::size_t string_length(std::string_view text, bool has_escapes) {
  std::size_t at = 1;
  while (at < text.size() && text[at] != '"' && text[at] != '\n') {
    at += has_escapes && text[at] == '\\' ? 2 : 1;
  }
  return std::min(at + 1, text.size());
}

}  // namespace

Tokens::Tokens(std::string_view text, std::string_view line_comment) {
  const bool is_verilog = line_comment == "//";
  while (!text.empty()) {
    std::size_t length = 1;
    if (text.starts_with(line_comment)) {
      length = length_through(text, "\n", 0);
    } else if (text.starts_with("/*")) {
      length = length_through(text, "*/", 2);
    } else if (is_verilog && text[0] == '\\') {
      length = std::min(text.find_first_of(" \t\r\n"), text.size());
      if (length > 1) tokens_.push_back(text.substr(1, length - 1));
    } else if (std::isgraph(static_cast<unsigned char>(text[0])) != 0) {
      if (text[0] == '"') {
        length = string_length(text, is_verilog);
      } else if (is_in_word(text[0]) || text[0] == '`') {
        length = std::find_if_not(text.begin() + 1, text.end(), is_in_word) - text.begin();
      }
      tokens_.push_back(text.substr(0, length));
    }
    text.remove_prefix(length);
  }
}

bool Tokens::is_name(std::size_t index) const {
  const std::string_view token = (*this)[index];
  return !token.empty() &&
         (std::isalpha(static_cast<unsigned char>(token[0])) != 0 || token[0] == '_');
}

bool Tokens::opens_group(std::size_t index) const {
  const std::string_view token = (*this)[index];
  return token == "(" || token == "[" || token == "{";
}

std::size_t Tokens::after_group(std::size_t open) const {
  int depth = 0;
  std::size_t at = open;
  do {
    const std::string_view token = (*this)[at];
    depth += opens_group(at) ? 1 : token == ")" || token == "]" || token == "}" ? -1 : 0;
    ++at;
  } while (depth > 0 && at < size());
  return at;
}

}  // namespace anymul::cli
