#pragma once

#include <map>
#include <string>
#include <vector>

#include "anymul/options.hpp"
#include "command.hpp"

namespace anymul::cli {

/// A flag for each entry of the library's table of options that has one.
class OptionFlags {
 public:
  void add_options(std::vector<Option>& all);
  [[nodiscard]] Options options() const;

 private:
  Options numbers_;                           ///< the parser writes these directly
  std::map<std::string, std::string> words_;  ///< by the option's name
};

}  // namespace anymul::cli
