// Unlike in returns.cpp, a decay may be any number, and one of 0 does not stop NaN.
#include "simd/transpose.hpp"
#include "softpg/primitives.hpp"

namespace softpg::SOFTPG_TARGET {

/// The step that is worked on after `done` others.
template <class T>
Size step_after(const Recurrence<T>& job, Size steps, Size done) {
  return job.is_forward ? done : steps - 1 - done;
}

/// Series whose steps are contiguous. Several at once hide each other's latency.
template <Size count, class T>
void recur_along(const Recurrence<T>& job, auto steps, Size first) {
  // Every lane holds the same number, so that it rounds as in recur_across.
  Vector<T> last[count];
  unrolled<count>([&](auto series) { last[series] = Vector<T>(job.ends[first + series]); });
  for (Size done = 0; done < steps; ++done) {
    unrolled<count>([&](auto series) {
      const Size i = (first + series) * steps + step_after(job, steps, done);
      last[series] = fma(Vector<T>(job.decays[i]), last[series], Vector<T>(job.terms[i]));
      job.out[i] = last[series].data[0];
    });
  }
}

template <class T>
[[gnu::flatten]] Size recur_each(const Recurrence<T> job, auto steps) {
  constexpr Size together = 4;
  Size done = 0;
  for (; done + together <= job.outer; done += together) recur_along<together>(job, steps, done);
  for (; done < job.outer; ++done) recur_along<1>(job, steps, done);
  return 0;
}

/// Series that lie side by side, one in each lane.
template <class T>
[[gnu::flatten]] void recur_across(const Recurrence<T> job, Size block) {
  const auto start_of = [&](Size done) {
    return (block * job.steps + step_after(job, job.steps, done)) * job.inner;
  };
  const auto step = [&](auto lanes, Size done, Vector<T> last) {
    const auto here = lanes.at(start_of(done) + lanes.start);
    const Vector<T> y = fma(here.load(job.decays), last, here.load(job.terms));
    here.store(job.out, y);
    return y;
  };
  const Size whole = job.inner - job.inner % width<T>;
  const T* ends = job.ends + block * job.inner;
  for (Size done = 0; done < job.steps; ++done) {
    const T* last = done > 0 ? job.out + start_of(done - 1) : ends;
    for (Lanes<T, true> lanes; lanes.start < whole; lanes.start += width<T>)
      step(lanes, done, lanes.load(last));
  }
  if (whole == job.inner) return;
  // Leftovers stay in a register, since a load waits long for a masked store.
  const Lanes<T, false> rest{whole, job.inner - whole};
  Vector<T> last = rest.load(ends);
  for (Size done = 0; done < job.steps; ++done) last = step(rest, done, last);
}

template <class T>
Size recur(const Recurrence<T>& job) {
  if (job.inner == 1)
    return with_count<2, 3, 4, 5>(job.steps, [&](auto steps) { return recur_each(job, steps); });
  for (Size block = 0; block < job.outer; ++block) recur_across(job, block);
  return 0;
}

}  // namespace softpg::SOFTPG_TARGET

namespace softpg {
SOFTPG_FLOAT_KERNELS(Recurrence, recur)
}  // namespace softpg
