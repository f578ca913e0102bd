#include "cpu/simd/products.hpp"

#include <algorithm>
#include <type_traits>

#include "cpu/scalar_products.hpp"

#undef HWY_TARGET_INCLUDE
#define HWY_TARGET_INCLUDE "cpu/simd/products.cpp"
#include "cpu/simd/each_target.hpp"

HWY_BEFORE_NAMESPACE();
namespace anymul::cpu::HWY_NAMESPACE {
namespace {

// A product is a function object from two vectors of operands to a vector of `Sum`.

template <class Sum>
using Operand = std::conditional_t<std::is_integral_v<Sum>, std::int32_t, Sum>;
template <class Sum>
using Operands = hn::Rebind<Operand<Sum>, Full<Sum>>;

template <class Sum>
struct ExactProduct {
  explicit ExactProduct(const Core& /*core*/) {}
  HWY_INLINE Vector<Sum> operator()(Vector<Sum> x, Vector<Sum> w) const { return x * w; }
};

struct PortProduct {
  explicit PortProduct(const Core& core) : products_(core.data) {}
  HWY_INLINE Vector<float> operator()(Vector<float> x, Vector<float> w) const {
    const Full<std::int32_t> d;
    return hn::BitCast(
        Full<float>(),
        hn::GatherIndex(d, products_, hn::ShiftLeft<8>(hn::BitCast(d, x)) | hn::BitCast(d, w)));
  }

 private:
  const std::int32_t* products_;
};

/// Of codes of up to 16 bits. Doubles hold it exactly, and every vector unit multiplies those.
struct WideExactProduct {
  using V = hn::Vec<Operands<std::int64_t>>;

  explicit WideExactProduct(const Core& /*core*/) {}
  HWY_INLINE Vector<std::int64_t> operator()(V x, V w) const {
    const Full<double> d;
    const Full<std::int64_t> sums;
    const auto unit = hn::Set(d, 0x1.8p52);  // Its last place is worth one.
    const auto shifted = hn::MulAdd(hn::PromoteTo(d, x), hn::PromoteTo(d, w), unit);
    return hn::BitCast(sums, shifted) - hn::BitCast(sums, unit);
  }
};

template <class Sum>
struct AnyProduct {
  using V = hn::Vec<Operands<Sum>>;
  explicit AnyProduct(const Core& core) : core_(core) {}

  HWY_INLINE Vector<Sum> operator()(V x, V w) const {
    Operand<Sum> xs[kLanes<Sum>];
    Operand<Sum> ws[kLanes<Sum>];
    Sum products[kLanes<Sum>];
    hn::StoreU(x, Operands<Sum>(), xs);
    hn::StoreU(w, Operands<Sum>(), ws);
    multiply_each(core_, xs, ws, products, kLanes<Sum>);
    return hn::LoadU(Full<Sum>(), products);
  }

 private:
  const Core& core_;
};

// A core maps two vectors of bit patterns to their products.

template <class D>
class TableLanes {
 public:
  static constexpr bool kIsUnsigned = false;
  explicit TableLanes(const Core& core) : table_(core.data), w_bits_(core.w_bits) {}

  HWY_INLINE hn::Vec<D> operator()(hn::Vec<D> x, hn::Vec<D> w) const {
    return hn::GatherIndex(D(), table_, hn::ShiftLeftSame(x, w_bits_) | w);
  }
  HWY_INLINE Vector<float> rounded(hn::Vec<D> x, hn::Vec<D> w) const {
    return hn::ConvertTo(Full<float>(), (*this)(x, w));
  }

 private:
  const std::int32_t* table_;
  int w_bits_;
};

/// T / 2^cut = (x >> cut) * w + the sum over i < cut of x_i * (w >> (cut - i)). That sum is below
/// w, so it fits a lane, and an fp32 significand.
template <class D>
class TruncLanes {
 public:
  static constexpr bool kIsUnsigned = true;
  explicit TruncLanes(const Core& core)
      : cut_(core.parameters[0]),
        first_row_(std::min(cut_, core.x_bits) - 1),
        last_row_(std::max(cut_ - core.x_bits + 1, 0)) {}

