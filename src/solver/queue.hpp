#pragma once

#include <compare>
#include <cstdint>

namespace anymul {

/// Where work queues up. Memory that one queue has freed is at once safe for that queue alone.
struct Queue {
  std::uint64_t stream = 0;   ///< never reused within a process
  std::uint64_t capture = 0;  ///< not 0 while the stream is recorded into a graph

  friend auto operator<=>(const Queue&, const Queue&) = default;
};

/// The end of the work that a queue held at some moment. It may outlive the stream, and needs no
/// current device. Captured work ends when its graph is destroyed.
class Event {
 public:
  explicit Event(Queue queue) : queue_(queue) {}
  Event(const Event&) = delete;
  Event& operator=(const Event&) = delete;
  virtual ~Event() = default;

  [[nodiscard]] Queue queue() const { return queue_; }
  [[nodiscard]] virtual bool has_passed() const = 0;
  /// Does not wait for a graph.
  virtual void wait() const = 0;

 private:
  Queue queue_;
};

}  // namespace anymul
