// The formulas of a softmax policy and its estimators, for rows in either layout.
// `inverse_temperature` is 1 / temperature.
#pragma once

#include "layouts.hpp"
#include "simd/math.hpp"
#include "softpg/arrays.hpp"

namespace softpg::SOFTPG_TARGET {

/// Stores e = exp(z - max z) and returns its sum.
template <class Layout, class T = typename Layout::Number>
Vector<T> store_exponentials(const Layout& rows, Vector<T> inverse_temperature) {
  const Vector<T> top = rows.greatest();
  return rows.sum([&](auto place) {
    const Vector<T> e = exp_of_negative((rows.logit(place) - top) * inverse_temperature);
    rows.store(place, e);
    return Sums<T, 1>{e};
  })[0];
}

/// Turns stored exponentials into probabilities, and returns the factor.
template <class Layout, class T>
Vector<T> normalise(const Layout& rows, Vector<T> total) {
  const Vector<T> inverse = Vector<T>(1) / total;
  rows.each([&](auto place) { rows.store(place, rows.stored(place) * inverse); });
  return inverse;
}

/// Sums over e = exp(d), d = z - max z. The greatest logit's 1 is kept apart, so that the rest is
/// not rounded away at a saturated policy.
template <class T>
struct Spread {
  Vector<T> top;
  Vector<T> rest;      ///< sum(e) - 1
  Vector<T> weighted;  ///< sum(e * d)

  Vector<T> total() const { return rest + T(1); }
  Vector<T> log_total() const { return log_one_plus(rest); }
  Vector<T> entropy() const { return log_total() - weighted / total(); }
};

template <bool keep_exponentials = false, class Layout, class T>
Spread<T> spread(const Layout& rows, Vector<T> inverse_temperature) {
  using V = Vector<T>;
  const V top = rows.greatest();
  const auto sums = rows.sum([&](auto place) {
    const V z = rows.logit(place);
    const V d = (z - top) * inverse_temperature;
    const V e = exp_of_negative(d);
    if constexpr (keep_exponentials) rows.store(place, e);
    const Flags<T> is_top = z == top;
    return Sums<T, 3>{select(is_top, V(0), e), zero_unless(is_top, V(1)),
                      zero_unless(e != V(0), e * d)};
  });
  return {top, sums[0] + (sums[1] - T(1)), sums[2]};
}

/// The first action whose running sum of stored weights exceeds uniform * total. One of weight 0
/// is never that, even if rounding leaves the whole sum short.
template <class T, class L>
Vector<T> draw(const Across<T, L>& rows, Vector<T> uniform, Vector<T> total) {
  using V = Vector<T>;
  const V threshold = uniform * total;
  V below(0);
  V chosen(0);
  rows.each([&](Size action) {
    const V weight = rows.stored(action);
    chosen = select((below <= threshold) & (weight > V(0)), V(T(action)), chosen);
    below += weight;
  });
  return chosen;
}

/// What the guard reads: the sum of the finite logits, before any mask.
template <class Layout, class T = typename Layout::Number>
Vector<T> sum_of_logits(const Layout& rows) {
  return rows.sum([&](auto place) {
    const Vector<T> z = rows.unmasked(place);
    return Sums<T, 1>{zero_unless(is_finite(z), z)};
  })[0];
}

/// g = advantage * (e_A - pi) where `centred`, 0 where `spared`, and otherwise advantage * e_A.
template <class Flag>
struct Rule {
  Flag centred;
  Flag spared;
};

/// The estimators, for one sample or a vector of them. ALT is where neither flag is set.
/// logit_sum() and taken_prob() are called only if the guard needs them.
template <class Flag, class Number>
[[gnu::always_inline]] inline Rule<Flag> estimator_rule(Flag is_reg, Flag is_guarded,
                                                        Number advantage, auto logit_sum,
                                                        auto taken_prob) {
  using T = xsimd::scalar_type_t<Number>;
  if constexpr (std::is_same_v<Flag, bool>) {
    if (!is_guarded) return {is_reg, false};
  } else if (!xsimd::any(is_guarded)) {
    return {is_reg, Flag(false)};
  }
  const Flag gains = advantage > Number(0);
  const Flag loses = advantage < Number(0);
  const Flag repaid = logit_sum() >= Number(T(-guard_tolerance));
  const Flag negligible = taken_prob() < Number(T(guard_floor));
  return {Flag(is_reg | (is_guarded & gains & repaid)), Flag(is_guarded & loses & negligible)};
}

/// A product, so that an infinite advantage does not pass for a spared one.
template <class T>
Vector<T> unless_spared(Rule<Flags<T>> rule, Vector<T> advantage) {
  return advantage * zero_unless(~rule.spared, Vector<T>(1));
}

/// With no branch, since the sign of an advantage cannot be predicted.
inline double zero_unless(bool keep, double x) {
  return __builtin_bit_cast(double, __builtin_bit_cast(Size, x) & -Size{keep});
}

/// Stores advantage * e_A - centring * weight(place).
template <class Layout, class T, class Taken, class Weight>
void store_gradient(const Layout& rows, Taken taken, Vector<T> advantage, Vector<T> centring,
                    Weight weight) {
  rows.each([&](auto place) {
    const Vector<T> push = zero_unless(rows.is_taken(place, taken), advantage);
    rows.store(place, push - centring * weight(place));
  });
}

/// The whole of it, from the logits.
template <class Layout, class T>
void store_logit_gradient(const Layout& rows, const Experience<T>& seen,
                          Vector<T> inverse_temperature) {
  const Vector<T> advantage = rows.per_row(seen.advantages) * inverse_temperature;
  const bool guarded = seen.estimator == Estimator::guarded;
  // The exponentials may take the logits' place.
  const Vector<T> logit_sum = guarded ? sum_of_logits(rows) : Vector<T>(0);
  const Vector<T> total = store_exponentials(rows, inverse_temperature);
  const auto taken = rows.taken(seen.actions);
  const auto rule = estimator_rule(
      Flags<T>(seen.estimator == Estimator::reg), Flags<T>(guarded), advantage,
      [&] { return logit_sum; }, [&] { return rows.stored_of(taken) / total; });
  store_gradient(rows, taken, unless_spared(rule, advantage),
                 zero_unless(rule.centred, advantage) / total,
                 [&](auto place) { return rows.stored(place); });
}

}  // namespace softpg::SOFTPG_TARGET
