// The members of `Options` by name. Python's keywords, the command line's flags, and the text of
// problems and tuning keys all come from this table.
#pragma once

#include <optional>
#include <string>
#include <tuple>

#include "anymul/options.hpp"

namespace anymul {

template <class Value>
struct OptionEntry {
  const char* name;
  Value Options::*member;
  const char* flags = nullptr;  ///< null if the command line lacks it
  const char* help = nullptr;
};

template <class Value, class... Texts>
OptionEntry(const char*, Value Options::*, Texts...) -> OptionEntry<Value>;

/// Tuning keys print them in this order, so a new one goes at the end.
inline constexpr std::tuple kOptionTable{
    OptionEntry{"multiplier", &Options::multiplier, "-m,--multiplier",
                "A multiplier string or file"},
    OptionEntry{"precision", &Options::precision, "--precision", "strict, ordered, tf32 or fast"},
    OptionEntry{"activation", &Options::activation, "--activation",
                "none, relu, sigmoid, tanh, gelu or silu"},
    OptionEntry{"alpha", &Options::alpha, "--alpha", "Multiplies the sum"},
    OptionEntry{"beta", &Options::beta, "--beta", "Multiplies --initial, which is then added"},
    OptionEntry{"out_dtype", &Options::out_dtype, "--out-dtype",
                "Type of the output, such as int64"},
    OptionEntry{"quantize_x", &Options::quantize_x},
    OptionEntry{"quantize_w", &Options::quantize_w},
    OptionEntry{"quantize_out", &Options::quantize_out},
    OptionEntry{"x_format", &Options::x_format, "--x-format", "Quantises x, as int8 or mxfp4 do"},
    OptionEntry{"w_format", &Options::w_format, "--w-format", "Quantises w, as int4:group=32 does"},
    OptionEntry{"accumulator", &Options::accumulator, "--accumulator",
                "Such as saturate:bits=16, fp16 or h100, or an adder's file"},
};

template <class Visit>
void for_each_option(const Visit& visit) {
  std::apply([&](const auto&... entry) { (visit(entry), ...); }, kOptionTable);
}

// The values that users give as a word. Numbers need nothing here.

inline std::string word_of(const Multiplier& value) { return value.name(); }
inline std::string word_of(const Accumulator& value) { return value.name(); }
inline std::string word_of(Precision value) { return std::string(to_string(value)); }
inline std::string word_of(Activation value) { return std::string(to_string(value)); }
inline std::string word_of(DType value) { return std::string(to_string(value)); }
inline std::string word_of(const std::optional<Format>& value) {
  return value ? value->name() : "";
}

inline void parse_word(std::string_view word, std::optional<Format>& value) { value.emplace(word); }
inline void parse_word(std::string_view word, Multiplier& value) { value = Multiplier(word); }
inline void parse_word(std::string_view word, Accumulator& value) { value = Accumulator(word); }
inline void parse_word(std::string_view word, Precision& value) { value = parse_precision(word); }
inline void parse_word(std::string_view word, Activation& value) { value = parse_activation(word); }
inline void parse_word(std::string_view word, DType& value) { value = parse_dtype(word); }

template <class Value>
concept Word = requires(Value value) {
  parse_word("", value);
};

template <class Value>
concept OptionalWord = Word<typename Value::value_type>;

template <Word Value>
std::string word_of(const std::optional<Value>& value) {
  return value ? word_of(*value) : "";
}

template <Word Value>
void parse_word(std::string_view word, std::optional<Value>& value) {
  parse_word(word, value.emplace());
}

}  // namespace anymul
