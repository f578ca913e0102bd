#include "cpu/multiply.hpp"

#include "cpu/element_pieces.hpp"
#include "cpu/methods/product_function.hpp"
#include "cpu/scalar_products.hpp"
#include "cpu/tiled/reader.hpp"
#include "multiplier/circuits/simulator.hpp"
#include "multiplier/limits.hpp"
#include "multiplier/model.hpp"
#include "multiplier/product.hpp"

namespace anymul::cpu {
namespace {

/// With fewer products, tabulating a closed form can take longer than it saves.
constexpr Index kProductsThatRepayATable = 1 << 19;

using Piece = ElementPieces::Piece;

class ElementProducts {
 public:
  ElementProducts(const Task& task, const ConstTensorView& x, const ConstTensorView& w,
                  const TensorView& out)
      : datapath_(task.datapath), x_(x), w_(w), out_(out), pieces_(x.spec, w.spec, out.spec) {}

  /// `kernel(xs, ws, products, piece)` works on adjacent elements.
  template <class Operand, class Product, class Kernel>
  void by_pieces(const Kernel& kernel) const {
    const Reader x_reader(datapath_.x, kDTypeOf<Operand>);
    const Reader w_reader(datapath_.w, kDTypeOf<Operand>);
    pieces_.for_each([&](const Piece& piece) {
      alignas(64) Operand operands[2][ElementPieces::kElements];
      alignas(64) Product products[ElementPieces::kElements];
      const auto read = [&](const Reader& reader, const void* data, ElementPieces::Role role) {
        reader.read({data}, piece.first[role], pieces_.strides(role), piece.extent, operands[role],
                    piece.extent.columns);
        return operands[role];
      };
      kernel(read(x_reader, x_.data, ElementPieces::kFirst),
             read(w_reader, w_.data, ElementPieces::kSecond), products, piece);
      pieces_.store(piece, products, kDTypeOf<Product>, out_);
    });
  }

  template <class Operand, class Product, class Function>
  void one_by_one(const Function& function) const {
    by_pieces<Operand, Product>(
        [&](const Operand* x, const Operand* w, Product* products, const Piece& piece) {
          const Index count = piece.count();
          for (Index i = 0; i < count; ++i) products[i] = function(x[i], w[i]);
        });
  }

  template <class Operand, class Product>
  void exactly() const {
    one_by_one<Operand, Product>([](Product x, Product w) { return x * w; });
  }

  template <class Operand, class Product>
  void under(const Core& core) const {
    by_pieces<Operand, Product>(
        [&](const Operand* x, const Operand* w, Product* products, const Piece& piece) {
          multiply_each(core, x, w, products, piece.count());
        });
  }

  /// `product(function, x, w)` is called twice: to learn what the gates get, and with their answer.
  template <class Operand, class Product, class Function>
  void by_gates(const Core& core, const Function& product) const {
    static_assert(ElementPieces::kElements == kSlotLanes);
    std::vector simulators(pieces_.workers(),
                           Simulator(Netlist::of(core), core.format == OperandFormat::signed_int));
    by_pieces<Operand, Product>([&](const Operand* x, const Operand* w, Product* products,
                                    const Piece& piece) {
      std::uint32_t patterns[2][kSlotLanes] = {};
      std::uint64_t answers[kSlotLanes];
      for (Index i = 0; i < piece.count(); ++i) {
        const auto note = [&](std::uint32_t first, std::uint32_t second) {
          patterns[0][i] = first;
          patterns[1][i] = second;
          return std::uint64_t{0};
        };
        product(note, x[i], w[i]);
      }
      simulators[piece.worker].pairs(patterns[0], patterns[1], answers);
      for (Index i = 0; i < piece.count(); ++i) {
        const auto answer = [&](std::uint32_t /*x*/, std::uint32_t /*w*/) { return answers[i]; };
        products[i] = product(answer, x[i], w[i]);
      }
    });
  }

 private:
  const Datapath& datapath_;
  const ConstTensorView& x_;
  const ConstTensorView& w_;
  const TensorView& out_;
  ElementPieces pieces_;
};

}  // namespace

void multiply(const Task& task, const ConstTensorView& x, const ConstTensorView& w,
              const TensorView& out) {
  using std::int32_t;
  using std::int64_t;
  const ElementProducts products(task, x, w, out);
  const Multiplier::Model& model = task.multiplier().model();
  const DType type = out.spec.dtype;
  if (task.is_exact()) {
    if (type == DType::i32) return products.exactly<int32_t, int32_t>();
    if (type == DType::i64) return products.exactly<int32_t, int64_t>();
    if (type == DType::f64) return products.exactly<double, double>();
    return products.exactly<float, float>();
  }
  const auto look_up = [&]<class Product>(std::span<const Product> table) {
    products.one_by_one<int32_t, Product>([table](std::uint8_t row, std::uint8_t column) {
      return table[row * kByteCodes + column];
    });
  };
  if (task.has(Feature::float_ports)) return look_up(model.port_products());
  if (task.byte_codes) return look_up(model.byte_table());
  if (const Core& core = model.core(); core.kind == CoreKind::netlist) {
    if (task.is_integer()) {
      return products.by_gates<int32_t, int64_t>(core,
                                                 [&](const auto& gates, int32_t a, int32_t b) {
                                                   return integer_product(core, gates, a, b);
                                                 });
    }
    return products.by_gates<float, float>(core, [&](const auto& gates, float a, float b) {
      return float_product(core, gates, a, b);
    });
  }
  if (type == DType::i32) return products.under<int32_t, int32_t>(model.core());
  if (type == DType::i64) return products.under<int32_t, int64_t>(model.core());
  ProductFunction function(task);
  if (out.spec.elements() >= kProductsThatRepayATable) function.prepare();
  products.under<float, float>(function.core());
}

}  // namespace anymul::cpu
