// Helpers that are compiled once, for the baseline, and shared by every build of the kernels.
#pragma once

#include "softpg/runtime.hpp"

namespace softpg {

/// Throws std::invalid_argument with a printf-style message.
[[noreturn, gnu::format(printf, 1, 2)]] void fail(const char* format, ...);

/// Working memory, on a cache line. It comes from this thread's `LentRoom` for as long as that
/// lasts.
void* take_scratch(std::size_t bytes);
void release_scratch(void* memory) noexcept;

/// While one exists, this thread's kernels work in `memory` rather than allocate.
class LentRoom {
 public:
  LentRoom(void* memory, std::size_t bytes);
  LentRoom(const LentRoom&) = delete;
  LentRoom& operator=(const LentRoom&) = delete;
  ~LentRoom();
};

/// Below this many elements, waking threads costs more than it saves.
constexpr Size elements_per_thread = 16384;

}  // namespace softpg
