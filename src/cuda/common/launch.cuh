#pragma once

#include <cuda_runtime.h>

#include <cstddef>
#include <cstdint>
#include <string_view>

#include "cuda/runtime.hpp"

namespace anymul::gpu {

struct Launch {
  std::string_view name;
  Stream stream;
  std::int64_t blocks = 1;
  int threads = 256;
  std::size_t shared_bytes = 0;
  /// The most that any launch of this kernel asks for, if that is above 48 KB. It is a setting of
  /// the kernel, which threads share.
  std::size_t shared_limit = 0;
  int cluster = 1;
};

/// Hides the start of `kernel` behind the end of the kernel before it, where the GPU can. `kernel`
/// must call `take_turn_in_stream`.
template <class... Parameters>
void launch(void (*kernel)(Parameters...), const Launch& how, const Parameters&... arguments) {
  const bool may_overlap =
      prepare_kernel(reinterpret_cast<const void*>(kernel), how.shared_limit, how.name);
  cudaLaunchAttribute attributes[2] = {};
  unsigned count = 0;
  if (may_overlap) {
    attributes[count].id = cudaLaunchAttributeProgrammaticStreamSerialization;
    attributes[count++].val.programmaticStreamSerializationAllowed = 1;
  }
  if (how.cluster > 1) {
    attributes[count].id = cudaLaunchAttributeClusterDimension;
    attributes[count++].val.clusterDim = {static_cast<unsigned>(how.cluster), 1, 1};
  }
  const cudaLaunchConfig_t config{dim3(static_cast<unsigned>(how.blocks)),
                                  dim3(static_cast<unsigned>(how.threads)),
                                  how.shared_bytes,
                                  native(how.stream),
                                  attributes,
                                  count};
  check(cudaLaunchKernelEx(&config, kernel, arguments...), how.name);
}

}  // namespace anymul::gpu
