#include "multiplier/files/file_kind.hpp"

#include <fmt/format.h>

#include <algorithm>
#include <string_view>
#include <utility>

#include "anymul/error.hpp"
#include "anymul/multiplier.hpp"
#include "io/file.hpp"
#include "io/text.hpp"
#include "multiplier/files/numbers.hpp"
#include "multiplier/files/text_tables.hpp"

namespace anymul {
namespace {

constexpr std::pair<std::string_view, FileKind> kExtensions[] = {
    {".anymul", FileKind::saved}, {".npy", FileKind::npy},       {".bin", FileKind::raw},
    {".txt", FileKind::text},     {".csv", FileKind::csv},       {".tsv", FileKind::csv},
    {".h", FileKind::c_header},   {".hpp", FileKind::c_header},  {".cuh", FileKind::c_header},
    {".c", FileKind::c_source},   {".cc", FileKind::cpp_source}, {".cpp", FileKind::cpp_source},
    {".v", FileKind::verilog},    {".sv", FileKind::verilog},    {".blif", FileKind::blif},
    {".vhd", FileKind::vhdl},     {".vhdl", FileKind::vhdl},
};

/// Text files serve many purposes, so they must start like a table. A file that cannot be read is
/// kept, for its error to be reported.
bool holds_multiplier(const std::filesystem::path& path) {
  constexpr std::size_t kStartBytes = 1 << 20;
  const FileKind kind = file_kind(path);
  if (kind == FileKind::saved || kind == FileKind::npy || kind == FileKind::raw) return true;
  if (kind != FileKind::text && kind != FileKind::csv && kind != FileKind::c_header) return false;
  try {
    const InputFile file(path);
    std::string start(std::min(file.size(), kStartBytes), '\0');
    file.read(0, start.size(), start.data());
    if (kind == FileKind::c_header) return start.find('{') != std::string::npos;
    return resembles_text_table(plain_text(start));
  } catch (const FileError&) {
    return true;
  }
}

}  // namespace

FileKind file_kind(const std::filesystem::path& path) {
  const std::string extension = lower_case(path.extension().string());
  for (const auto& [known, kind] : kExtensions) {
    if (extension == known) return kind;
  }
  return FileKind::unknown;
}

std::vector<std::string> multiplier_files(const std::string& folder) {
  std::error_code error;
  const std::filesystem::directory_iterator entries(folder, error);
  if (error) throw FileError(fmt::format("cannot list {}: {}", folder, error.message()));
  std::vector<std::string> paths;
  for (const auto& entry : entries) {
    const bool is_hidden = entry.path().filename().string().starts_with('.');
    if (!is_hidden && !entry.is_directory(error) && holds_multiplier(entry.path())) {
      paths.push_back(entry.path().string());
    }
  }
  std::ranges::sort(paths);
  return paths;
}

}  // namespace anymul
