// One entry to all the project's parsers, for the fuzzer and for the mutation test.
//
// An input's first line is a file's name, perhaps with options, and the rest is that file. Under
// the names "string", "tensor" and "tuning" it is a multiplier string, a .npy tensor or a tuning
// file.
#pragma once

#include <fmt/format.h>

#include <stdexcept>
#include <string>
#include <string_view>
#include <vector>

#include "anymul/error.hpp"
#include "io/npy_format.hpp"
#include "io/text.hpp"
#include "multiplier/files/load.hpp"
#include "plan/tuning_file.hpp"

namespace anymul::test {

inline void require(bool holds, const char* what) {
  if (!holds) throw std::logic_error(what);
}

inline void use(const Multiplier& multiplier) {
  const Multiplier saved = Multiplier::from_bytes(multiplier.swapped().to_bytes());
  require(saved.swapped().fingerprint() == multiplier.fingerprint(), "saving changed the products");
  // Factorising is slow beside parsing, so only some of the multipliers get that far.
  if (multiplier.fingerprint().starts_with("00"))
    require(multiplier.terms().value_or(0) >= 0, "negative terms");
}

/// Whether the input was accepted. Throws only if a parser misbehaves.
inline bool parse_anything(std::string_view input) {
  std::string_view options = take_until(input, '\n');
  const std::string name(take_until(options, ':'));
  try {
    if (name == "tuning") {
      const TuningFile file = parse_tuning_file(input);
      const TuningFile again = parse_tuning_file(format_tuning_file(file.entries));
      require(again.faults.empty() && again.entries.size() == file.entries.size(),
              "entries were lost");
      return file.faults.empty();
    }
    if (name == "tensor") {
      const NpyHeader header = parse_npy_header(input, input.size());
      std::vector<char> data(input.begin() + header.data_offset, input.end());
      to_native_row_major(header, data.data());
    } else if (name == "string") {
      // Keeps to the current folder.
      use(input.substr(0, input.find('/')));
    } else {
      use(parse_multiplier_file(name, input, options));
    }
    return true;
  } catch (const Error&) {
    return false;
  }
}

/// A valid input of every kind.
inline std::vector<std::string> seed_inputs() {
  std::string words;
  std::string triples;
  for (int index = 0; index < 16; ++index) {
    words += {static_cast<char>(index / 4 * (index % 4)), 0};
    triples +=
        fmt::format("{} {} {}\n", index / 4 - 2, index % 4 - 2, (index / 4 - 2) * (index % 4 - 2));
  }
  std::string fortran = format_npy_header('i', 2, {2, 4, 2}) + words;
  fortran.replace(fortran.find("False"), 5, "True ").replace(fortran.find('<'), 1, ">");
  const std::vector<Term> terms{{3, {0, 1, 2, 3}, {0, 1}}};
  return {
      "string\ntrunc:frac=8,cut=4",
      "string\ntrunc:bits=4,cut=5,signed",
      "string\nbroken_array:bits=16,rows=2,cut=3,signmag,swap",
      "string\nperforated:frac=32,first=1,rows=31",
      "string\ndrum:bits=6,keep=3",
      "string\nlmul:frac=5,carry",
      "tensor\n" + fortran,
      "t.npy:frac=2\n" + format_npy_header('u', 2, {4, 4}) + words,
      "t.bin:bits=2x2,swap\n" + words,
      "MBM_2.bin\n" + words.substr(0, 16),
      "t.csv\n\xef\xbb\xbf#\r\n,0,1,2,3\n0,0,0,0,0\n1,0,1.0,2,3\n2,0,2,\"4\",6\n3,0,3,6,7e0",
      "t.csv\nw\\x;0;1;2;3\n0;0,0;0;0;0\n1;0;1,000;2;3\n2;0;2;4E0;6\n3;(1);3;6;9,00",
      "t.txt\n# w x approx\n" + triples,
      "mul2s.txt:offset\n4 2 0 -2\n2 1 0 -1\n0 0 0 0\n-2 -1 0 1\n",
      "t.txt\nlog\nLUT for approximate multiplier:\n" + triples + "gradient\n0 0 0.5\n",
      "t.h\n#if 1\nuint8_t t[4][4] = {{0,0,0,0}, /**/ {0,1,2,3},\n{0,2,4,6u},{0,3,6,0x7}};",
      "t.anymul\n" + Multiplier("kulkarni:bits=4").with_costs({.power_mw = 0.5}).to_bytes(),
      "t.anymul:signmag\n" +
          Multiplier::from_table(Multiplier("mitchell:bits=2").table(), 2, 2).to_bytes(),
      "t.anymul\n" + Multiplier::from_terms(terms, 2, 1).to_bytes(),
      "tuning\n" +
          format_tuning_file({{{"problem", "options", "cpu", "1"}, {"lifted", {1, 2}, 0.5}}}),
  };
}

}  // namespace anymul::test
