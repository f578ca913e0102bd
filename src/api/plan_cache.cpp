#include "api/plan_cache.hpp"

#include <atomic>
#include <list>
#include <unordered_map>

#include "core/lock.hpp"

namespace anymul {
namespace {

constexpr std::size_t kCapacity = 2048;

struct Entry {
  PlanKey key;
  Plan plan;
};
using Entries = std::list<Entry>;

struct KeyHash {
  std::size_t operator()(const PlanKey& key) const {
    std::size_t value = key.datapath.hash();
    const OperandSpecs& operands = key.operands;
    for (const Shape* sizes : {&operands.x.shape, &operands.x.strides, &operands.w.shape}) {
      for (const std::int64_t size : *sizes)
        value = value * 1'000'003 + static_cast<std::size_t>(size);
    }
    return value;
  }
};

/// Needs the shared lock. A plan must be destroyed outside it, since that may wait for the device.
struct Cache {
  Entries entries;  ///< the latest first
  std::unordered_map<std::reference_wrapper<const PlanKey>, Entries::iterator, KeyHash,
                     std::equal_to<PlanKey>>  // NOLINT(modernize-use-transparent-functors)
      index;
};

Cache& cache() {
  static auto& instance = *new Cache;  // outlives the CUDA runtime's own statics
  return instance;
}

std::atomic<std::uint64_t> made = 0;

}  // namespace

Plan cached_plan(const PlanKey& key, const std::function<Plan()>& make) {
  // The first fingerprint of a table takes a while, and should not hold up other threads.
  static_cast<void>(key.datapath.options.multiplier.fingerprint());
  auto& [entries, index] = cache();
  {
    const auto lock = lock_shared_state();
    if (const auto found = index.find(key); found != index.end()) {
      entries.splice(entries.begin(), entries, found->second);
      return found->second->plan;
    }
  }
  Plan plan = make();
  ++made;
  Entries evicted;
  const auto lock = lock_shared_state();
  if (index.contains(key)) return plan;
  entries.push_front({key, plan});
  index.emplace(entries.front().key, entries.begin());
  if (entries.size() > kCapacity) {
    index.erase(entries.back().key);
    evicted.splice(evicted.end(), entries, std::prev(entries.end()));
  }
  return plan;
}

std::uint64_t plans_made() { return made; }

void forget_plans() {
  Cache forgotten;
  const auto lock = lock_shared_state();
  std::swap(forgotten, cache());
}

}  // namespace anymul
