#include "import/tools.hpp"

#include <fcntl.h>
#include <spawn.h>
#include <sys/resource.h>
#include <sys/wait.h>
#include <unistd.h>

#include <algorithm>
#include <cctype>
#include <cerrno>
#include <csignal>
#include <cstdlib>
#include <cstring>
#include <thread>

#include "core/fail.hpp"
#include "io/file.hpp"
#include "io/text.hpp"

namespace anymul::cli {
namespace {

constexpr rlim_t kLargestFile = rlim_t{1} << 30;

/// Starts the program as the leader of a process group, so that its own children can be stopped
/// with it. Returns an errno value.
int spawn(std::vector<std::string>& words, const std::filesystem::path& folder,
          const std::string& log, pid_t& child) {
  std::vector<char*> arguments(words.size() + 1);
  std::ranges::transform(words, arguments.begin(), [](std::string& word) { return word.data(); });
  posix_spawn_file_actions_t actions;
  posix_spawn_file_actions_init(&actions);
  posix_spawn_file_actions_addopen(&actions, STDIN_FILENO, "/dev/null", O_RDONLY, 0);
  posix_spawn_file_actions_addopen(&actions, STDOUT_FILENO, log.c_str(),
                                   O_WRONLY | O_CREAT | O_TRUNC, S_IRUSR | S_IWUSR);
  posix_spawn_file_actions_adddup2(&actions, STDOUT_FILENO, STDERR_FILENO);
  posix_spawn_file_actions_addchdir_np(&actions, folder.c_str());
  posix_spawnattr_t attributes;
  posix_spawnattr_init(&attributes);
  posix_spawnattr_setflags(&attributes, POSIX_SPAWN_SETPGROUP);
  const int error =
      posix_spawnp(&child, arguments[0], &actions, &attributes, arguments.data(), environ);
  posix_spawnattr_destroy(&attributes);
  posix_spawn_file_actions_destroy(&actions);
  return error;
}

/// These hold even if this process is killed before it can stop the child.
void set_limits(pid_t child, double seconds) {
  const rlim_t whole_seconds = static_cast<rlim_t>(seconds) + 2;
  const rlimit processor_time{whole_seconds, whole_seconds};
  const rlimit file_size{kLargestFile, kLargestFile};
  prlimit(child, RLIMIT_CPU, &processor_time, nullptr);
  prlimit(child, RLIMIT_FSIZE, &file_size, nullptr);
}

/// From the first line that reports an error, or else from the top.
std::string complaint_in(const std::string& log) {
  constexpr std::size_t kMostRead = 1 << 20;
  constexpr std::size_t kMostShown = 1000;
  const InputFile file(log);
  std::string text(std::min(file.size(), kMostRead), '\0');
  file.read(0, text.size(), text.data());
  const std::size_t error = std::min(text.find("error"), text.find("ERROR"));
  const std::size_t start = error == std::string::npos ? 0 : text.rfind('\n', error) + 1;
  return std::string(trimmed(std::string_view(text).substr(start, kMostShown)));
}

}  // namespace

Workbench::Workbench(double seconds) : seconds_(seconds) {
  std::string name =
      std::filesystem::absolute(std::filesystem::temp_directory_path() / "anymul-XXXXXX");
  if (mkdtemp(name.data()) == nullptr)
    fail<FileError>("cannot create {}: {}", name, std::strerror(errno));
  folder_ = name;
}

Workbench::~Workbench() {
  std::error_code ignored;
  std::filesystem::remove_all(folder_, ignored);
}

std::string Workbench::link(std::string name, const std::filesystem::path& target) const {
  std::error_code error;
  std::filesystem::create_symlink(target, path(name), error);
  if (error) fail<FileError>("cannot create {}: {}", path(name), error.message());
  return name;
}

void Workbench::run(std::vector<std::string> words, std::string_view role,
                    std::string_view remedy) const {
  const std::string log = path("log");
  pid_t child = 0;
  if (const int error = spawn(words, folder_, log, child); error != 0) {
    fail<Error>("cannot run {} ({}): {}. {}", role, words[0], std::strerror(error), remedy);
  }
  set_limits(child, seconds_);

  int status = 0;
  while (waitpid(child, &status, WNOHANG) == 0) {
    if (std::chrono::steady_clock::now() - start_ > std::chrono::duration<double>(seconds_)) {
      kill(-child, SIGKILL);
      waitpid(child, &status, 0);
      fail<Error>("{} did not finish within the time limit of {} s; --timeout raises it", role,
                  seconds_);
    }
    std::this_thread::sleep_for(std::chrono::milliseconds(2));
  }
  if (WIFSIGNALED(status)) fail<Error>("{} crashed: {}", role, strsignal(WTERMSIG(status)));
  if (WEXITSTATUS(status) != 0) fail<Error>("{} failed:\n{}", role, complaint_in(log));
}

bool is_quotable(std::string_view path) {
  return path.find_first_of("\"\n\r") == std::string_view::npos;
}

bool is_identifier(std::string_view name) {
  const auto is_allowed = [](unsigned char letter) {
    return std::isalnum(letter) != 0 || letter == '_';
  };
  return !name.empty() && std::ranges::all_of(name, is_allowed);
}

}  // namespace anymul::cli
