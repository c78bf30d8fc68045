// How kernels are called: a job is a plain struct over the caller's buffers, and `run` hands it
// to the build of its kernel that suits this processor.
#pragma once

#include <cstddef>
#include <cstdint>

namespace softpg {

using Size = std::ptrdiff_t;

/// g = advantage * (e_A - c * pi), where c is 1, 0, or 1 only if advantage > 0 and sum(z) >= 0.
enum class Estimator : std::int32_t { reg = 0, alt = 1, guarded = 2 };

/// Rounding may leave centred logits this far below a sum of zero, which the guard allows for.
constexpr double guard_tolerance = 1e-4;

/// `guarded` does not push down an action that is already less likely than this. Otherwise
/// logits would spread without limit, and the time to adapt would grow with the learner's age.
constexpr double guard_floor = 1e-5;

/// Instruction sets, lowest first. `baseline` is SSE2 on x86 and NEON on Arm.
enum class Target : std::int32_t { baseline, avx2, avx512 };

/// The best set that the processor has, lowered by the environment variable SOFTPG_ISA.
/// Throws std::invalid_argument if that names no set.
Target active_target();
/// The best set that the processor has.
Target best_target();
const char* target_name(Target target);

/// The threads that a large call uses. Results do not depend on it.
int get_num_threads();
void set_num_threads(int threads);
bool has_openmp();
extern thread_local bool works_alone;

/// While one exists, calls from this thread use no other.
class WorkingAlone {
 public:
  [[gnu::always_inline]] WorkingAlone() : before_(works_alone) { works_alone = true; }
  WorkingAlone(const WorkingAlone&) = delete;
  WorkingAlone& operator=(const WorkingAlone&) = delete;
  [[gnu::always_inline]] ~WorkingAlone() { works_alone = before_; }

 private:
  bool before_;
};

template <Target, class Job>
Size execute(const Job& job);

/// Runs a job. Throws std::invalid_argument on bad values, before any weight changes.
/// The result is 0 unless the job says otherwise.
/// It is always inlined, so that the linker has no copy built for a newer processor to choose.
template <class Job>
[[gnu::always_inline]] inline Size run(const Job& job) {
#ifdef __x86_64__
  static const Target target = active_target();
  if (target == Target::avx512) return execute<Target::avx512>(job);
  if (target == Target::avx2) return execute<Target::avx2>(job);
#endif
  return execute<Target::baseline>(job);
}

}  // namespace softpg
