#include "cpu/each_instruction_set.hpp"
#include "support/placed.hpp"
#include "support/tensors.hpp"

namespace anymul::cpu {
namespace {

ANYMUL_ON_EACH_INSTRUCTION_SET(Steps);

TEST_P(Steps, HaveTheReferencesBitsOnAnyNumberOfThreads) {
  const Tensor x = test::normal_tensor({70, 150});
  const Tensor w = test::normal_tensor({150, 67});
  const auto result = [&](const Options& options, const char* algorithm) {
    const Tensor out(TensorSpec::dense(DType::f32, {70, 67}));
    matmul({x, w}, out, options, {.algorithm = algorithm});
    return test::values_of(out);
  };
  for (const Options& options :
       {Options{.x_format = "int8", .w_format = "uint8", .accumulator = "loa:low=5,chunk=9"},
        Options{.multiplier = "drum:bits=9,keep=3",
        .x_format = "uint9",
        .w_format = "uint9",
        .accumulator = "saturate:bits=22"},
        Options{.multiplier = "mitchell:frac=11", .accumulator = "e5m4:round=stochastic"},
        Options{.w_format = "mxfp4", .accumulator = "bf16:round=odd,product=e5m2,saturate"},
        Options{.x_format = "e4m3", .w_format = "e4m3", .accumulator = "ada"}}) {
    const std::vector<double> expected = result(options, "reference");
    for (const int threads : {1, 3}) {
      set_num_threads(threads);
      EXPECT_EQ(result(options, "stepwise"), expected) << options.accumulator.name();
    }
  }
}

}  // namespace
}  // namespace anymul::cpu
