// Running other programs. Nothing else in anymul does.
#pragma once

#include <sys/types.h>

#include <cstddef>
#include <filesystem>
#include <optional>
#include <span>
#include <string>
#include <string_view>
#include <vector>

namespace anymul::cli {

struct Tool {
  std::string_view role;  ///< what messages call it
  std::string_view program;
  const char* variable = nullptr;  ///< of the environment, which may name another program
  std::string_view remedy;         ///< how to get it
};

/// A private folder for the programs' files, removed with this object, and one time limit for all
/// of them.
class Workbench {
 public:
  explicit Workbench(double seconds);
  ~Workbench();
  Workbench(const Workbench&) = delete;
  Workbench& operator=(const Workbench&) = delete;

  [[nodiscard]] std::string path(std::string_view name) const { return folder_ / name; }
  [[nodiscard]] double seconds() const { return seconds_; }

  // These return a name in the folder that is safe as a word of any script.
  std::string write(std::string name, std::string_view text) const;
  /// It stands for the user's file or folder. Complaints have the true path in its place.
  std::string link(const std::filesystem::path& target);
  /// The same for a source file, but a plain copy if it has a byte-order mark, which tools refuse.
  std::string link_source(const std::filesystem::path& file);

  [[nodiscard]] std::string read(std::string_view name) const;

  /// Runs the tool in the folder, with no shell and no input. Its output goes to the file `log`.
  /// Returns its complaint if it fails. Throws if it is missing, or outlasts the limit.
  [[nodiscard]] std::optional<std::string> attempt(const Tool& tool,
                                                   std::vector<std::string> arguments);
  /// Throws the complaint too.
  void run(const Tool& tool, std::vector<std::string> arguments);

 private:
  [[nodiscard]] std::string complaint() const;

  std::filesystem::path folder_;
  double seconds_;
  double spent_ = 0;
  std::vector<std::pair<std::string, std::string>> links_;
};

/// A program that answers requests on file descriptor 3, and ends with this object.
class Server {
 public:
  /// The workbench's time limit holds for each answer.
  Server(const Workbench& workbench, const Tool& tool, std::vector<std::string> arguments);
  ~Server();
  Server(const Server&) = delete;
  Server& operator=(const Server&) = delete;

  void ask(std::span<const std::byte> request, std::span<std::byte> answer) const;

 private:
  std::string_view role_;
  double seconds_;
  int socket_ = -1;
  pid_t child_ = 0;
};

/// Whether `name` is letters, digits and underscores, and so safe inside a script or a program.
bool is_identifier(std::string_view name);

/// Of a design, its libraries, and what the programs make of them.
inline constexpr std::size_t kMaxSourceBytes = std::size_t{256} << 20;

}  // namespace anymul::cli
