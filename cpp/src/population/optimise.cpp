// Turning summed gradients into steps.
#include "population/batch.hpp"

namespace softpg::SOFTPG_TARGET {

inline bool can_be_squared(const double* gradient, Size count) {
  Live sound(true);
  each_vector<double>(0, count, [&](auto lanes) {
    sound = sound & is_finite(lanes.load(gradient) * lanes.load(gradient));
  });
  return xsimd::all(sound);
}

/// Kingma and Ba's Adam with their constants. `shares` are the weights that its two averages have
/// gathered so far, which undo their start at zero.
inline void adam_step(const Optimise& job, Size start, double rate, double* shares) {
  shares[0] += 0.1 * (1 - shares[0]);
  shares[1] += 0.001 * (1 - shares[1]);
  const double scale = rate / shares[0];
  const double spread = 1 / shares[1];
  each_vector<double>(start, start + job.columns, [&](auto lanes) {
    const Doubles gradient = lanes.load(job.gradients);
    // A momentum that has died away would go on as a subnormal number, at many times the cost.
    Doubles mean = lanes.load(job.means) * 0.9 + gradient * 0.1;
    mean = zero_unless(xsimd::abs(mean) > Doubles(1e-140), mean);
    const Doubles square =
        xsimd::max(lanes.load(job.squares) * 0.999 + gradient * gradient * 0.001, Doubles(1e-280));
    lanes.store(job.means, mean);
    lanes.store(job.squares, square);
    lanes.store(job.weights,
                lanes.load(job.weights) + mean * scale / (xsimd::sqrt(square * spread) + 1e-8));
  });
}

inline void plain_step(const Optimise& job, Size start, double rate) {
  for (Size i = start; i < start + job.columns; ++i) job.weights[i] += rate * job.gradients[i];
}

[[gnu::flatten]] Size optimise(const Optimise& job) {
  const auto each_row = [&](auto visit) {
    for (Size sample = 0; sample < job.batch.samples; ++sample) {
      for (Size k = 0; is_active(job.batch, sample) && k < job.rows.count; ++k) {
        const Size learner = learner_of(job.batch, sample);
        const Size row = job.rows[k][sample];
        if (row < 0 || row >= job.num_features) fail("a feature is out of range");
        visit(learner, learner * job.num_features + row);
      }
    }
  };
  each_row([&](Size /*learner*/, Size row) { job.states[3 * row] = 1; });
  Size broken = 0;
  each_row([&](Size learner, Size row) {
    if (std::exchange(job.states[3 * row], 0) == 0) return;  // Another sample has stepped it.
    const Size start = row * job.width + job.first_column;
    if (!job.diverged[learner] && !can_be_squared(job.gradients + start, job.columns)) {
      job.diverged[learner] = true;
      broken = 1;
    }
    if (!job.diverged[learner]) {
      job.means ? adam_step(job, start, job.rates[learner], job.states + 3 * row + 1)
                : plain_step(job, start, job.rates[learner]);
    }
    std::memset(job.gradients + start, 0, sizeof(double) * job.columns);
  });
  return broken;
}

}  // namespace softpg::SOFTPG_TARGET

namespace softpg {
SOFTPG_KERNEL(Optimise, optimise)
}  // namespace softpg
