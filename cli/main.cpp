#include <cstdio>
#include <exception>

#include "command.hpp"

namespace anymul::cli {

std::unique_ptr<Command> make_conv();
std::unique_ptr<Command> make_matmul();
std::unique_ptr<Command> make_project();
std::unique_ptr<Command> make_inspect();
std::unique_ptr<Command> make_import();
std::unique_ptr<Command> make_export();
std::unique_ptr<Command> make_bench();
std::unique_ptr<Command> make_tune();

namespace {

constexpr CommandEntry kCommands[] = {
    {"conv", "Convolve two .npy files", make_conv},
    {"matmul", "Multiply two .npy files", make_matmul},
    {"project", "Compute activation(a*x + b*y) of two .npy files", make_project},
    {"inspect", "Show a multiplier's errors, terms and solver", make_inspect},
    {"import", "Turn circuits or C models into saved multipliers", make_import},
    {"export", "Write a layer's operands and sums as $readmemh vectors", make_export},
    {"bench", "Time and check the solvers", make_bench},
    {"tune", "Find the fastest launch settings, and save them", make_tune},
};

}  // namespace
}  // namespace anymul::cli

int main(int argc, char** argv) {
  try {
    return anymul::cli::dispatch(anymul::cli::kCommands, argc, argv);
  } catch (const std::exception& error) {
    std::fprintf(stderr, "anymul: %s\n", error.what());
    return 1;
  }
}
