#include "multiplier/model.hpp"

#include <fmt/format.h>

#include <algorithm>
#include <array>
#include <cmath>
#include <cstdlib>
#include <list>
#include <mutex>
#include <optional>
#include <utility>

#include "core/digest.hpp"
#include "multiplier/factorize/byte_terms.hpp"
#include "multiplier/factorize/digits.hpp"
#include "multiplier/factorize/float_terms.hpp"
#include "multiplier/factorize/port_terms.hpp"
#include "multiplier/limits.hpp"
#include "multiplier/product.hpp"
#include "multiplier/tabulate.hpp"

namespace anymul {
namespace {

template <class T>
class Lazy {
 public:
  template <class Compute>
  const T& get(Compute compute) {
    std::call_once(once_, [&] { value_ = compute(); });
    return value_;
  }

 private:
  std::once_flag once_;
  T value_{};
};

bool has_byte_operands(const Core& core) {
  return core.format != OperandFormat::native && core.x_bits <= kByteBits &&
         core.w_bits <= kByteBits;
}

bool is_same(const Multiplier::Model& model, const Core& core, std::span<const std::int32_t> data) {
  const Core& known = model.core();
  return known.kind == core.kind && known.format == core.format && known.x_bits == core.x_bits &&
         known.w_bits == core.w_bits && std::ranges::equal(known.parameters, core.parameters) &&
         std::ranges::equal(model.core_data(), data);
}

template <class Values>
std::uint64_t largest_magnitude(const Values& values) {
  const auto [least, most] = std::ranges::minmax(values);
  return static_cast<std::uint64_t>(std::max(-std::int64_t{least}, std::int64_t{most}));
}

std::uint64_t largest_product_of(const Core& core, std::span<const std::int32_t> data) {
  if (core.kind == CoreKind::table) return largest_magnitude(data);
  if (has_byte_operands(core)) return largest_magnitude(tabulate(core));
  if (core.kind == CoreKind::terms) {
    return static_cast<std::uint64_t>(bound_of_sum(unpack_terms(core)));
  }
  if (core.kind == CoreKind::netlist) {
    const std::uint64_t patterns = std::uint64_t{1} << core.parameters[1];
    return core.format == OperandFormat::signed_int ? patterns / 2 : patterns - 1;
  }
  if (core.format == OperandFormat::signed_int) {
    return std::uint64_t{1} << (core.x_bits + core.w_bits - 1);
  }
  return ((std::uint64_t{1} << core.x_bits) - 1) * ((std::uint64_t{1} << core.w_bits) - 1);
}

std::vector<std::int32_t> byte_table_of(const Core& core) {
  if (!has_byte_operands(core) || core.format == OperandFormat::floating ||
      core.format == OperandFormat::float_ports)
    return {};
  const auto code = [&](int bits, int byte) {
    const bool is_signed = core.format != OperandFormat::unsigned_int;
    return masked_code(core.format, bits, is_signed ? static_cast<std::int8_t>(byte) : byte);
  };
  std::vector<std::int32_t> table;
  table.reserve(std::size_t{kByteCodes} * kByteCodes);
  for (int x = 0; x < kByteCodes; ++x) {
    for (int w = 0; w < kByteCodes; ++w) {
      table.push_back(static_cast<std::int32_t>(
          integer_product(core, AnyCore{core}, code(core.x_bits, x), code(core.w_bits, w))));
    }
  }
  return table;
}

std::string fingerprint_of(const Core& core, std::span<const std::int32_t> data) {
  Digest digest;
  for (const int field : {static_cast<int>(core.format), core.x_bits, core.w_bits}) {
    digest.add(field);
  }
  if (has_byte_operands(core) && core.format != OperandFormat::float_ports) {
    for (const std::int64_t product : tabulate(core)) digest.add(product);
  } else {
    digest.add(static_cast<int>(core.kind));
    for (const int parameter : core.parameters) digest.add(parameter);
    for (const std::int32_t value : data) digest.add(value);
  }
  return digest.hex();
}

}  // namespace

struct Multiplier::Model::Derived {
  Lazy<std::uint64_t> largest_product;
  Lazy<std::vector<std::int32_t>> byte_table;
  Lazy<std::optional<ByteTerms>> byte_terms;
  Lazy<std::optional<ByteTerms>> digit_terms;
  Lazy<std::optional<FloatTerms>> float_terms;
  Lazy<std::vector<float>> port_products;
  Lazy<std::optional<PortTerms>> port_terms;
  Lazy<std::shared_ptr<const Model>> with_absent_code;
  Lazy<std::string> fingerprint;
};

std::shared_ptr<const Multiplier::Model> Multiplier::Model::shared(const Core& core,
                                                                   std::vector<std::int32_t> data) {
  constexpr std::size_t kKeptModels = 64;
  constexpr std::size_t kLargestKeptData = std::size_t{kByteCodes} * kByteCodes;
  static std::mutex mutex;
  static std::list<std::shared_ptr<const Model>> recent;

  // Never waits: after a fork, the thread that holds the lock may be gone.
  const std::unique_lock lock(mutex, std::try_to_lock);
  if (!lock || data.size() > kLargestKeptData) {
    return std::make_shared<const Model>(core, std::move(data));
  }
  const auto found =
      std::ranges::find_if(recent, [&](const auto& model) { return is_same(*model, core, data); });
  if (found != recent.end()) {
    recent.splice(recent.begin(), recent, found);
  } else {
    recent.push_front(std::make_shared<const Model>(core, std::move(data)));
    if (recent.size() > kKeptModels) recent.pop_back();
  }
  return recent.front();
}

Multiplier::Model::Model(const Core& core, std::vector<std::int32_t> data)
    : core_(core), data_(std::move(data)), derived_(std::make_unique<Derived>()) {
  core_.data = data_.data();
}

Multiplier::Model::~Model() = default;

std::uint64_t Multiplier::Model::largest_product() const {
  return derived_->largest_product.get([&] { return largest_product_of(core_, data_); });
}

std::span<const std::int32_t> Multiplier::Model::byte_table() const {
  return derived_->byte_table.get([&] { return byte_table_of(core_); });
}

const ByteTerms* Multiplier::Model::byte_terms() const {
  const auto& terms = derived_->byte_terms.get([&] {
    return byte_table().empty() ? std::nullopt : find_byte_terms(byte_table(), core_.format);
  });
  return terms ? &*terms : nullptr;
}

const ByteTerms* Multiplier::Model::digit_terms() const {
  const auto& terms = derived_->digit_terms.get([&] { return find_digit_terms(core_); });
  return terms ? &*terms : nullptr;
}

const FloatTerms* Multiplier::Model::float_terms() const {
  const auto& terms = derived_->float_terms.get([&] { return find_float_terms(core_); });
  return terms ? &*terms : nullptr;
}

std::span<const float> Multiplier::Model::port_products() const {
  return derived_->port_products.get([&] { return port_products_of(core_); });
}

const PortTerms* Multiplier::Model::port_terms() const {
  const auto& terms = derived_->port_terms.get(
      [&] { return find_port_terms(port_products(), PortFormats::of(core_)); });
  return terms ? &*terms : nullptr;
}

std::shared_ptr<const Multiplier::Model> Multiplier::Model::with_absent_code() const {
  return derived_->with_absent_code.get([&] {
    const FloatCoder coder(PortFormats::of(core_).w);
    std::vector<std::int32_t> data = data_;
    for (std::uint32_t w = 0; w >> core_.w_bits == 0; ++w) {
      if (std::isfinite(coder.decode(w))) data[data.size() / 2 + w] = 0;
    }
    return std::make_shared<const Model>(core_, std::move(data));
  });
}

const std::string& Multiplier::Model::fingerprint() const {
  return derived_->fingerprint.get([&] { return fingerprint_of(core_, data_); });
}

}  // namespace anymul
