// Every pass, for the backends that run them.
#pragma once

#include "passes/border.hpp"
#include "passes/combine.hpp"
#include "passes/expand.hpp"
#include "passes/finish_sums.hpp"
#include "passes/line_up.hpp"
#include "passes/mix.hpp"
#include "passes/quantize.hpp"
#include "passes/seen_sums.hpp"
#include "passes/softmax.hpp"
