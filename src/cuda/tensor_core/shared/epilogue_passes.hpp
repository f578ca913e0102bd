#pragma once

#include "cuda/tensor_core/shared/scheme.hpp"
#include "cuda/tensor_core/shared/work.hpp"

namespace anymul::gpu {

/// `epilogue` is that of one call of `task`, since the addresses matter.
Passes passes_for(const Task& task, const Scheme& scheme, const Epilogue& epilogue, int splits);

}  // namespace anymul::gpu
