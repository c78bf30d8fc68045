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

constexpr std::uint64_t split_mix_step = 0x9E3779B97F4A7C15;

/// The output of a SplitMix64 stream (Steele, Lea and Flood) whose state has become `word`.
[[gnu::always_inline]] inline std::uint64_t mixed(std::uint64_t word) {
  word = (word ^ (word >> 30)) * 0xBF58476D1CE4E5B9;
  word = (word ^ (word >> 27)) * 0x94D049BB133111EB;
  return word ^ (word >> 31);
}

/// Below this many elements, waking threads costs more than it saves.
constexpr Size elements_per_thread = 16384;

}  // namespace softpg
