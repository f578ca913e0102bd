#include "arithmetic/quantizer.hpp"

#include <gtest/gtest.h>

#include <random>
#include <vector>

#include "support/quantize.hpp"

namespace anymul::test {
namespace {

TEST(Quantizer, AgreesWithTheDefinitionAroundEveryTie) {
  std::mt19937 engine(1);
  for (int trial = 0; trial < 600; ++trial) {
    const auto scale =
        bit_cast<float>(static_cast<std::uint32_t>((1 + trial % 254) << 23 | engine() >> 9));
    const Quantization to{scale, trial % 100, -128, 127};
    std::vector<float> values{0, NAN, INFINITY, -INFINITY, 1e-44F, 3e38F};
    for (int code = -240; code < 140; ++code) {
      const float tie = (static_cast<float>(code) + 0.5F) * scale;
      values.insert(values.end(), {tie, std::nextafter(tie, 0.0F), std::nextafter(tie, 2 * tie)});
    }
    const Quantizer quantizer(Codes::of(to), scale);
    for (const float value : values) {
      ASSERT_EQ(quantizer(value), quantize(value, to)) << value;
      ASSERT_EQ(quantizer.code<true>(value), quantize(value, to)) << value << " as a GPU does it";
    }
  }
}

}  // namespace
}  // namespace anymul::test