  HWY_INLINE hn::Vec<D> operator()(hn::Vec<D> x, hn::Vec<D> w) const {
    return hn::ShiftLeftSame(whole_rows(x) * w + cut_rows(x, w), std::min(cut_, 31));
  }
  HWY_INLINE Vector<float> rounded(hn::Vec<D> x, hn::Vec<D> w) const {
    const Full<float> d;
    return hn::MulAdd(hn::ConvertTo(d, whole_rows(x)), hn::ConvertTo(d, w),
                      hn::ConvertTo(d, cut_rows(x, w))) *
           hn::Set(d, bit_cast<float>((127 + cut_) << 23));
  }

 private:
  [[nodiscard]] HWY_INLINE hn::Vec<D> whole_rows(hn::Vec<D> x) const {
    return hn::ShiftRightSame(x, std::min(cut_, 31));
  }
  [[nodiscard]] HWY_INLINE hn::Vec<D> cut_rows(hn::Vec<D> x, hn::Vec<D> w) const {
    auto sum = hn::Zero(D());
    if (first_row_ < last_row_) return sum;
    x = hn::ShiftLeftSame(x, 31 - first_row_);
    w = hn::ShiftRightSame(w, cut_ - first_row_);
    for (int row = first_row_; row >= last_row_; --row) {
      sum += hn::BroadcastSignBit(x) & w;
      x += x;
      w = hn::ShiftRight<1>(w);
    }
    return sum;
  }

  int cut_;
  int first_row_;
  int last_row_;
};

/// Significands start with their leading one, so their logarithms need no search.
template <class D>
class MitchellLanes {
 public:
  explicit MitchellLanes(const Core& core) : one_(1 << (core.x_bits - 1)) {}

  HWY_INLINE Vector<float> rounded(hn::Vec<D> x, hn::Vec<D> w) const {
    const Full<float> d;
    const auto fractions = x + w - hn::Set(D(), 2 * one_);
    return hn::ConvertTo(d, fractions + hn::Max(fractions, hn::Set(D(), one_))) *
           hn::Set(d, static_cast<float>(one_));
  }

 private:
  std::int32_t one_;
};

/// `integer_product`
template <class Sum, template <class> class CoreLanes>
class IntegerProduct {
  using D = Operands<Sum>;

 public:
  explicit IntegerProduct(const Core& core)
      : core_(core),
        x_mask_((1 << core.x_bits) - 1),
        w_mask_((1 << core.w_bits) - 1),
        sign_magnitude_(core.format == OperandFormat::sign_magnitude) {}

  HWY_INLINE Vector<Sum> operator()(hn::Vec<D> x, hn::Vec<D> w) const {
    if (!sign_magnitude_) return on_patterns(x & hn::Set(D(), x_mask_), w & hn::Set(D(), w_mask_));
    const auto negative = widened(hn::BroadcastSignBit(x ^ w));
    return (on_patterns(hn::Abs(x), hn::Abs(w)) ^ negative) - negative;
  }

 private:
  static HWY_INLINE Vector<Sum> widened(hn::Vec<D> values) {
    if constexpr (sizeof(Sum) == 4) {
      return values;
    } else {
      return hn::PromoteTo(Full<Sum>(), values);
    }
  }
  [[nodiscard]] HWY_INLINE Vector<Sum> on_patterns(hn::Vec<D> x, hn::Vec<D> w) const {
    const auto products = widened(core_(x, w));
    if constexpr (sizeof(Sum) == 8 && CoreLanes<D>::kIsUnsigned) {
      return products & hn::Set(Full<Sum>(), 0xffffffff);
    } else {
      return products;
    }
  }

  CoreLanes<D> core_;
  std::int32_t x_mask_;
  std::int32_t w_mask_;
  bool sign_magnitude_;
};

/// `float_product`, for a core of at most 24 bits.
template <template <class> class CoreLanes>
class FloatProduct {
  using D = Full<std::int32_t>;
  using Bits = Vector<std::int32_t>;

 public:
  explicit FloatProduct(const Core& core)
      : core_(core), x_bits_(core.x_bits), w_bits_(core.w_bits) {}

