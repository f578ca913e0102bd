#include "plan/tuned.hpp"

#include <fcntl.h>
#include <sys/file.h>
#include <unistd.h>

#include <algorithm>
#include <atomic>
#include <cerrno>
#include <cstdlib>
#include <filesystem>
#include <set>
#include <system_error>

#include "anymul/tuning.hpp"
#include "core/fail.hpp"
#include "core/lock.hpp"
#include "io/file.hpp"
#include "plan/tuning_file.hpp"
#include "problem/details.hpp"

namespace anymul {
namespace {

constexpr std::size_t kLargestFile = std::size_t{64} << 20;

struct Results {
  TuningEntries entries;
  std::set<TuningKey> measured;  ///< in this process, so newer than any file's
};

std::atomic<std::uint64_t> epoch = 0;

void warn(const std::string& message) { fmt::print(stderr, "anymul: {}\n", message); }

/// Reads the entries for this release's kernels.
TuningReport read_entries(const std::string& path, TuningEntries& entries) {
  TuningFile file = parse_tuning_file(read_file(path, kLargestFile));
  std::map<std::string, int> stale;
  for (auto& [key, entry] : file.entries) {
    if (key.kernels == ANYMUL_VERSION) {
      entries.emplace(key, std::move(entry));
    } else {
      ++stale[key.kernels];
    }
  }
  for (const auto& [kernels, count] : stale) {
    file.faults.push_back(fmt::format("{} stale {} for kernel version {}; this is {}", count,
                                      count == 1 ? "entry" : "entries", kernels, ANYMUL_VERSION));
  }
  return {static_cast<int>(entries.size()), std::move(file.faults)};
}

TuningEntries entries_from_environment() {
  TuningEntries entries;
  const char* path = std::getenv("ANYMUL_TUNING_FILE");
  if (path == nullptr || *path == '\0') return entries;
  try {
    for (const std::string& fault : read_entries(path, entries).ignored) {
      warn(fmt::format("ignored in tuning file {}: {}", path, fault));
    }
  } catch (const Error& error) {
    warn(fmt::format("ANYMUL_TUNING_FILE is ignored: {}", error.what()));
  }
  return entries;
}

/// Its members need the shared lock.
Results& results() {
  static auto& instance = *new Results{entries_from_environment()};
  return instance;
}

TuningKey key_of(const Problem& problem, const PlanOptions& options, const DeviceInfo& device) {
  // Equal GPUs share their entries.
  Problem::Details details = problem.details();
  details.operands.x.device.index = 0;
  std::string settings = options.prepared_weights ? "weights=prepared" : "weights=raw";
  if (!options.algorithm.empty()) settings += " algorithm=" + options.algorithm;
  if (options.workspace_limit)
    settings += fmt::format(" workspace_limit={}", *options.workspace_limit);
  return {describe(details, nullptr), settings,
          fmt::format("{} x{}", device.name, device.processors), ANYMUL_VERSION};
}

/// Keeps other writers out. The system lifts it if this process dies.
class FileLock {
 public:
  explicit FileLock(const std::string& path)
      : descriptor_(open(path.c_str(), O_RDWR | O_CREAT | O_CLOEXEC, 0666)) {
    while (descriptor_ < 0 || flock(descriptor_, LOCK_EX) != 0) {
      if (descriptor_ >= 0 && errno == EINTR) continue;
      const std::string reason = std::generic_category().message(errno);
      if (descriptor_ >= 0) close(descriptor_);
      fail<FileError>("cannot lock {}: {}", path, reason);
    }
  }
  FileLock(const FileLock&) = delete;
  FileLock& operator=(const FileLock&) = delete;
  ~FileLock() {
    flock(descriptor_, LOCK_UN);  // a forked child may hold the descriptor too
    close(descriptor_);
  }

 private:
  int descriptor_;
};

}  // namespace

std::uint64_t tuning_epoch() { return epoch; }

void prefer_tuned(const Problem& problem, const PlanOptions& options,
                  std::vector<Choice>& choices) {
  Results& known = results();
  auto lock = lock_shared_state();
  if (known.entries.empty() || choices.empty()) return;
  lock.unlock();

  // What was best without a limit is best within one too, if it fits.
  PlanOptions unlimited = options;
  unlimited.workspace_limit.reset();
  const TuningKey own = key_of(problem, options, choices.front().device);
  for (const TuningKey& key : {own, key_of(problem, unlimited, choices.front().device)}) {
    lock.lock();
    const auto found = known.entries.find(key);
    const auto entry = found == known.entries.end() ? std::nullopt : std::optional(found->second);
    lock.unlock();
    if (!entry) continue;
    const auto tuned = std::ranges::find_if(choices, [&](const Choice& choice) {
      return choice.solver->name == entry->algorithm && choice.candidate.config == entry->config &&
             (!choice.only_by_name || !options.algorithm.empty());
    });
    if (tuned != choices.end()) {
      std::rotate(choices.begin(), tuned, tuned + 1);
      return;
    }
    if (key != own) return;
    warn(fmt::format(
        "a stale tuning entry is ignored: algorithm \"{}\" does not offer its settings for {}",
        entry->algorithm, problem.to_string()));
    lock.lock();
    known.entries.erase(key);
    lock.unlock();
  }
}

void remember_tuned(const Problem& problem, const PlanOptions& options, const Choice& choice,
                    double seconds) {
  const TuningKey key = key_of(problem, options, choice.device);
  Results& known = results();
  const auto lock = lock_shared_state();
  known.entries[key] = {std::string(choice.solver->name), choice.candidate.config, seconds};
  known.measured.insert(key);
  ++epoch;
}

TuningReport load_tuning(const std::string& path) {
  TuningEntries entries;
  TuningReport report = read_entries(path, entries);
  Results& known = results();
  const auto lock = lock_shared_state();
  for (const auto& [key, entry] : entries) {
    known.entries[key] = entry;
    known.measured.erase(key);
  }
  ++epoch;
  return report;
}

TuningReport save_tuning(const std::string& path) {
  if (path.empty()) fail<FileError>("save_tuning: the path is empty");
  const FileLock writers(path + ".lock");
  std::error_code unknown;
  const std::string before =
      std::filesystem::exists(path, unknown) ? read_file(path, kLargestFile) : "";
  TuningFile file = parse_tuning_file(before);
  if (file.state == TuningFile::State::foreign) {
    fail("save_tuning: {} is left as it is: {}", path, file.faults.front());
  }
  if (!file.faults.empty()) {
    write_file_atomically(path + ".damaged", {before});
    file.faults.back() += fmt::format("; the earlier contents are kept in {}.damaged", path);
  }
  {
    const Results& known = results();
    const auto lock = lock_shared_state();
    for (const auto& [key, entry] : known.entries) {
      if (known.measured.contains(key) || !file.entries.contains(key)) file.entries[key] = entry;
    }
  }
  write_file_atomically(path, {format_tuning_file(file.entries)});
  return {static_cast<int>(file.entries.size()), std::move(file.faults)};
}

void clear_tuning() {
  Results& known = results();
  const auto lock = lock_shared_state();
  known = {};
  ++epoch;
}

}  // namespace anymul
