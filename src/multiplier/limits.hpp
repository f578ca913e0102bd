// The widths and sizes that docs/multipliers.md promises.
#pragma once

#include <cstddef>

namespace anymul {

inline constexpr int kByteBits = 8;
inline constexpr int kMaxTableBits = 12;
inline constexpr int kMaxIntegerBits = 16;
inline constexpr int kMaxFrac = 32;
inline constexpr int kFp32SignificandBits = 24;

inline constexpr std::size_t kMaxTableEntries = std::size_t{1} << (2 * kMaxTableBits);
/// In all the factors of a user's terms together.
inline constexpr std::size_t kMaxFactorValues = std::size_t{1} << 26;
inline constexpr int kMaxGates = 1 << 15;
inline constexpr int kMaxNetlistOutputs = 2 * kFp32SignificandBits + 2;
/// Room for a 12-bit table in the wordiest format.
inline constexpr std::size_t kMaxMultiplierFileBytes = std::size_t{512} << 20;

}  // namespace anymul
