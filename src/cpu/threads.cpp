#include "cpu/threads.hpp"

#include <fmt/format.h>
#include <pthread.h>
#include <sched.h>

#include <algorithm>
#include <atomic>
#include <cfenv>
#include <chrono>
#include <condition_variable>
#include <mutex>
#include <system_error>
#include <thread>

#include "anymul/device.hpp"
#include "anymul/error.hpp"

namespace anymul {
namespace cpu {
namespace {

constexpr int kMostThreads = 4096;

/// Waits for a moment without sleeping: long enough to bridge the gap between two layers, and too
/// short to starve another library's threads.
template <class Condition>
void spin_until(const Condition& done) {
  const auto deadline = std::chrono::steady_clock::now() + std::chrono::microseconds(50);
  while (!done() && std::chrono::steady_clock::now() < deadline) {
  }
}

/// One `parallel_for`, on its caller's stack. The caller works on it too, so it ends even if no
/// helper ever comes.
struct Job {
  void (*body)(const void*, std::int64_t, int);
  const void* context;
  std::int64_t count;
  int workers;
  std::fenv_t environment{};  ///< the caller's rounding and flush-to-zero modes
  std::atomic<std::int64_t> next_index = 0;
  std::atomic<int> helpers_at_work = 0;
  int next_worker = 1;
  Job* next_job = nullptr;

  void work(int worker) {
    for (std::int64_t index = next_index++; index < count; index = next_index++) {
      body(context, index, worker);
    }
  }
};

class Pool {
 public:
  void run(Job& job) {
    std::unique_lock lock(mutex_);
    grow(job.workers - 1);
    job.next_job = open_jobs_;
    open_jobs_ = &job;
    lock.unlock();
    for (int helper = 1; helper < job.workers; ++helper) job_opened_.notify_one();

    job.work(0);

    lock.lock();
    close(job);
    lock.unlock();
    const auto finished = [&] { return job.helpers_at_work == 0; };
    spin_until(finished);
    lock.lock();
    helper_finished_.wait(lock, finished);
  }

 private:
  void grow(int helpers) {
    try {
      for (; helpers_ < helpers; ++helpers_) std::thread([this] { help(); }).detach();
    } catch (const std::system_error&) {
      return;  // The system has no more threads to give: those that exist do the work.
    }
  }

  void close(const Job& job) {
    if (open_jobs_ == &job) open_jobs_ = job.next_job;
    for (Job* open = open_jobs_; open != nullptr; open = open->next_job) {
      if (open->next_job == &job) open->next_job = job.next_job;
    }
  }

  [[noreturn]] void help() {
    const auto wanted = [this] { return open_jobs_ != nullptr; };
    for (;;) {
      spin_until(wanted);
      std::unique_lock lock(mutex_);
      job_opened_.wait(lock, wanted);
      Job& job = *open_jobs_;
      const int worker = job.next_worker++;
      if (job.next_worker == job.workers) close(job);
      ++job.helpers_at_work;
      lock.unlock();

      std::fesetenv(&job.environment);
      job.work(worker);

      lock.lock();
      close(job);
      if (--job.helpers_at_work == 0) helper_finished_.notify_all();
    }
  }

  std::mutex mutex_;
  std::condition_variable job_opened_;
  std::condition_variable helper_finished_;
  std::atomic<Job*> open_jobs_ = nullptr;  ///< those with room for a helper
  int helpers_ = 0;
};

// The pool is never destroyed, since its threads outlive static destructors. A child process has
// none of those threads, so it starts with an empty pool in the same place.
Pool* const pool = [] {
  pthread_atfork(nullptr, nullptr, [] { new (pool) Pool; });
  return new Pool;
}();

int available_cores() {
#ifdef __linux__
  cpu_set_t cores;
  if (sched_getaffinity(0, sizeof(cores), &cores) == 0) return CPU_COUNT(&cores);
#endif
  return static_cast<int>(std::max(1U, std::thread::hardware_concurrency()));
}

std::atomic<int>& thread_count() {
  static std::atomic<int> count = available_cores();
  return count;
}

}  // namespace

void parallel_for(std::int64_t count, int workers, void (*body)(const void*, std::int64_t, int),
                  const void* context) {
  Job job{body, context, count,
          static_cast<int>(std::min<std::int64_t>(count, std::min(workers, num_threads())))};
  if (job.workers <= 1) {
    job.work(0);
    return;
  }
  std::fegetenv(&job.environment);
  pool->run(job);
}

}  // namespace cpu

void set_num_threads(int count) {
  if (count < 1 || count > cpu::kMostThreads) {
    throw InvalidArgument(
        fmt::format("set_num_threads: got {}, expected 1 to {} threads", count, cpu::kMostThreads));
  }
  cpu::thread_count() = count;
}

int num_threads() { return cpu::thread_count(); }

}  // namespace anymul
