#include "holds.hpp"

#include <nanobind/stl/vector.h>

#include <cstdlib>
#include <deque>
#include <map>
#include <memory>
#include <vector>

#include "anymul/error.hpp"
#include "api/streams.hpp"
#include "tensors.hpp"

namespace anymul::python {
namespace {

using namespace nb::literals;

/// A host that runs ahead of the GPU must not fill its memory with dead temporaries. So it waits
/// once a stream's earlier calls hold this much, but leaves enough queued to keep the GPU busy.
constexpr std::size_t kMostHeldBytes = std::size_t{1} << 30;
constexpr std::size_t kFewestQueuedCalls = 3;

std::size_t bytes_spanned(const TensorSpec& spec) {
  if (spec.elements() == 0) return 0;
  std::int64_t elements = 1;
  for (std::size_t axis = 0; axis < spec.shape.size(); ++axis) {
    elements += (spec.shape[axis] - 1) * std::abs(spec.strides[axis]);
  }
  return static_cast<std::size_t>(elements) * size_of(spec.dtype);
}

/// The tensors of one call, and the end of its work.
struct Hold {
  std::shared_ptr<const Event> end;
  std::vector<Borrowed> tensors;
};

/// One queue's holds, oldest first.
class Backlog {
 public:
  void push(Hold hold) {
    for (const Borrowed& tensor : hold.tensors) {
      const Span span = span_of(tensor);
      if (uses_[span]++ == 0) bytes_ += span.second;
    }
    holds_.push_back(std::move(hold));
  }

  Hold pop() {
    Hold hold = std::move(holds_.front());
    holds_.pop_front();
    for (const Borrowed& tensor : hold.tensors) {
      const Span span = span_of(tensor);
      if (--uses_[span] > 0) continue;
      uses_.erase(span);
      bytes_ -= span.second;
    }
    return hold;
  }

  [[nodiscard]] const std::deque<Hold>& holds() const { return holds_; }

  [[nodiscard]] bool is_too_long() const {
    std::size_t latest = 0;
    for (const Borrowed& tensor : holds_.back().tensors) latest += span_of(tensor).second;
    return holds_.size() > kFewestQueuedCalls && bytes_ > latest + kMostHeldBytes;
  }

 private:
  using Span = std::pair<const void*, std::size_t>;
  static Span span_of(const Borrowed& tensor) {
    return {tensor.view.data, bytes_spanned(tensor.view.spec)};
  }

  std::deque<Hold> holds_;
  std::map<Span, std::size_t> uses_;  ///< so that weights count once, however many calls read them
  std::size_t bytes_ = 0;
};

/// None is empty. The GIL guards them, so no reference into them may last through a wait or through
/// the release of a tensor, which runs any Python code.
using Backlogs = std::map<Queue, Backlog>;

Backlogs& backlogs_of(Device device) {
  // Never destroyed: the interpreter is gone by then.
  static auto& all = *new std::map<std::pair<Device::Kind, int>, Backlogs>;
  return all[{device.kind, device.index}];
}

/// Returns whether any tensor is still held.
bool release_finished(Device device) {
  Backlogs& backlogs = backlogs_of(device);
  std::vector<Hold> finished;
  for (auto at = backlogs.begin(); at != backlogs.end();) {
    Backlog& backlog = at->second;
    while (!backlog.holds().empty() && backlog.holds().front().end->has_passed()) {
      finished.push_back(backlog.pop());
    }
    at = backlog.holds().empty() ? backlogs.erase(at) : std::next(at);
  }
  finished.clear();
  return !backlogs.empty();
}

void wait_and_release(Device device, const std::vector<std::shared_ptr<const Event>>& events) {
  {
    const nb::gil_scoped_release unlocked;
    for (const auto& event : events) event->wait();
  }
  release_finished(device);
}

/// Waits until only graphs hold tensors. Releasing one tensor may hold another.
void release_all(Device device) {
  for (release_finished(device);;) {
    std::vector<std::shared_ptr<const Event>> ends;
    for (const auto& [queue, backlog] : backlogs_of(device)) {
      if (queue.capture == 0) ends.push_back(backlog.holds().back().end);
    }
    if (ends.empty()) return;
    wait_and_release(device, ends);
  }
}

/// Keeps `tensors` until the work now queued on `stream` is over.
void hold(Device device, std::uintptr_t stream, std::vector<Borrowed> tensors) {
  std::shared_ptr<const Event> end = record_event(device, to_stream(stream));
  if (end == nullptr) return;
  const Queue queue = end->queue();
  backlogs_of(device)[queue].push({std::move(end), std::move(tensors)});
}

/// Releases what is finished, and waits while a stream holds too much.
void limit_held(Device device) {
  for (release_finished(device);;) {
    std::vector<std::shared_ptr<const Event>> oldest;
    for (const auto& [queue, backlog] : backlogs_of(device)) {
      if (queue.capture == 0 && backlog.is_too_long()) oldest.push_back(backlog.holds()[0].end);
    }
    if (oldest.empty()) return;
    wait_and_release(device, oldest);
  }
}

}  // namespace

Tensor pooled_tensor(const TensorSpec& spec, Stream stream) {
  try {
    return Tensor(spec, stream);
  } catch (const OutOfMemory&) {
    const nb::gil_scoped_acquire locked;
    release_all(spec.device);
  }
  return Tensor(spec, stream);
}

void bind_holds(nb::module_& module) {
  module.def("hold", hold, "device"_a, "stream"_a, "tensors"_a);
  module.def("limit_held", limit_held);
  module.def("release_finished", release_finished);
  module.def("release_all", release_all);
}

}  // namespace anymul::python
