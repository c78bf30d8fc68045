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

}  // namespace softpg::SOFTPG_TARGET

namespace softpg {
SOFTPG_FLOAT_KERNELS(LogitGradient, logit_gradient)
}  // namespace softpg
