// Sampling by inverting the distribution function. A row with no distribution gives -1.
#include "arrays/checks.hpp"
#include "arrays/rows.hpp"
#include "policy.hpp"

namespace softpg::SOFTPG_TARGET {

template <class T, class L>
Size sample_rows(const Across<T, L>& rows, const Sample<T>& job, Vector<T> inverse_temperature) {
  const Vector<T> total = store_exponentials(rows, inverse_temperature);
  const Vector<T> below_one(1 - std::numeric_limits<T>::epsilon() / 2);
  const Vector<T> chosen =
      draw(rows, xsimd::min(rows.rows.convert(job.uniforms), below_one), total);
  const Flags<T> broken = xsimd::isnan(total) & rows.rows.in_use();
  rows.rows.store(job.out, select(broken, Vector<T>(-1), chosen));
  return xsimd::any(broken);
}

/// The last of `count` weights that is positive and has at most `threshold` before it, which is
/// then reduced by that much. Free of branches, since each would be a coin toss.
template <class Weight>
Size narrow_down(const Weight* weights, Size count, double& threshold) {
  Size chosen = 0;
  double below = 0;
  double passed = 0;
  for (Size i = 0; i < count; ++i) {
    const Size reached = -Size{(below <= threshold) & (weights[i] > 0)};
    chosen = (i & reached) | (chosen & ~reached);
    passed = std::bit_cast<double>((std::bit_cast<Size>(below) & reached) |
                                   (std::bit_cast<Size>(passed) & ~reached));
    below += weights[i];
  }
  threshold -= passed;
  return chosen;
}

/// A wide row is searched by part, then vector, then lane. Those choices are made in double, so
/// a rare action keeps its probability in float too, and the row needs no working memory.
template <class T, class Stored>
Size sample_rows(const Along<T, Stored>& row, const Sample<T>& job, Vector<T> inverse_temperature) {
  constexpr Size most_parts = 256;
  constexpr Size leaf = 16 * width<T>;
  const Vector<T> top = row.greatest();
  const auto weight = [&](auto place) {
    return exp_of_negative((row.logit(place) - top) * inverse_temperature);
  };
  const auto lane_sums = [&](Size begin, Size end) {
    Vector<T> sum(0);
    each_vector<T>(begin, end, [&](auto place) { sum += weight(place); });
    return sum;
  };
  double threshold = job.uniforms[row.row];
  bool scaled = false;
  const auto choose = [&](const auto* weights, Size count) {
    double total = 0;
    for (Size i = 0; !scaled && i < count; ++i) total += weights[i];
    if (!std::exchange(scaled, true)) threshold *= total;
    return narrow_down(weights, count, threshold);
  };
  Size begin = 0;
  Size end = row.actions;
  while (end - begin > leaf) {
    const Size part = (end - begin + most_parts * leaf - 1) / (most_parts * leaf) * leaf;
    T sums[most_parts];
    Size parts = 0;
    for (Size start = begin; start < end; start += part) {
      sums[parts++] = xsimd::reduce_add(lane_sums(start, smaller(end, start + part)));
    }
    begin += choose(sums, parts) * part;
    end = smaller(end, begin + part);
  }
  alignas(64) T weights[leaf];
  T sums[leaf / width<T>];
  Size vectors = 0;
  each_vector<T>(begin, end, [&](auto place) {
    const Vector<T> e = weight(place);
    e.store_aligned(weights + vectors * width<T>);
    sums[vectors++] = xsimd::reduce_add(e);
  });
  const Size first = choose(sums, vectors) * width<T>;
  const Size chosen = begin + first + choose(weights + first, width<T>);
  const bool broken = __builtin_isnan(threshold);
  job.out[row.row] = broken ? -1 : chosen;
  return broken;
}

template <class T>
Size sample(const Sample<T>& job) {
  check_logits(job.logits);
  const auto formula = [job, inverse_temperature =
                                 inverse_temperature_of(job.logits)](const auto& rows) {
    return sample_rows(rows, job, inverse_temperature);
  };
  if (each_row_of_any_storage<T>(job.logits, nullptr, formula) != 0) {
    fail("logits must have a finite maximum and no NaN to be sampled, but row %td does not",
         first_out_of_range(job.out, job.logits.rows, job.logits.actions));
  }
  return 0;
}

}  // namespace softpg::SOFTPG_TARGET

namespace softpg {
SOFTPG_FLOAT_KERNELS(Sample, sample)
}  // namespace softpg
