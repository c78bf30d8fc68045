// Adam's steps along summed gradients, for linear maps.
#include "population/quads.hpp"

namespace softpg::SOFTPG_TARGET {

/// Kingma and Ba's Adam with their constants, for one row. A part's state is a mark, and the
/// weights that its two averages have gathered so far, which undo their start at zero.
template <class Quads>
[[gnu::always_inline]] inline void adam_step(const Optimise& job, Quads quads, Size learner,
                                             Size row) {
  double rates[2] = {};
  double shares[2][2] = {{1, 1}, {1, 1}};
  for (Size part = 0; part < 2; ++part) {
    if (job.rates[part] == nullptr) continue;
    double* state = job.states[part] + 3 * row;
    rates[part] = job.rates[part][learner];
    shares[part][0] = state[1] += 0.1 * (1 - state[1]);
    shares[part][1] = state[2] += 0.001 * (1 - state[2]);
  }
  const Quad factors =
      Quad{rates[0], rates[1], 1, 1} / Quad{shares[0][0], shares[1][0], shares[0][1], shares[1][1]};
  for (Size quad = 0; quad < quads; ++quad) {
    const auto at = [&](double* array) -> Quad& {
      return reinterpret_cast<Quad*>(array)[row * quads + quad];
    };
    const auto actions = static_cast<double>(job.actions);
    const Quad column = Quad{0, 1, 2, 3} + static_cast<double>(4 * quad);
    const auto by_part = [&](double logits, double value) {
      return column < actions ? Quad{} + logits : Quad{} + value;
    };
    const auto moves =
        (by_part(job.rates[0] ? 1 : 0, job.rates[1] ? 1 : 0) > 0) & (column <= actions);
    const Quad gradient = at(job.gradients);
    // A momentum that has died away would go on as a subnormal number, at many times the cost.
    Quad mean = at(job.means) * 0.9 + gradient * 0.1;
    mean = mean * mean > 1e-280 ? mean : Quad{};
    Quad square = at(job.squares) * 0.999 + gradient * gradient * 0.001;
    square = square > 1e-280 ? square : Quad{} + 1e-280;
    const Quad step = mean * by_part(factors[0], factors[1]) /
                      (root_of(square * by_part(factors[2], factors[3])) + 1e-8);
    at(job.means) = moves ? mean : at(job.means);
    at(job.squares) = moves ? square : at(job.squares);
    at(job.weights) += moves ? step : Quad{};
  }
}

template <class Quads>
[[gnu::flatten]] Size optimise_rows(const Optimise job, Quads quads) {
  const auto each_row = [&](auto visit) {
    for (Size sample = 0; sample < job.batch.samples; ++sample) {
      const Size learner = learner_of(job.batch, sample);
      for (Size k = 0; is_active(job.batch, sample) && k < job.rows.count; ++k)
        visit(learner, learner * job.num_features + job.rows[k][sample]);
    }
  };
  // Samples that share a learner may share a row, which must step only once.
  const bool shares = job.batch.learner_index != nullptr;
  if (shares) each_row([&](Size /*learner*/, Size row) { job.states[0][3 * row] = 1; });
  each_row([&](Size learner, Size row) {
    if (shares && std::exchange(job.states[0][3 * row], 0) == 0) return;
    Quad* gradients = reinterpret_cast<Quad*>(job.gradients) + row * quads;
    Quad flaws{};  // Either 0 or NaN.
    for (Size quad = 0; quad < quads; ++quad) flaws += gradients[quad] * gradients[quad] * 0.0;
    if ((flaws[0] + flaws[1]) + (flaws[2] + flaws[3]) != 0) job.diverged[learner] = true;
    if (!job.diverged[learner]) adam_step(job, quads, learner, row);
    for (Size quad = 0; quad < quads; ++quad) gradients[quad] = Quad{};
  });
  return 0;
}

Size optimise(const Optimise& job) {
  check_rows(job.batch, job.rows, job.num_features);
  return with_count<1>(job.width / 4, [&](auto quads) { return optimise_rows(job, quads); });
}

}  // namespace softpg::SOFTPG_TARGET

namespace softpg {
SOFTPG_KERNEL(Optimise, optimise)
}  // namespace softpg
