// What a run leaves behind: binned curves for sweeps, and a list of episodes for training.
#include "population/batch.hpp"
#include "simd/math.hpp"

namespace softpg::SOFTPG_TARGET {

template <class L>
struct Totals {
  const Record& job;
  L lanes;

  Doubles operator[](Record::Row line) const { return lanes.load(job.totals[line]); }
  void set(Record::Row line, Live where, Doubles x) const {
    lanes.update(job.totals[line], where, x);
  }
  Doubles add(Record::Row line, Live where, Doubles x) const {
    const Doubles sum = (*this)[line] + zero_unless(where, x);
    lanes.store(job.totals[line], sum);
    return sum;
  }

  /// A sum of logarithms is the logarithm of a product, which is kept less 1 to stay accurate.
  Doubles add_entropy(Live where) const {
    add(Record::entropy, where, lanes.load(job.entropies));
    const Doubles rest = lanes.load(job.excess);
    return add(Record::rest, where, fma((*this)[Record::rest], rest, rest));
  }

  void settle_entropy(Live where) const {
    add(Record::entropy, where, log_one_plus((*this)[Record::rest]));
    lanes.store(job.totals[Record::rest], zero_unless(~where, (*this)[Record::rest]));
  }

  void end_episodes(Live ended, Doubles episode_return) const {
    set(Record::first_return, ended & ((*this)[Record::episodes] == Doubles(0)), episode_return);
    set(Record::last_return, ended, episode_return);
    add(Record::episodes, ended, Doubles(1));
    add(Record::returns, ended, episode_return);
    lanes.store(job.totals[Record::episode_return], zero_unless(~ended, episode_return));
  }

  /// Writes out some samples' bins. Those in which no episode ended wait for the next one that
  /// does.
  void write_bins(Live closing) const {
    const Totals& total = *this;
    const auto bins = static_cast<double>(job.bins);
    const Doubles bin = clip(total[Record::bin], 0, bins - 1);
    const Doubles row = clip(lanes.load(job.places), 0, static_cast<double>(job.rows - 1));
    const Spilled cells(whole(fma(row, Doubles(bins), bin)));
    const Spilled mean_return(total[Record::returns] / total[Record::episodes]);
    const Spilled mean_reward(total[Record::reward] / total[Record::steps]);
    const Spilled mean_entropy(total[Record::entropy] / total[Record::steps]);
    each_set(closing, [&](Size lane) {
      job.return_curves[cells[lane]] = mean_return[lane];
      job.reward_curves[cells[lane]] = mean_reward[lane];
      job.entropy_curves[cells[lane]] = mean_entropy[lane];
    });
    const Doubles waiting = xsimd::min(bin, total[Record::empty_bins]);
    each_set(
        closing & (waiting > Doubles(0)) & (total[Record::episodes] > Doubles(0)), [&](Size lane) {
          for (Size i = cells[lane] - static_cast<Size>(waiting.get(lane)); i < cells[lane]; ++i)
            job.return_curves[i] = total[Record::first_return].get(lane);
        });
    const Spilled next(whole(xsimd::min(bin + 1.0, Doubles(bins - 1))));
    set(Record::edge, closing, Lanes<double, true>{}.pick(job.edges, next.lanes));
  }

  /// Returns the lanes that have closed their last bin.
  Live close_bins(Live closing) const {
    const Totals& total = *this;
    write_bins(closing);
    const Live empty = total[Record::episodes] == Doubles(0);
    set(Record::empty_bins, closing, zero_unless(empty, total[Record::empty_bins] + 1.0));
#pragma GCC unroll 5
    for (const auto line :
         {Record::steps, Record::reward, Record::entropy, Record::episodes, Record::returns}) {
      lanes.store(job.totals[line], zero_unless(~closing, total[line]));
    }
    return add(Record::bin, closing, Doubles(1)) >= Doubles(static_cast<double>(job.bins));
  }
};

/// One step of a vector of samples, as a budget sees it.
template <class L>
struct Step {
  const Progress& progress;
  L lanes;
  Live active;
  Live counted;
  Live ended = counted & (lanes.load(progress.terminated) | lanes.load(progress.truncated));
  Doubles reward = zero_unless(counted, lanes.load(progress.rewards));
  Doubles length = lanes.load(progress.lengths) + zero_unless(counted, Doubles(1));

  Step(const Batch& batch, const Progress& given, L at, Live live)
      : progress(given),
        lanes(at),
        active(live),
        counted(live & ~per_learner(batch, at, given.diverged)) {}
  Live spends() const { return progress.count_episodes ? ended : counted; }
  /// Where episodes are counted, they end too often for a branch on that to be predicted.
  bool may_end() const { return progress.count_episodes || xsimd::any(ended); }
  void note_ends() const {
    const Doubles kept =
        xsimd::max(fma(length, Doubles(-progress.fading), Doubles(1)), Doubles(0.95));
    const Doubles longest = lanes.load(progress.longest);
    lanes.store(progress.longest, select(ended, xsimd::max(length, longest * kept), longest));
  }
  Size finish(Live finished) const {
    if (may_end()) note_ends();
    const Doubles open = zero_unless(~ended, length);
    lanes.store(progress.lengths, open);
    const Live running = counted & ~finished & (open < Doubles(progress.most_steps));
    if (xsimd::any(active & ~running)) lanes.update(progress.running, active, running);
    return xsimd::any(running);
  }
};

Size record(const Record& job) {
  return each_active(job.batch, 2, [job]<class L>(L lanes, Live live) {
    const Totals<L> total{job, lanes};
    const Step<L> step(job.batch, job.progress, lanes, live);
    total.add(Record::steps, step.counted, Doubles(1));
    total.add(Record::reward, step.counted, step.reward);
    const Live swollen = total.add_entropy(step.counted) > Doubles(1e280);
    const Doubles episode_return = total.add(Record::episode_return, step.counted, step.reward);
    if (step.may_end()) total.end_episodes(step.ended, episode_return);
    const Doubles spent = total.add(Record::spent, step.spends(), Doubles(1));
    const Live closing = step.counted & (spent >= total[Record::edge]);
    if (xsimd::any(closing | swollen)) total.settle_entropy(closing | swollen);
    return step.finish(xsimd::any(closing) ? total.close_bins(closing) : closing);
  });
}

Size tally(const Tally& job) {
  if (*job.logged < 0 || *job.logged > job.capacity - job.batch.samples) fail("the log is full");
  return each_active_between(
      job.batch.active, 0, job.batch.samples, [job]<class L>(L lanes, Live live) {
        const Step<L> step(job.batch, job.progress, lanes, live);
        const Doubles returns = lanes.load(job.returns) + step.reward;
        const Doubles budgets = lanes.load(job.budgets) - zero_unless(step.spends(), Doubles(1));
        each_set(step.ended, [&](Size lane) {
          double* row = job.log + 3 * (*job.logged)++;
          row[0] = static_cast<double>(lanes.start + lane);
          row[1] = returns.get(lane);
          row[2] = step.length.get(lane);
        });
        lanes.store(job.returns, zero_unless(~step.ended, returns));
        lanes.store(job.budgets, budgets);
        return step.finish(budgets <= Doubles(0));
      });
}

}  // namespace softpg::SOFTPG_TARGET

namespace softpg {
SOFTPG_KERNEL(Record, record)
SOFTPG_KERNEL(Tally, tally)
}  // namespace softpg
