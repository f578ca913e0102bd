#include "multiplier/files/header.hpp"

#include <fmt/format.h>

#include <algorithm>
#include <cctype>
#include <numeric>
#include <utility>
#include <vector>

#include "io/text.hpp"
#include "multiplier/files/notation.hpp"

namespace anymul {
namespace {

/// Words in lower case, with spaces between them.
using Vocabulary = std::string_view;
using Columns = std::vector<std::size_t>;

constexpr Vocabulary kActivation = "x act activation activations ifmap";
constexpr Vocabulary kWeight = "w wgt weight weights kernel filter coeff coefficient";
/// The first pair that a header has names x and w.
constexpr std::pair<Vocabulary, Vocabulary> kOperands[] = {
    {kActivation, kWeight}, {"a", "b"}, {"a in input inputs", kWeight}, {"x", "y"}};
constexpr Vocabulary kApproximate =
    "approx approximate approximated approximation appx apx inexact";
constexpr Vocabulary kProduct = "product products prod p result res output out o value val y z";
constexpr Vocabulary kExact = "exact accurate true correct expected reference ref golden ideal";
constexpr Vocabulary kError = "error err difference diff delta distance ed abs rel relative";
constexpr Vocabulary kIndex = "index idx id no nr unnamed";

/// "absError_2" has the words abs and error.
std::vector<std::string> words_of(std::string_view name) {
  std::vector<std::string> words;
  unsigned char previous = ' ';
  for (const unsigned char letter : name) {
    if (std::isalpha(letter) != 0) {
      const bool starts_word =
          std::isalpha(previous) == 0 || (std::islower(previous) != 0 && std::isupper(letter) != 0);
      if (starts_word) words.emplace_back();
      words.back() += static_cast<char>(std::tolower(letter));
    }
    previous = letter;
  }
  return words;
}

bool holds(Vocabulary vocabulary, std::string_view word) {
  while (!vocabulary.empty()) {
    if (take_until(vocabulary, ' ') == word) return true;
  }
  return false;
}

bool says(std::string_view name, Vocabulary vocabulary) {
  return std::ranges::any_of(words_of(name),
                             [&](const std::string& word) { return holds(vocabulary, word); });
}

/// Some of a header's columns.
class Selection {
 public:
  explicit Selection(const Cells& header) : names_(&header.texts), columns_(names_->size()) {
    std::iota(columns_.begin(), columns_.end(), 0);
    std::erase_if(columns_, [&](std::size_t column) { return (*names_)[column].empty(); });
  }

  [[nodiscard]] Selection with(Vocabulary words) const { return filtered(words, true); }
  [[nodiscard]] Selection without(Vocabulary words) const { return filtered(words, false); }
  [[nodiscard]] Selection without(std::size_t column) const {
    Selection rest = *this;
    std::erase(rest.columns_, column);
    return rest;
  }
  /// Without the columns that only compare the product with the exact one.
  [[nodiscard]] Selection essential() const { return without(kExact).without(kError); }

  [[nodiscard]] std::size_t size() const { return columns_.size(); }
  [[nodiscard]] std::size_t column(std::size_t index) const { return columns_[index]; }
  [[nodiscard]] std::string_view name(std::size_t index) const { return (*names_)[column(index)]; }

 private:
  [[nodiscard]] Selection filtered(Vocabulary words, bool wanted) const {
    Selection rest = *this;
    std::erase_if(rest.columns_,
                  [&](std::size_t column) { return says((*names_)[column], words) != wanted; });
    return rest;
  }

