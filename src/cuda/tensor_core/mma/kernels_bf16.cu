#include "cuda/tensor_core/mma/main_loop.cuh"

namespace anymul::gpu::mma_tier {

template void run<MathKind::bf16>(const Work&, const DeviceInfo&, Stream);

}  // namespace anymul::gpu::mma_tier
