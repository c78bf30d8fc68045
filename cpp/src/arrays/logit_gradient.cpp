#include "arrays/checks.hpp"
#include "arrays/rows.hpp"
#include "policy.hpp"

namespace softpg::SOFTPG_TARGET {

template <class T>
Size logit_gradient(const LogitGradient<T>& job) {
  check_logits(job.logits);
  check_taken(job.logits, job.experience.actions);
  const auto formula = [seen = job.experience, inverse_temperature = inverse_temperature_of(
                                                   job.logits)](const auto& rows) {
    store_logit_gradient(rows, seen, inverse_temperature);
    return 0;
  };
  return each_row(job.logits, job.out, formula);
}

/// -pi * (log pi + H), where log pi + H is d = z - max z less its mean under pi.
template <class T>
Size entropy_gradient(const EntropyGradient<T>& job) {
  check_logits(job.logits);
  const auto formula = [weights = job.weights, inverse_temperature = inverse_temperature_of(
                                                   job.logits)](const auto& rows) {
    const Spread<T> sums = spread(rows, inverse_temperature);
    const Vector<T> factor = rows.per_row(weights) * inverse_temperature / sums.total();
    const Vector<T> mean = sums.weighted / sums.total();
    rows.each([&](auto place) {
      const Vector<T> d = (rows.logit(place) - sums.top) * inverse_temperature;
      const Vector<T> e = exp_of_negative(d);
      rows.store(place, zero_unless(e != Vector<T>(0), e * (mean - d)) * factor);
    });
    return 0;
  };
  return each_row(job.logits, job.out, formula);
}

}  // namespace softpg::SOFTPG_TARGET

namespace softpg {
SOFTPG_FLOAT_KERNELS(EntropyGradient, entropy_gradient)
SOFTPG_FLOAT_KERNELS(LogitGradient, logit_gradient)
}  // namespace softpg
