#pragma once

#include <cstdint>
#include <filesystem>

namespace anymul {

/// What a file's extension says that it holds.
enum class FileKind : std::uint8_t {
  unknown,
  saved,
  npy,
  raw,
  text,
  csv,
  c_header,
  c_source,
  cpp_source,
  verilog,
  vhdl,
  blif,
};

FileKind file_kind(const std::filesystem::path& path);

}  // namespace anymul
