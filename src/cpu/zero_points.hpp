// The sums of codes that take zero points out of an integer convolution. See `Epilogue`.
#pragma once

#include <cstddef>
#include <cstdint>

#include "solver/task.hpp"

namespace anymul::cpu {

void filter_offsets(const Geometry& geometry, const Source& w, std::int64_t* offsets);

std::size_t window_sums_scratch_bytes(const Geometry& geometry);
void window_sums(const Geometry& geometry, const Source& x, std::int64_t* sums, std::byte* scratch);

}  // namespace anymul::cpu
