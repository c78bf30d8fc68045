// One observation's features, as Python's models find them.
#pragma once

#include "single/statistics.hpp"

namespace softpg {
template <>
Size execute<Target::SOFTPG_TARGET, Locate>(const Locate& job);
}  // namespace softpg

namespace softpg::SOFTPG_TARGET {

[[noreturn]] inline void refuse_number(const char* name, Size d, double number) {
  fail("%s[%td] must be finite and, if discrete, in its space; got %g", name, d, number);
}

[[noreturn]] inline void refuse_null(const char* name) {
  fail("%s must point at its numbers, even if that is a single 0, but is null", name);
}

inline void check_observation(const Policy& policy, const char* name, const double* observation) {
  if (observation == nullptr) refuse_null(name);
  if (policy.coder == nullptr) fail("this policy has no coder: give its state's number as the row");
  const Coder coder(policy);
  for (Size d = 0; d < policy.dimensions; ++d) {
    const double place = observation[d] - coder.low[d];
    if (coder.is_discrete(d)
            ? !(place >= 0 && place <= coder.top[d] && place == __builtin_floor(place))
            : !__builtin_isfinite(observation[d])) {
      refuse_number(name, d, observation[d]);
    }
  }
}

/// The features of a linear model or a network.
inline void find_values(const Policy& policy, const double* observation, std::int32_t* rows,
                        double* values, bool guesses) {
  const Coder coder(policy);
  double first = 0;
  for (Size d = 0; d < policy.dimensions; ++d) {
    const bool discrete = coder.is_discrete(d);
    rows[d] = static_cast<std::int32_t>(first + (discrete ? observation[d] - coder.low[d] : 0));
    values[d] = discrete ? 1 : observation[d];
    first += discrete ? coder.cells[d] : 1;
  }
  values[policy.dimensions] = 1;
  if (const OwnMoments moments{policy}) moments.standardise(values, values, guesses);
}

inline void find_cells(const Policy& policy, const double* observation, std::int32_t* rows,
                       bool guesses) {
  const Coder coder(policy);
  double standard[Locate::most_dimensions];
  if (const OwnMoments moments{policy}) {
    moments.standardise(observation, standard, guesses);
    observation = standard;
  }
  execute<Target::SOFTPG_TARGET>(Locate{one_sample,
                                        {observation, 1, policy.dimensions},
                                        coder.low,
                                        coder.scale,
                                        coder.top,
                                        coder.cells,
                                        {coder.offsets, policy.dimensions, policy.grids},
                                        {rows, 1, policy.grids}});
}

/// For an observation that has been checked.
[[gnu::noinline, gnu::flatten]] inline void find_features(const Policy& policy,
                                                          const double* observation,
                                                          std::int32_t* rows, double* values,
                                                          bool guesses) {
  rows[policy.active - 1] = static_cast<std::int32_t>(policy.features - 1);  // The bias, if any.
  policy.grids ? find_cells(policy, observation, rows, guesses)
               : find_values(policy, observation, rows, values, guesses);
}

inline Active active_in(const Policy& policy, const std::int32_t* rows, const double* values) {
  return {rows, policy.coder != nullptr && policy.grids == 0 ? values : nullptr};
}

/// Checks an observation and finds its features, by a short cut if it is only a state's number.
inline Active encoded(const Policy& policy, const char* name, const double* observation,
                      std::int32_t* rows, double* values) {
  if (observation == nullptr) refuse_null(name);
  if (policy.active == 1 && (policy.coder == nullptr ||
                             (policy.dimensions == 1 && Coder(policy).is_discrete(0)))) [[likely]] {
    const double state = policy.coder ? *observation - *policy.coder : *observation;
    if (!(state >= 0 && state < static_cast<double>(policy.features) &&
          state == __builtin_floor(state))) {
      refuse_number(name, 0, *observation);
    }
    *rows = static_cast<std::int32_t>(state);
    return {rows, nullptr};
  }
  check_observation(policy, name, observation);
  find_features(policy, observation, rows, values, false);
  return active_in(policy, rows, values);
}

}  // namespace softpg::SOFTPG_TARGET
