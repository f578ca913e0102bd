#include "multiplier/files/reading.hpp"

#include <algorithm>
#include <array>
#include <cmath>

#include "core/fail.hpp"
#include "multiplier/tabulate.hpp"

namespace anymul {
namespace {

constexpr std::string_view kByOption = "by option";
constexpr std::string_view kByCloseness = "clearly the closest to true multiplication";

std::string_view name_of(Indexing indexing) {
  constexpr std::array<std::string_view, 3> kNames = {"unsigned", "two's complement",
                                                      "offset binary"};
  return kNames[static_cast<std::size_t>(indexing)];
}

std::string_view name_of_sign(bool is_signed) { return is_signed ? "signed" : "unsigned"; }

/// What an index of `bits` bits stands for.
using Decode = std::int64_t (*)(std::int64_t index, int bits);

std::int64_t as_magnitude(std::int64_t index, int /*bits*/) { return index; }
std::int64_t as_twos_complement(std::int64_t index, int bits) {
  return operand_value(index, bits, true);
}
std::int64_t as_sign_and_magnitude(std::int64_t index, int bits) {
  const std::int64_t sign = std::int64_t{1} << (bits - 1);
  return index < sign ? index : sign - index;
}

/// One way to read a stored table.
class Interpretation {
 public:
  /// With `wrap_bits`, each value is the pattern of that many bits of a product.
  Interpretation(const StoredTable& stored, Indexing indexing, int wrap_bits)
      : stored_(&stored), indexing_(indexing), wrap_bits_(wrap_bits) {}

  [[nodiscard]] Indexing indexing() const { return indexing_; }
  [[nodiscard]] int wrap_bits() const { return wrap_bits_; }
  [[nodiscard]] bool is_signed() const { return indexing_ != Indexing::unsigned_int; }

  /// The mean error over the mean product, so a table of zeros scores 1. From an odd-stepped grid
  /// of the operands, which is ample.
  [[nodiscard]] double distance() const {
    const Decode decode = is_signed() ? as_twos_complement : as_magnitude;
    return distance_as(decode, decode);
  }

  [[nodiscard]] double distance_as(Decode decode_x, Decode decode_w) const {
    const Widths widths = stored_->widths;
    const auto step = [](std::size_t count) { return (count / 64) | 1; };
    double error = 0;
    double size = 0;
    for (std::size_t x = 0; x < widths.rows(); x += step(widths.rows())) {
      for (std::size_t w = 0; w < widths.columns(); w += step(widths.columns())) {
        const auto exact = static_cast<double>(decode_x(static_cast<std::int64_t>(x), widths.x) *
                                               decode_w(static_cast<std::int64_t>(w), widths.w));
        error += std::fabs(static_cast<double>(product(x, w)) - exact);
        size += std::fabs(exact);
      }
    }
    return error / size;
  }

  [[nodiscard]] std::vector<std::int64_t> table() const {
    std::vector<std::int64_t> products;
    products.reserve(stored_->values.size());
    for (std::size_t x = 0; x < stored_->widths.rows(); ++x) {
      for (std::size_t w = 0; w < stored_->widths.columns(); ++w) products.push_back(product(x, w));
    }
    return products;
  }

 private:
  [[nodiscard]] std::int64_t product(std::size_t x, std::size_t w) const {
    const Widths widths = stored_->widths;
    if (indexing_ == Indexing::offset_binary) {
      x ^= widths.rows() / 2;
      w ^= widths.columns() / 2;
    }
    const std::int64_t value = stored_->values[x << widths.w | w];
    if (wrap_bits_ == 0) return value;
    return operand_value(value & ((std::int64_t{1} << wrap_bits_) - 1), wrap_bits_, is_signed());
  }

