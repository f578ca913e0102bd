#pragma once

#include "passes/pass.hpp"

namespace anymul::cpu {

void run_pass(const AnyPass& pass);

}  // namespace anymul::cpu
