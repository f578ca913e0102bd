#include "lowering/winograd/tiling.hpp"

namespace anymul::winograd {

std::string obstacle(const Geometry& geometry) {
  for (const Axis& axis : {geometry.rows, geometry.columns}) {
    if (axis.taps != kTaps) return "Winograd needs 3x3 filters";
    if (axis.stride != 1 || axis.dilation != 1) return "Winograd needs stride and dilation 1";
  }
  return {};
}

}  // namespace anymul::winograd
