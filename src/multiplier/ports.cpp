#include "multiplier/ports.hpp"

#include "core/fail.hpp"
#include "io/text.hpp"
#include "multiplier/limits.hpp"
#include "multiplier/model.hpp"

namespace anymul {
namespace {

int parameter_of(const ElementFormat& format) {
  return format.exponent_bits() << 8 | format.fraction_bits;
}

ElementFormat format_of(int parameter) {
  return ElementFormat::floats(parameter >> 8, parameter & 0xff);
}

ElementFormat port_format(std::string_view port, std::string_view name, int most_bits) {
  const auto format = ElementFormat::parse(trimmed(name));
  if (!format || !format->is_float() || format->bits > most_bits) {
    fail(
        "the port of {} is {}; expected a float element of at most {} bits, such as e4m3, e5m2, "
        "e2m3, e3m2 or e2m1",
        port, excerpt(name), most_bits);
  }
  return *format;
}

}  // namespace

PortFormats PortFormats::of(const Core& core) {
  return {format_of(core.parameters[0]), format_of(core.parameters[1]),
          format_of(core.parameters[2])};
}

Core PortFormats::core() const {
  return {CoreKind::table,
          OperandFormat::float_ports,
          x.bits,
          w.bits,
          {parameter_of(x), parameter_of(w), parameter_of(product)}};
}

std::vector<float> port_products_of(const Core& core) {
  const FloatCoder coder(PortFormats::of(core).product);
  std::vector<float> products;
  for (int x = 0; x < kByteCodes; ++x) {
    for (int w = 0; w < kByteCodes; ++w) {
      const int index = x % (1 << core.x_bits) << core.w_bits | w % (1 << core.w_bits);
      products.push_back(coder.decode(bit_cast<std::uint32_t>(core.data[index])));
    }
  }
  return products;
}

Multiplier Multiplier::from_float_table(std::span<const std::int64_t> table,
                                        const FloatPorts& ports) {
  const PortFormats formats{port_format("x", ports.x, kByteBits),
                            port_format("w", ports.w, kByteBits),
                            port_format("the product", ports.product, 32)};
  const Core core = formats.core();
  if (const std::size_t entries = std::size_t{1} << (core.x_bits + core.w_bits);
      table.size() != entries) {
    fail("a table of {} by {} has {} entries, not {}", ports.x, ports.w, entries, table.size());
  }
  std::vector<std::int32_t> data(table.size());
  for (std::size_t index = 0; index < table.size(); ++index) {
    if (table[index] >> formats.product.bits != 0) {
      fail("table entry [{}][{}] is {}, which is no bit pattern of {}", index >> core.w_bits,
           index % (1U << core.w_bits), table[index], ports.product);
    }
    data[index] = static_cast<std::int32_t>(table[index]);
  }
  return {Model::shared(core, std::move(data)), {"table"}};
}

std::optional<FloatPorts> Multiplier::ports() const {
  if (format() != OperandFormat::float_ports) return std::nullopt;
  const PortFormats formats = PortFormats::of(model().core());
  return FloatPorts{formats.x.name(), formats.w.name(), formats.product.name()};
}

}  // namespace anymul
