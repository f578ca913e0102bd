#pragma once

#include <cstddef>
#include <string_view>
#include <vector>

namespace anymul::cli {

/// The words, strings and single marks of Verilog or VHDL, without comments.
class Tokens {
 public:
  /// `line_comment` is "//" or "--".
  Tokens(std::string_view text, std::string_view line_comment);

  [[nodiscard]] std::size_t size() const { return tokens_.size(); }
  /// Empty outside the text.
  std::string_view operator[](std::size_t index) const {
    return index < tokens_.size() ? tokens_[index] : std::string_view();
  }
  [[nodiscard]] bool is_name(std::size_t index) const;
  /// The index after the bracket that closes the one at `open`.
  [[nodiscard]] std::size_t after_group(std::size_t open) const;
  [[nodiscard]] bool opens_group(std::size_t index) const;

 private:
  std::vector<std::string_view> tokens_;
};

}  // namespace anymul::cli
