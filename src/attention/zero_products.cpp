#include "attention/zero_products.hpp"

#include <algorithm>
#include <map>
#include <vector>

#include "core/lock.hpp"
#include "multiplier/model.hpp"
#include "multiplier/product.hpp"

namespace anymul::attending {
namespace {

int pattern_bits(const Multiplier& multiplier) {
  return multiplier.w_bits() + (multiplier.format() == OperandFormat::sign_magnitude ? 1 : 0);
}

std::vector<std::int64_t> products_with_zero(const Multiplier& multiplier) {
  const Core& core = multiplier.model().core();
  const int bits = pattern_bits(multiplier);
  const bool is_signed = core.format != OperandFormat::unsigned_int;
  std::vector<std::int64_t> products(std::size_t{1} << bits);
  for (int pattern = 0; pattern >> bits == 0; ++pattern) {
    const int code = is_signed ? masked_code(OperandFormat::signed_int, bits, pattern) : pattern;
    products[pattern] =
        integer_product(core, AnyCore{core}, 0, masked_code(core.format, core.w_bits, code));
  }
  if (std::ranges::count(products, 0) == std::ssize(products)) products.clear();
  return products;
}

}  // namespace

const std::int64_t* zero_product_table(const Multiplier& multiplier, const DeviceScope& device) {
  if (multiplier.format() == OperandFormat::native) return nullptr;
  using Key = std::pair<std::uint64_t, std::string>;
  static auto& tables = *new std::map<Key, std::shared_ptr<const void>>;
  const Key key{device->context(), multiplier.fingerprint()};
  auto lock = lock_shared_state();
  if (!tables.contains(key)) {
    lock.unlock();
    const std::vector<std::int64_t> products = products_with_zero(multiplier);
    auto table = device->upload(std::as_bytes(std::span(products)));
    lock.lock();
    tables.emplace(key, std::move(table));
  }
  return static_cast<const std::int64_t*>(tables.at(key).get());
}

std::int32_t zero_product_mask(const Multiplier& multiplier) {
  return (1 << pattern_bits(multiplier)) - 1;
}

}  // namespace anymul::attending
