// Jobs on contiguous arrays, for T = float or double. Optional pointers are null when absent.
#pragma once

#include "softpg/runtime.hpp"

namespace softpg {

enum class Storage : std::int32_t { plain, bfloat16, float16 };

/// The policy softmax(data / temperature), over the middle axis of [rows, actions, inner].
template <class T>
struct Logits {
  const T* data = nullptr;
  Size rows = 0;
  Size actions = 0;
  Size inner = 1;              ///< Above 1 only for Softmax, LogSoftmax and LogSumExp.
  const bool* mask = nullptr;  ///< Like `data`; true where the action is legal.
  double temperature = 1;
  const std::int64_t* starts = nullptr;  ///< Where in `data` each row is, if `inner` is 1.
  /// If it is not plain, `data` and any result like the logits hold numbers of 16 bits. Then T must
  /// be float, in which all sums are taken, and `inner` 1. The jobs from Entropy to Sample allow
  /// it.
  Storage storage = Storage::plain;
};

/// What happened in each row.
template <class T>
struct Experience {
  const std::int64_t* actions = nullptr;
  const T* advantages = nullptr;
  Estimator estimator = Estimator::reg;
};

template <class T>
struct Softmax {
  Logits<T> logits;
  T* out = nullptr;  ///< Like the logits, and may be them.
};

template <class T>
struct LogSoftmax {
  Logits<T> logits;
  T* out = nullptr;  ///< Like the logits, and may be them.
};

template <class T>
struct LogSumExp {
  Logits<T> logits;
  T* out = nullptr;  ///< [rows, inner]
};

template <class T>
struct Entropy {
  Logits<T> logits;
  T* out = nullptr;   ///< [rows]
  T* sums = nullptr;  ///< Optional, [3, rows]: the first of RowSums, for the gradient.
};

/// The gradient of weights * entropy.
template <class T>
struct EntropyGradient {
  Logits<T> logits;
  const T* sums = nullptr;     ///< From Entropy.
  const T* weights = nullptr;  ///< [rows]
  T* out = nullptr;            ///< Like the logits.
};

template <class T>
struct LogProb {
  Logits<T> logits;
  const std::int64_t* actions = nullptr;
  T* out = nullptr;   ///< [rows]
  T* sums = nullptr;  ///< Optional, [2, rows]: the first of RowSums, for the gradient.
};

/// As LogitGradient, in one pass.
template <class T>
struct LogProbGradient {
  Logits<T> logits;
  const T* sums = nullptr;  ///< From LogProb.
  Experience<T> experience;
  const T* signs = nullptr;  ///< [rows]: what the guard reads in place of the advantages.
  T* out = nullptr;          ///< Like the logits.
};

/// With d = (z - max z) / temperature and e = exp(d): max z, sum(e) - 1, sum(e * d) and, if asked
/// for, the sum of the finite logits that the guard reads. Those of a row's parts can be merged.
template <class T>
struct RowSums {
  Logits<T> logits;
  bool sums_logits = false;
  T* out = nullptr;  ///< [4, rows]
};

/// e * (constant + slope * d), with d measured from `tops`. Any mix of the gradients of the entropy
/// and of log-probabilities has this form, but at the actions taken.
template <class T>
struct WeighExponentials {
  Logits<T> logits;
  const T* tops = nullptr;  ///< [rows], like the next two.
  const T* constants = nullptr;
  const T* slopes = nullptr;
  T* out = nullptr;  ///< Like the logits, and may be them.
};

/// Inverts each row's distribution function at a number in [0, 1).
template <class T>
struct Sample {
  Logits<T> logits;
  const double* uniforms = nullptr;
  std::int64_t* out = nullptr;  ///< [rows]
};

template <class T>
struct LogitGradient {
  Logits<T> logits;
  Experience<T> experience;
  T* out = nullptr;  ///< Like the logits, and may be them.
};

/// Copies [columns, rows] into [rows, columns].
template <class T>
struct Transpose {
  const T* data = nullptr;
  Size rows = 0;
  Size columns = 0;
  T* out = nullptr;
};

/// A [samples, features] matrix, in one of three forms.
/// One-hot: `indices` alone. Dense: `values` alone. Compressed sparse rows: all three.
template <class T>
struct Features {
  Size samples = 0;
  const std::int64_t* indices = nullptr;
  const T* values = nullptr;
  const std::int64_t* offsets = nullptr;  ///< [samples + 1], rising from 0.
};

/// With dense features and more actions than this, a BLAS library is quicker than WeightGradient.
constexpr Size most_dense_actions = 64;

/// out += rate * features^T * g, where g is the logit gradient at features * weights.
/// Rows that no feature names are neither read nor written.
template <class T>
struct WeightGradient {
  Logits<T> weights;  ///< [features, actions]; its mask is [samples, actions].
  Features<T> features;
  Experience<T> experience;
  double rate = 1;
  T* out = nullptr;  ///< If this is the weights, a step that is not finite is refused.
};

/// Reward-to-go, or GAE if `values` is given, along the middle axis of [outer, steps, inner].
template <class T>
struct Returns {
  Size outer = 1;
  Size steps = 0;
  Size inner = 1;
  const T* rewards = nullptr;
  const T* values = nullptr;
  const T* next_values = nullptr;  ///< Required with `values`.
  const bool* terminated = nullptr;
  const bool* truncated = nullptr;
  const bool* mask = nullptr;  ///< False at steps to skip.
  const T* gammas = nullptr;   ///< One per step, in place of `gamma`.
  double gamma = 1;
  double lambda = 1;
  T* out = nullptr;
};

/// Each return minus the mean of its group, the middle axis of [outer, members, inner].
template <class T>
struct GroupAdvantages {
  Size outer = 1;
  Size members = 0;
  Size inner = 1;
  const T* returns = nullptr;
  bool leave_one_out = true;
  T* out = nullptr;
  const bool* mask = nullptr;  ///< False at members with no return, which give 0.
};

}  // namespace softpg
