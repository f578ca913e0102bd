#include "plan/pool.hpp"

#include <algorithm>
#include <atomic>

#include "core/fail.hpp"
#include "core/layout.hpp"
#include "core/lock.hpp"
#include "plan/planner.hpp"

namespace anymul {
namespace {

/// Small blocks share an allocation of this size.
constexpr std::size_t kSmallestChunk = std::size_t{2} << 20;
/// The pool tidies up before it grows if this much lies idle, in small pieces or with other
/// streams.
constexpr std::size_t kMostIdle = std::size_t{1} << 30;
/// The `Queue::stream` of a block that any stream may still use.
constexpr std::uint64_t kUnknownStream = ~std::uint64_t{0};

std::atomic<std::uint64_t> limit_changes = 0;

}  // namespace

Pool& Pool::of(const DeviceScope& device) {
  static auto& pools = *new std::map<std::pair<Device::Kind, std::uint64_t>, Pool>;
  const std::pair key(device.device().kind, device->context());
  const auto lock = lock_shared_state();
  return pools.try_emplace(key, device.device(), key.second).first->second;
}

Pool::Blocks::iterator Pool::best_fit(std::size_t bytes, std::optional<Queue> queue) {
  // A queue's own blocks come first, which leaves the shared ones to the others.
  const auto rank = [](const Block& block) { return std::pair(!block.queue, block.bytes); };
  auto best = idle_.end();
  for (auto at = idle_.begin(); at != idle_.end(); ++at) {
    const Block& block = at->second;
    if (!arena_.empty() && at->first.first != Source::arena) continue;
    if (block.bytes < bytes || (block.queue && block.queue != queue)) continue;
    if (best == idle_.end() || rank(block) < rank(best->second)) best = at;
  }
  return best;
}

Pool::Lease Pool::take(Blocks::iterator block, std::size_t bytes, Queue queue) {
  const auto [source, address] = block->first;
  Block& taken = block->second;
  if (taken.bytes > bytes) {
    idle_.emplace(std::pair(source, address + bytes), taken).first->second.bytes -= bytes;
  }
  if (!taken.in_graph()) statistics_.used_bytes += bytes;
  statistics_.peak_used_bytes = std::max(statistics_.peak_used_bytes, statistics_.used_bytes);
  ++statistics_.allocations;
  taken = {bytes, taken.chunk, queue};
  leased_.insert(idle_.extract(block));
  return {address, {this, source}};
}

Pool::Blocks::iterator Pool::merge_around(Blocks::iterator block) {
  const auto join = [&](Blocks::iterator left, Blocks::iterator right) {
    Block& first = left->second;
    const Block& second = right->second;
    const auto [source, address] = left->first;
    if (right->first != std::pair(source, address + first.bytes) || first.chunk != second.chunk ||
        first.queue != second.queue) {
      return false;
    }
    first.bytes += second.bytes;
    first.returned = std::max(first.returned, second.returned);
    idle_.erase(right);
    return true;
  };
  if (std::next(block) != idle_.end()) join(block, std::next(block));
  if (block == idle_.begin()) return block;
  const auto previous = std::prev(block);
  return join(previous, block) ? previous : block;
}

void Pool::Return::operator()(std::byte* address) const noexcept {
  const auto lock = lock_shared_state();
  const auto at = pool->idle_.insert(pool->leased_.extract({source, address})).position;
  Block& block = at->second;
  block.returned = ++pool->returns_;
  if (!block.in_graph()) pool->statistics_.used_bytes -= block.bytes;
  // Work on the CPU is over when its call returns.
  if (pool->device_.kind == Device::Kind::cpu) block.queue.reset();
  pool->merge_around(at);
}

bool Pool::is_wholly_idle(Source source, std::byte* chunk, std::size_t bytes) const {
  const auto block = idle_.find({source, chunk});
  return block != idle_.end() && !block->second.queue && block->second.bytes == bytes;
}

Pool::Lease Pool::try_take(std::size_t bytes, Queue queue) {
  const auto lock = lock_shared_state();
  const auto block = best_fit(bytes, queue);
  return block == idle_.end() ? nullptr : take(block, bytes, queue);
}

bool Pool::grow(std::size_t bytes) {
  std::size_t size = round_up(bytes, kSmallestChunk);
  {
    const auto lock = lock_shared_state();
    if (!arena_.empty()) return false;
    if (limit_) {
      const std::size_t room = *limit_ - std::min(*limit_, statistics_.reserved_bytes);
      if (bytes > room) return false;
      if (size > room) size = bytes;
    }
    statistics_.reserved_bytes += size;
  }
  auto* chunk = static_cast<std::byte*>(backend_.allocate(size));
  const auto lock = lock_shared_state();
  if (chunk == nullptr) {
    statistics_.reserved_bytes -= size;
    return false;
  }
  ++statistics_.device_allocations;
  chunks_.emplace(chunk, size);
  idle_.emplace(std::pair(Source::chunks, chunk), Block{size, chunk});
  return true;
}

void Pool::share_idle_blocks() {
  auto lock = lock_shared_state();
  const std::uint64_t before = returns_;
  lock.unlock();
  backend_.synchronize_device();
  lock.lock();
  for (auto at = idle_.begin(); at != idle_.end(); ++at) {
    Block& block = at->second;
    if (block.in_graph() || block.returned > before) continue;
    block.queue.reset();
    at = merge_around(at);
  }
}

void Pool::free_idle_chunks() {
  std::vector<std::byte*> idle;
  {
    const auto lock = lock_shared_state();
    for (const auto& [chunk, size] : chunks_) {
      if (!is_wholly_idle(Source::chunks, chunk, size)) continue;
      idle.push_back(chunk);
      statistics_.reserved_bytes -= size;
    }
    for (std::byte* chunk : idle) {
      idle_.erase({Source::chunks, chunk});
      chunks_.erase(chunk);
    }
  }
  for (std::byte* chunk : idle) backend_.deallocate(chunk, context_);
}

Pool::Lease Pool::find_room(std::size_t bytes, Queue queue) {
  // A capture does not allow waiting for the device.
  const bool may_wait = queue.capture == 0;
  auto lock = lock_shared_state();
  const bool wasteful =
      arena_.empty() && statistics_.reserved_bytes - statistics_.used_bytes > kMostIdle;
  lock.unlock();
  for (bool wait = wasteful && may_wait;; wait = true) {
    if (wait) {
      share_idle_blocks();
      if (Lease lease = try_take(bytes, queue)) return lease;
      free_idle_chunks();
    }
    // Another thread may take the new chunk first.
    while (grow(bytes)) {
      if (Lease lease = try_take(bytes, queue)) return lease;
    }
    if (wait || !may_wait) refuse(bytes);
  }
}

void Pool::end_graph(std::uint64_t capture) {
  const auto lock = lock_shared_state();
  for (auto& [key, block] : leased_) {
    if (block.queue->capture == capture) block.queue->capture = 0;
  }
  for (auto at = idle_.begin(); at != idle_.end(); ++at) {
    Block& block = at->second;
    if (!block.queue || block.queue->capture != capture) continue;
    statistics_.used_bytes -= block.bytes;
    block.queue->capture = 0;
    if (block.queue->stream != kUnknownStream) block.queue.reset();
    at = merge_around(at);
  }
}

std::size_t Pool::block_size(std::size_t bytes) const {
  if (bytes > 8 * static_cast<std::size_t>(kLargestIndex)) refuse(bytes);
  return round_up(bytes, kBlockAlignment);
}

Pool::Lease Pool::allocate(std::size_t bytes, Stream stream, Queue queue) {
  if (bytes == 0) return {};
  bytes = block_size(bytes);
  if (queue.capture != 0) {
    backend_.attach_to_graph(stream, std::shared_ptr<Pool>(this, [queue](Pool* pool) {
                               pool->end_graph(queue.capture);
                             }));
  }
  Lease lease = try_take(bytes, queue);
  return lease ? std::move(lease) : find_room(bytes, queue);
}

void Pool::disown(std::byte* address) {
  const auto lock = lock_shared_state();
  for (const Source source : {Source::chunks, Source::arena}) {
    const auto next = leased_.upper_bound({source, address});
    if (next == leased_.begin()) continue;
    auto& [key, block] = *std::prev(next);
    if (key.first == source && address < key.second + block.bytes) {
      block.queue->stream = kUnknownStream;
    }
  }
}

void Pool::refuse(std::size_t bytes) const {
  const MemoryStatistics now = statistics();
  fail<OutOfMemory>(
      "out of memory: cannot allocate {} bytes on {}; the pool holds {}, of which {} are in use{}",
      bytes, to_string(device_), now.reserved_bytes, now.used_bytes,
      now.limit ? fmt::format(", and its limit is {}", *now.limit) : "");
}

std::optional<std::size_t> Pool::room() const {
  const auto lock = lock_shared_state();
  if (arena_.empty() && !limit_) return std::nullopt;
  const Source source = arena_.empty() ? Source::chunks : Source::arena;
  std::size_t largest = 0;
  std::size_t run = 0;
  const std::byte* run_end = nullptr;
  std::size_t busy = statistics_.reserved_bytes;  // in chunks that cannot be given back
  for (const auto& [key, block] : idle_) {
    if (key.first != source || block.in_graph()) continue;
    run = block.bytes + (key.second == run_end && key.second != block.chunk ? run : 0);
    run_end = key.second + block.bytes;
    largest = std::max(largest, run);
    if (source == Source::chunks && run == chunks_.at(block.chunk)) busy -= run;
  }
  if (source == Source::arena) return largest;
  return std::min(*limit_, std::max(largest, *limit_ - std::min(*limit_, busy)));
}

MemoryStatistics Pool::statistics() const {
  const auto lock = lock_shared_state();
  MemoryStatistics result = statistics_;
  result.limit = arena_.empty() ? limit_ : arena_.size();
  return result;
}

std::uint64_t Pool::limits_set() { return limit_changes; }

void Pool::set_limit(std::optional<std::size_t> bytes) {
  ++limit_changes;
  {
    const auto lock = lock_shared_state();
    limit_ = bytes;
  }
  if (bytes && statistics().reserved_bytes > *bytes) release();
}

void Pool::reserve(std::size_t bytes) {
  if (bytes == 0) return;
  bytes = block_size(bytes);
  share_idle_blocks();
  {
    const auto lock = lock_shared_state();
    if (best_fit(bytes, std::nullopt) != idle_.end()) return;
  }
  free_idle_chunks();
  if (!grow(bytes)) refuse(bytes);
}

void Pool::release() {
  share_idle_blocks();
  free_idle_chunks();
}

void Pool::set_arena(std::span<std::byte> arena) {
  if (!arena.empty()) {
    const auto address = reinterpret_cast<std::uintptr_t>(arena.data());
    const std::size_t skipped = round_up(address, kBlockAlignment) - address;
    if (address == 0 || arena.size() < skipped + kBlockAlignment) {
      fail("set_memory_arena: {} bytes at that address hold no aligned block", arena.size());
    }
    const std::string_view obstacle = backend_.obstacle(arena.data(), device_.index, {});
    if (!obstacle.empty()) {
      fail("set_memory_arena: the arena should be on {}, but {}", to_string(device_), obstacle);
    }
    arena = arena.subspan(skipped, (arena.size() - skipped) / kBlockAlignment * kBlockAlignment);
  }
  release();
  const auto lock = lock_shared_state();
  if (!arena_.empty()) {
    if (!is_wholly_idle(Source::arena, arena_.data(), arena_.size())) {
      fail("set_memory_arena: tensors or graphs still use the earlier arena");
    }
    idle_.erase({Source::arena, arena_.data()});
    statistics_.reserved_bytes -= arena_.size();
  }
  arena_ = arena;
  if (arena.empty()) return;
  idle_[{Source::arena, arena.data()}] = {arena.size(), arena.data()};
  statistics_.reserved_bytes += arena.size();
}

MemoryStatistics memory_statistics(Device device) {
  return Pool::of(DeviceScope(device)).statistics();
}

void set_memory_limit(Device device, std::optional<std::size_t> bytes) {
  Pool::of(DeviceScope(device)).set_limit(bytes);
}

void reserve_memory(Device device, std::size_t bytes) {
  Pool::of(DeviceScope(device)).reserve(bytes);
}

void release_memory(Device device) { Pool::of(DeviceScope(device)).release(); }

void set_memory_arena(Device device, std::span<std::byte> arena) {
  Pool::of(DeviceScope(device)).set_arena(arena);
}

}  // namespace anymul
