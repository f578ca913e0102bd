#include "cuda/backend.hpp"

#include <nvtx3/nvToolsExt.h>

#include <map>
#include <mutex>
#include <vector>

#include "cuda/context.hpp"
#include "cuda/costs.hpp"
#include "cuda/elementwise/elementwise.hpp"
#include "cuda/events.hpp"
#include "cuda/runtime.hpp"
#include "cuda/solvers.hpp"

namespace anymul::gpu {
namespace {

int attribute(cudaDeviceAttr which, int index) {
  int value = 0;
  check(cudaDeviceGetAttribute(&value, which, index), "describing the device");
  return value;
}

DeviceInfo query(int index) {
  cudaDeviceProp properties{};
  check(cudaGetDeviceProperties(&properties, index), "describing the device");
  const double transfers_per_second = 2e3 * attribute(cudaDevAttrMemoryClockRate, index);
  return {.device = Device::cuda(index),
          .name = properties.name,
          .processors = properties.multiProcessorCount,
          .clock_hz = 1e3 * attribute(cudaDevAttrClockRate, index),
          .bytes_per_second = transfers_per_second * properties.memoryBusWidth / 8,
          .cache_bytes = static_cast<std::size_t>(properties.l2CacheSize),
          .compute_capability = 10 * properties.major + properties.minor,
          .shared_bytes = properties.sharedMemPerBlockOptin};
}

struct Capture {
  unsigned long long id = 0;  ///< 0 if there is none
  cudaGraph_t graph = nullptr;
};

Capture capture_of(Stream stream) {
  cudaStreamCaptureStatus status = cudaStreamCaptureStatusNone;
  Capture capture;
  check(cudaStreamGetCaptureInfo(native(stream), &status, &capture.id, &capture.graph),
        "inspecting the stream");
  if (status == cudaStreamCaptureStatusNone) return {};
  ++capture.id;
  return capture;
}

/// Set while the driver destroys a graph's attachment, when no CUDA function may be called.
thread_local bool inside_driver_callback = false;

class CudaBackend final : public Backend {
 public:
  int device_count() const override { return gpu::device_count(); }
  DeviceInfo describe(int index) const override {
    check_device(index);
    const std::scoped_lock lock(mutex_);
    if (!devices_.contains(index)) devices_.emplace(index, query(index));
    return devices_.at(index);
  }
  std::span<const Solver> solvers() const override { return gpu::solvers(); }
  std::string_view solver_of_empty_sums(const Task& task) const override {
    return task.has(Feature::accumulator) ? "stepwise" : "per-product";
  }

  Previous enter(int index) const override { return enter_device(index); }
  void leave(const Previous& previous) const noexcept override { leave_device(previous); }
  std::uint64_t context() const override { return context_id(); }
  std::uint64_t settings() const override { return 0; }

  void* allocate(std::size_t bytes) const override {
    free_deferred();
    const OutsideCapture outside;
    void* memory = nullptr;
    const cudaError_t status = cudaMalloc(&memory, bytes);
    if (status == cudaErrorMemoryAllocation) {
      cudaGetLastError();
      return nullptr;
    }
    check(status, "allocating");
    return memory;
  }

  void deallocate(void* memory, std::uint64_t context) const noexcept override {
    if (!inside_driver_callback) return free_in_context(memory, context);
    const std::scoped_lock lock(mutex_);
    deferred_.emplace_back(memory, context);
  }

  std::string_view obstacle(const void* address, int index, Stream stream) const override {
    cudaPointerAttributes memory{};
    check(cudaPointerGetAttributes(&memory, address), "inspecting an address");
    if (memory.type == cudaMemoryTypeDevice && memory.device != index)
      return "it is on another GPU";
    // Memory that a graph allocates has no attributes until the graph runs.
    if (memory.type == cudaMemoryTypeUnregistered && capture_of(stream).id == 0) {
      return "its address is not that of device, managed or pinned memory";
    }
    return {};
  }

  Queue queue(Stream stream) const override {
    // A stream cannot be asked for its number during a capture, in which its address is unique.
    if (const Capture capture = capture_of(stream); capture.id != 0) {
      return {reinterpret_cast<std::uintptr_t>(stream.handle), capture.id};
    }
    unsigned long long id = 0;
    check(cudaStreamGetId(native(stream), &id), "inspecting the stream");
    return {id};
  }

