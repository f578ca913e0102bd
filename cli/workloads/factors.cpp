#include "workloads/factors.hpp"

#include "arithmetic/format.hpp"
#include "core/element.hpp"

namespace anymul::cli {

Factors::Factors(const ConstTensorView& values, const Format& format, const Axes& summed)
    : quantized_(values, format, summed),
      coder_(format.details().element, ScaleRule::fixed),
      group_(format.details().scaling.group),
      group_axis_(summed.front()) {}

Factor Factors::at(const Shape& index) const {
  const auto read = [&](const ConstTensorView& tensor, std::int64_t group) {
    std::int64_t offset = 0;
    for (int axis = 0; axis < std::ssize(index); ++axis) {
      if (tensor.spec.shape[axis] == 1) continue;
      offset += index[axis] / (axis == group_axis_ ? group : 1) * tensor.spec.strides[axis];
    }
    return load_as<double>(tensor.data, tensor.spec.dtype, offset);
  };
  Factor factor{coder_.element(static_cast<std::int32_t>(read(quantized_.codes(), 1)), 0)};
  const ScaleSet<ConstTensorView>& set = quantized_.scales();
  if (set.scales) factor.scale = read(*set.scales, group_);
  if (set.tensor_scale) factor.scale *= read(*set.tensor_scale, group_);
  if (set.zero_points) factor.zero_point = read(*set.zero_points, group_);
  return factor;
}

}  // namespace anymul::cli
