#include "cuda/tensor_core/hopper/main_loop.cuh"

namespace anymul::gpu::hopper {

template void run<MathKind::looked_up_int8>(const Pipeline&, const Work&, int, Stream);

}  // namespace anymul::gpu::hopper
