#include "cpu/multiply.hpp"

#include "cpu/element_pieces.hpp"
#include "cpu/methods/product_function.hpp"
#include "cpu/scalar_products.hpp"
#include "cpu/tiled/reader.hpp"
#include "multiplier/limits.hpp"
#include "multiplier/model.hpp"

namespace anymul::cpu {
namespace {

/// With fewer products, tabulating a closed form can take longer than it saves.
constexpr Index kProductsThatRepayATable = 1 << 19;

class ElementProducts {
 public:
  ElementProducts(const Task& task, const ConstTensorView& x, const ConstTensorView& w,
                  const TensorView& out)
      : datapath_(task.datapath), x_(x), w_(w), out_(out), pieces_(x.spec, w.spec, out.spec) {}

  /// `kernel(xs, ws, products, count)` works on adjacent elements.
  template <class Operand, class Product, class Kernel>
  void by_pieces(const Kernel& kernel) const {
    const Reader x_reader(datapath_.x, kDTypeOf<Operand>);
    const Reader w_reader(datapath_.w, kDTypeOf<Operand>);
    pieces_.for_each([&](const ElementPieces::Piece& piece) {
      alignas(64) Operand operands[2][ElementPieces::kElements];
      alignas(64) Product products[ElementPieces::kElements];
      const auto read = [&](const Reader& reader, const void* data, ElementPieces::Role role) {
        reader.read({data}, piece.first[role], pieces_.strides(role), piece.extent, operands[role],
                    piece.extent.columns);
        return operands[role];
      };
      kernel(read(x_reader, x_.data, ElementPieces::kFirst),
             read(w_reader, w_.data, ElementPieces::kSecond), products, piece.count());
      pieces_.store(piece, products, kDTypeOf<Product>, out_);
    });
  }

  template <class Operand, class Product, class Function>
  void one_by_one(const Function& function) const {
    by_pieces<Operand, Product>(
        [&](const Operand* x, const Operand* w, Product* products, Index count) {
          for (Index i = 0; i < count; ++i) products[i] = function(x[i], w[i]);
        });
  }

  template <class Operand, class Product>
  void exactly() const {
    one_by_one<Operand, Product>([](Product x, Product w) { return x * w; });
  }

  template <class Operand, class Product>
  void under(const Core& core) const {
    by_pieces<Operand, Product>([&](const Operand* x, const Operand* w, Product* products,
                                    Index count) { multiply_each(core, x, w, products, count); });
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
  if (type == DType::i32) return products.under<int32_t, int32_t>(model.core());
  if (type == DType::i64) return products.under<int32_t, int64_t>(model.core());
  ProductFunction function(task);
  if (out.spec.elements() >= kProductsThatRepayATable) function.prepare();
  products.under<float, float>(function.core());
}

}  // namespace anymul::cpu
