// A task whose functions were compiled at run time. Here they are called in order, and checked.

#include "simulators/worlds.hpp"

namespace softpg::SOFTPG_TARGET {

/// Takes a chunk of worlds through one call, a pass at a time. It stops at the first fault.
class CompiledStepper {
 public:
  CompiledStepper(const Simulate<Compiled>& job, Size begin, Size end)
      : task_(job.task), worlds_(job.worlds), begin_(begin), end_(end) {}

  Size restart() const {
    return start_episodes(active()) && fill_mask(active(), worlds_.mask) ? 0 : some_fault;
  }

  Size step() const {
    each(active(), [&](auto lanes, Live live) {
      lanes.store(task_.taken, take_action(worlds_, lanes, live, task_.actions));
      return 0;
    });
    if (!call(task_.step, active()) || !call(task_.observe, active(), worlds_.next_observations))
      return some_fault;
    const Size events = each_vector_or([&](auto lanes) { return settle(lanes); });
    const bool sound = (events & some_fault) == 0 &&
                       ((events & some_truncated) == 0 || fill_final_mask()) &&
                       ((events & some_ended) == 0 || start_episodes(choose_ended())) &&
                       fill_mask(active(), worlds_.mask);
    return sound ? events : some_fault;
  }

 private:
  const bool* active() const { return worlds_.batch.active; }

  template <class Body>
  Size each(const bool* chosen, Body body) const {
    return each_active_between(chosen, begin_, end_, body);
  }

  template <class Body>
  [[gnu::flatten]] Size each_vector_or(Body body) const {
    Size result = 0;
    each_vector<double>(begin_, end_, [&](auto lanes) { result |= body(lanes); });
    return result;
  }

  template <class T = double>
  bool call(Compiled::Loop loop, const bool* chosen, Rows<T> out = {}) const {
    const Compiled::Frame frame{begin_,
                                end_,
                                chosen,
                                worlds_.state.data,
                                worlds_.state.stride,
                                worlds_.streams.data,
                                worlds_.streams.stride,
                                out.data,
                                out.stride,
                                task_.params,
                                task_.taken,
                                worlds_.rewards,
                                worlds_.terminated,
                                task_.faults,
                                task_.exceptions};
    return loop(&frame) == 0;
  }

  template <class L>
  Size blame(L lanes, Live where, Fault fault) const {
    if (!xsimd::any(where)) return 0;
    each_set(where, [&](Size lane) { task_.faults[lanes.start + lane] = fault; });
    return some_fault;
  }

  /// Whether number i of an observation is in its space. A terminal one may overshoot a Box.
  Live fits(Size i, Doubles x, Live terminal) const {
    const Live inside = (x >= Doubles(task_.low[i])) & (x <= Doubles(task_.high[i]));
    return task_.whole[i] ? inside & (x == xsimd::floor(x)) : inside | (terminal & is_finite(x));
  }

  /// Checks and stores what `step` and `observe` gave.
  template <class L>
  Size settle(L lanes) const {
    const Live live = lanes.load(active());
    const Live terminated = lanes.load(worlds_.terminated);
    const Doubles reward = lanes.load(worlds_.rewards);
    const Doubles age = lanes.load(worlds_.age) + 1.0;
    lanes.update(worlds_.age, live, age);
    Live fitting(true);
    for (Size i = 0; i < worlds_.observations.count; ++i) {
      const Doubles x = lanes.load(worlds_.next_observations[i]);
      fitting = fitting & fits(i, x, terminated);
      lanes.update(worlds_.observations[i], live, x);
    }
    const Size events = store_outcome(worlds_, lanes, live, age, reward, terminated) |
                        blame(lanes, live & ~fitting, Fault::next_observation);
    return events | blame(lanes, live & ~is_finite(reward), Fault::reward);
  }

  const bool* choose_ended() const {
    each_vector_or([&](auto lanes) {
      lanes.store(task_.chosen, lanes.load(worlds_.terminated) | lanes.load(worlds_.truncated));
      return 0;
    });
    return task_.chosen;
  }

  bool start_episodes(const bool* chosen) const {
    if (!call(task_.reset, chosen) || !call(task_.observe, chosen, worlds_.observations))
      return false;
    return each(chosen, [&](auto lanes, Live live) {
             lanes.update(worlds_.age, live, Doubles(0));
             Live fitting(true);
             for (Size i = 0; i < worlds_.observations.count; ++i)
               fitting = fitting & fits(i, lanes.load(worlds_.observations[i]), Live(false));
             return blame(lanes, live & ~fitting, Fault::first_observation);
           }) == 0;
  }

  /// `legal` is never asked about a terminal state, where every action then counts as legal.
  bool fill_final_mask() const {
    if (worlds_.final_mask.data == nullptr) return true;
    each_vector_or([&](auto lanes) {
      const Live truncated = lanes.load(worlds_.truncated);
      lanes.store(task_.chosen, truncated & ~lanes.load(worlds_.terminated));
      for (Size a = 0; a < task_.actions; ++a)
        lanes.update(worlds_.final_mask[a], truncated, Live(true));
      return 0;
    });
    return fill_mask(task_.chosen, worlds_.final_mask);
  }

  bool fill_mask(const bool* chosen, const Rows<bool>& mask) const {
    if (task_.legal == nullptr) return true;
    const auto finish = [&](auto lanes, Live live) {
      Live some(false);
      for (Size a = 0; a < mask.count; ++a) some = some | lanes.load(mask[a]);
      if (const Live swapped = live & is_swapped(worlds_, lanes); xsimd::any(swapped)) {
        for (Size a = 0, b = mask.count - 1; a < b; ++a, --b) {
          const Live first = lanes.load(mask[a]);
          lanes.update(mask[a], swapped, lanes.load(mask[b]));
          lanes.update(mask[b], swapped, first);
        }
      }
      return blame(lanes, live & ~some, Fault::mask);
    };
    return call(task_.legal, chosen, mask) && each(chosen, finish) == 0;
  }

  const Compiled& task_;
  const Worlds& worlds_;
  Size begin_;
  Size end_;
};

inline Size simulate_compiled(const Simulate<Compiled>& job) {
  // Threads start at 16,384 worlds, from where the caller lets go of the GIL, which `print` takes.
  constexpr Size cost = elements_per_thread / 8192;
  return each_chunk(job.worlds.batch.samples, cost, [&](Size begin, Size end) {
    const CompiledStepper stepper(job, begin, end);
    return job.restart ? stepper.restart() : stepper.step();
  });
}

}  // namespace softpg::SOFTPG_TARGET

namespace softpg {
SOFTPG_KERNEL(Simulate<Compiled>, simulate_compiled)
}  // namespace softpg
