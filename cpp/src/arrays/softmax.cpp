// Softmax and its relatives.
#include "arrays/checks.hpp"
#include "arrays/rows.hpp"
#include "policy.hpp"

namespace softpg::SOFTPG_TARGET {

template <class T>
Size softmax(const Softmax<T>& job) {
  check_logits(job.logits);
  return each_row_of_axis(
      job.logits, job.out,
      [inverse_temperature = inverse_temperature_of(job.logits)](const auto& rows) {
        normalise(rows, store_exponentials(rows, inverse_temperature));
        return 0;
      });
}

template <class T>
Size log_softmax(const LogSoftmax<T>& job) {
  check_logits(job.logits);
  return each_row_of_axis(
      job.logits, job.out,
      [inverse_temperature = inverse_temperature_of(job.logits)](const auto& rows) {
        const Spread<T> sums = spread(rows, inverse_temperature);
        const Vector<T> log_total = sums.log_total();
        rows.each([&](auto place) {
          rows.store(place, (rows.logit(place) - sums.top) * inverse_temperature - log_total);
        });
        return 0;
      });
}

template <class T>
Size log_sum_exp(const LogSumExp<T>& job) {
  check_logits(job.logits);
  const auto formula = [out = job.out, inverse_temperature =
                                           inverse_temperature_of(job.logits)](const auto& rows) {
    const Spread<T> sums = spread(rows, inverse_temperature);
    rows.set_per_row(out, sums.top * inverse_temperature + sums.log_total());
    return 0;
  };
  return each_row_of_axis<T>(job.logits, nullptr, formula);
}

}  // namespace softpg::SOFTPG_TARGET

namespace softpg {
SOFTPG_FLOAT_KERNELS(Softmax, softmax)
SOFTPG_FLOAT_KERNELS(LogSoftmax, log_softmax)
SOFTPG_FLOAT_KERNELS(LogSumExp, log_sum_exp)
}  // namespace softpg
