#include <gtest/gtest.h>

#include "problem/details.hpp"
#include "support/tensors.hpp"

namespace anymul::test {
namespace {

using enum DType;

TensorSpec spec(DType dtype, Shape shape, Layout layout = Layout::row_major) {
  return TensorSpec::dense(dtype, std::move(shape), {}, layout);
}

Problem multiply(DType x, DType w, const Options& options = {}, std::int64_t depth = 4) {
  return Problem::matmul({spec(x, {2, depth}), spec(w, {depth, 3})}, options);
}

const OperandSpecs kLayer{spec(f32, {2, 6, 8, 9}), spec(f32, {4, 6, 3, 3})};

TEST(Problem, GivesTheOutputShapeInTheLayoutOfX) {
  const Window window{{2, 1}, {1, 2}, {1, 0, 2, 3}};
  EXPECT_EQ(Problem::conv2d(kLayer, window).output(), spec(f32, {2, 4, 4, 10}));
  const OperandSpecs turned{spec(f32, {2, 6, 8, 9}, Layout::channels_last), kLayer.w};
  EXPECT_EQ(Problem::conv2d(turned, window).output(),
            spec(f32, {2, 4, 4, 10}, Layout::channels_last));
  EXPECT_EQ(Problem::conv2d(kLayer).products(), 2 * 4 * 6 * 7 * 6 * 9);
}

TEST(Problem, BroadcastsLikeNumPy) {
  const auto shape = [](Shape x, Shape w) {
    return Problem::matmul({spec(f32, std::move(x)), spec(f32, std::move(w))}).output().shape;
  };
  EXPECT_EQ(shape({5}, {5}), Shape{});
  EXPECT_EQ(shape({5}, {2, 5, 3}), (Shape{2, 3}));
  EXPECT_EQ(shape({2, 3, 5}, {5}), (Shape{2, 3}));
  EXPECT_EQ(shape({7, 1, 3, 5}, {2, 5, 4}), (Shape{7, 2, 3, 4}));
  EXPECT_EQ(shape({0, 3, 5}, {1, 5, 4}), (Shape{0, 3, 4}));
  ANYMUL_EXPECT_ERROR(InvalidArgument, "inner dimensions, 5 and 4", shape({3, 5}, {4, 2}));
  ANYMUL_EXPECT_ERROR(InvalidArgument, "2 and 3 do not broadcast", shape({2, 1, 5}, {3, 5, 1}));
  ANYMUL_EXPECT_ERROR(InvalidArgument, "at least one axis", shape({}, {1}));
}

TEST(Problem, FoldsBatchesThatShareWeightsIntoRows) {
  const Problem linear = Problem::matmul({spec(f32, {4, 5, 6, 8}), spec(f32, {8, 3})});
  EXPECT_EQ(linear.details().task.geometry.columns.output, 120);
  EXPECT_EQ(linear.details().task.geometry.groups(), 1);
  const Problem heads = Problem::matmul({spec(f32, {4, 5, 6, 8}), spec(f32, {4, 5, 8, 3})});
  EXPECT_EQ(heads.details().task.geometry.group_sizes[0], 20);
}

TEST(Problem, ChoosesTheOutputType) {
  EXPECT_EQ(multiply(bf16, bf16).output().dtype, bf16);
  EXPECT_EQ(multiply(f16, f16, {"trunc:frac=8,cut=4"}).output().dtype, f16);
  EXPECT_EQ(multiply(u8, i8).output().dtype, i32);
  EXPECT_EQ(multiply(u8, i8, {.activation = Activation::relu}).output().dtype, i32);
  EXPECT_EQ(multiply(u8, i8, {.activation = Activation::tanh}).output().dtype, f32);
  EXPECT_EQ(multiply(u8, i8, {.alpha = 2}).output().dtype, f32);
  EXPECT_EQ(multiply(i16, i8).output().dtype, i64);
  EXPECT_EQ(multiply(u16, u16, {"drum:bits=16,keep=6"}).output().dtype, i64);
  EXPECT_EQ(multiply(f32, f32, {.quantize_out = {{1, 0, 0, 255}}}).output().dtype, u8);
}

TEST(Problem, RefusesSumsThatCanOverflow) {
  EXPECT_EQ(multiply(u8, u8, {}, 33025).output().dtype, i32);
  ANYMUL_EXPECT_ERROR(InvalidArgument, "int64", multiply(u8, u8, {}, 33026));
  ANYMUL_EXPECT_ERROR(InvalidArgument, "int64", multiply(u8, u8, {"trunc:bits=8,cut=0"}, 33026));
  EXPECT_FALSE(multiply(u8, u8, {.out_dtype = i64}, 33026).details().task.sums_fit_int32());
}

TEST(Problem, RefusesTypesThatDoNotSuitTheMultiplier) {
  ANYMUL_EXPECT_ERROR(InvalidType, "x is float32 and w is float16", multiply(f32, f16));
  ANYMUL_EXPECT_ERROR(InvalidType, "x is uint8 and w is float32", multiply(u8, f32));
  ANYMUL_EXPECT_ERROR(InvalidType, "up to 16 bits", multiply(i32, i32));
  ANYMUL_EXPECT_ERROR(InvalidType, "float32, float16 or bfloat16",
                      multiply(f64, f64, {"trunc:frac=8,cut=4"}));
  ANYMUL_EXPECT_ERROR(InvalidType, "integer codes", multiply(f32, f32, {"trunc:bits=8,cut=4"}));
  ANYMUL_EXPECT_ERROR(InvalidType, "takes unsigned codes",
                      multiply(i8, u8, {"trunc:bits=8,cut=4"}));
  ANYMUL_EXPECT_ERROR(InvalidType, "takes signed codes",
                      multiply(i8, u8, {"trunc:bits=8,cut=4,signed"}));
  ANYMUL_EXPECT_ERROR(InvalidType, "the output is int32", multiply(f32, f32, {.out_dtype = i32}));
  ANYMUL_EXPECT_ERROR(InvalidType, "sums stay integer",
                      multiply(u8, u8, {.alpha = 2, .out_dtype = i32}));
  ANYMUL_EXPECT_ERROR(InvalidArgument, "exact multiplier only",
                      multiply(f32, f32, {"mitchell:frac=8", Precision::fast}));
  ANYMUL_EXPECT_ERROR(
      InvalidArgument, "gives codes -128 to 127",
      multiply(f32, u8, {.multiplier = "mitchell:bits=8", .quantize_x = Quantization{}}));
  ANYMUL_EXPECT_ERROR(InvalidArgument, "has scale 0",
                      multiply(f32, i8, {.quantize_x = Quantization{0}}));
}

TEST(Problem, OnlyCodesThatFitAByteAreByteCodes) {
  const Options options{"trunc:bits=8,cut=4,signmag"};
  EXPECT_TRUE(multiply(i8, i8, options).details().task.byte_codes);
  EXPECT_FALSE(multiply(u8, i8, options).details().task.byte_codes);
  EXPECT_FALSE(multiply(i8, i16, options).details().task.byte_codes);
}

TEST(Problem, PaysForZeroPointsOnlyWhenThereAreSome) {
  const Epilogue plain = multiply(u8, i8).details().task.epilogue;
  EXPECT_TRUE(plain.is_plain());
  const Epilogue shifted =
      multiply(f32, i8, {.quantize_x = {{1, 9, 0, 255}}}).details().task.epilogue;
  EXPECT_TRUE(shifted.filter_offset.present);
  EXPECT_FALSE(shifted.window_sum.present);
}

TEST(Problem, NamesWhatIsWrongWithAConvolution) {
  const auto refuses = [](const char* words, const OperandSpecs& operands,
                          const Window& window = {}) {
    ANYMUL_EXPECT_ERROR(InvalidArgument, words, Problem::conv2d(operands, window));
  };
  refuses("conv2d: x has shape [6, 8, 9]; expected 4 axes", {spec(f32, {6, 8, 9}), kLayer.w});
  refuses("takes 5 channels", {kLayer.x, spec(f32, {4, 5, 3, 3})});
  refuses("groups is 4", kLayer, {.groups = 4});
  refuses("groups is 0", kLayer, {.groups = 0});
  refuses("stride along the width is 0", kLayer, {.stride = {1, 0}});
  refuses("padding along the height is -1", kLayer, {.padding = {-1}});
  refuses("kernel is larger than the input", kLayer, {.dilation = {4, 1}});
  refuses("pad_value is 3", kLayer, {.pad_value = 3});
  refuses("pad_value is 256", {spec(u8, kLayer.x.shape), spec(u8, kLayer.w.shape)},
          {.pad_value = 256});
  refuses("bias has shape [5]; expected [4]", {kLayer.x, kLayer.w, spec(f32, {5})});
  refuses("4 sizes but 1 strides", {{f32, kLayer.x.shape, {1}}, kLayer.w});
  ANYMUL_EXPECT_ERROR(InvalidArgument, "out has shape [2, 4, 6, 6]; expected [2, 4, 6, 7]",
                      Problem::conv2d(kLayer, {}, {}, spec(f32, {2, 4, 6, 6})));
  ANYMUL_EXPECT_ERROR(
      InvalidArgument, "overlap one another",
      Problem::conv2d(kLayer, {}, {}, TensorSpec{f32, {2, 4, 6, 7}, {0, 42, 7, 1}}));
}

TEST(Problem, PrintsAsOneLine) {
  EXPECT_EQ(
      Problem::conv2d(kLayer, {.padding = Padding::all(1)}, {"trunc:frac=8,cut=4"}).to_string(),
      "conv2d cpu x=float32[2x6x8x9] w=float32[4x6x3x3] out=float32[2x4x8x9] "
      "padding=1,1,1,1 multiplier=trunc:frac=8,cut=4 precision=strict");
}

TEST(Names, RoundTripAndListTheChoices) {
  EXPECT_EQ(parse_dtype(to_string(bf16)), bf16);
  EXPECT_EQ(Device::parse("cuda:3"), Device::cuda(3));
  ANYMUL_EXPECT_ERROR(InvalidArgument, "none, relu, sigmoid", parse_activation("rleu"));
  ANYMUL_EXPECT_ERROR(InvalidArgument, "unknown device", Device::parse("cuda:1x"));
  ANYMUL_EXPECT_ERROR(InvalidArgument, "cuda:99 is not available", device_name(Device::cuda(99)));
}

}  // namespace
}  // namespace anymul::test
