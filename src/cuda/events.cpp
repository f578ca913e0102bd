#include "cuda/events.hpp"

#include <optional>

#include "anymul/error.hpp"
#include "cuda/backend.hpp"
#include "cuda/context.hpp"
#include "cuda/runtime.hpp"
#include "plan/backends.hpp"

namespace anymul::gpu {
namespace {

/// `Queue::capture`, or nothing for the default stream while a stream that it would wait for is
/// being captured. Any use of it would then break that capture.
std::optional<std::uint64_t> capture_of(cudaStream_t stream) {
  cudaStreamCaptureStatus status = cudaStreamCaptureStatusNone;
  const cudaError_t result = cudaStreamIsCapturing(stream, &status);
  if (result == cudaErrorStreamCaptureImplicit) {
    cudaGetLastError();
    return std::nullopt;
  }
  check(result, "inspecting the stream");
  return status == cudaStreamCaptureStatusNone ? 0 : backend().queue({stream}).capture;
}

using EventHandle = std::unique_ptr<CUevent_st, cudaError_t (*)(cudaEvent_t)>;

EventHandle event_on(cudaStream_t stream) {
  cudaEvent_t event = nullptr;
  check(cudaEventCreateWithFlags(&event, cudaEventDisableTiming), "creating an event");
  EventHandle handle(event, cudaEventDestroy);
  check(cudaEventRecord(event, stream), "recording an event");
  return handle;
}

Device current_device() {
  int index = 0;
  check(cudaGetDevice(&index), "asking for the current device");
  return Device::cuda(index);
}

/// Enters its device for every call, or a new thread would start a context on the first GPU.
class StreamEvent final : public Event {
 public:
  StreamEvent(Queue queue, cudaStream_t stream)
      : Event(queue), device_(current_device()), event_(event_on(stream)) {}

  ~StreamEvent() override {
    try {
      const DeviceScope scope(device_);
      event_.reset();
    } catch (const Error&) {
      static_cast<void>(event_.release());  // It went with its device.
    }
  }

  [[nodiscard]] bool has_passed() const override {
    const DeviceScope scope(device_);
    const OutsideCapture outside;
    const cudaError_t status = cudaEventQuery(event_.get());
    if (status != cudaErrorNotReady) check(status, "asking whether the GPU has finished");
    return status == cudaSuccess;
  }

  void wait() const override {
    const DeviceScope scope(device_);
    const OutsideCapture outside;
    check(cudaEventSynchronize(event_.get()), "waiting for an event");
  }

 private:
  Device device_;
  EventHandle event_;
};

class GraphEnd final : public Event {
 public:
  GraphEnd(Queue queue, cudaStream_t stream) : Event(queue) {
    const auto token = std::make_shared<const Queue>(queue);
    backend().attach_to_graph({stream}, token);
    token_ = token;
  }

  [[nodiscard]] bool has_passed() const override { return token_.expired(); }
  void wait() const override {}

 private:
  std::weak_ptr<const void> token_;
};

}  // namespace

bool is_eager(cudaStream_t stream) { return capture_of(stream) == 0; }

std::shared_ptr<const Event> record(cudaStream_t stream) {
  const Queue queue = backend().queue({stream});
  if (queue.capture != 0) return std::make_shared<GraphEnd>(queue, stream);
  return std::make_shared<StreamEvent>(queue, stream);
}

void order(cudaStream_t first, cudaStream_t second) {
  const auto before = capture_of(first);
  const auto after = capture_of(second);
  if (!before || !after) return;
  if (before == after) {
    check(cudaStreamWaitEvent(second, event_on(first).get()), "ordering two streams");
  } else if (before == 0) {
    // A graph cannot depend on work outside it.
    const OutsideCapture outside;
    check(cudaStreamSynchronize(first), "waiting for the stream");
  }
}

}  // namespace anymul::gpu
