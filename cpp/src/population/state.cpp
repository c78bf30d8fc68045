// Reading and writing the numbers that an update rule keeps.
#include "population/batch.hpp"
#include "softpg/operations.hpp"

namespace softpg::SOFTPG_TARGET {

/// The features of one sample, with their shares in its number.
struct StateFeatures {
  const StateTable& table;
  Size learner;
  Size sample;

  Size count() const { return table.rows.data ? table.rows.count : 1; }
  Size row(Size k) const {
    return learner * table.num_features + (table.rows.data ? table.rows[k][sample] : 0);
  }
  double share(Size k) const {
    return table.values.data ? table.values[k][sample] : 1.0 / static_cast<double>(count());
  }
};

/// One number per sample lies along the lanes, like any other row.
inline bool is_a_row(const Batch& batch, const StateTable& table) {
  return batch.learner_index == nullptr && table.rows.data == nullptr && table.size == 1;
}

Size look(const Look& job) {
  check_rows(job.batch, job.table.rows, job.table.num_features);
  if (is_a_row(job.batch, job.table)) {
    std::memcpy(job.out.data, job.table.entries, sizeof(double) * job.batch.samples);
    return 0;
  }
  for (Size sample = 0; sample < job.batch.samples; ++sample) {
    const StateFeatures features{job.table, learner_of(job.batch, sample), sample};
    for (Size i = 0; i < job.table.size; ++i) {
      double sum = 0;
      for (Size k = 0; k < features.count(); ++k)
        sum += job.table.entries[features.row(k) * job.table.size + i] * features.share(k);
      job.out[i][sample] = sum;
    }
  }
  return 0;
}

inline Size assign_row(const Assign& job) {
  return each_active_between(job.batch.active, 0, job.batch.samples, [job](auto lanes, Live live) {
    const Doubles after = lanes.load(job.after.data);
    if (job.where) live = live & (lanes.load(job.where) != Doubles(0));
    if (job.diverged) {
      each_set(live & xsimd::isnan(after), [&](Size i) { job.diverged[lanes.start + i] = true; });
      live = live & ~lanes.load(job.diverged);
    }
    lanes.update(job.table.entries, live, after);
    return 0;
  });
}

inline void assign_sample(const Assign& job, const StateFeatures& features) {
  const Size sample = features.sample;
  for (Size i = 0; job.diverged && i < job.table.size; ++i)
    job.diverged[features.learner] |= __builtin_isnan(job.after[i][sample]) != 0;
  if (job.diverged && job.diverged[features.learner]) return;
  double length = 0;
  for (Size k = 0; k < features.count(); ++k) length += features.share(k) * features.share(k);
  for (Size k = 0; k < features.count(); ++k) {
    const double part = features.share(k) / length / (job.counts ? job.counts[features.row(k)] : 1);
    for (Size i = 0; i < job.table.size; ++i) {
      double& entry = job.table.entries[features.row(k) * job.table.size + i];
      const double before = job.before[i][sample];
      const double after = job.after[i][sample];
      // A plain store where it means the same, as that does not round and allows infinities.
      if (part == 1 && entry == before) {
        entry = after;
      } else if (after != before) {
        entry += (after - before) * part;
      }
    }
  }
}

Size assign(const Assign& job) {
  check_rows(job.batch, job.table.rows, job.table.num_features);
  if (is_a_row(job.batch, job.table)) return assign_row(job);
  const auto each_sample = [&](auto visit) {
    for (Size sample = 0; sample < job.batch.samples; ++sample) {
      if (takes_part(job.batch, job.where, sample))
        visit(StateFeatures{job.table, learner_of(job.batch, sample), sample});
    }
  };
  const auto count = [&](std::int32_t change) {
    each_sample([&](const StateFeatures& features) {
      for (Size k = 0; k < features.count(); ++k) job.counts[features.row(k)] += change;
    });
  };
  if (job.counts) count(1);
  each_sample([&](const StateFeatures& features) { assign_sample(job, features); });
  if (job.counts) count(-1);
  return 0;
}

}  // namespace softpg::SOFTPG_TARGET

namespace softpg {
SOFTPG_KERNEL(Look, look)
SOFTPG_KERNEL(Assign, assign)
}  // namespace softpg
