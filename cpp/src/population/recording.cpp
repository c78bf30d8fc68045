// What a run leaves behind: binned curves for sweeps, and a list of episodes for training.
#include "population/batch.hpp"
#include "simd/math.hpp"

namespace softpg::SOFTPG_TARGET {

/// Writes out one sample's bin. Bins in which no episode ended wait for the next one that does.
inline void close_bin(const Record& job, Size sample, double mean_return, double mean_reward,
                      double mean_entropy) {
  const auto total = [&](Record::Line line) -> double& { return job.totals[line][sample]; };
  const auto bin = static_cast<Size>(total(Record::bin));
  const auto empty_bins = static_cast<Size>(total(Record::empty_bins));
  const Size row = job.places[sample];
  if (empty_bins < 0 || empty_bins > bin || bin >= job.bins || row < 0 || row >= job.rows) return;
  const Size cell = row * job.bins + bin;
  job.reward_curves[cell] = mean_reward;
  job.entropy_curves[cell] = mean_entropy;
  job.return_curves[cell] = mean_return;
  if (total(Record::episodes) > 0) {
    for (Size i = cell - empty_bins; i < cell; ++i)
      job.return_curves[i] = total(Record::first_return);
  }
  total(Record::edge) = job.edges[smaller(bin + 1, job.bins - 1)];
}

template <class L>
struct Totals {
  const Record& job;
  L lanes;

  Doubles operator[](Record::Line line) const { return lanes.load(job.totals[line]); }
  void set(Record::Line line, Live where, Doubles x) const {
    lanes.update(job.totals[line], where, x);
  }
  Doubles add(Record::Line line, Live where, Doubles x) const {
    const Doubles sum = (*this)[line] + zero_unless(where, x);
    lanes.store(job.totals[line], sum);
    return sum;
  }

  /// A sum of logarithms is the logarithm of a product, which is kept less 1 to stay accurate.
  Doubles add_entropy(Live where) const {
    add(Record::entropy, where, lanes.load(job.entropies));
    const Doubles rest = lanes.load(job.rests);
    return add(Record::rest, where, fma((*this)[Record::rest], rest, rest));
  }

  void settle_entropy(Live where) const {
    add(Record::entropy, where, log_one_plus((*this)[Record::rest]));
    set(Record::rest, where, Doubles(0));
  }

  void end_episodes(Live ended, Doubles episode_return) const {
    set(Record::first_return, ended & ((*this)[Record::episodes] == Doubles(0)), episode_return);
    set(Record::last_return, ended, episode_return);
    add(Record::episodes, ended, Doubles(1));
    add(Record::returns, ended, episode_return);
    lanes.store(job.totals[Record::episode_return], zero_unless(~ended, episode_return));
  }

  /// Returns the lanes that have closed their last bin.
  Live close_bins(Live closing) const {
    const Totals& total = *this;
    const Spilled mean_return(total[Record::returns] / total[Record::episodes]);
    const Spilled mean_reward(total[Record::reward] / total[Record::steps]);
    const Spilled mean_entropy(total[Record::entropy] / total[Record::steps]);
    each_set(closing, [&](Size lane) {
      close_bin(job, lanes.start + lane, mean_return[lane], mean_reward[lane], mean_entropy[lane]);
    });
    const Live empty = total[Record::episodes] == Doubles(0);
    set(Record::empty_bins, closing, zero_unless(empty, total[Record::empty_bins] + 1.0));
    for (const auto line :
         {Record::steps, Record::reward, Record::entropy, Record::episodes, Record::returns}) {
      set(line, closing, Doubles(0));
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

  Step(const Batch& batch, const Progress& given, L at, Live live)
      : progress(given),
        lanes(at),
        active(live),
        counted(live & ~per_learner(batch, at, given.diverged)) {}
  Live spends() const { return progress.count_episodes ? ended : counted; }
  Size finish(Live finished) const {
    const Live running = counted & ~finished;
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
    if (xsimd::any(step.ended)) total.end_episodes(step.ended, episode_return);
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
        const Doubles lengths = lanes.load(job.lengths) + zero_unless(step.counted, Doubles(1));
        const Doubles budgets = lanes.load(job.budgets) - zero_unless(step.spends(), Doubles(1));
        each_set(step.ended, [&](Size lane) {
          double* row = job.log + 3 * (*job.logged)++;
          row[0] = static_cast<double>(lanes.start + lane);
          row[1] = returns.get(lane);
          row[2] = lengths.get(lane);
        });
        lanes.store(job.returns, zero_unless(~step.ended, returns));
        lanes.store(job.lengths, zero_unless(~step.ended, lengths));
        lanes.store(job.budgets, budgets);
        return step.finish(budgets <= Doubles(0));
      });
}

}  // namespace softpg::SOFTPG_TARGET

namespace softpg {
SOFTPG_KERNEL(Record, record)
SOFTPG_KERNEL(Tally, tally)
}  // namespace softpg
