#include "import/tools.hpp"

#include <fcntl.h>
#include <poll.h>
#include <spawn.h>
#include <sys/resource.h>
#include <sys/socket.h>
#include <sys/wait.h>
#include <unistd.h>

#include <algorithm>
#include <cctype>
#include <cerrno>
#include <chrono>
#include <csignal>
#include <cstdlib>
#include <cstring>
#include <fstream>
#include <thread>

#include "core/fail.hpp"
#include "io/file.hpp"
#include "io/text.hpp"
#include "multiplier/files/numbers.hpp"

namespace anymul::cli {
namespace {

constexpr rlim_t kLargestFile = rlim_t{1} << 30;
constexpr int kServedDescriptor = 3;

std::string program_of(const Tool& tool) {
  const char* chosen = tool.variable != nullptr ? std::getenv(tool.variable) : nullptr;
  if (chosen == nullptr || *chosen == '\0') return std::string(tool.program);
  // It runs in another folder.
  return std::strchr(chosen, '/') != nullptr ? std::filesystem::absolute(chosen).string() : chosen;
}

/// Starts the program as the leader of a process group, so that its own children can be stopped
/// with it.
pid_t spawn(const Tool& tool, std::vector<std::string> words, const std::string& folder,
            const std::string& log, int served = -1) {
  words.insert(words.begin(), program_of(tool));
  std::vector<char*> arguments(words.size() + 1);
  std::ranges::transform(words, arguments.begin(), [](std::string& word) { return word.data(); });
  posix_spawn_file_actions_t actions;
  posix_spawn_file_actions_init(&actions);
  posix_spawn_file_actions_addopen(&actions, STDIN_FILENO, "/dev/null", O_RDONLY, 0);
  posix_spawn_file_actions_addopen(&actions, STDOUT_FILENO, log.c_str(),
                                   O_WRONLY | O_CREAT | O_TRUNC, S_IRUSR | S_IWUSR);
  posix_spawn_file_actions_adddup2(&actions, STDOUT_FILENO, STDERR_FILENO);
  if (served >= 0) posix_spawn_file_actions_adddup2(&actions, served, kServedDescriptor);
  posix_spawn_file_actions_addchdir_np(&actions, folder.c_str());
  posix_spawnattr_t attributes;
  posix_spawnattr_init(&attributes);
  posix_spawnattr_setflags(&attributes, POSIX_SPAWN_SETPGROUP);
  pid_t child = 0;
  const int error =
      posix_spawnp(&child, arguments[0], &actions, &attributes, arguments.data(), environ);
  posix_spawnattr_destroy(&attributes);
  posix_spawn_file_actions_destroy(&actions);
  if (error != 0) {
    fail<Error>("cannot run {} ({}): {}. {}", tool.role, words[0], std::strerror(error),
                tool.remedy);
  }
  return child;
}

/// These hold even if this process is killed before it can stop the child.
void set_limits(pid_t child, double seconds) {
  const rlim_t whole_seconds = static_cast<rlim_t>(seconds) + 2;
  const rlimit processor_time{whole_seconds, whole_seconds};
  const rlimit file_size{kLargestFile, kLargestFile};
  prlimit(child, RLIMIT_CPU, &processor_time, nullptr);
  prlimit(child, RLIMIT_FSIZE, &file_size, nullptr);
}

void stop(pid_t child) {
  kill(-child, SIGKILL);
  waitpid(child, nullptr, 0);
}

[[noreturn]] void fail_for_time(std::string_view role, double seconds) {
  fail<Error>("{} did not finish within the time limit of {} s; --timeout raises it", role,
              seconds);
}

bool is_word_letter(unsigned char letter) { return std::isalnum(letter) != 0 || letter == '_'; }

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

std::string Workbench::write(std::string name, std::string_view text) const {
  std::ofstream file(path(name), std::ios::binary);
  if (!(file << text).flush()) fail<FileError>("cannot write {}", path(name));
  return name;
}

std::string Workbench::link(const std::filesystem::path& target) {
  const auto known =
      std::ranges::find(links_, target.string(), &decltype(links_)::value_type::second);
  if (known != links_.end()) return known->first;
  std::string name = fmt::format("linked{}_", links_.size());
  if (const std::string extension = target.extension(); extension.size() > 1) {
    if (is_identifier(extension.substr(1))) name += extension;
  }
  std::error_code error;
  std::filesystem::create_symlink(target, path(name), error);
  if (error) fail<FileError>("cannot create {}: {}", path(name), error.message());
  links_.emplace_back(name, target);
  return name;
}

std::string Workbench::link_source(const std::filesystem::path& file) {
  const std::string bytes = read_file(file, kMaxSourceBytes);
  std::string name = link(file);
  if (bytes.find_first_of("\xef\xfe\xff") != 0) return name;
  std::filesystem::remove(path(name));
  return write(name, plain_text(bytes));
}

std::string Workbench::read(std::string_view name) const {
  if (InputFile(path(name)).size() > kMaxSourceBytes) {
    fail("the design is too large: its netlist is over the limit of {} MiB", kMaxSourceBytes >> 20);
  }
  return read_file(path(name), kMaxSourceBytes);
}

/// From the first line that reports an error, or else from the top.
std::string Workbench::complaint() const {
  constexpr std::size_t kMostRead = 16 << 20;
  constexpr std::size_t kMostShown = 1000;
  const InputFile file(path("log"));
  std::string text(std::min(file.size(), kMostRead), '\0');
  file.read(0, text.size(), text.data());
  std::size_t error = text.find("error:");
  if (error == std::string::npos) error = std::min(text.find("ERROR"), text.find("Error"));
  const std::size_t start = error == std::string::npos ? 0 : text.rfind('\n', error) + 1;
  text = trimmed(std::string_view(text).substr(start, kMostShown));
  const auto replace = [&](const std::string& name, const std::string& target) {
    for (auto at = text.find(name); at != std::string::npos;
         at = text.find(name, at + target.size())) {
      text.replace(at, name.size(), target);
    }
  };
  replace(path(""), "");
  for (const auto& [name, target] : links_) replace(name, target);
  return text;
}

std::optional<std::string> Workbench::attempt(const Tool& tool,
                                              std::vector<std::string> arguments) {
  const auto start = std::chrono::steady_clock::now();
  const double before = spent_;
  const pid_t child = spawn(tool, std::move(arguments), folder_, path("log"));
  set_limits(child, seconds_);

  int status = 0;
  while (waitpid(child, &status, WNOHANG) == 0) {
    spent_ =
        before + std::chrono::duration<double>(std::chrono::steady_clock::now() - start).count();
    if (spent_ > seconds_) {
      stop(child);
      fail_for_time(tool.role, seconds_);
    }
    std::this_thread::sleep_for(std::chrono::milliseconds(2));
  }
  if (WIFSIGNALED(status)) return fmt::format("it crashed: {}", strsignal(WTERMSIG(status)));
  if (WEXITSTATUS(status) != 0) return complaint();
  return std::nullopt;
}

void Workbench::run(const Tool& tool, std::vector<std::string> arguments) {
  if (const auto complaint = attempt(tool, std::move(arguments))) {
    fail<Error>("{} failed:\n{}", tool.role, *complaint);
  }
}

Server::Server(const Workbench& workbench, const Tool& tool, std::vector<std::string> arguments)
    : role_(tool.role), seconds_(workbench.seconds()) {
  int ends[2];
  if (socketpair(AF_UNIX, SOCK_STREAM | SOCK_CLOEXEC, 0, ends) != 0) {
    fail<Error>("cannot run {}: {}", role_, std::strerror(errno));
  }
  socket_ = ends[0];
  try {
    child_ = spawn(tool, std::move(arguments), workbench.path(""), "/dev/null", ends[1]);
  } catch (const Error&) {
    for (const int end : ends) close(end);
    throw;
  }
  close(ends[1]);
}

Server::~Server() {
  close(socket_);
  stop(child_);
}

void Server::ask(std::span<const std::byte> request, std::span<std::byte> answer) const {
  send(socket_, request.data(), request.size(), MSG_NOSIGNAL);
  while (!answer.empty()) {
    pollfd readable{socket_, POLLIN, 0};
    if (poll(&readable, 1, static_cast<int>(1000 * seconds_)) == 0) fail_for_time(role_, seconds_);
    const ssize_t count = recv(socket_, answer.data(), answer.size(), 0);
    if (count <= 0) fail<Error>("{} crashed, or ended its program early", role_);
    answer = answer.subspan(count);
  }
}

bool is_identifier(std::string_view name) {
  return !name.empty() && std::ranges::all_of(name, is_word_letter);
}

}  // namespace anymul::cli
