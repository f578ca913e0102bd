// The pool behind `Tensor` and the one-call functions' workspaces. Each device has its own.
//
// A block that work on one stream has freed is at once reused by that stream, with no waiting.
// Every block is 256-byte aligned.
#pragma once

#include <cstddef>
#include <cstdint>
#include <optional>
#include <span>

#include "anymul/device.hpp"
#include "anymul/export.hpp"

namespace anymul {

struct MemoryStatistics {
  std::size_t reserved_bytes = 0;  ///< held by the pool, in use or not
  std::size_t used_bytes = 0;      ///< in live tensors, running calls and captured graphs
  std::size_t peak_used_bytes = 0;
  std::uint64_t allocations = 0;         ///< blocks handed out so far
  std::uint64_t device_allocations = 0;  ///< times that the pool has grown
  std::optional<std::size_t> limit;
};

ANYMUL_EXPORT MemoryStatistics memory_statistics(Device device);

/// The most that the pool may hold; nothing lifts the limit. The one-call functions plan within it.
ANYMUL_EXPORT void set_memory_limit(Device device, std::optional<std::size_t> bytes);

/// Makes sure that a block of `bytes` can be had without growing.
ANYMUL_EXPORT void reserve_memory(Device device, std::size_t bytes);

/// Waits for the device, and gives back all the memory that is not in use.
ANYMUL_EXPORT void release_memory(Device device);

/// Makes the pool draw on `arena` alone, which may lie at any address. An empty one ends that, and
/// the caller may then free the memory. Throws while a block of an earlier arena is in use.
ANYMUL_EXPORT void set_memory_arena(Device device, std::span<std::byte> arena);

}  // namespace anymul
