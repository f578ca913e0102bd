#include "option_flags.hpp"

#include <type_traits>

#include "arithmetic/option_table.hpp"

namespace anymul::cli {

void OptionFlags::add_options(std::vector<Option>& all) {
  for_each_option([&]<class Value>(const OptionEntry<Value>& entry) {
    if (entry.flags == nullptr) return;
    Value& value = numbers_.*entry.member;
    if constexpr (std::is_arithmetic_v<Value>) {
      all.push_back({entry.flags, &value, entry.help});
    } else if constexpr (Word<Value> || OptionalWord<Value>) {
      all.push_back({entry.flags, &(words_[entry.name] = word_of(value)), entry.help});
    }
  });
}

Options OptionFlags::options() const {
  Options options = numbers_;
  for_each_option([&]<class Value>(const OptionEntry<Value>& entry) {
    if constexpr (Word<Value> || OptionalWord<Value>) {
      Value& value = options.*entry.member;
      const auto given = words_.find(entry.name);
      if (given != words_.end() && given->second != word_of(value))
        parse_word(given->second, value);
    }
  });
  return options;
}

}  // namespace anymul::cli
