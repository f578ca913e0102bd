#include "cuda/tensor_core/hopper/main_loop.cuh"

namespace anymul::gpu::hopper {

template void run<MathKind::masked_bf16>(const Pipeline&, const Work&, int, Stream);

}  // namespace anymul::gpu::hopper
