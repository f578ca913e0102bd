#include "stepwise/arithmetic.hpp"

#include <vector>

#include "multiplier/limits.hpp"
#include "multiplier/model.hpp"

namespace anymul::stepwise {
namespace {

using Kind = WordProducts::Kind;

std::shared_ptr<const void> upload_products(const Task& task, const Backend& backend) {
  const Multiplier::Model& model = task.multiplier().model();
  if (product_kind(task) != Kind::table) return backend.upload(std::as_bytes(model.core_data()));
  if (task.is_integer()) return backend.upload(std::as_bytes(model.byte_table()));
  const std::vector<float> products = float_table(task);
  return backend.upload(std::as_bytes(std::span(products)));
}

}  // namespace

Kind product_kind(const Task& task) {
  if (task.is_exact()) return Kind::exact;
  const auto is_byte = [](const ElementFormat& element) {
    return element.is_float() && element.bits <= kByteBits;
  };
  return task.byte_codes || (is_byte(task.datapath.x.element) && is_byte(task.datapath.w.element))
             ? Kind::table
             : Kind::core;
}

std::vector<float> float_table(const Task& task) {
  const Multiplier::Model& model = task.multiplier().model();
  if (task.has(Feature::float_ports)) {
    return {model.port_products().begin(), model.port_products().end()};
  }
  const FloatCoder x(task.datapath.x.element);
  const FloatCoder w(task.datapath.w.element);
  std::vector<float> products(std::size_t{kByteCodes} * kByteCodes);
  for (std::uint32_t index = 0; index < products.size(); ++index) {
    products[index] = float_product(model.core(), AnyCore{model.core()}, x.decode(index >> 8),
                                    w.decode(index & kLowByte));
  }
  return products;
}

WordReader reader_of(const Task& task, const OperandType& operand) {
  WordReader reader{task.is_integer(), product_kind(task) == Kind::table, task.steps.cuts_to_tf32};
  if (operand.element.exists()) reader.coder = BlockCoder(operand.element, ScaleRule::fixed);
  return reader;
}

Arithmetic::Arithmetic(const Task& task, const Backend& backend)
    : products{product_kind(task), task.multiplier().model().core()},
      rule(task.steps),
      product_table_(upload_products(task, backend)) {
  products.core.data = static_cast<const std::int32_t*>(product_table_.get());
  if (const auto& adder = task.accumulator().adder) {
    adder_table_ = backend.upload(std::as_bytes(std::span(*adder)));
    rule.adder = static_cast<const std::uint16_t*>(adder_table_.get());
  }
}

}  // namespace anymul::stepwise
