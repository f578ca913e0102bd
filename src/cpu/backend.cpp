#include "cpu/backend.hpp"

#include <algorithm>
#include <cstdlib>
#include <cstring>
#include <vector>

#include "cpu/device.hpp"
#include "cpu/netlist.hpp"
#include "cpu/passes.hpp"
#include "cpu/project.hpp"
#include "cpu/solvers.hpp"
#include "cpu/stepwise.hpp"
#include "cpu/zero_points.hpp"
#include "reference/reference.hpp"
#include "stepwise/closed_form.hpp"

namespace anymul::cpu {
namespace {

template <class Element>
void copy_axes(const ConstTensorView& from, const TensorView& to, const Element* source,
               Element* target, std::size_t axis) {
  if (axis == to.spec.shape.size()) {
    *target = *source;
    return;
  }
  const std::int64_t source_step = from.spec.strides[axis];
  const std::int64_t target_step = to.spec.strides[axis];
  const std::int64_t size = to.spec.shape[axis];
  if (axis + 1 == to.spec.shape.size()) {
    for (std::int64_t i = 0; i < size; ++i) target[i * target_step] = source[i * source_step];
    return;
  }
  for (std::int64_t i = 0; i < size; ++i) {
    copy_axes(from, to, source + i * source_step, target + i * target_step, axis + 1);
  }
}

template <std::size_t Bytes>
void copy_elements(const ConstTensorView& from, const TensorView& to) {
  using Element = std::array<std::byte, Bytes>;
  copy_axes(from, to, static_cast<const Element*>(from.data), static_cast<Element*>(to.data), 0);
}

class CpuBackend final : public Backend {
 public:
  CpuBackend() {
    solvers_.assign(cpu::solvers().begin(), cpu::solvers().end());
    solvers_.insert(solvers_.end(), {stepwise::kClosedFormSolver, stepwise_solver(),
                                     netlist_solver(), reference::solver});
  }

  int device_count() const override { return 1; }
  DeviceInfo describe(int /*index*/) const override { return device_info(); }
  std::span<const Solver> solvers() const override { return solvers_; }
  std::string_view solver_of_empty_sums(const Task& /*task*/) const override {
    return reference::solver.name;
  }

  Previous enter(int /*index*/) const override { return {}; }
  void leave(const Previous& /*previous*/) const noexcept override {}
  std::uint64_t context() const override { return 0; }
  std::uint64_t settings() const override {
    return std::hash<std::string>{}(instruction_set()) + num_threads();
  }

  void* allocate(std::size_t bytes) const override {
    void* memory = nullptr;
    return posix_memalign(&memory, 256, bytes) == 0 ? memory : nullptr;
  }
  void deallocate(void* memory, std::uint64_t /*context*/) const noexcept override {
    std::free(memory);
  }
  std::string_view obstacle(const void* /*address*/, int /*index*/,
                            Stream /*stream*/) const override {
    return {};
  }

  Queue queue(Stream /*stream*/) const override { return {}; }
  void attach_to_graph(Stream /*stream*/, std::shared_ptr<const void> /*owned*/) const override {}
  bool is_eager(Stream /*stream*/) const override { return true; }
  std::shared_ptr<const Event> record(Stream /*stream*/) const override { return nullptr; }
  void order(Stream /*first*/, Stream /*second*/) const override {}
  void synchronize(Stream /*stream*/) const override {}
  void synchronize_device() const override {}
  Stream setup_stream() const override { return {}; }
  void complete(Stream stream, const std::function<void(Stream)>& work) const override {
    work(stream);
  }

  void begin_range(const char* /*name*/) const override {}
  void end_range() const noexcept override {}

  void copy_bytes(const void* from, void* to, std::size_t bytes, Stream /*stream*/) const override {
    std::memcpy(to, from, bytes);
  }
  void copy_strided(const ConstTensorView& from, const TensorView& to,
                    Stream /*stream*/) const override {
    switch (size_of(to.spec.dtype)) {
      case 1:
        return copy_elements<1>(from, to);
      case 2:
        return copy_elements<2>(from, to);
      case 4:
        return copy_elements<4>(from, to);
      default:
        return copy_elements<8>(from, to);
    }
  }
  void project(const ConstTensorView& x, const ConstTensorView& y, double a, double b,
               const TensorView& out, Activation activation, Stream /*stream*/) const override {
    cpu::project(x, y, a, b, out, activation);
  }

  void run(const AnyPass& pass, Stream /*stream*/) const override { run_pass(pass); }
  void clear(void* memory, std::size_t bytes, Stream /*stream*/) const override {
    std::memset(memory, 0, bytes);
  }
  std::shared_ptr<const void> upload(std::span<const std::byte> bytes) const override {
    if (bytes.empty()) return nullptr;
    const auto copy = std::make_shared<std::vector<std::byte>>(bytes.begin(), bytes.end());
    return {copy, copy->data()};
  }

  void filter_offsets(const Geometry& geometry, const Source& w, std::int64_t* offsets,
                      Stream /*stream*/) const override {
    cpu::filter_offsets(geometry, w, offsets);
  }
  std::size_t window_sums_scratch_bytes(const Geometry& geometry) const override {
    return cpu::window_sums_scratch_bytes(geometry);
  }
  void window_sums(const Geometry& geometry, const Source& x, std::int64_t* sums,
                   std::byte* scratch, Stream /*stream*/) const override {
    cpu::window_sums(geometry, x, sums, scratch);
  }
  double pass_seconds(const DeviceInfo& device, double bytes) const override {
    return bytes / device.bytes_per_second;
  }

 private:
  std::vector<Solver> solvers_;
};

}  // namespace

const Backend& backend() {
  // Never destroyed: tensors and plans may outlive the library's statics.
  static const auto* const instance = new CpuBackend;
  return *instance;
}

}  // namespace anymul::cpu