  HWY_INLINE Vector<float> operator()(Vector<float> x_value, Vector<float> w_value) const {
    const Full<float> floats;
    const Bits x = hn::BitCast(D(), x_value);
    const Bits w = hn::BitCast(D(), w_value);
    const Bits x_exponent = exponent(x);
    const Bits w_exponent = exponent(w);
    const Bits zero = hn::Zero(D());
    const Bits highest = all(0xff);

    const Bits rounded =
        hn::BitCast(D(), core_.rounded(significand(x, x_bits_), significand(w, w_bits_)));
    const Bits scale = x_exponent + w_exponent - all(2 * 126 + x_bits_ + w_bits_);
    const Bits biased = hn::ShiftRight<23>(rounded) + scale;
    Bits magnitude =
        hn::IfThenElse(biased < highest, rounded + hn::ShiftLeft<23>(scale), all(0x7f800000));
    magnitude = hn::IfThenElseZero(hn::Min(biased, rounded) > zero, magnitude);
    const Bits product = magnitude | ((x ^ w) & hn::SignBit(D()));

    const auto special =
        hn::Or(hn::Min(x_exponent, w_exponent) == zero, hn::Max(x_exponent, w_exponent) == highest);
    // Only the signs of other lanes are multiplied, since an underflow would be slow.
    const auto flushed = [&](Bits value, Bits value_exponent) HWY_ATTR {
      return hn::BitCast(floats, hn::IfThenElse(hn::AndNot(value_exponent == zero, special), value,
                                                value & hn::SignBit(D())));
    };
    return hn::IfThenElse(hn::RebindMask(floats, special),
                          flushed(x, x_exponent) * flushed(w, w_exponent),
                          hn::BitCast(floats, product));
  }

 private:
  static HWY_INLINE Bits all(std::int32_t value) { return hn::Set(D(), value); }
  static HWY_INLINE Bits exponent(Bits value) { return hn::ShiftRight<23>(value) & all(0xff); }
  static HWY_INLINE Bits significand(Bits value, int bits) {
    return hn::ShiftRightSame((value & all(0x7fffff)) | all(0x800000), 24 - bits);
  }

