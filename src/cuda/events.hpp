// Order between streams, and between a stream and the host. The streams' device must be current.
#pragma once

#include <cuda_runtime_api.h>

#include <memory>

#include "solver/queue.hpp"

namespace anymul::gpu {

/// These three are `Backend`'s functions of the same names.
bool is_eager(cudaStream_t stream);
std::shared_ptr<const Event> record(cudaStream_t stream);
void order(cudaStream_t first, cudaStream_t second);

}  // namespace anymul::gpu
