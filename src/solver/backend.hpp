// What plans need of a kind of device, besides its solvers' kernels.
#pragma once

#include <cstddef>
#include <cstdint>
#include <functional>
#include <span>
#include <string_view>

#include "anymul/tensor.hpp"
#include "passes/pass.hpp"
#include "solver/queue.hpp"
#include "solver/solver.hpp"

namespace anymul {

/// Functions without a device work on the one that `enter` made current.
class Backend {
 public:
  /// What `leave` must put back.
  struct Previous {
    bool changed = false;
    void* context = nullptr;
  };

  Backend() = default;
  Backend(const Backend&) = delete;
  Backend& operator=(const Backend&) = delete;
  virtual ~Backend() = default;

  [[nodiscard]] virtual int device_count() const = 0;
  [[nodiscard]] virtual DeviceInfo describe(int index) const = 0;
  [[nodiscard]] virtual std::span<const Solver> solvers() const = 0;
  /// The solver that can finish sums of no products.
  [[nodiscard]] virtual std::string_view solver_of_empty_sums(const Task& task) const = 0;

  [[nodiscard]] virtual Previous enter(int index) const = 0;
  virtual void leave(const Previous& previous) const noexcept = 0;
  /// Memory belongs to the context that allocated it.
  [[nodiscard]] virtual std::uint64_t context() const = 0;
  /// Changes with whatever else a plan depends on, such as the number of threads.
  [[nodiscard]] virtual std::uint64_t settings() const = 0;

  /// 256-byte aligned, or null if there is no room. Both are safe during a capture.
  [[nodiscard]] virtual void* allocate(std::size_t bytes) const = 0;
  /// Waits for the work that may still use `memory`. Needs no current device, and does nothing if
  /// the context is gone.
  virtual void deallocate(void* memory, std::uint64_t context) const noexcept = 0;
  /// Why device `index` cannot use `address`, or nothing.
  [[nodiscard]] virtual std::string_view obstacle(const void* address, int index,
                                                  Stream stream) const = 0;

  [[nodiscard]] virtual Queue queue(Stream stream) const = 0;
  /// Keeps `owned` alive for as long as the graph that `stream` is being captured into.
  virtual void attach_to_graph(Stream stream, std::shared_ptr<const void> owned) const = 0;
  /// These three are described in api/streams.hpp.
  [[nodiscard]] virtual bool is_eager(Stream stream) const = 0;
  [[nodiscard]] virtual std::shared_ptr<const Event> record(Stream stream) const = 0;
  virtual void order(Stream first, Stream second) const = 0;

  virtual void synchronize(Stream stream) const = 0;
  virtual void synchronize_device() const = 0;
  /// A stream that waits for no other, and is never captured.
  [[nodiscard]] virtual Stream setup_stream() const = 0;
  /// Runs `work` on `stream`, or on the setup stream if that one is being captured, and waits.
  virtual void complete(Stream stream, const std::function<void(Stream)>& work) const = 0;

  /// Names a span of host time for a profiler.
  virtual void begin_range(const char* name) const = 0;
  virtual void end_range() const noexcept = 0;

  /// Either side may be the host, or another device of this kind.
  virtual void copy_bytes(const void* from, void* to, std::size_t bytes, Stream stream) const = 0;
  virtual void copy_strided(const ConstTensorView& from, const TensorView& to,
                            Stream stream) const = 0;
  virtual void project(const ConstTensorView& x, const ConstTensorView& y, double a, double b,
                       const TensorView& out, Activation activation, Stream stream) const = 0;

  virtual void run(const AnyPass& pass, Stream stream) const = 0;
  virtual void clear(void* memory, std::size_t bytes, Stream stream) const = 0;
  /// A constant copy on the device, complete on return. Null for no bytes.
  [[nodiscard]] virtual std::shared_ptr<const void> upload(
      std::span<const std::byte> bytes) const = 0;

  /// Fills `Epilogue::filter_offset`, as [group][filter].
  virtual void filter_offsets(const Geometry& geometry, const Source& w, std::int64_t* offsets,
                              Stream stream) const = 0;
  [[nodiscard]] virtual std::size_t window_sums_scratch_bytes(const Geometry& geometry) const = 0;
  /// Fills `Epilogue::window_sum`, as [group][pixel].
  virtual void window_sums(const Geometry& geometry, const Source& x, std::int64_t* sums,
                           std::byte* scratch, Stream stream) const = 0;
  /// An estimate for a pass that moves `bytes` and computes little. Touches no device.
  [[nodiscard]] virtual double pass_seconds(const DeviceInfo& device, double bytes) const = 0;
};

}  // namespace anymul