  void attach_to_graph(Stream stream, std::shared_ptr<const void> owned) const override {
    auto holder = std::make_unique<std::shared_ptr<const void>>(std::move(owned));
    const auto destroy = [](void* held) {
      inside_driver_callback = true;
      delete static_cast<std::shared_ptr<const void>*>(held);
      inside_driver_callback = false;
    };
    cudaUserObject_t object = nullptr;
    check(cudaUserObjectCreate(&object, holder.get(), destroy, 1, cudaUserObjectNoDestructorSync),
          "attaching memory to a graph");
    static_cast<void>(holder.release());
    check(cudaGraphRetainUserObject(capture_of(stream).graph, object, 1, cudaGraphUserObjectMove),
          "attaching memory to a graph");
  }

  bool is_eager(Stream stream) const override { return gpu::is_eager(native(stream)); }
  std::shared_ptr<const Event> record(Stream stream) const override {
    return gpu::record(native(stream));
  }
  void order(Stream first, Stream second) const override {
    gpu::order(native(first), native(second));
  }

  void synchronize(Stream stream) const override {
    check(cudaStreamSynchronize(native(stream)), "waiting for the stream");
  }
  void synchronize_device() const override {
    check(cudaDeviceSynchronize(), "waiting for the device");
    free_deferred();
  }
  Stream setup_stream() const override { return {gpu::setup_stream()}; }
  void complete(Stream stream, const std::function<void(Stream)>& work) const override {
    if (capture_of(stream).id != 0) stream = setup_stream();
    const OutsideCapture outside;
    work(stream);
    synchronize(stream);
  }

  void begin_range(const char* name) const override { nvtxRangePushA(name); }
  void end_range() const noexcept override { nvtxRangePop(); }

  void copy_bytes(const void* from, void* to, std::size_t bytes, Stream stream) const override {
    check(cudaMemcpyAsync(to, from, bytes, cudaMemcpyDefault, native(stream)), "copying");
  }
  void copy_strided(const ConstTensorView& from, const TensorView& to,
                    Stream stream) const override {
    gpu::copy_strided(from, to, stream);
  }
  void project(const ConstTensorView& x, const ConstTensorView& y, double a, double b,
               const TensorView& out, Activation activation, Stream stream) const override {
    gpu::project(x, y, a, b, out, activation, stream);
  }

  void run(const AnyPass& pass, Stream stream) const override { run_pass(pass, stream); }
  void clear(void* memory, std::size_t bytes, Stream stream) const override {
    check(cudaMemsetAsync(memory, 0, bytes, native(stream)), "clearing");
  }
  std::shared_ptr<const void> upload(std::span<const std::byte> bytes) const override {
    return gpu::upload(bytes);
  }

  void filter_offsets(const Geometry& geometry, const Source& w, std::int64_t* offsets,
                      Stream stream) const override {
    gpu::filter_offsets(geometry, w, offsets, stream);
  }
  std::size_t window_sums_scratch_bytes(const Geometry& geometry) const override {
    return gpu::window_sums_scratch_bytes(geometry);
  }
  void window_sums(const Geometry& geometry, const Source& x, std::int64_t* sums,
                   std::byte* scratch, Stream stream) const override {
    gpu::window_sums(geometry, x, sums, scratch, stream);
  }
  double pass_seconds(const DeviceInfo& device, double bytes) const override {
    return costs_of(device).pass_seconds + moving_seconds(device, bytes);
  }

 private:
  void free_deferred() const {
    std::unique_lock lock(mutex_);
    const auto blocks = std::exchange(deferred_, {});
    lock.unlock();
    for (const auto& [memory, context] : blocks) free_in_context(memory, context);
  }

  mutable std::mutex mutex_;
  mutable std::map<int, DeviceInfo> devices_;
  mutable std::vector<std::pair<void*, std::uint64_t>> deferred_;
};

}  // namespace

const Backend& backend() {
  // Never destroyed: tensors and plans may outlive the library's statics.
  static const auto* const instance = new CudaBackend;
  return *instance;
}

}  // namespace anymul::gpu
