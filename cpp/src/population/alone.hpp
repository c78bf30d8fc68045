// Lets a rule that is written for a vector of learners run on plain numbers, for one.
// Such a rule negates its flags with ! and not with ~.
#pragma once

#include "policy.hpp"
#include "population/batch.hpp"

namespace softpg::SOFTPG_TARGET {

constexpr Batch one_sample{1, nullptr, nullptr, 1};

/// Stands in for Lanes.
struct Alone {
  using V = double;
  static double load(const double* line) { return *line; }
  static void update(double* line, bool where, double x) {
    if (where) *line = x;
  }
};

inline bool any_of(Live flags) { return xsimd::any(flags); }
inline bool any_of(bool flag) { return flag; }
inline bool is_finite(double x) { return __builtin_isfinite(x); }

/// NaN becomes `low`, as in a vector.
inline double clip(double x, double low, double high) {
  const double raised = x > low ? x : low;
  return raised < high ? raised : high;
}

}  // namespace softpg::SOFTPG_TARGET
