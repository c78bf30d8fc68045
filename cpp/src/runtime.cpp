#include "softpg/runtime.hpp"

#include <array>
#include <cstdarg>
#include <cstdio>
#include <cstdlib>
#include <stdexcept>
#include <string_view>

#include "support.hpp"

namespace softpg {
namespace {

Target choose_target() {
  const char* wanted = std::getenv("SOFTPG_ISA");
  const Target best = best_target();
  if (wanted == nullptr || *wanted == '\0') return best;
  for (const Target target : {Target::baseline, Target::avx2, Target::avx512}) {
    if (std::string_view(wanted) == target_name(target)) return target < best ? target : best;
  }
  fail("SOFTPG_ISA must be baseline, avx2 or avx512, got '%s'", wanted);
}

}  // namespace

Target best_target() {
#ifdef __x86_64__
  __builtin_cpu_init();
  // F16C, which the AVX2 kernels also use, came no later than FMA on any maker's processors.
  if (!__builtin_cpu_supports("avx2") || !__builtin_cpu_supports("fma")) return Target::baseline;
  const bool avx512 = __builtin_cpu_supports("avx512f") && __builtin_cpu_supports("avx512cd") &&
                      __builtin_cpu_supports("avx512dq") && __builtin_cpu_supports("avx512bw") &&
                      __builtin_cpu_supports("avx512vl");
  return avx512 ? Target::avx512 : Target::avx2;
#else
  return Target::baseline;
#endif
}

Target active_target() {
  static const Target target = choose_target();
  return target;
}

const char* target_name(Target target) {
  constexpr std::array names{"baseline", "avx2", "avx512"};
  return names.at(static_cast<std::size_t>(target));
}

void fail(const char* format, ...) {
  std::array<char, 256> message{};
  va_list arguments;
  va_start(arguments, format);
  std::vsnprintf(message.data(), message.size(), format, arguments);
  va_end(arguments);
  throw std::invalid_argument(message.data());
}

}  // namespace softpg
