#include "window_flags.hpp"

#include <fmt/format.h>

#include <limits>

#include "anymul/error.hpp"
#include "words.hpp"

namespace anymul::cli {
namespace {

std::array<std::int64_t, 2> parse_pair(const std::string& word, std::string_view what) {
  const std::vector<std::int64_t> sizes = parse_integers(word, ',', what);
  if (sizes.size() > 2)
    throw InvalidArgument(fmt::format("{}: expected N or H,W, got '{}'", what, word));
  return {sizes.front(), sizes.back()};
}

Padding parse_padding(const std::string& word) {
  const std::vector<std::int64_t> sizes = parse_integers(word, ',', "--padding");
  if (sizes.size() == 4) return {sizes[0], sizes[1], sizes[2], sizes[3]};
  if (sizes.size() <= 2) return {sizes.front(), sizes.front(), sizes.back(), sizes.back()};
  throw InvalidArgument(
      fmt::format("--padding: expected N, H,W or TOP,BOTTOM,LEFT,RIGHT, got '{}'", word));
}

}  // namespace

void WindowFlags::add_options(std::vector<Option>& options) {
  options.insert(
      options.end(),
      {{"--stride", &stride_, "N or H,W"},
       {"--padding", &padding_, "N, H,W or TOP,BOTTOM,LEFT,RIGHT"},
       {"--dilation", &dilation_, "N or H,W"},
       {"--groups", &groups_, "How many groups the channels and the filters are split into"},
       {"--pad-value", &pad_value_, "The code in the padding, for integer multipliers"},
       {"--flip", &flip_, "True convolution, not cross-correlation"}});
}

Window WindowFlags::window() const {
  using Code = std::numeric_limits<std::int32_t>;
  return {.stride = parse_pair(stride_, "--stride"),
          .dilation = parse_pair(dilation_, "--dilation"),
          .padding = parse_padding(padding_),
          .groups = groups_,
          .pad_value = static_cast<std::int32_t>(
              in_range(pad_value_, Code::min(), Code::max(), "--pad-value")),
          .flip = flip_};
}

}  // namespace anymul::cli
