#pragma once

#include <fmt/format.h>

#include <utility>

#include "anymul/error.hpp"

namespace anymul {

/// Throws a `Failure` with a formatted message.
template <class Failure = InvalidArgument, class... Values>
[[noreturn]] void fail(fmt::format_string<Values...> format, Values&&... values) {
  throw Failure(fmt::format(format, std::forward<Values>(values)...));
}

}  // namespace anymul
