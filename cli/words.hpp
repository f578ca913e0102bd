// Reading the words of a command line.
#pragma once

#include <cstdint>
#include <initializer_list>
#include <string>
#include <string_view>
#include <vector>

#include "anymul/device.hpp"
#include "anymul/tensor.hpp"

namespace anymul::cli {

std::vector<std::string> split(std::string_view text, char separator);

/// Errors name `what`.
std::int64_t parse_integer(std::string_view text, std::string_view what);
std::vector<std::int64_t> parse_integers(std::string_view text, char separator,
                                         std::string_view what);

/// Throws unless `value` lies in [least, most].
std::int64_t in_range(std::int64_t value, std::int64_t least, std::int64_t most,
                      std::string_view what);

/// The position of `word` among `choices`.
std::size_t choose(std::string_view word, std::initializer_list<std::string_view> choices,
                   std::string_view what);

Layout parse_layout(std::string_view word);

/// Reads a device, or "auto" for the first GPU if there is one, and sets the CPU's threads unless
/// `threads` is 0.
Device select_device(std::string_view word, std::int64_t threads);

inline constexpr const char* kDeviceHelp = "cpu, cuda, cuda:N, or auto: a GPU if there is one";
inline constexpr const char* kAccumulatorHelp =
    "Such as saturate:bits=16, fp16 or h100, or an adder's file";
inline constexpr const char* kStartHelp =
    "A .npy file with the value that each sum starts from; it broadcasts to the output";
inline constexpr const char* kThreadsHelp = "CPU threads; one per core by default";

}  // namespace anymul::cli
