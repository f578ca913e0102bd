#include "plan/plan.hpp"

#include "core/fail.hpp"
#include "core/layout.hpp"
#include "lowering/quantizing.hpp"
#include "plan/weights.hpp"
#include "problem/details.hpp"

namespace anymul {
namespace {

std::string describe_filters(const Geometry& geometry) {
  const FilterStrides& w = geometry.w;
  std::string text;
  for (const std::int64_t value :
       {geometry.group_sizes[0], geometry.group_sizes[1], geometry.group_sizes[2], geometry.filters,
        geometry.channels, geometry.rows.taps, geometry.columns.taps, w.group.along[0],
        w.group.along[1], w.group.along[2], w.origin, w.filter, w.channel, w.row, w.column}) {
    text += fmt::format(" {}", value);
  }
  return text;
}

class ProfilerRange {
 public:
  ProfilerRange(const DeviceScope& device, const std::string& name) : device_(device) {
    device_->begin_range(name.c_str());
  }
  ProfilerRange(const ProfilerRange&) = delete;
  ProfilerRange& operator=(const ProfilerRange&) = delete;
  ~ProfilerRange() { device_->end_range(); }

 private:
  const DeviceScope& device_;
};

}  // namespace

Plan::State::State(Problem problem, Choice choice)
    : problem_(std::move(problem)),
      choice_(std::move(choice)),
      operation_(problem_.details().operation),
      algorithm_(choice_.solver->name),
      label_(fmt::format("anymul {} {}", operation_, algorithm_)) {
  if (problem_.output().elements() == 0) return;
  const Task& task = choice_.task;
  const DeviceScope device(choice_.device.device);
  kernel_ = choice_.build();
  if (const std::size_t bytes = choice_.candidate.packed_weight_bytes; bytes > 0) {
    packed_format_ = {task.datapath.for_weights(),
                      fmt::format("{} {} {}{}", algorithm_, kernel_->weight_format(), bytes,
                                  describe_filters(task.geometry))};
  }
}

void Plan::State::check_layout(std::string_view name, const TensorSpec& given,
                               const TensorSpec& expected) const {
  if (same_layout(given, expected)) return;
  const auto describe = [](const TensorSpec& spec) {
    return fmt::format("{} {} with strides {} on {}", to_string(spec.dtype), to_string(spec.shape),
                       to_string(spec.strides), to_string(spec.device));
  };
  const std::string message = fmt::format("{}: {} is {}; the plan expects {}", operation_, name,
                                          describe(given), describe(expected));
  if (given.dtype != expected.dtype) throw InvalidType(message);
  throw InvalidArgument(message);
}

void Plan::State::check(const DeviceScope& device, const Operands& operands, const TensorView& out,
                        Stream stream) const {
  check_layout("out", out.spec, problem_.output());
  device.check_memory(out.data, problem_.output(), stream, operation_, "out");
  const auto check_input = [&](std::string_view name, const ConstTensorView& view,
                               const TensorSpec& expected) {
    check_layout(name, view.spec, expected);
    device.check_memory(view.data, expected, stream, operation_, name);
    if (overlap(out.data, problem_.output(), view.data, expected)) {
      fail("{}: out overlaps {}; expected an output apart from every input", operation_, name);
    }
  };
  check_input("x", operands.x, problem_.operands().x);
  check_input("w", operands.w, problem_.operands().w);
  for_each_optional(
      [&](std::string_view name, const auto& view, const auto& expected) {
        if (view.has_value() != expected.has_value()) {
          fail("{}: the plan was made {} a {}", operation_, expected ? "with" : "without", name);
        }
        if (view) check_input(name, *view, *expected);
      },
      operands, problem_.operands());
}

void Plan::State::prepare(const DeviceScope& device, const PreparedWeights& weights,
                          const Scalars& scalars, Stream stream) const {
  check_layout("the prepared w", weights.view().spec, problem_.operands().w);
  if (!choice_.task.prepared_weights || !packed_format_) return;
  PreparedWeights::State& forms = weights.state();
  if (forms.find(*packed_format_, scalars.w_scale) != nullptr) return;
  const ScaleSet<TensorSpec>& expected = problem_.operands().w_scales;
  lowering::for_each_scale(
      [&](std::string_view name, const auto& view, const auto& spec) {
        if (view.has_value() != spec.has_value()) {
          fail("{}: the plan was made {} w's {}, and the weights were not prepared so", operation_,
               spec ? "with" : "without", name);
        }
        if (view) check_layout(name, view->spec, *spec);
      },
      weights.scales(), expected);
  const Source w =
      choice_.task.arguments({.w = weights.view(), .w_scales = weights.scales()}, nullptr, scalars)
          .w;
  forms.add(*packed_format_, scalars.w_scale, choice_.candidate.packed_weight_bytes, device, stream,
            [&](std::byte* form, Stream now) { kernel_->pack_weights(w, form, now); });
}

const std::byte* Plan::State::prepared(const Operands& operands, const Scalars& scalars,
                                       const PreparedWeights* weights) const {
  if (weights == nullptr || weights->view().data != operands.w.data ||
      addresses_of(weights->scales()) != addresses_of(operands.w_scales)) {
    fail("{}: the plan is for prepared weights; expected them, with their view as w", operation_);
  }
  if (!packed_format_) return nullptr;
  const std::byte* form = weights->state().find(*packed_format_, scalars.w_scale);
  if (form == nullptr) {
    fail("{}: the weights are not prepared for this plan; call Plan::prepare first", operation_);
  }
  return form;
}

std::byte* Plan::State::aligned_workspace(const DeviceScope& device, const Operands& operands,
                                          const TensorView& out, const RunOptions& options) const {
  const std::size_t bytes = choice_.workspace.bytes;
  if (bytes == 0) return nullptr;
  if (options.workspace.size() < bytes) {
    fail("{}: the workspace has {} bytes; the plan needs {}", operation_, options.workspace.size(),
         bytes);
  }
  std::byte* begin = options.workspace.data();
  const std::string_view obstacle = device->obstacle(begin, device.device().index, options.stream);
  if (!obstacle.empty()) {
    fail("{}: the workspace should be on {}, but {}", operation_, to_string(device.device()),
         obstacle);
  }
  const auto first = reinterpret_cast<std::uintptr_t>(begin);
  const auto check_apart = [&](std::string_view name, const auto& view) {
    const Extent extent = extent_of(view.spec);
    const auto address = reinterpret_cast<std::uintptr_t>(view.data);
    if (extent.size() > 0 && address + extent.begin < first + bytes &&
        first < address + extent.end) {
      fail("{}: the workspace overlaps {}", operation_, name);
    }
  };
  check_apart("x", operands.x);
  check_apart("w", operands.w);
  check_apart("out", out);
  for_each_optional(
      [&](std::string_view name, const auto& view) {
        if (view) check_apart(name, *view);
      },
      operands);
  return begin + (round_up(first, kBlockAlignment) - first);
}

void Plan::State::run(const DeviceScope& device, const Operands& operands, const TensorView& out,
                      const Scalars& scalars, const RunOptions& options) const {
  if (kernel_ == nullptr) return;
  Arguments arguments = choice_.task.arguments(operands, out.data, scalars);
  arguments.workspace = aligned_workspace(device, operands, out, options);
  arguments.stream = options.stream;
  if (choice_.task.prepared_weights)
    arguments.packed_w = prepared(operands, scalars, options.weights);
  launch(device, arguments);
}

void Plan::State::pack(const Source& w, std::byte* packed, Stream stream) const {
  if (packed_format_) kernel_->pack_weights(w, packed, stream);
}

void Plan::State::launch(const DeviceScope& device, Arguments& arguments) const {
  if (kernel_ == nullptr) return;
  const ProfilerRange range(device, label_);
  if (!choice_.task.prepared_weights && packed_format_) {
    std::byte* packed = arguments.workspace + choice_.workspace.packed_weights;
    kernel_->pack_weights(arguments.w, packed, arguments.stream);
    arguments.packed_w = packed;
  }
  kernel_->run(arguments);
}

Plan make_plan(const Problem& problem, Choice choice) {
  return Plan(std::make_shared<const Plan::State>(problem, std::move(choice)));
}

Plan::Plan(std::shared_ptr<const State> state) : state_(std::move(state)) {}

Plan::Plan(const Problem& problem, const PlanOptions& options)
    : Plan(make_plan(problem, choose(problem, options))) {}

const Problem& Plan::problem() const { return state_->problem(); }

const std::string& Plan::algorithm() const { return state_->algorithm(); }

std::size_t Plan::workspace_bytes() const { return state_->choice().workspace.bytes; }

void Plan::prepare(const PreparedWeights& weights, Stream stream) const {
  state_->prepare(DeviceScope(problem().output().device), weights, problem().details().scalars,
                  stream);
}

void Plan::run(const Operands& operands, const TensorView& out, const RunOptions& options) const {
  const DeviceScope device(problem().output().device);
  state_->check(device, operands, out, options.stream);
  state_->run(device, operands, out, problem().details().scalars, options);
}

}  // namespace anymul
