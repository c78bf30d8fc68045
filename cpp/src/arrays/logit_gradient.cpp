#include "arrays/checks.hpp"
#include "arrays/rows.hpp"
#include "policy.hpp"

namespace softpg::SOFTPG_TARGET {

template <class T>
Size logit_gradient(const LogitGradient<T>& job) {
  check_logits(job.logits);
  check_taken(job.logits, job.experience.actions);
  const auto formula = [seen = job.experience, cold = coldness_of(job.logits)](const auto& rows) {
    const Vector<T> advantage = rows.per_row(seen.advantages) * cold;
    const Flags<T> centred = seen.estimator == Estimator::guarded
                                 ? guard_holds(rows, advantage)
                                 : Flags<T>(seen.estimator == Estimator::reg);
    const Vector<T> total = store_exponentials(rows, cold);
    store_gradient(rows, rows.taken(seen.actions), advantage,
                   zero_unless(centred, advantage) / total,
                   [&](auto place) { return rows.stored(place); });
    return 0;
  };
  return each_row(job.logits, job.out, formula);
}

}  // namespace softpg::SOFTPG_TARGET

namespace softpg {
SOFTPG_FLOAT_KERNELS(LogitGradient, logit_gradient)
}  // namespace softpg
