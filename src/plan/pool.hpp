#pragma once

#include <cstddef>
#include <map>
#include <memory>
#include <optional>
#include <span>
#include <vector>

#include "anymul/memory.hpp"
#include "plan/backends.hpp"

namespace anymul {

/// Stream-ordered memory for one context of one device, which must be current unless noted.
///
/// A free block remembers the queue that used it last, and only that queue may take it, so no event
/// is ever recorded or waited for. When memory runs short, one wait for the device frees the blocks
/// for every queue. The blocks of a captured graph stay with it until it is destroyed.
class Pool {
 public:
  enum class Source : std::uint8_t { chunks, arena };

  struct Return {
    Pool* pool = nullptr;
    Source source = Source::chunks;
    /// Needs no current device.
    void operator()(std::byte* address) const noexcept;
  };
  using Lease = std::unique_ptr<std::byte, Return>;

  Pool(Device device, std::uint64_t context)
      : backend_(backend_of(device)), device_(device), context_(context) {}
  /// The one of the current context. It lives as long as the process.
  static Pool& of(const DeviceScope& device);

  /// Null for no bytes. Throws `OutOfMemory`.
  Lease allocate(std::size_t bytes, Stream stream, Queue queue);

  /// Says that unknown streams use the lease around `address`, so that no queue may take it next.
  void disown(std::byte* address);

  /// The largest block that could be had now, if the pool has a limit or an arena.
  [[nodiscard]] std::optional<std::size_t> room() const;

  [[nodiscard]] MemoryStatistics statistics() const;
  void set_limit(std::optional<std::size_t> bytes);
  /// How often any pool's limit has been set.
  static std::uint64_t limits_set();
  void reserve(std::size_t bytes);
  void release();
  void set_arena(std::span<std::byte> arena);

 private:
  struct Block {
    std::size_t bytes = 0;
    std::byte* chunk = nullptr;  ///< the allocation, or the arena, that it is part of

    std::optional<Queue> queue;  ///< whose work may still use it
    std::uint64_t returned = 0;  ///< the count of `returns_` when it became free

    [[nodiscard]] bool in_graph() const { return queue && queue->capture != 0; }
  };
  /// An address alone would not do: the arena may be a tensor from this very pool.
  using Blocks = std::map<std::pair<Source, std::byte*>, Block>;

  // These need the lock.
  Blocks::iterator best_fit(std::size_t bytes, std::optional<Queue> queue);
  Lease take(Blocks::iterator block, std::size_t bytes, Queue queue);
  Blocks::iterator merge_around(Blocks::iterator block);
  [[nodiscard]] bool is_wholly_idle(Source source, std::byte* chunk, std::size_t bytes) const;

  // These take it.
  Lease try_take(std::size_t bytes, Queue queue);
  Lease find_room(std::size_t bytes, Queue queue);
  bool grow(std::size_t bytes);
  void share_idle_blocks();
  void free_idle_chunks();
  void end_graph(std::uint64_t capture);
  [[nodiscard]] std::size_t block_size(std::size_t bytes) const;
  [[noreturn]] void refuse(std::size_t bytes) const;

  const Backend& backend_;
  Device device_;
  std::uint64_t context_;
  Blocks idle_;
  Blocks leased_;
  std::map<std::byte*, std::size_t> chunks_;  ///< what the pool allocated
  std::span<std::byte> arena_;
  std::optional<std::size_t> limit_;
  MemoryStatistics statistics_;
  std::uint64_t returns_ = 0;
};

}  // namespace anymul
