// Gradients and updates of tables and linear policies.
#include "arrays/checks.hpp"
#include "arrays/dense_gradient.hpp"
#include "policy.hpp"

namespace softpg::SOFTPG_TARGET {

/// Calls visit(row of the weights, value) for each feature of one sample.
template <class T, class Visit>
void each_feature(const WeightGradient<T>& job, Size sample, Visit visit) {
  const Features<T>& features = job.features;
  if (features.values == nullptr) {
    visit(features.indices[sample], T(1));
  } else if (features.indices == nullptr) {
    const Size count = job.weights.rows;
    for (Size row = 0; row < count; ++row) visit(row, features.values[sample * count + row]);
  } else {
    for (Size i = features.offsets[sample]; i < features.offsets[sample + 1]; ++i) {
      visit(features.indices[i], features.values[i]);
    }
  }
}

template <class T>
void check_features(const WeightGradient<T>& job) {
  const Features<T>& features = job.features;
  if (features.values == nullptr) {
    return check_range("states", features.indices, features.samples, job.weights.rows);
  }
  if (features.indices == nullptr) return;
  const Size entries = features.offsets[features.samples];
  const Size bad = first_out_of_range(features.indices, entries, job.weights.rows);
  if (bad >= 0) fail("features has column %td, which is out of range", Size{features.indices[bad]});
}

/// to += factor * from. The leftover is scalar: a masked store would stall the next use of a row.
template <class T>
void add_row(T* to, const T* from, T factor, Size count) {
  Size i = 0;
  for (; i + width<T> <= count; i += width<T>) {
    const Lanes<T, true> lanes{i};
    lanes.store(to, lanes.load(to) + lanes.load(from) * factor);
  }
  for (Size lane = 0; lane < width<T> - 1 && i < count; ++lane, ++i) to[i] += from[i] * factor;
}

/// Refuses an update whose step, `factor` times a row of `steps`, is not finite.
template <class T>
void check_steps(const T* steps, Size rows, Size actions, T factor, const char* row_name) {
  each_vector<T>(0, rows * actions, [&](auto lanes) {
    each_set(~is_finite(lanes.load(steps) * factor), [&](Size lane) {
      fail(
          "the update is not finite in %s %td: look for NaN or infinity in its weights, features "
          "and advantages, or lower lr",
          row_name, (lanes.start + lane) / actions);
    });
  });
}

template <class T>
T greatest_feature(const WeightGradient<T>& job) {
  T greatest = 1;
  for (Size sample = 0; job.features.values != nullptr && sample < job.features.samples; ++sample) {
    each_feature(job, sample, [&](Size, T value) {
      greatest = value > greatest ? value : -value > greatest ? -value : greatest;
    });
  }
  return greatest;
}

template <class T>
[[gnu::flatten]] void gather_logits(const WeightGradient<T>& job, Size begin, Size end, T* logits) {
  const Size actions = job.weights.actions;
  for (Size sample = begin; sample < end; ++sample) {
    each_vector<T>(0, actions, [&](auto lanes) {
      Vector<T> sum(0);
      each_feature(job, sample, [&](Size row, T value) {
        sum = fma(lanes.load(job.weights.data + row * actions), Vector<T>(value), sum);
      });
      lanes.store(logits + sample * actions, sum);
    });
  }
}

/// The general way: logits for every sample, their gradients, and those added to the weights.
template <class T>
void add_by_sample(const WeightGradient<T>& job, Logits<T> logits) {
  const Size actions = logits.actions;
  const Scratch<T> buffer(logits.rows * actions);
  const bool tabular = job.features.values == nullptr;
  const Scratch<std::int64_t> starts(tabular ? logits.rows : 0);
  if (tabular) {  // The table's own rows are the logits.
    for (Size i = 0; i < logits.rows; ++i) starts[i] = job.features.indices[i] * actions;
    logits.starts = starts.data();
  } else {
    in_parallel(logits.rows, actions, 16, [&](Size begin, Size end) {
      gather_logits(job, begin, end, buffer.data());
      return Size{0};
    });
    logits.data = buffer.data();
  }
  run(LogitGradient<T>{logits, job.experience, buffer.data()});
  const auto rate = static_cast<T>(job.rate);
  if (job.out == job.weights.data) {
    check_steps(buffer.data(), logits.rows, actions, rate * greatest_feature(job), "row");
  }
  for (Size sample = 0; sample < logits.rows; ++sample) {
    each_feature(job, sample, [&](Size row, T value) {
      add_row(job.out + row * actions, buffer.data() + sample * actions, rate * value, actions);
    });
  }
}

/// What the samples at one state add up to.
struct Visits {
  double gains;  ///< The positive advantages.
  double all;
  bool seen;
};

/// The weight of the policy in a state's summed gradient. The rule reads only an advantage's sign.
template <class T>
double centring(const WeightGradient<T>& job, Size state, const Visits& visits) {
  const Size actions = job.weights.actions;
  const Along<T> row{0, actions, job.weights.data + state * actions, nullptr, nullptr};
  const auto centres = [&, estimator = job.experience.estimator](T sign) {
    return estimator_rule(
               estimator == Estimator::reg, estimator == Estimator::guarded, sign,
               [&] { return sum_of_logits(row).get(0); }, [] { return T(1); })
        .centred;
  };
  if (centres(-1)) return visits.all;
  return centres(1) ? visits.gains : 0;
}

template <class T>
bool is_spared(Estimator estimator, T advantage, T prob) {
  return estimator_rule(
             false, estimator == Estimator::guarded, advantage, [] { return T(0); },
             [&] { return prob; })
      .spared;
}

/// Adds each advantage to its state's visits and, unless spared(advantage, pair), to its push.
template <class T>
void add_advantages(const WeightGradient<T>& job, double* pushes, Visits* visits, auto spared) {
  for (Size sample = 0; sample < job.features.samples; ++sample) {
    const Size state = job.features.indices[sample];
    const Size pair = state * job.weights.actions + job.experience.actions[sample];
    const double advantage = job.experience.advantages[sample];
    pushes[pair] += zero_unless(!spared(job.experience.advantages[sample], pair), advantage);
    visits[state] = {visits[state].gains + (advantage + __builtin_fabs(advantage)) / 2,
                     visits[state].all + advantage, true};
  }
}

/// A table with fewer states than samples needs only one softmax per state.
template <class T>
void add_by_state(const WeightGradient<T>& job) {
  const Size states = job.weights.rows;
  const Size actions = job.weights.actions;
  const Estimator estimator = job.experience.estimator;
  const Scratch<T> steps(states * actions);
  run(Softmax<T>{job.weights, steps.data()});
  const Scratch<double> pushes(states * actions);
  const Scratch<Visits> visits(states);
  std::memset(pushes.data(), 0, sizeof(double) * states * actions);
  for (Size state = 0; state < states; ++state) visits[state] = {};
  Size floored = 0;
  for (Size i = 0; i < states * actions; ++i)
    floored |= Size{is_spared<T>(estimator, -1, steps[i])};
  if (floored == 0) {
    add_advantages(job, pushes.data(), visits.data(), [](T, Size) { return false; });
  } else {  // An infinite advantage stays in, so that its update is refused.
    add_advantages(job, pushes.data(), visits.data(), [&](T advantage, Size pair) {
      return __builtin_isfinite(advantage) && is_spared(estimator, advantage, steps[pair]);
    });
  }
  const double inverse_temperature = 1 / job.weights.temperature;
  for (Size state = 0; state < states; ++state) {
    const bool seen = visits[state].seen;
    const double weight = seen ? centring(job, state, visits[state]) : 0;
    for (Size i = state * actions; i < (state + 1) * actions; ++i) {
      steps[i] = seen ? static_cast<T>((pushes[i] - weight * steps[i]) * inverse_temperature) : 0;
    }
  }
  const auto rate = static_cast<T>(job.rate);
  if (job.out == job.weights.data) check_steps(steps.data(), states, actions, rate, "state");
  for (Size state = 0; state < states; ++state) {
    if (visits[state].seen)
      add_row(job.out + state * actions, &steps[state * actions], rate, actions);
  }
}

/// Returns false, having changed nothing, if an update is not finite.
template <class T>
bool add_by_tile(const WeightGradient<T>& job) {
  const Size count = job.weights.rows * job.weights.actions;
  const Scratch<T> gradient(count);
  dense_gradient(job, gradient.data());
  const auto rate = static_cast<T>(job.rate);
  for (Size i = 0; job.out == job.weights.data && i < count; ++i) {
    if (!__builtin_isfinite(gradient[i] * rate)) return false;
  }
  add_row(job.out, gradient.data(), rate, count);
  return true;
}

template <class T>
Size weight_gradient(const WeightGradient<T>& job) {
  Logits<T> sampled = job.weights;
  sampled.rows = job.features.samples;
  check_logits(sampled);
  check_features(job);
  if (!__builtin_isfinite(static_cast<T>(job.rate))) fail("lr must be finite, got %g", job.rate);
  if (job.features.values == nullptr && sampled.mask == nullptr &&
      2 * job.weights.rows <= sampled.rows) {
    check_taken(sampled, job.experience.actions);
    add_by_state(job);
    return 0;
  }
  if (job.features.indices == nullptr && sampled.actions <= most_dense_actions &&
      sampled.rows >= 8) {
    check_taken(sampled, job.experience.actions);
    if (add_by_tile(job)) return 0;  // If not, the general way finds the row that is to blame.
  }
  add_by_sample(job, sampled);
  return 0;
}

}  // namespace softpg::SOFTPG_TARGET

namespace softpg {
SOFTPG_FLOAT_KERNELS(WeightGradient, weight_gradient)
}  // namespace softpg
