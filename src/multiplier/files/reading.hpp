// Deciding what a stored table's indices and values mean.
#pragma once

#include <optional>
#include <string>
#include <vector>

#include "multiplier/files/stored_table.hpp"

namespace anymul {

/// What the user's options and the file's name say.
struct ReadingHints {
  std::optional<bool> signed_by_option;
  std::optional<Indexing> indexing_by_option;
  std::optional<bool> signed_by_name;
};

struct Reading {
  bool is_signed = false;
  bool is_contradicted = false;     ///< another reading is clearly closer to true multiplication
  std::vector<std::int64_t> table;  ///< as `Multiplier::from_table` takes it
  std::string explanation;
  Indexing indexing = Indexing::unsigned_int;
  int wrap_bits = 0;  ///< if not 0, each value was the pattern of that many bits of its product
};

/// Trusts the options, then the file's name and type, then the one reading that is clearly closest
/// to true multiplication. Throws, naming the options to give, if all of them leave it open,
/// or if the products contradict what only the name or the type says.
Reading choose_reading(const StoredTable& stored, const ReadingHints& hints);

}  // namespace anymul
