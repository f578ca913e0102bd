// What a language binding needs to share memory with other libraries' streams. Not installed.
#pragma once

#include <memory>

#include "anymul/export.hpp"
#include "anymul/tensor.hpp"
#include "solver/queue.hpp"

namespace anymul {

/// Whether work queued on `stream` would run, and neither join a graph nor break its capture.
ANYMUL_EXPORT bool is_eager(Device device, Stream stream);

/// Marks the work queued on `stream` so far. Null if the device queues nothing.
ANYMUL_EXPORT std::shared_ptr<const Event> record_event(Device device, Stream stream);

/// Makes later work on `second` follow the work queued on `first`, unless that is part of a graph
/// that `second` is not. The host waits only if `second` alone is being captured.
ANYMUL_EXPORT void order_streams(Device device, Stream first, Stream second);

/// Keeps the memory of a freed `tensor` from reuse until the pool next waits for the whole device.
ANYMUL_EXPORT void share_with_all_streams(const Tensor& tensor);

}  // namespace anymul