  const StoredTable* stored_;
  Indexing indexing_;
  int wrap_bits_;
};

/// The roughest published circuits are at 0.5, and the wrong readings of any above 1.
constexpr double kCloseDistance = 0.75;

/// A type no wider than the product holds its bit pattern, whatever the type's own sign. Elsewhere,
/// a signed table with no negative value holds bit patterns if its type or its values show that.
Interpretation interpret(const StoredTable& stored, Indexing indexing) {
  const int product_bits = stored.widths.x + stored.widths.w;
  const Interpretation as_written(stored, indexing, 0);
  if (stored.element_bits != 0 && stored.element_bits <= product_bits) {
    return {stored, indexing, stored.element_bits};
  }
  if (!as_written.is_signed() || std::ranges::min(stored.values) < 0) return as_written;

  const int value_bits = bit_width(std::ranges::max(stored.values));
  if (value_bits > 32) return as_written;
  const Interpretation wrapped(stored, indexing, std::max(value_bits, product_bits));
  const bool cannot_be_negative = stored.element_bits != 0 && stored.element_is_signed != true;
  return cannot_be_negative || wrapped.distance() < kCloseDistance ? wrapped : as_written;
}

std::optional<Interpretation> clearly_closest(std::vector<Interpretation> candidates) {
  std::ranges::sort(candidates, {}, &Interpretation::distance);
  const double best = candidates[0].distance();
  if (best < kCloseDistance && 2 * best < candidates[1].distance()) return candidates[0];
  return std::nullopt;
}

bool lists_negative_operands(const StoredTable& stored) {
  return stored.indexing.value_or(Indexing::unsigned_int) != Indexing::unsigned_int;
}

template <class T>
struct Decision {
  T value;
  std::string_view reason;
};

Decision<bool> decide_sign(const StoredTable& stored, const ReadingHints& hints,
                           const std::optional<Interpretation>& closest) {
  if (lists_negative_operands(stored)) {
    if (hints.signed_by_option == false) fail("it lists negative operands, so it is not unsigned");
    return {true, "it lists negative operands"};
  }
  if (hints.signed_by_option) return {*hints.signed_by_option, kByOption};
  if (hints.signed_by_name) return {*hints.signed_by_name, "by the name"};
  if (stored.has_signed_ports) return {true, "by the operands' types"};
  if (stored.element_is_signed == false) return {false, "by the element type"};

  // A signed type that is wider than the product holds unsigned tables just as well.
  const bool has_negatives = std::ranges::min(stored.values) < 0;
  const bool is_narrow_signed =
      stored.element_is_signed == true && stored.element_bits <= stored.widths.x + stored.widths.w;
  if (is_narrow_signed && (has_negatives || !closest)) return {true, "by the element type"};
  if (closest) return {closest->is_signed(), kByCloseness};
  if (stored.indexing) return {false, "it lists no negative operand"};
  if (has_negatives) return {true, "it holds negative products"};
  fail(
      "cannot tell whether the table is signed, since no reading of it is clearly the closest "
      "to true multiplication; give the option unsigned or signed");
}

Decision<Indexing> decide_signed_indexing(const StoredTable& stored, const ReadingHints& hints,
                                          const std::vector<Interpretation>& candidates) {
  if (lists_negative_operands(stored)) return {*stored.indexing, "as listed"};
  if (hints.indexing_by_option) return {*hints.indexing_by_option, kByOption};
  if (const auto closest = clearly_closest(candidates)) return {closest->indexing(), kByCloseness};
  if (stored.usual_signed_indexing) {
    return {*stored.usual_signed_indexing, "as usual for this kind of file"};
  }
  fail(
      "cannot tell how the signed table is indexed; give the option twos for two's complement "
      "or offset for offset binary");
}

/// Multipliers that people have, and that no operand format describes. `distance` is that of the
/// best reading that one does describe.
void refuse_foreign_formats(const Interpretation& as_twos, double distance) {
  constexpr double kVeryClose = 0.25;
  if (distance < 2 * kVeryClose) return;
  if (as_twos.distance_as(as_twos_complement, as_magnitude) < kVeryClose ||
      as_twos.distance_as(as_magnitude, as_twos_complement) < kVeryClose) {
    fail(
        "its products show that only one operand is signed, which no operand format allows; "
        "if both are, or neither, give the option signed or unsigned");
  }
  if (as_twos.distance_as(as_sign_and_magnitude, as_sign_and_magnitude) < kVeryClose) {
    fail(
        "its products show that each operand is a sign bit and a magnitude; give the table of the "
        "magnitudes alone, with the option signmag");
  }
}

/// For a sign under which the table is no multiplication at all. That is a mistake, if the products
/// point to the other sign.
void refuse_contradiction(const Decision<bool>& sign, const Interpretation& as_unsigned,
                          const std::optional<Interpretation>& closest) {
  if (closest) {
    fail(
        "it would be {0} ({1}), but its products are close to true multiplication only as {2}; "
        "give the option {2}, or {0} to insist",
        name_of_sign(sign.value), sign.reason, name_of_sign(closest->is_signed()));
  }
  if (!sign.value && std::ranges::min(as_unsigned.table()) < 0) {
    fail(
        "it would be unsigned ({}), but it holds negative products; give the option signed or "
        "unsigned",
        sign.reason);
  }
}

}  // namespace

Reading choose_reading(const StoredTable& stored, const ReadingHints& hints) {
  const Interpretation as_unsigned = interpret(stored, Indexing::unsigned_int);
  const Interpretation as_twos = interpret(stored, Indexing::twos_complement);
  const Interpretation as_offset = interpret(stored, Indexing::offset_binary);
  const auto closest = clearly_closest({as_unsigned, as_twos, as_offset});

  const bool is_inferred = !hints.signed_by_option && !lists_negative_operands(stored);
  const double signed_distance = std::min(as_twos.distance(), as_offset.distance());
  if (is_inferred)
    refuse_foreign_formats(as_twos, std::min(as_unsigned.distance(), signed_distance));
  const Decision<bool> sign = decide_sign(stored, hints, closest);
  if (is_inferred && (sign.value ? signed_distance : as_unsigned.distance()) >= kCloseDistance) {
    refuse_contradiction(sign, as_unsigned, closest);
  }

  std::string explanation = fmt::format("{} ({})", name_of_sign(sign.value), sign.reason);
  Interpretation chosen = as_unsigned;
  if (sign.value) {
    const auto [indexing, reason] = decide_signed_indexing(stored, hints, {as_twos, as_offset});
    chosen = indexing == Indexing::offset_binary ? as_offset : as_twos;
    explanation += fmt::format(", indexed by {} ({})", name_of(indexing), reason);
  }
  const bool is_contradicted = closest && closest->indexing() != chosen.indexing();
  if (is_contradicted) {
    explanation += fmt::format(", although {} is much closer to true multiplication",
                               name_of(closest->indexing()));
  }
  return {sign.value,  is_contradicted,   chosen.table(),
          explanation, chosen.indexing(), chosen.wrap_bits()};
}

}  // namespace anymul
