// Helpers that are compiled once, for the baseline, and shared by every build of the kernels.
#pragma once

#include "softpg/runtime.hpp"

namespace softpg {

/// Throws std::invalid_argument with a printf-style message.
[[noreturn, gnu::format(printf, 1, 2)]] void fail(const char* format, ...);

/// Below this many elements, waking threads costs more than it saves.
constexpr Size elements_per_thread = 16384;

}  // namespace softpg
