// `Format`, `Quantized` and `dequantize`, on values whose codes follow from the definitions by
// hand.
#include <gtest/gtest.h>

#include <cmath>

#include "support/environment.hpp"
#include "support/placed.hpp"
#include "support/tensors.hpp"

namespace anymul::test {
namespace {

using Values = std::vector<double>;

TEST(Format, HasOneNameForEachMeaning) {
  EXPECT_EQ(Format("int8:per=row").name(), "int8");
  EXPECT_EQ(Format("e5m10").name(), "fp16");
  EXPECT_EQ(Format("e2m1:scale=ceil,group=32").name(), "mxfp4:scale=ceil");
  EXPECT_TRUE(Format("e4m3:group=32,scale=floor") == Format("mxfp8"));
  EXPECT_FALSE(Format("e4m3:group=32") == Format("mxfp8"));
}

TEST(Format, NamesWhatIsWrong) {
  ANYMUL_EXPECT_ERROR(InvalidArgument, "mxfp4", Format("fp4"));
  ANYMUL_EXPECT_ERROR(InvalidArgument, "2 to 16 bits", Format("int17"));
  ANYMUL_EXPECT_ERROR(InvalidArgument, "exclude", Format("int8:per=row,group=4"));
  ANYMUL_EXPECT_ERROR(InvalidArgument, "per=none", Format("bf16:per=row"));
}

class Quantize : public DeviceTest {
 protected:
  static Tensor floats(const Shape& shape, const Values& values) {
    return tensor_of(DType::f32, shape, values, device());
  }
  static Values restored(const QuantizedSet<ConstTensorView>& set, const Format& format,
                         const Axes& summed = {-1}, Place place = Place::same) {
    const GuardedOutput out(TensorSpec::dense(DType::f32, set.codes.spec.shape), place, device());
    dequantize(set, format, summed, out.view());
    return out.take();
  }
};

TEST_P(Quantize, RowsOfIntegersRoundToEven) {
  const Quantized signs(floats({2, 4}, {14, -5, 3, 1, 0, 0, 0, 0}), "int4");
  EXPECT_EQ(values_of(signs.codes()), Values({7, -2, 2, 0, 0, 0, 0, 0}));
  EXPECT_EQ(values_of(signs.scales().scales.value()), Values({2, 1}));
  EXPECT_FALSE(signs.scales().zero_points.has_value());

  const Quantized shifted(floats({4}, {-1.5, 6, 0, 1.25}), "uint4");
  EXPECT_EQ(values_of(shifted.codes()), Values({0, 15, 3, 5}));
  EXPECT_EQ(values_of(shifted.scales().zero_points.value()), Values({3}));
  EXPECT_EQ(restored({shifted.codes(), shifted.scales()}, "uint4"), Values({-1.5, 6, 0, 1}));
}

TEST_P(Quantize, GroupsRunAlongTheSummedAxis) {
  const Format format = "e2m1:group=2,scale=floor";
  const Quantized w(floats({3, 2}, {28, 1, -5, 0.375, 0.75, 0}), format, {-2});
  EXPECT_EQ(w.scales().scales.value().spec.shape, Shape({2, 2}));
  EXPECT_EQ(values_of(w.scales().scales.value()), Values({4, 0.25, 0.125, 0x1p-127}));
  EXPECT_EQ(values_of(w.codes()), Values({7, 6, 10, 3, 7, 0}));
  EXPECT_EQ(restored({w.codes(), w.scales()}, format, {-2}), Values({24, 1, -4, 0.375, 0.75, 0}));
}

TEST_P(Quantize, WithoutAScaleSpecialValuesLastWhereTheElementHasThem) {
  const Tensor special = floats({3}, {-INFINITY, 1e9, NAN});
  const auto kept = [&](const Format& format) {
    const Quantized codes(special, format);
    return restored({codes.codes()}, format);
  };
  EXPECT_EQ(kept("e2m1:per=none"), Values({-6, 6, 0}));
  const Values e5m2 = kept("e5m2:per=none");
  EXPECT_EQ(e5m2[0], -INFINITY);
  EXPECT_EQ(e5m2[1], 57344);
  EXPECT_TRUE(std::isnan(e5m2[2]));
  const Values e4m3 = kept("e4m3:per=none");
  EXPECT_EQ(e4m3[0], -448);
  EXPECT_TRUE(std::isnan(e4m3[2]));
}

TEST_P(Quantize, StridesAndDevicesChangeNothing) {
  for (const DType dtype : {DType::f32, DType::bf16, DType::f64}) {
    const Tensor values = normal_tensor({3, 70, 2, 5}, dtype);
    for (const Format format : {"int8", "uint10:group=7", "e4m3:per=tensor", "mxfp6", "nvfp4"}) {
      for (const Axes& summed : {Axes{-1}, Axes{1}, Axes{1, 2, 3}}) {
        SCOPED_TRACE(format.name());
        const Quantized expected(values, format, summed);
        const Tensor meant(TensorSpec::dense(DType::f32, values.spec.shape));
        dequantize({expected.codes(), expected.scales()}, format, summed, meant);
        for (const Place place : kPlaces) {
          Placer put(place, device());
          const Quantized found(put(values), format, summed);
          EXPECT_EQ(values_of(found.codes()), values_of(expected.codes()));
          ScaleSet<ConstTensorView> scales = found.scales();
          for (auto* one : {&scales.scales, &scales.zero_points, &scales.tensor_scale}) {
            if (*one) *one = put(**one);
          }
          EXPECT_EQ(restored({put(found.codes()), scales}, format, summed, place),
                    values_of(meant));
        }
      }
    }
  }
}

TEST_P(Quantize, NamesWhatIsWrong) {
  const Tensor values = floats({2, 8}, {1});
  const Quantized rows(values, "int8:group=2");
  ANYMUL_EXPECT_ERROR(InvalidArgument, "no axis 2", Quantized(values, "int8", {2}));
  ANYMUL_EXPECT_ERROR(InvalidType, "float type", Quantized(rows.codes(), "int8"));
  ANYMUL_EXPECT_ERROR(InvalidArgument, "static", Quantized(values, "int8:per=tensor,static"));
  ANYMUL_EXPECT_ERROR(InvalidArgument, "no scales", restored({rows.codes()}, "int8"));
  ANYMUL_EXPECT_ERROR(InvalidArgument, "shape", restored({rows.codes(), rows.scales()}, "int8"));
  ANYMUL_EXPECT_ERROR(InvalidType, "uint8", restored({rows.codes(), rows.scales()}, "uint8"));
  ANYMUL_EXPECT_ERROR(
      InvalidArgument, "overlaps",
      dequantize(
          {rows.codes(), {.scales = ConstTensorView(values.data, rows.scales().scales->spec)}},
          "int8:group=2", {-1}, values));
}

ANYMUL_TEST_ON_EACH_DEVICE(Quantize);

}  // namespace
}  // namespace anymul::test
