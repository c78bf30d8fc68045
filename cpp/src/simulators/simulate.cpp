// What the built-in simulators share: restarts, masks and random streams.
#include "simulators/acrobot.hpp"
#include "simulators/bandit.hpp"
#include "simulators/cart_pole.hpp"
#include "simulators/chain.hpp"
#include "simulators/dot_reacher.hpp"
#include "simulators/mountain_car.hpp"
#include "simulators/phases.hpp"
#include "simulators/table.hpp"
#include "simulators/worlds.hpp"

namespace softpg::SOFTPG_TARGET {

/// A vector of worlds, held in registers for one call.
template <class Task, class L>
class Stepper {
 public:
  Stepper(const Simulate<Task>& job, L lanes, Live live)
      : task_(job.task), worlds_(job.worlds), lanes_(lanes), live_(live) {
    for (Size i = 0; i < Rules::state_size; ++i) state_[i] = lanes.load(worlds_.state[i]);
  }

  Size step() {
    const Doubles action = take_action(worlds_, lanes_, live_, Rules::actions(task_));
    const Result result = Rules::step(task_, state_, action, random_);
    age_ += 1.0;
    const Size events =
        store_outcome(worlds_, lanes_, live_, age_, result.reward, result.terminated);
    const Live truncated = live_ & (age_ >= Doubles(worlds_.max_episode_steps));
    Rules::observe(state_, observation_);
    for (Size i = 0; i < Rules::observation_size; ++i)
      lanes_.store(worlds_.next_observations[i], observation_[i]);
    // Restarting from a fixed state costs less than a branch that cannot be predicted.
    if (requires { Rules::has_fixed_start; } || (events & some_ended) != 0) {
      save_mask(worlds_.final_mask, truncated);
      restart(truncated | (live_ & result.terminated));
    }
    return events;
  }

  void restart(Live ended) {
    Random random = random_;
    Doubles fresh[Rules::state_size];
    for (Size i = 0; i < Rules::state_size; ++i) fresh[i] = state_[i];
    Rules::reset(task_, fresh, random, ended);
    random_.follow(random, ended);
    drew_ = true;
    for (Size i = 0; i < Rules::state_size; ++i) state_[i] = select(ended, fresh[i], state_[i]);
    age_ = zero_unless(~ended, age_);
    Rules::observe(state_, observation_);
  }

  void save() const {
    if (drew_) random_.save(worlds_.streams, lanes_, live_);
    lanes_.update(worlds_.age, live_, age_);
    for (Size i = 0; i < Rules::state_size; ++i) lanes_.update(worlds_.state[i], live_, state_[i]);
    for (Size i = 0; i < Rules::observation_size; ++i) {
      lanes_.update(worlds_.observations[i], live_, observation_[i]);
    }
    save_mask(worlds_.mask, live_);
  }

 private:
  using Rules = Dynamics<Task>;

  void save_mask([[maybe_unused]] const Rows<bool>& mask, [[maybe_unused]] Live wanted) const {
    if constexpr (requires { task_.mask; }) {
      if (task_.mask == nullptr || mask.data == nullptr) return;
      const Live swapped = is_swapped(worlds_, lanes_);
      const Size actions = Rules::actions(task_);
      const auto save = [&](Live where, bool reversed) {
        if (!xsimd::any(where)) return;
        Rules::each_legality(task_, state_, [&](Size action, Live legal) {
          lanes_.update(mask[reversed ? actions - 1 - action : action], where, legal);
        });
      };
      save(wanted & ~swapped, false);
      save(wanted & swapped, true);
    }
  }

  const Task& task_;
  const Worlds& worlds_;
  L lanes_;
  Live live_;
  Random random_{worlds_.streams, lanes_};
  bool drew_ = Rules::is_random;
  Doubles age_ = lanes_.load(worlds_.age);
  Doubles state_[Rules::state_size];
  Doubles observation_[Rules::observation_size];
};

template <class Task>
Size simulate(const Simulate<Task>& job) {
  using Rules = Dynamics<Task>;
  const Worlds& worlds = job.worlds;
  if (worlds.state.count != Rules::state_size ||
      worlds.observations.count != Rules::observation_size) {
    fail("this task has %td state and %td observation lines", Rules::state_size,
         Rules::observation_size);
  }
  return each_active(worlds.batch, 2 * Rules::state_size, [job]<class L>(L lanes, Live live) {
    Stepper<Task, L> stepper(job, lanes, live);
    Size events = 0;
    if (job.restart) {
      stepper.restart(live);
    } else {
      events = stepper.step();
    }
    stepper.save();
    return events;
  });
}

}  // namespace softpg::SOFTPG_TARGET

namespace softpg {
SOFTPG_KERNEL(Simulate<Bandit>, simulate)
SOFTPG_KERNEL(Simulate<Chain>, simulate)
SOFTPG_KERNEL(Simulate<MountainCar>, simulate)
SOFTPG_KERNEL(Simulate<Acrobot>, simulate)
SOFTPG_KERNEL(Simulate<CartPole>, simulate)
SOFTPG_KERNEL(Simulate<DotReacher>, simulate)
SOFTPG_KERNEL(Simulate<Table>, simulate)
SOFTPG_KERNEL(Simulate<Phases>, simulate)
}  // namespace softpg
