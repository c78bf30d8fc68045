// Jobs for compilers such as XLA, which fuse the arithmetic around them. They refuse no value:
// NaN and infinity spread as they would through the formulas.
#pragma once

#include "softpg/arrays.hpp"

namespace softpg {

/// What needs a pass over each row. Then log pi = (z - top) - log_total. Each is [rows, inner].
template <class T>
struct Summary {
  Logits<T> logits;  ///< At a temperature of 1.
  T* top = nullptr;
  T* log_total = nullptr;
  T* entropy = nullptr;
};

/// y[t] = terms[t] + decays[t] * y[t + 1] along the middle axis of [outer, steps, inner].
template <class T>
struct Recurrence {
  Size outer = 1;
  Size steps = 0;
  Size inner = 1;
  const T* terms = nullptr;
  const T* decays = nullptr;
  const T* ends = nullptr;  ///< [outer, inner]: y after the last step.
  T* out = nullptr;
  bool is_forward = false;  ///< Then y[t - 1] is what decays, and `ends` comes before the steps.
};

}  // namespace softpg