  CoreLanes<D> core_;
  int x_bits_;
  int w_bits_;
};

template <class Sum, class Product, bool InputPerFilter>
HWY_NOINLINE void add_products(const Products& call) {
  const Full<Sum> d;
  const Operands<Sum> operands;
  const Product product(call.core);
  const Patch& patch = *call.patch;
  const Index channels = patch.channels.count;
  const Index row_taps = patch.rows.taps;
  const Index column_taps = patch.columns.taps;
  const Index row_step = patch.tap_position(1, 0) * patch.pitch;
  const Index column_step = patch.tap_position(0, 1) * patch.pitch;
  const Index pitch = call.sums.strides.row;

  for (Index filter = 0; filter < call.filters; filter += kLanes<Sum>) {
    const auto* panel =
        static_cast<const Operand<Sum>*>(call.w) + filter * channels * row_taps * column_taps;
    const auto* inputs =
        reinterpret_cast<const Operand<Sum>*>(patch.data) + (InputPerFilter ? filter : 0);
    for (Index pixel = 0; pixel < call.pixels; pixel += kProductPixels) {
      Sum* to = static_cast<Sum*>(call.sums.data) + pixel * pitch + filter;
      const Index pixels = call.pixels - pixel;
      Vector<Sum> sums[kProductPixels];
      const Operand<Sum>* windows[kProductPixels];
      ANYMUL_UNROLL
      for (int i = 0; i < kProductPixels; ++i) {
        sums[i] = call.ordered ? hn::Load(d, to + i * pitch) : hn::Zero(d);
        windows[i] = inputs + patch.windows[pixel + i] * patch.pitch;
      }
      for (Index channel = 0; channel < channels; ++channel) {
        const Operand<Sum>* weights = panel + channel * kLanes<Sum>;
        for (Index row = 0; row < row_taps; ++row) {
          Index at = row * row_step + channel;
          for (Index column = 0; column < column_taps; ++column, at += column_step) {
            const auto w = hn::LoadU(operands, weights);
            weights += channels * kLanes<Sum>;
            ANYMUL_UNROLL
            for (int i = 0; i < kProductPixels; ++i) {
              if (i >= pixels) break;  // Products are too dear to waste on the padding.
              sums[i] += product(InputPerFilter ? hn::LoadU(operands, windows[i] + at)
                                                : hn::Set(operands, windows[i][at]),
                                 w);
            }
          }
        }
      }
      ANYMUL_UNROLL
      for (int i = 0; i < kProductPixels; ++i) {
        hn::Store(call.ordered ? sums[i] : sums[i] + hn::Load(d, to + i * pitch), d,
                  to + i * pitch);
      }
    }
  }
}

template <class Sum, class Product>
void run(const Products& call) {
  (call.input_per_filter ? add_products<Sum, Product, true>
                         : add_products<Sum, Product, false>)(call);
}

template <class Product>
void multiply_floats(const Core& core, const float* x, const float* w, float* products,
                     Index count) {
  const Full<float> d;
  const Product product(core);
  for (Index i = 0; i < count; i += kLanes<float>) {
    hn::StoreU(product(hn::LoadU(d, x + i), hn::LoadU(d, w + i)), d, products + i);
  }
}

/// `cycles` are for one vector of products.
template <class Sum, class Product>
ProductKernel kernel(double cycles) {
  ProductKernel result{run<Sum, Product>, nullptr, kLanes<Sum>, cycles / kLanes<Sum>};
  if constexpr (std::is_same_v<Sum, float>) result.multiply_each = multiply_floats<Product>;
  return result;
}

constexpr double kGatherCycles = 1.2;
constexpr double kScalarCycles = 12;

template <class Sum>
ProductKernel integer_kernel(ProductKind kind, double trunc_cycles) {
  if (kind == ProductKind::table)
    return kernel<Sum, IntegerProduct<Sum, TableLanes>>(kGatherCycles * kLanes<Sum>);
  if (kind == ProductKind::trunc) return kernel<Sum, IntegerProduct<Sum, TruncLanes>>(trunc_cycles);
  if constexpr (sizeof(Sum) == 4) {
    if (kind == ProductKind::exact) return kernel<Sum, ExactProduct<Sum>>(1.5);
  } else {
    if (kind == ProductKind::exact) return kernel<Sum, WideExactProduct>(4);
  }
  return kernel<Sum, AnyProduct<Sum>>(kScalarCycles * kLanes<Sum>);
}

ProductKernel choose_kernel(ProductKind kind, DType sum, const Core& core) {
  constexpr double kFloatCycles = 9;
  const double trunc_cycles = 4 + 2 * std::min(core.parameters[0], core.x_bits);
  if (sum == DType::i32) return integer_kernel<std::int32_t>(kind, trunc_cycles);
  if (sum == DType::i64) return integer_kernel<std::int64_t>(kind, trunc_cycles);
  if (sum == DType::f64) return kernel<double, ExactProduct<double>>(1.5);
  if (kind == ProductKind::exact) return kernel<float, ExactProduct<float>>(1.5);
  if (kind == ProductKind::ports) return kernel<float, PortProduct>(kGatherCycles * kLanes<float>);
  if (kind == ProductKind::table) {
    return kernel<float, FloatProduct<TableLanes>>(kFloatCycles + kGatherCycles * kLanes<float>);
  }
  if (kind == ProductKind::mitchell)
    return kernel<float, FloatProduct<MitchellLanes>>(kFloatCycles);
  if (kind == ProductKind::trunc && HWY_NATIVE_FMA) {
    return kernel<float, FloatProduct<TruncLanes>>(kFloatCycles + trunc_cycles);
  }
  return kernel<float, AnyProduct<float>>(2 * kScalarCycles * kLanes<float>);
}

}  // namespace
}  // namespace anymul::cpu::HWY_NAMESPACE
HWY_AFTER_NAMESPACE();

#if HWY_ONCE
anymul::cpu::ProductKernel anymul::cpu::product_kernel(ProductKind kind, DType sum,
                                                       const Core& core) {
  return ANYMUL_DISPATCH(choose_kernel)(kind, sum, core);
}
#endif
