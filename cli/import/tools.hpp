// Running other programs. Nothing else in anymul does.
#pragma once

#include <chrono>
#include <filesystem>
#include <string>
#include <string_view>
#include <vector>

namespace anymul::cli {

/// A private folder for the programs' files, removed with this object, and one time limit for all
/// of them.
class Workbench {
 public:
  explicit Workbench(double seconds);
  ~Workbench();
  Workbench(const Workbench&) = delete;
  Workbench& operator=(const Workbench&) = delete;

  [[nodiscard]] std::string path(std::string_view name) const { return folder_ / name; }

  /// Makes `name` in the folder stand for `target`, and returns it.
  [[nodiscard]] std::string link(std::string name, const std::filesystem::path& target) const;

  /// Runs `words[0]` in the folder, with no shell and no input. Throws if it is missing, fails or
  /// outlasts the time limit. Messages call it `role`, and `remedy` says how to get it.
  void run(std::vector<std::string> words, std::string_view role,
           std::string_view remedy = "") const;

 private:
  std::filesystem::path folder_;
  double seconds_;
  std::chrono::steady_clock::time_point start_ = std::chrono::steady_clock::now();
};

/// Whether `path` stays a path between quotes. Yosys and clang paste paths into source text so.
bool is_quotable(std::string_view path);

/// Whether `name` is letters, digits and underscores, and so safe inside a script or a program.
bool is_identifier(std::string_view name);

}  // namespace anymul::cli
