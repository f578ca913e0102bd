#include "multiplier/factorize/phases.hpp"

#include <algorithm>
#include <bit>
#include <numeric>
#include <optional>
#include <utility>

namespace anymul::factorize {
namespace {

int shift_of(const TermShape& shape) {
  return std::countr_zero(static_cast<std::uint64_t>(shape.scale));
}

/// What w's factor is multiplied by if the term runs in the phase of `placement`.
std::optional<std::int64_t> w_share(const TermShape& shape, const Placement& placement) {
  const int excess = shift_of(shape) - placement.shift;
  if (excess > 2 * 7) return std::nullopt;
  const std::int64_t odd = shape.x_takes_odd_part ? 1 : odd_part(shape.scale);
  const std::int64_t least = placement.w_is_signed ? -128 : 0;
  for (int bits = std::min(excess, 7); bits >= 0; --bits) {
    for (const std::int64_t share : {odd << bits, -(odd << bits)}) {
      const Range scaled = shape.w.times(share);
      if (scaled.least >= least && scaled.most <= least + kByteSpan &&
          shape.x.times((shape.scale >> placement.shift) / share).x_span() <= kByteSpan) {
        return share;
      }
    }
  }
  return std::nullopt;
}

/// The term with the lowest shift must start a phase there. It takes the type of w that suits more
/// of the others.
Placement next_phase(std::span<const TermShape> shapes, const std::vector<std::size_t>& left) {
  const TermShape& lowest =
      shapes[std::ranges::min(left, {}, [&](std::size_t term) { return shift_of(shapes[term]); })];
  const auto joiners = [&](const Placement& phase) -> std::ptrdiff_t {
    if (!w_share(lowest, phase)) return 0;
    return std::ranges::count_if(
        left, [&](std::size_t term) { return w_share(shapes[term], phase).has_value(); });
  };
  const Placement with_signed{.shift = shift_of(lowest), .w_is_signed = true};
  const Placement with_unsigned{.shift = shift_of(lowest), .w_is_signed = false};
  return joiners(with_signed) >= joiners(with_unsigned) ? with_signed : with_unsigned;
}

}  // namespace

std::vector<Placement> place_in_phases(std::span<const TermShape> shapes) {
  std::vector<std::size_t> left(shapes.size());
  std::iota(left.begin(), left.end(), 0);
  std::vector<Placement> placements;
  while (!left.empty()) {
    const Placement phase = next_phase(shapes, left);
    std::erase_if(left, [&](std::size_t term) {
      const auto share = w_share(shapes[term], phase);
      if (share) placements.push_back({term, phase.shift, phase.w_is_signed, *share});
      return share.has_value();
    });
  }
  std::ranges::stable_sort(placements, {}, [](const Placement& placement) {
    return std::pair(-placement.shift, placement.w_is_signed);
  });
  return placements;
}

void append(const TermShape& shape, const Placement& placement, std::span<const std::int32_t> x,
            std::span<const std::int32_t> w, ByteTerms& terms) {
  const std::int64_t x_share = (shape.scale >> placement.shift) / placement.w_share;
  const Range scaled = shape.x.times(x_share);
  const std::int64_t offset = std::clamp<std::int64_t>(0, scaled.most - 127, scaled.least + 128);
  const std::int64_t largest = Range{scaled.least - offset, scaled.most - offset}.magnitude() *
                               shape.w.times(placement.w_share).magnitude();
  ByteTerm term{std::vector<std::int8_t>(x.size()), std::vector<std::uint8_t>(w.size()),
                placement.w_is_signed, placement.shift, static_cast<int>(largest)};
  for (std::size_t code = 0; code < x.size(); ++code) {
    term.x[code] = static_cast<std::int8_t>(x[code] * x_share - offset);
  }
  for (std::size_t code = 0; code < w.size(); ++code) {
    term.w[code] = static_cast<std::uint8_t>(w[code] * placement.w_share);
    terms.w_only[code] += offset * w[code] * placement.w_share << placement.shift;
  }
  terms.terms.push_back(std::move(term));
}

}  // namespace anymul::factorize
