#include "multiplier/factorize/port_terms.hpp"

#include <algorithm>
#include <array>
#include <cmath>
#include <utility>

#include "multiplier/limits.hpp"
#include "multiplier/tabulate.hpp"

namespace anymul {
namespace {

/// Beyond this, look-ups are as fast.
constexpr std::size_t kMostTerms = 40;

using Factor = std::array<float, kByteCodes>;

Factor values_of(const ElementFormat& format) {
  const FloatCoder coder(format);
  Factor values{};
  for (int code = 0; code < kByteCodes; ++code) values[code] = coder.decode(code);
  return values;
}

/// The ±2^k that turns `base` into `column`, or else 0.
float ratio_of(const Factor& column, const Factor& base) {
  const auto first =
      std::ranges::find_if(base, [](float value) { return value != 0; }) - base.begin();
  const float ratio = column[first] / base[first];
  int exponent = 0;
  if (std::abs(std::frexp(ratio, &exponent)) != 0.5F) return 0;
  return std::ranges::equal(column, base, {}, {}, [=](float value) { return value * ratio; })
             ? ratio
             : 0;
}

class Search {
 public:
  Search(std::span<const float> products, const ElementFormat& x, const ElementFormat& w)
      : products_(products), x_(values_of(x)), w_(values_of(w)) {}

  std::optional<PortTerms> run() {
    for (int w = 0; w < kByteCodes && of_x_.size() <= kMostTerms; ++w) {
      if (std::isfinite(w_[w])) add_column(w);
    }
    if (of_x_.empty() || of_x_.size() > kMostTerms) return std::nullopt;
    for (int code = 0; code < kByteCodes; ++code) {
      if (std::isnan(x_[code])) of_x_[0][code] = x_[code];
      if (std::isnan(w_[code])) of_w_[0][code] = w_[code];
    }
    add_infinities(x_, w_, of_x_, of_w_);
    add_infinities(w_, x_, of_w_, of_x_);
    if (!gives_every_product()) return std::nullopt;
    PortTerms terms;
    for (std::size_t term = 0; term < of_x_.size(); ++term) {
      terms.x.insert(terms.x.end(), of_x_[term].begin(), of_x_[term].end());
      terms.w.insert(terms.w.end(), of_w_[term].begin(), of_w_[term].end());
    }
    return terms;
  }

 private:
  void add_column(int w) {
    Factor column{};
    for (int x = 0; x < kByteCodes; ++x) {
      if (std::isfinite(x_[x])) column[x] = products_[x * kByteCodes + w];
    }
    if (column == Factor{}) return;
    for (std::size_t term = 0; term < of_x_.size(); ++term) {
      of_w_[term][w] = ratio_of(column, of_x_[term]);
      if (of_w_[term][w] != 0) return;
    }
    of_x_.push_back(column);
    of_w_.emplace_back()[w] = 1;
  }

  /// An infinity has a term of its own, in which the other operand gives its sign.
  static void add_infinities(const Factor& own, const Factor& other, std::vector<Factor>& of_own,
                             std::vector<Factor>& of_other) {
    if (std::ranges::none_of(own, [](float value) { return std::isinf(value); })) return;
    std::ranges::transform(own, of_own.emplace_back().begin(),
                           [](float value) { return std::isinf(value) ? value : 0; });
    std::ranges::transform(other, of_other.emplace_back().begin(),
                           [](float value) { return value == 0 ? 0 : std::copysign(1.0F, value); });
  }

  [[nodiscard]] bool gives_every_product() const {
    for (int x = 0; x < kByteCodes; ++x) {
      for (int w = 0; w < kByteCodes; ++w) {
        float sum = 0;
        for (std::size_t term = 0; term < of_x_.size(); ++term)
          sum += of_x_[term][x] * of_w_[term][w];
        const float product = products_[x * kByteCodes + w];
        if (sum != product && !(std::isnan(sum) && std::isnan(product))) return false;
      }
    }
    return true;
  }

  std::span<const float> products_;
  Factor x_;
  Factor w_;
  std::vector<Factor> of_x_;
  std::vector<Factor> of_w_;
};

}  // namespace

std::optional<PortTerms> find_port_terms(std::span<const float> products,
                                         const PortFormats& formats) {
  std::optional<PortTerms> by_w = Search(products, formats.x, formats.w).run();
  std::optional<PortTerms> by_x =
      Search(transposed(products, kByteBits, kByteBits), formats.w, formats.x).run();
  if (!by_x || (by_w && by_w->count() <= by_x->count())) return by_w;
  std::swap(by_x->x, by_x->w);
  return by_x;
}

}  // namespace anymul
