#include "anymul/winograd.hpp"

#include "core/fail.hpp"
#include "core/layout.hpp"
#include "lowering/winograd/tiling.hpp"
#include "plan/backends.hpp"
#include "problem/details.hpp"

namespace anymul {
namespace {

const winograd::Stages& stages_of([[maybe_unused]] Device device) {
#ifdef ANYMUL_CUDA
  if (device.kind == Device::Kind::cuda) return winograd::gpu_stages();
#endif
  return winograd::cpu_stages();
}

std::string describe_layout(const TensorSpec& spec) {
  return fmt::format("{} {} with strides {} on {}", to_string(spec.dtype), to_string(spec.shape),
                     to_string(spec.strides), to_string(spec.device));
}

/// One call of a transform: makes its device current, and checks its tensors.
class Call {
 public:
  Call(std::string_view operation, std::string_view name, const TensorView& result,
       const TensorSpec& expected, Stream stream)
      : operation_(operation),
        name_(name),
        result_(result),
        stream_(stream),
        device_(expected.device) {
    check(name, result, expected);
  }

  void check_input(std::string_view name, const ConstTensorView& input,
                   const TensorSpec& expected) const {
    check(name, input, expected);
    if (overlap(result_.data, result_.spec, input.data, input.spec)) {
      fail("{}: {} overlaps {}; expected a result apart from every input", operation_, name_, name);
    }
  }

 private:
  void check(std::string_view name, const ConstTensorView& view, const TensorSpec& expected) const {
    if (!same_layout(view.spec, expected)) {
      const std::string message =
          fmt::format("{}: {} is {}; expected {}", operation_, name, describe_layout(view.spec),
                      describe_layout(expected));
      if (view.spec.dtype != expected.dtype) throw InvalidType(message);
      throw InvalidArgument(message);
    }
    // The transforms need no more alignment than an element has.
    device_.check_memory(view.data, view.spec, stream_, operation_, name);
  }

  std::string_view operation_;
  std::string_view name_;
  const TensorView& result_;
  Stream stream_;
  DeviceScope device_;
};

winograd::Tiling tiling_of(const Problem& convolution, WinogradTile tile) {
  return {convolution.details().task.geometry, static_cast<int>(tile)};
}

}  // namespace

WinogradTransforms::WinogradTransforms(Problem convolution, WinogradTile tile)
    : convolution_(std::move(convolution)), tile_(tile) {
  const Task& task = convolution_.details().task;
  const Geometry& geometry = task.geometry;
  if (tile != WinogradTile::two && tile != WinogradTile::four) {
    fail("WinogradTransforms: the tile is {}; expected 2 or 4", static_cast<int>(tile));
  }
  std::string reason = refusal(winograd::kSupported, task.features());
  if (reason.empty()) reason = winograd::obstacle(geometry);
  if (!reason.empty()) {
    fail("WinogradTransforms: {}; got {}", reason, convolution_.to_string());
  }
  if (geometry.groups() != 1) {
    fail("WinogradTransforms: the convolution has {} groups; expected one", geometry.groups());
  }
  const winograd::Tiling tiling = tiling_of(convolution_, tile);
  const auto matrices = [&](std::int64_t rows, std::int64_t columns) {
    TensorSpec spec = TensorSpec::dense(DType::f32, {tiling.points(), rows, columns},
                                        convolution_.output().device);
    spec.alignment = sizeof(float);
    return spec;
  };
  v_ = matrices(tiling.tiles(), geometry.channels);
  u_ = matrices(geometry.channels, geometry.filters);
  m_ = matrices(tiling.tiles(), geometry.filters);
}

void WinogradTransforms::transform_input(const ConstTensorView& x, const TensorView& v,
                                         Stream stream) const {
  const Call call("transform_input", "v", v, v_, stream);
  call.check_input("x", x, convolution_.operands().x);
  if (v_.elements() == 0) return;
  stages_of(v_.device).input(convolution_.details().task, tiling_of(convolution_, tile_), x.data,
                             static_cast<float*>(v.data), stream);
}

void WinogradTransforms::transform_filters(const ConstTensorView& w, const TensorView& u,
                                           Stream stream) const {
  const Call call("transform_filters", "u", u, u_, stream);
  call.check_input("w", w, convolution_.operands().w);
  if (u_.elements() == 0) return;
  stages_of(u_.device).filters(convolution_.details().task, tiling_of(convolution_, tile_), w.data,
                               static_cast<float*>(u.data), stream);
}

void WinogradTransforms::transform_output(const ConstTensorView& m, const Operands& operands,
                                          const TensorView& out, Stream stream) const {
  const Call call("transform_output", "out", out, convolution_.output(), stream);
  call.check_input("m", m, m_);
  for_each_optional(
      [&](std::string_view name, const auto& view, const auto& expected) {
        if (view.has_value() != expected.has_value()) {
          fail("transform_output: the convolution was described {} a {}",
               expected ? "with" : "without", name);
        }
        if (view) call.check_input(name, *view, *expected);
      },
      operands, convolution_.operands());
  if (m_.elements() == 0) return;

  const Task& task = convolution_.details().task;
  const Epilogue epilogue =
      task.arguments(operands, out.data, convolution_.details().scalars).epilogue;
  stages_of(m_.device).output(task, tiling_of(convolution_, tile_),
                              static_cast<const float*>(m.data), epilogue, stream);
}

}  // namespace anymul
