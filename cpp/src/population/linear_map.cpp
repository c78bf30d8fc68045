// The loops over weights, which policies and critics share. A feature's logits and value lie
// side by side, so one cache line serves both, and are moved four at a time.
#include "population/quads.hpp"
#include "population/table_map.hpp"
#include "simd/transpose.hpp"

namespace softpg::SOFTPG_TARGET {

/// A linear map, with what the compiler may know of it: its `width` is a number or a constant.
template <bool valued, class Width>
struct Shaped {
  Batch batch;
  LinearMap map;
  Width width;
  Size active;

  double* first_weight(Size sample, Size column) const {
    return map.weights + learner_of(batch, sample) * map.num_features * width + column;
  }
  double* weight(double* first, Size sample, Size feature) const {
    return first + map.rows[feature][sample] * Size{width};
  }
  Quad* quad(double* first, Size sample, Size feature) const {
    return reinterpret_cast<Quad*>(weight(first, sample, feature));
  }
  double value(Size sample, Size feature) const { return valued ? map.values[feature][sample] : 1; }
};

/// Calls body(shaped map). Up to three actions fit one quad.
template <class Body>
Size with_shape(const Batch& batch, const LinearMap& map, Body body) {
  if (map.values.data != nullptr)
    return body(Shaped<true, Size>{batch, map, map.width, map.rows.count});
  return with_count<4, 8>(map.width, [&]<class Width>(Width columns) {
    return body(Shaped<false, Width>{batch, map, columns, map.rows.count});
  });
}

/// Samples are taken several at a time, which shares the loop over features and keeps more cache
/// misses in flight.
template <class L>
constexpr Size group_size = L::is_full ? smaller(4, width<double>) : 1;

template <Size group, class Map>
void sum_quads(const Map& shaped, Size sample, Size column, Quad* sums) {
  double* first[group];
  Quad sum[group];
  unrolled<group>([&](auto i) {
    first[i] = shaped.first_weight(sample + i, column);
    sum[i] = *shaped.quad(first[i], sample + i, 0) * shaped.value(sample + i, 0);
  });
  for (Size feature = 1; feature < shaped.active; ++feature) {
    unrolled<group>([&](auto i) {
      sum[i] += *shaped.quad(first[i], sample + i, feature) * shaped.value(sample + i, feature);
    });
  }
  unrolled<group>([&](auto i) { sums[i] = sum[i]; });
}

template <class Map>
[[gnu::flatten]] void gather_chunk(const Map shaped, const Rows<double> outputs, Size first,
                                   Size begin, Size end) {
  for (Size column = first / 4 * 4; column < first + outputs.count; column += 4) {
    alignas(64) Quad sums[chunk_samples];
    each_active_between(shaped.batch.active, begin, end, [&]<class L>(L lanes, Live /*live*/) {
      Quad* own = sums + (lanes.start - begin);
      for (Size i = lanes.count(); i < width<double>; ++i) own[i] = Quad{};
      for (Size i = 0; i < lanes.count(); i += group_size<L>) {
        sum_quads<group_size<L>>(shaped, lanes.start + i, column, own + i);
      }
      return 0;
    });
    each_active_between(shaped.batch.active, begin, end, [&](auto lanes, Live /*live*/) {
      Doubles values[4];
      load_columns(reinterpret_cast<const double*>(sums + (lanes.start - begin)), values);
      unrolled<4>([&](auto i) {
        if (const Size row = column + i - first; row >= 0 && row < outputs.count)
          lanes.store(outputs[row], values[i] * shaped.map.scale);
      });
      return 0;
    });
  }
}

Size gather_table(const Gather& job, auto outputs) {
  return each_active(job.batch, job.map.width / 4, [job, outputs](auto lanes, Live /*live*/) {
    const TableRows rows(job.batch, job.map, lanes);
    for (Size column = 0; column < outputs; column += 4) {
      if (column + 1 == outputs) {
        lanes.store(job.outputs[column], rows.load(job.first + column));
        break;
      }
      Doubles values[4];
      rows.load(column, values);
      unrolled<4>([&](auto i) {
        if (column + i < outputs) lanes.store(job.outputs[column + i], values[i]);
      });
    }
    return 0;
  });
}

Size gather(const Gather& job) {
  check_rows(job.batch, job.map.rows, job.map.num_features);
  if (is_table(job.map)) {
    return with_count<1, 2, 3, 4, 5>(job.outputs.count,
                                     [&](auto outputs) { return gather_table(job, outputs); });
  }
  return with_shape(job.batch, job.map, [&](const auto& shaped) {
    return each_chunk(job.batch.samples, shaped.active * shaped.width / 4,
                      [&](Size begin, Size end) {
                        gather_chunk(shaped, job.outputs, job.first, begin, end);
                        return 0;
                      });
  });
}

/// The steps of a vector of samples, output by output.
template <class L>
struct Steps {
  const Scatter& job;
  L lanes;
  Size logits;
  Doubles logit_rate = per_learner(job.batch, lanes, job.logit_rates) * job.map.scale;
  Doubles value_step = job.value_directions
                           ? lanes.load(job.value_directions) *
                                 (per_learner(job.batch, lanes, job.value_rates) * job.map.scale)
                           : Doubles(0);

