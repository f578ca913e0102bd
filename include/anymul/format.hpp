#pragma once

#include <memory>
#include <string>
#include <string_view>

#include "anymul/export.hpp"

namespace anymul {

/// How an operand's values become elements and scales. Immutable and cheap to copy.
class Format {
 public:
  /// Such as "int8", "uint4:group=128", "e4m3:per=tensor" or "mxfp4".
  ANYMUL_EXPORT Format(std::string_view text);    // NOLINT(google-explicit-constructor)
  ANYMUL_EXPORT Format(const std::string& text);  // NOLINT(google-explicit-constructor)
  ANYMUL_EXPORT Format(const char* text);         // NOLINT(google-explicit-constructor)

  /// The shortest string that gives this format.
  [[nodiscard]] ANYMUL_EXPORT const std::string& name() const;
  friend bool operator==(const Format& a, const Format& b) { return a.name() == b.name(); }

  /// The library's own view. Not part of the interface.
  struct Details;
  [[nodiscard]] const Details& details() const { return *details_; }

 private:
  std::shared_ptr<const Details> details_;
};

}  // namespace anymul
