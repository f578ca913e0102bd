#include "cpu/simd/lifting.hpp"

#undef HWY_TARGET_INCLUDE
#define HWY_TARGET_INCLUDE "cpu/simd/lifting.cpp"
#include "cpu/simd/each_target.hpp"

HWY_BEFORE_NAMESPACE();
namespace anymul::cpu::HWY_NAMESPACE {
namespace {

#if HWY_TARGET == HWY_AVX3_DL
constexpr double kCyclesPerByte = 0.06;

void lift_bytes(const void* table, const std::uint8_t* from, void* to, Index count) {
  const Full<std::uint8_t> d;
  const auto* factors = static_cast<const std::uint8_t*>(table);
  auto* lifted = static_cast<std::uint8_t*>(to);
  Index i = 0;
  for (; i + kLanes<std::uint8_t> <= count; i += kLanes<std::uint8_t>) {
    hn::StoreU(look_up(factors, hn::LoadU(d, from + i)), d, lifted + i);
  }
  const auto rest = hn::FirstN(d, count - i);
  hn::BlendedStore(look_up(factors, hn::MaskedLoad(rest, d, from + i)), rest, d, lifted + i);
}
#else
constexpr double kCyclesPerByte = 0.8;

void lift_bytes(const void* table, const std::uint8_t* from, void* to, Index count) {
#pragma GCC unroll 8
  for (Index i = 0; i < count; ++i) {
    static_cast<std::int16_t*>(to)[i] = static_cast<const std::int16_t*>(table)[from[i]];
  }
}
#endif

constexpr std::uint32_t kSignAndExponent = 0xff800000;
constexpr std::uint32_t kLeadingOne = 1 << 23;

template <class D>
HWY_INLINE hn::Vec<D> lift(D d, const FloatFactor& factor, const float* from) {
  const hn::RebindToSigned<D> ints;
  const auto bits = hn::BitCast(ints, hn::LoadU(d, from));
  const auto exponent = hn::ShiftRight<23>(bits) & hn::Set(ints, 0xff);
  const auto all = [&](std::uint32_t value)
                       HWY_ATTR { return hn::Set(ints, static_cast<std::int32_t>(value)); };
  const auto operand =
      hn::IfThenElse(exponent > all(Screen::kGreatestExponent), all(Screen::kInfinity),
                     hn::IfThenZeroElse(exponent == all(0), (bits & all(factor.screen.kept)) +
                                                                all(factor.screen.addend)));
  const auto power = hn::BitCast(d, operand & all(kSignAndExponent));
  if (factor.mask != 0) {
    const auto kept = hn::BitCast(d, operand & all(kSignAndExponent | factor.mask));
    return (factor.mask & kLeadingOne) != 0 ? kept : kept - power;
  }
  const auto fraction = operand & all(kLeadingOne - 1);
  return power *
         hn::GatherIndex(d, factor.table, hn::ShiftRightSame(fraction, 23 - factor.index_bits));
}

template <class D>
HWY_INLINE void store(D d, hn::Vec<D> factors, float* to) {
  hn::StoreU(factors, d, to);
}

/// The factors fit bf16, so nothing is lost with the low bits.
template <class D>
HWY_INLINE void store(D /*d*/, hn::Vec<D> factors, std::uint16_t* to) {
  const hn::Rebind<std::uint16_t, D> halves;
  const auto high = hn::ShiftRight<16>(hn::BitCast(hn::RebindToUnsigned<D>(), factors));
  hn::StoreU(hn::TruncateTo(halves, high), halves, to);
}

template <class To>
void lift_floats(const FloatFactor& given, const float* from, void* lifted, Index count) {
  const FloatFactor factor = given;  // A copy that the stores cannot change stays in registers.
  const Full<float> d;
  const hn::CappedTag<float, 1> one;
  auto* to = static_cast<To*>(lifted);
  Index i = 0;
  for (; i + kLanes<float> <= count; i += kLanes<float>)
    store(d, lift(d, factor, from + i), to + i);
  for (; i < count; ++i) store(one, lift(one, factor, from + i), to + i);
}

Index count_below(int exponent, const float* from, Index count) {
  std::uint32_t below = 0;
  for (Index i = 0; i < count; ++i) {
    below += static_cast<unsigned>(biased_exponent(from[i]) - 1) < exponent - 1U ? 1 : 0;
  }
  return below;
}

bool add_trusted(float* parts, const Sums& sums, Extent extent, bool may_underflow) {
  const Full<float> d;
  const auto scale = hn::Set(d, std::ldexp(1.0F, -kXBoost - kWBoost));
  const auto least_part = hn::Set(d, may_underflow ? -1.0F : 0.0F);
  auto* totals = static_cast<float*>(sums.data);
  bool any = false;
  for (Index row = 0; row < extent.rows; ++row) {
    for (Index column = 0; column < extent.columns; column += kLanes<float>) {
      const Index at = row * sums.strides.row + column;
      const auto part = hn::LoadU(d, parts + at);
      const auto before = hn::LoadU(d, totals + at);
      const auto after = hn::MulAdd(part, scale, before);
      const auto tiny =
          hn::And(hn::Abs(after) < hn::Set(d, kSmallestTrustedSum), hn::Abs(part) > least_part);
      // Nothing changes a sum that is NaN already.
      const auto spoilt = hn::AndNot(hn::IsFinite(part), before == before);
      const auto suspect = hn::And(hn::Or(tiny, spoilt), hn::FirstN(d, extent.columns - column));
      hn::StoreU(hn::IfThenElse(suspect, before, after), d, totals + at);
      hn::StoreU(hn::IfThenElseZero(suspect, hn::NaN(d)), d, parts + at);
      any |= !hn::AllFalse(d, suspect);
    }
  }
  return any;
}

constexpr LiftingKernels kLiftingKernels{
    lift_bytes,  lift_floats<float>, lift_floats<std::uint16_t>,
    count_below, add_trusted,        kCyclesPerByte};

}  // namespace
}  // namespace anymul::cpu::HWY_NAMESPACE
HWY_AFTER_NAMESPACE();

#if HWY_ONCE
const anymul::cpu::LiftingKernels& anymul::cpu::lifting_kernels() {
  return *ANYMUL_DISPATCH(kLiftingKernels);
}
#endif
