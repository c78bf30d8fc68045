// Jobs for the arithmetic of an update rule, and for the past steps and the state that it keeps.
// Their arrays are laid out as in population.hpp.
#pragma once

#include "softpg/population.hpp"

namespace softpg {

/// Rows that may repeat: a stride of 0 gives one row for all, and `is_constant` one number for all
/// of a row's samples.
struct Broadcast {
  const double* data = nullptr;
  Size stride = 0;
  bool is_constant = false;
};

/// NumPy's functions of these names; a * b + c; the escort transform's b * log|a|; and c times that
/// one's slope in a, or c where a is 0. A truth is 1 or 0, and any other number counts as true.
// clang-format off
#define SOFTPG_OPERATIONS(X) \
  X(positive) X(negative) X(absolute) X(sign) X(floor) X(sqrt) \
  X(exp) X(log) X(log1p) X(expm1) X(tanh) X(sin) \
  X(cos) X(isfinite) X(logical_not) X(add) X(subtract) X(multiply) \
  X(divide) X(power) X(remainder) X(minimum) X(maximum) X(less) \
  X(less_equal) X(equal) X(not_equal) X(logical_and) X(logical_or) X(where) \
  X(multiply_add) X(escort_logit) X(escort_slope)
// clang-format on

#define SOFTPG_ENUMERATOR(name) name,
enum class Operation : std::int32_t { SOFTPG_OPERATIONS(SOFTPG_ENUMERATOR) };
#undef SOFTPG_ENUMERATOR

/// out = operation(operands), for active samples and others alike.
struct Elementwise {
  Batch batch;
  Operation operation = Operation::positive;
  Broadcast operands[3];
  Rows<double> out;
};

/// Folds the rows into one by add, minimum or maximum. By `where`, it picks the row `chosen`, and
/// gives NaN if there is none.
struct Reduce {
  Batch batch;
  Operation operation = Operation::add;
  Rows<const double> rows;
  const double* chosen = nullptr;
  double* out = nullptr;
};

/// Flags or integers, whichever are given, as reals. Or else `out` as `whole` numbers.
struct Convert {
  Batch batch;
  Rows<const bool> flags;
  Rows<const std::int32_t> integers;
  Rows<double> out;
  Rows<std::int32_t> whole;
};

/// flags[row] is that bit of a whole number below 2^51.
struct Unpack {
  Batch batch;
  const double* numbers = nullptr;
  Rows<bool> flags;
};

/// out[row][i] = source[row][index[i]], for either type. Each index must be below `length`.
struct Take {
  Batch batch;
  const std::int32_t* index = nullptr;
  Size length = 0;
  Rows<const double> reals;
  Rows<double> out_reals;
  Rows<const std::int32_t> integers;
  Rows<std::int32_t> out_integers;
};

/// Uniform numbers in (0, 1), from each learner's SplitMix64 stream.
struct Draw {
  Batch batch;
  const double* where = nullptr;  ///< Only these samples draw. Null: all that are active.
  std::uint64_t* words = nullptr;
  Rows<double> out;
};

/// Numbers that each learner keeps for each feature, or just once if there are no `rows`.
struct StateTable {
  double* entries = nullptr;  ///< [learners, num_features, size]
  Size num_features = 0;
  Size size = 0;
  Rows<const std::int32_t> rows;
  Rows<const double> values;  ///< Null makes a sample's number the mean of its features' entries.
};

struct Look {
  Batch batch;
  StateTable table;
  Rows<double> out;
};

/// Makes the least change after which Look gives `after` in place of `before`. A NaN marks the
/// learner as diverged instead.
struct Assign {
  Batch batch;
  StateTable table;
  Rows<const double> before;
  Rows<const double> after;
  const double* where = nullptr;
  /// [learners, num_features] zeros, which it leaves so. If given, the changes that several samples
  /// make to one entry are averaged, and otherwise they are summed.
  std::int32_t* counts = nullptr;
  bool* diverged = nullptr;  ///< Null where `entries` are per sample, and no NaN is looked for.
};

/// Each sample's past steps.
struct Trajectories {
  double* reals = nullptr;           ///< [samples, capacity, num_reals]
  std::int32_t* integers = nullptr;  ///< [samples, capacity, num_integers]
  std::int32_t* lengths = nullptr;
  std::int64_t* cursor = nullptr;  ///< The sample from which Collect goes on.
  Size capacity = 0;
  Size num_reals = 0;
  Size num_integers = 0;
};

/// Appends a step to each active trajectory. Every trajectory must have room for one.
struct Append {
  Batch batch;
  Trajectories trajectories;
  const double* const* reals = nullptr;
  const std::int32_t* const* integers = nullptr;
  const std::int64_t* limit = nullptr;
  bool* alarm = nullptr;  ///< It is set once a trajectory is as long as the `limit`.
};

/// Lays active trajectories end to end as a new batch, as many as there is `room` for, and returns
/// their steps. The next call takes the next ones, until one returns 0.
struct Collect {
  Batch batch;
  Trajectories trajectories;
  const bool* terminated = nullptr;  ///< If these two are given, only ended ones are taken.
  const bool* truncated = nullptr;
  Size quota = 0;  ///< If above 0, only ones this long are, and with them all of their learner's.
  bool empties = false;
  Size room = 0;  ///< The length of the outputs below. It is at least the capacity.
  std::int64_t* steps = nullptr;
  std::int32_t* sample_index = nullptr;
  std::int32_t* learner_index = nullptr;  ///< Null if sample i is learner i's.
  double* const* reals = nullptr;
  std::int32_t* const* integers = nullptr;
};

/// Drops a trace's oldest steps, once the product of the decays since then is below `faded` or they
/// are `longest` steps old.
struct Fade {
  Batch batch;
  Trajectories trajectories;
  Size column = 0;  ///< Of the decays.
  double faded = 0;
  Size longest = 0;
};

/// Works along each run of samples that have the same number in `groups`.
struct Segments {
  enum Kind : std::int32_t { discounted_sum, following, first, is_last, count, sum, mean, max };
  Batch batch;
  Kind kind = discounted_sum;
  const std::int32_t* groups = nullptr;
  const double* terms = nullptr;
  const double* decays =
      nullptr;                    ///< The discounted sum is y[t] = terms[t] + decays[t] * y[t + 1].
  const double* tails = nullptr;  ///< Each group's y past its end. Null for 0.
  Size num_groups = 0;
  double* out = nullptr;
};

/// Lists the next minibatch of each learner's samples, and returns its size, or 0 after the last.
/// Each epoch sorts them by a uniform number each, and cuts them into near-equal parts.
struct Minibatch {
  Batch batch;
  Size parts = 0;
  Size epochs = 0;
  std::uint64_t* words = nullptr;  ///< As in Draw.
  double* cursor = nullptr;        ///< The epoch and the part, which start at 0.
  std::int32_t* order = nullptr;   ///< Room for the epoch's order.
  std::int64_t* size = nullptr;
  std::int32_t* sample_index = nullptr;
  std::int32_t* learner_index = nullptr;
};

}  // namespace softpg