  Doubles operator[](Size output) const {
    if (output < logits) return lanes.load(job.directions[output]) * logit_rate;
    return output == logits ? value_step : Doubles(0);
  }

  Live are_finite() const {
    const auto flaw = [](Doubles step) { return step * 0.0; };  // Either 0 or NaN.
    Doubles flaws = flaw(value_step);
    for (Size output = 0; output < logits; ++output) flaws = flaws | flaw((*this)[output]);
    return flaws == Doubles(0);
  }

  /// Marks the learners whose steps are not finite, and returns their lanes.
  Live mark_broken(Live live) const {
    const Live broken = live & ~are_finite();
    each_set(broken,
             [&](Size lane) { job.diverged[learner_of(job.batch, lanes.start + lane)] = true; });
    return broken;
  }
};

/// Lays out one quad of each sample's step, or zeros if it may not move. Marks those that diverge.
[[gnu::flatten, gnu::noinline]] Size prepare_quads(const Scatter job, auto logits, Size begin,
                                                   Size end, Size wanted, Quad* quads) {
  const Size column = logits < 4 ? 0 : wanted;  // A constant, if `logits` is.
  return each_active_between(job.batch.active, begin, end, [&]<class L>(L lanes, Live live) {
    const Steps<L> steps{job, lanes, logits};
    live = live & ~per_learner(job.batch, lanes, job.diverged);
    const Live broken = column == 0 ? steps.mark_broken(live) : Live(false);
    Doubles values[4];
    unrolled<4>([&](auto i) { values[i] = zero_unless(live & ~broken, steps[column + i]); });
    store_columns(reinterpret_cast<double*>(quads + (lanes.start - begin)), values);
    return Size{xsimd::any(broken)};
  });
}

template <Size group, class Map>
void add_quads(const Map& shaped, Size sample, Size column, const Quad* quads) {
  double* first[group];
  Quad step[group];
  unrolled<group>([&](auto i) {
    first[i] = shaped.first_weight(sample + i, column);
    step[i] = quads[i];
  });
  for (Size feature = 0; feature < shaped.active; ++feature) {
    Quad* weights[group];
    unrolled<group>([&](auto i) { weights[i] = shaped.quad(first[i], sample + i, feature); });
    unrolled<group>([&](auto i) { *weights[i] += step[i] * shaped.value(sample + i, feature); });
  }
}

/// A weight belongs to one feature, and takes its samples' steps in order whatever their lanes.
template <class Map>
[[gnu::flatten]] void scatter_quads(const Map shaped, Size begin, Size end, Size column,
                                    const Quad* quads) {
  each_active_between(shaped.batch.active, begin, end, [&]<class L>(L lanes, Live /*live*/) {
    for (Size sample = lanes.start; sample < lanes.start + lanes.count(); sample += group_size<L>) {
      add_quads<group_size<L>>(shaped, sample, column, quads + (sample - begin));
    }
    return 0;
  });
}

inline Size columns_moved(const Scatter& job, Size logits) {
  return logits + Size{job.value_directions != nullptr};
}

Size scatter_table(const Scatter& job, auto logits) {
  const Size cost = job.batch.learner_index ? 0 : job.map.width / 4;
  return each_active(job.batch, cost, [job, logits]<class L>(L lanes, Live live) {
    const Steps<L> steps{job, lanes, logits};
    const TableRows rows(job.batch, job.map, lanes);
    live = live & ~per_learner(job.batch, lanes, job.diverged);
    const Live broken = steps.mark_broken(live);
    for (Size column = 0; column <= logits && column < columns_moved(job, logits); column += 4) {
      Doubles values[4];
      unrolled<4>([&](auto i) { values[i] = zero_unless(live & ~broken, steps[column + i]); });
      rows.add(column, values);
    }
    return Size{xsimd::any(broken)};
  });
}

Size scatter(const Scatter& job) {
  check_rows(job.batch, job.map.rows, job.map.num_features);
  if (is_table(job.map)) {
    return with_count<2, 3, 4>(job.directions.count,
                               [&](auto logits) { return scatter_table(job, logits); });
  }
  return with_shape(job.batch, job.map, [&](const auto& shaped) {
    const Size cost = job.batch.learner_index ? 0 : shaped.active * shaped.width / 4;
    return each_chunk(job.batch.samples, cost, [&](Size begin, Size end) {
      Size broken = 0;
      for (Size column = 0; column < columns_moved(job, job.directions.count); column += 4) {
        alignas(64) Quad quads[chunk_samples];
        broken |= with_count<2, 3, 4>(job.directions.count, [&](auto logits) {
          return prepare_quads(job, logits, begin, end, column, quads);
        });
        scatter_quads(shaped, begin, end, column, quads);
      }
      return broken;
    });
  });
}

/// Calls move(sample, learner), which returns whether its step was finite, and so was taken.
template <class Move>
Size regress_in_turn(const Batch batch, bool* diverged, Move move) {
  Size broken = 0;
  for (Size sample = 0; sample < batch.samples; ++sample) {
    const Size learner = learner_of(batch, sample);
    if (!is_active(batch, sample) || diverged[learner] || move(sample, learner)) [[likely]]
      continue;
    diverged[learner] = true;
    broken = 1;
  }
  return broken;
}

inline Size regress_table(const Regress& job) {
  return regress_in_turn(job.batch, job.diverged, [job](Size sample, Size learner) {
    const Size row = learner * job.map.num_features + job.map.rows[0][sample];
    double& value = job.map.weights[row * job.map.width + job.output];
    const double step = (job.targets[sample] - value) * job.rates[learner];
    if (!__builtin_isfinite(step)) return false;
    value += step;
    return true;
  });
}

Size regress(const Regress& job) {
  check_rows(job.batch, job.map.rows, job.map.num_features);
  if (is_table(job.map) && job.shares == nullptr) return regress_table(job);
  return with_shape(job.batch, job.map, [&](const auto& shaped) {
    return regress_in_turn(job.batch, job.diverged, [job, shaped](Size sample, Size learner) {
      double* first = shaped.first_weight(sample, job.output);
      double sum = 0;
      for (Size k = 0; k < shaped.active; ++k)
        sum += *shaped.weight(first, sample, k) * shaped.value(sample, k);
      const double rate =
          job.rates[learner] * job.map.scale * (job.shares ? job.shares[sample] : 1);
      const double step = (job.targets[sample] - sum * job.map.scale) * rate;
      if (!__builtin_isfinite(step)) return false;
      for (Size k = 0; k < shaped.active; ++k)
        *shaped.weight(first, sample, k) += step * shaped.value(sample, k);
      return true;
    });
  });
}

}  // namespace softpg::SOFTPG_TARGET

namespace softpg {
SOFTPG_KERNEL(Gather, gather)
SOFTPG_KERNEL(Scatter, scatter)
SOFTPG_KERNEL(Regress, regress)
}  // namespace softpg
