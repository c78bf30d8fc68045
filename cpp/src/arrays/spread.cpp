// The two halves of a softmax: sums over each row, and the gradients that follow from those in one
// more pass.
#include "arrays/checks.hpp"
#include "arrays/rows.hpp"
#include "policy.hpp"

namespace softpg::SOFTPG_TARGET {

/// Writes the first `count` of a Spread's sums to an array of [count, length].
template <Size count, class Layout, class T>
void keep(const Layout& rows, const Spread<T>& sums, T* out, Size length) {
  rows.set_per_row(out, sums.top);
  rows.set_per_row(out + length, sums.rest);
  if constexpr (count > 2) rows.set_per_row(out + 2 * length, sums.weighted);
}

template <Size count, class Layout, class T>
Spread<T> kept(const Layout& rows, const T* sums, Size length) {
  return {rows.per_row(sums), rows.per_row(sums + length),
          count > 2 ? rows.per_row(sums + 2 * length) : Vector<T>(0)};
}

template <class T>
Size row_sums(const RowSums<T>& job) {
  check_logits(job.logits);
  const auto formula = [job, inverse_temperature =
                                 inverse_temperature_of(job.logits)](const auto& rows) {
    const Size count = job.logits.rows;
    keep<3>(rows, spread(rows, inverse_temperature), job.out, count);
    rows.set_per_row(job.out + 3 * count, job.sums_logits ? sum_of_logits(rows) : Vector<T>(0));
    return 0;
  };
  return each_row_of_any_storage<T>(job.logits, nullptr, formula);
}

template <class T>
Size entropy(const Entropy<T>& job) {
  check_logits(job.logits);
  const auto formula = [job, inverse_temperature =
                                 inverse_temperature_of(job.logits)](const auto& rows) {
    const Spread<T> sums = spread(rows, inverse_temperature);
    rows.set_per_row(job.out, sums.entropy());
    if (job.sums != nullptr) keep<3>(rows, sums, job.sums, job.logits.rows);
    return 0;
  };
  return each_row_of_any_storage<T>(job.logits, nullptr, formula);
}

template <class T>
Size log_prob(const LogProb<T>& job) {
  check_logits(job.logits);
  check_range("actions", job.actions, job.logits.rows, job.logits.actions);
  const auto formula = [job, inverse_temperature =
                                 inverse_temperature_of(job.logits)](const auto& rows) {
    const Spread<T> sums = spread(rows, inverse_temperature);
    const Vector<T> logit = rows.logit_of(rows.taken(job.actions));
    rows.set_per_row(job.out, (logit - sums.top) * inverse_temperature - sums.log_total());
    if (job.sums != nullptr) keep<2>(rows, sums, job.sums, job.logits.rows);
    return 0;
  };
  return each_row_of_any_storage<T>(job.logits, nullptr, formula);
}

/// Stores e * (constant + slope * d).
template <class Layout, class T>
void store_weighed(const Layout& rows, Vector<T> top, Vector<T> inverse_temperature,
                   Vector<T> constant, Vector<T> slope) {
  rows.each([&](auto place) {
    const Vector<T> d = (rows.logit(place) - top) * inverse_temperature;
    const Vector<T> e = exp_of_negative(d);
    rows.store(place, zero_unless(e != Vector<T>(0), e * fma(slope, d, constant)));
  });
}

template <class T>
Size weigh_exponentials(const WeighExponentials<T>& job) {
  check_logits(job.logits);
  const auto formula = [job, inverse_temperature =
                                 inverse_temperature_of(job.logits)](const auto& rows) {
    store_weighed(rows, rows.per_row(job.tops), inverse_temperature, rows.per_row(job.constants),
                  rows.per_row(job.slopes));
    return 0;
  };
  return each_row_of_any_storage(job.logits, job.out, formula);
}

/// -pi * (log pi + H), where log pi + H is d less its mean under pi.
template <class T>
Size entropy_gradient(const EntropyGradient<T>& job) {
  check_logits(job.logits);
  const auto formula = [job, inverse_temperature =
                                 inverse_temperature_of(job.logits)](const auto& rows) {
    const Spread<T> sums = kept<3>(rows, job.sums, job.logits.rows);
    const Vector<T> factor = rows.per_row(job.weights) * inverse_temperature / sums.total();
    store_weighed(rows, sums.top, inverse_temperature, factor * (sums.weighted / sums.total()),
                  -factor);
    return 0;
  };
  return each_row_of_any_storage(job.logits, job.out, formula);
}

template <class T>
Size log_prob_gradient(const LogProbGradient<T>& job) {
  check_logits(job.logits);
  check_taken(job.logits, job.experience.actions);
  const auto formula = [job, inverse_temperature =
                                 inverse_temperature_of(job.logits)](const auto& rows) {
    const Experience<T>& seen = job.experience;
    const Spread<T> sums = kept<2>(rows, job.sums, job.logits.rows);
    const auto exponential = [&](Vector<T> logit) {
      return exp_of_negative((logit - sums.top) * inverse_temperature);
    };
    const auto taken = rows.taken(seen.actions);
    const Vector<T> own = exponential(rows.logit_of(taken));
    const auto rule = estimator_rule(
        Flags<T>(seen.estimator == Estimator::reg), Flags<T>(seen.estimator == Estimator::guarded),
        rows.per_row(job.signs), [&] { return sum_of_logits(rows); },
        [&] { return own / sums.total(); });
    const Vector<T> advantage = rows.per_row(seen.advantages) * inverse_temperature;
    const Vector<T> pull = zero_unless(rule.centred, advantage) / sums.total();
    // In this form 1 - pi keeps its digits when the action has nearly all the probability.
    const Vector<T> chosen = select(rule.centred, pull * ((T(1) - own) + sums.rest),
                                    unless_spared(rule, advantage) - pull);
    rows.store_all(taken, chosen,
                   [&](auto place) { return -pull * exponential(rows.logit(place)); });
    return 0;
  };
  return each_row_of_any_storage(job.logits, job.out, formula);
}

}  // namespace softpg::SOFTPG_TARGET

namespace softpg {
SOFTPG_FLOAT_KERNELS(RowSums, row_sums)
SOFTPG_FLOAT_KERNELS(Entropy, entropy)
SOFTPG_FLOAT_KERNELS(LogProb, log_prob)
SOFTPG_FLOAT_KERNELS(EntropyGradient, entropy_gradient)
SOFTPG_FLOAT_KERNELS(LogProbGradient, log_prob_gradient)
SOFTPG_FLOAT_KERNELS(WeighExponentials, weigh_exponentials)
}  // namespace softpg
