#include "arithmetic/format.hpp"

#include <algorithm>
#include <array>
#include <utility>

#include "core/fail.hpp"
#include "io/text.hpp"
#include "multiplier/model.hpp"
#include "multiplier/option_list.hpp"
#include "multiplier/ports.hpp"

namespace anymul {
namespace {

constexpr int kMxGroup = 32;
constexpr int kLargestGroup = 1 << 24;
/// Products of larger elements overflow fp32 before their scales could shrink them.
constexpr int kMostScaledExponentBits = 6;

struct Alias {
  std::string_view name;
  ElementFormat element;
  Scaling scaling{Per::group, kMxGroup, ScaleRule::floor};
};

constexpr std::array kAliases{
    Alias{"mxfp8", ElementFormat::floats(4, 3)}, Alias{"mxfp6", ElementFormat::floats(2, 3)},
    Alias{"mxfp4", ElementFormat::floats(2, 1)}, Alias{"mxint8", ElementFormat::integers(8, true)},
    Alias{"nvfp4", ElementFormat::floats(2, 1), {Per::group, 16, ScaleRule::nvfp4}}};

template <class Value>
using Word = std::pair<std::string_view, Value>;

constexpr std::array kPers{Word<Per>{"row", Per::row}, Word<Per>{"tensor", Per::tensor},
                           Word<Per>{"none", Per::none}};
constexpr std::array kRules{
    Word<ScaleRule>{"floor", ScaleRule::floor}, Word<ScaleRule>{"ceil", ScaleRule::ceil},
    Word<ScaleRule>{"even", ScaleRule::even}, Word<ScaleRule>{"rceil", ScaleRule::rceil}};

template <class Value, std::size_t kCount>
std::optional<Value> read_word(OptionList& options, std::string_view option,
                               const std::array<Word<Value>, kCount>& words) {
  const auto given = options.value(option);
  if (!given) return std::nullopt;
  std::string choices;
  for (const auto& [word, value] : words) {
    if (word == *given) return value;
    choices.append(choices.empty() ? "" : ", ").append(word);
  }
  fail("{} is {}; expected one of {}", option, excerpt(*given), choices);
}

template <class Value, std::size_t kCount>
std::string_view word_for(Value value, const std::array<Word<Value>, kCount>& words) {
  return std::ranges::find(words, value, &Word<Value>::second)->first;
}

Scaling default_scaling(const ElementFormat& element) {
  return {element.is_float() && element.bits > 8 ? Per::none : Per::row};
}

std::string name_of(const Format::Details& format) {
  const Scaling& scaling = format.scaling;
  std::string name = format.element.name();
  Scaling implied = default_scaling(format.element);
  for (const Alias& alias : kAliases) {
    if (alias.element == format.element && alias.scaling.group == scaling.group &&
        (alias.scaling.by_powers_of_two() ? scaling.by_powers_of_two()
                                          : alias.scaling == scaling)) {
      name = alias.name;
      implied = alias.scaling;
    }
  }
  char separator = ':';
  const auto add = [&](const std::string& option) {
    name += std::exchange(separator, ',');
    name += option;
  };
  if (scaling.per != implied.per) {
    add(scaling.per == Per::group ? fmt::format("group={}", scaling.group)
                                  : fmt::format("per={}", word_for(scaling.per, kPers)));
  }
  if (scaling.rule != implied.rule) add(fmt::format("scale={}", word_for(scaling.rule, kRules)));
  if (format.is_static) add("static");
  return name;
}

Format::Details named(std::string_view name) {
  if (const auto* alias = std::ranges::find(kAliases, name, &Alias::name);
      alias != kAliases.end()) {
    return {.element = alias->element, .scaling = alias->scaling};
  }
  if (const auto element = ElementFormat::parse(name)) {
    return {.element = *element, .scaling = default_scaling(*element)};
  }
  fail(
      "no format has that name; expected int2 to int16, uint2 to uint16, e4m3, e5m2, e2m3, e3m2, "
      "e2m1 or another eXmY, fp16, bf16, fp32, mxfp8, mxfp6, mxfp4, mxint8 or nvfp4");
}

void read_scaling(OptionList& options, Format::Details& format) {
  Scaling& scaling = format.scaling;
  const auto per = read_word(options, "per", kPers);
  const auto group = options.integer("group", 1, kLargestGroup);
  if (per && group) fail("the options per and group exclude each other");
  if (per || group) scaling = {per.value_or(Per::group), group.value_or(0), scaling.rule};
  scaling.rule = read_word(options, "scale", kRules).value_or(scaling.rule);
  format.is_static = options.flag("static");

  if (format.is_static && (scaling.per != Per::tensor || scaling.rule != ScaleRule::fit)) {
    fail("static needs per=tensor, and no rule for the scale");
  }
  if (scaling.by_powers_of_two() && (scaling.per == Per::none || format.element.is_unsigned())) {
    fail("a rule for the scale needs a signed element, and per=row, per=tensor or group=N");
  }
  if (scaling.per != Per::none && format.element.is_float() &&
      format.element.exponent_bits() > kMostScaledExponentBits) {
    fail("scaled to fill its range, {} would overflow every product; expected per=none",
         format.element.name());
  }
}

Format::Details parse(std::string_view text) {
  Format::Details format = named(trimmed(take_until(text, ':')));
  OptionList options(text);
  if (format.scaling.rule != ScaleRule::nvfp4) read_scaling(options, format);
  options.refuse_unknown();
  format.name = name_of(format);
  return format;
}

/// What the port of an approximate multiplier takes, if `element` is not among that.
std::string misfit(OperandFormat port, int bits, const ElementFormat& element) {
  if (port == OperandFormat::floating) {
    return element.is_float() ? "" : "float formats, such as e4m3, mxfp4 or fp16";
  }
  const bool is_unsigned = port == OperandFormat::unsigned_int;
  const int widest = std::min(bits + (port == OperandFormat::sign_magnitude ? 1 : 0), 16);
  if (!element.is_float() && element.is_unsigned() == is_unsigned && element.bits <= widest)
    return "";
  return fmt::format("{0}int2 to {0}int{1}", is_unsigned ? "u" : "", widest);
}

}  // namespace

Format::Format(std::string_view text) {
  try {
    details_ = std::make_shared<const Details>(parse(text));
  } catch (const InvalidArgument& error) {
    fail("format {}: {}", excerpt(text), error.what());
  }
}

Format::Format(const std::string& text) : Format(std::string_view(text)) {}
Format::Format(const char* text) : Format(std::string_view(text)) {}

const std::string& Format::name() const { return details_->name; }

void check_elements(std::string_view operation, const Multiplier& multiplier,
                    const ElementFormat& x, const ElementFormat& w, std::string_view x_name,
                    std::string_view w_name) {
  if (multiplier.format() == OperandFormat::native) return;
  const auto check = [&](std::string_view name, const ElementFormat& element, int bits,
                         ElementFormat PortFormats::*port) {
    std::string expected;
    if (multiplier.format() != OperandFormat::float_ports) {
      expected = misfit(multiplier.format(), bits, element);
    } else if (const ElementFormat own = PortFormats::of(multiplier.model().core()).*port;
               own != element) {
      expected = "only " + own.name();
    }
    if (expected.empty()) return;
    fail("{}: {} is in {}, but multiplier {} takes {}; give it such a format", operation, name,
         element.name(), multiplier.name(), expected);
  };
  check(x_name, x, multiplier.x_bits(), &PortFormats::x);
  check(w_name, w, multiplier.w_bits(), &PortFormats::w);
}

}  // namespace anymul