  const std::vector<std::string_view>* names_;
  Columns columns_;
};

Header unclear(const Selection& candidates, std::string_view role, std::string_view name) {
  if (candidates.size() == 0) {
    return {.problem = fmt::format("no column is named as {}; name one {}", role, name)};
  }
  return {.problem =
              fmt::format("both {} and {} could be {}; name one {}, and rename the other",
                          excerpt(candidates.name(0)), excerpt(candidates.name(1)), role, name)};
}

Selection product_among(const Selection& columns) {
  for (const Vocabulary words : {kApproximate, kProduct}) {
    if (Selection named = columns.essential().with(words); named.size() > 0) return named;
  }
  const Selection rest = columns.without(kIndex);
  return rest.size() == 1 ? rest.without(kError) : rest.with("");
}

Header with_named_operands(const Selection& all, const Selection& x, const Selection& w,
                           const Cells& row) {
  if (x.size() > 1) return unclear(x, "the activation", "x");
  if (w.size() > 1) return unclear(w, "the weight", "w");
  const Selection rest = all.without(x.column(0)).without(w.column(0));
  const Selection product = product_among(rest);
  if (product.size() != 1) return unclear(product, "the multiplier's product", "approx");

  Header header{.columns = {x.column(0), w.column(0), product.column(0)}};
  if (says(product.name(0), kApproximate)) return header;
  const Selection others = rest.without(product.column(0)).essential().without(kIndex);
  for (std::size_t index = 0; index < others.size(); ++index) {
    const std::size_t column = others.column(index);
    if (column < row.texts.size() && IntegerReader().read(row.texts[column])) {
      header.rival = excerpt(others.name(index));
    }
  }
  return header;
}

/// As "in2" and "in1" are.
bool is_numbered_backwards(std::string_view first, std::string_view second) {
  return first.size() == second.size() && first.starts_with(second.substr(0, second.size() - 1)) &&
         first.back() > second.back();
}

/// The operands are the two columns that the product leaves.
std::optional<Header> with_other_operands(const Selection& all) {
  const Selection columns = all.without(kIndex).essential();
  if (columns.size() != 3) return std::nullopt;
  const Selection named = product_among(columns);
  const std::size_t product = named.size() == 1 ? named.column(0) : columns.column(2);
  const Selection operands = columns.without(product);
  const std::string_view first = operands.name(0);
  const std::string_view second = operands.name(1);
  const bool w_is_first = says(first, kWeight) != says(second, kWeight) ? says(first, kWeight)
                          : says(first, kActivation) != says(second, kActivation)
                              ? says(second, kActivation)
                              : is_numbered_backwards(first, second);
  const std::size_t x = w_is_first ? 1 : 0;
  return Header{.columns = {operands.column(x), operands.column(1 - x), product},
                .is_by_position = named.size() != 1 && !w_is_first};
}

std::optional<Header> assign_columns(const Cells& names, const Cells& row) {
  constexpr std::size_t kFewestGridColumns = 4;
  const Selection all(names);
  const Selection inputs = all.essential().without(kApproximate);
  for (const auto& [x_words, w_words] : kOperands) {
    // "x*w" is no operand.
    const Selection x = inputs.with(x_words).without(w_words);
    const Selection w = inputs.with(w_words).without(x_words);
    if (std::max(x.size(), w.size()) >= kFewestGridColumns) return std::nullopt;
    if (x.size() > 0 && w.size() > 0) return with_named_operands(all, x, w, row);
  }
  // Between blanks, any title of three words would pass for such names.
  const bool ends_with_product = !names.texts.empty() && (says(names.texts.back(), kProduct) ||
                                                          says(names.texts.back(), kApproximate));
  return names.is_delimited || ends_with_product ? with_other_operands(all) : std::nullopt;
}

bool names_operands_backwards(std::string_view line) {
  const std::array<std::string, 2> backwards{"b", "a"};
  const std::vector<std::string> words = words_of(line);
  return (names_w_first(line) && says(line, kActivation)) ||
         std::search(words.begin(), words.end(), backwards.begin(), backwards.end()) != words.end();
}

std::size_t filled_width(const Cells& row) {
  std::size_t width = row.texts.size();
  while (width > 0 && row.texts[width - 1].empty()) --width;
  return width;
}

/// NumPy and gnuplot keep the header in a comment, perhaps after "columns:".
std::string_view without_comment_mark(std::string_view line) {
  line = trimmed(line, " ");
  const std::size_t mark = std::min(line.find_first_not_of("#%/"), line.size());
  if (mark == 0) return line;
  line.remove_prefix(mark);
  const std::size_t colon = line.find(':');
  return colon < line.find_first_of(",;|\t[(") ? line.substr(colon + 1) : line;
}

}  // namespace

bool Header::fits(const Cells& row) const {
  if (!row.is_delimited) return row.texts.size() == width;
  return filled_width(row) <= width && std::ranges::max(columns) < row.texts.size();
}

std::optional<Header> read_header(std::string_view line, char delimiter, const Cells& row) {
  const Cells names = split_columns(without_comment_mark(line), delimiter);
  if (std::ranges::any_of(names.texts, is_number)) return std::nullopt;

  const std::size_t width = names.texts.size();
  const bool fits = names.is_delimited && row.is_delimited ? filled_width(row) <= width
                                                           : filled_width(row) == width;
  std::optional<Header> header;
  if (fits) {
    header = assign_columns(names, row);
  } else if (filled_width(row) == 3 && names_operands_backwards(line)) {
    header = {.problem = "it names w before x, but does not have one name for each column"};
  }
  if (header) header->width = width;
  return header;
}

bool names_w_first(std::string_view text) {
  for (const std::string& word : words_of(text)) {
    if (holds(kActivation, word)) return false;
    if (holds(kWeight, word)) return true;
  }
  return false;
}

}  // namespace anymul
