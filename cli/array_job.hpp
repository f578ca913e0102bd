// What `conv` and `matmul` share: .npy operands, the multiplier, the epilogue and the check.
#pragma once

#include <string>
#include <vector>

#include "arrays.hpp"
#include "command.hpp"
#include "option_flags.hpp"

namespace anymul::cli {

class ArrayJob {
 public:
  std::vector<Option> options();

  /// `layout` is the order of the axes in the files of x, the residual and the output.
  [[nodiscard]] int run(const Describe& describe, Layout layout = Layout::row_major) const;

 private:
  OptionFlags arithmetic_;
  std::string x_;
  std::string w_;
  std::string output_;
  std::string bias_;
  std::string scale_;
  std::string residual_;
  std::string initial_;
  std::string start_;
  std::string algorithm_;
  std::string device_ = "auto";
  std::int64_t threads_ = 0;
  bool verify_ = false;
  bool list_algorithms_ = false;
};

}  // namespace anymul::cli
