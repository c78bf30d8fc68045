// The loops over weights, which policies and critics share. A feature's logits and value lie
// side by side, so one cache line serves both, and are moved four at a time.
#include "population/batch.hpp"
#include "simd/transpose.hpp"

namespace softpg::SOFTPG_TARGET {

using Quad [[gnu::vector_size(32), gnu::aligned(8), gnu::may_alias]] = double;

/// Samples whose quads are gathered before any is transposed, so that no load waits on a store.
constexpr Size chunk_samples = 64;

Size locate(const Locate& job) {
  const Size cost = job.rows.count * job.observations.count / 4;
  return each_active(job.batch, cost, [job](auto lanes, Live /*live*/) {
    Doubles positions[Locate::most_dimensions];
    for (Size d = 0; d < job.observations.count; ++d) {
      positions[d] = clip((lanes.load(job.observations[d]) - job.low[d]) * job.scale[d], 0, job.top[d]);
    }
    for (Size grid = 0; grid < job.rows.count; ++grid) {
      Doubles row(0);
      for (Size d = 0; d < job.observations.count; ++d) {
        row = fma(row, Doubles(job.cells[d]), xsimd::floor(positions[d] + job.offsets[grid][d]));
      }
      lanes.store(job.rows[grid], row + job.first_rows[grid]);
    }
    return 0;
  });
}

inline void check_rows(const Batch& batch, const LinearMap& map) {
  std::uint32_t greatest = 0;
  for (Size feature = 0; feature < map.rows.count; ++feature) {
    const std::int32_t* rows = map.rows[feature];
    for (Size i = 0; i < batch.samples; ++i) {
      const auto row = static_cast<std::uint32_t>(rows[i]);
      greatest = row > greatest ? row : greatest;
    }
  }
  if (greatest >= map.height) fail("a feature is out of range: %u of %td", greatest, map.height);
}

/// The features of one sample, over one column of its learner's weights.
template <bool valued>
struct Column {
  const LinearMap& map;
  Size sample;
  double* first;

  Column(const Batch& batch, const LinearMap& linear, Size index, Size column)
      : map(linear),
        sample(index),
        first(map.weights + owner_of(batch, index) * map.height * map.width + column) {}
  double* weight(Size feature) const { return first + map.rows[feature][sample] * map.width; }
  Quad* quad(Size feature) const { return reinterpret_cast<Quad*>(weight(feature)); }
  double value(Size feature) const { return valued ? map.values[feature][sample] : 1; }
};

/// Calls body(columns) on the samples of a vector, four at a time if it is full, which shares the
/// loop over features and keeps several cache misses in flight.
template <bool valued, class L, class Body>
void each_column(const Batch& batch, const LinearMap& map, L lanes, Size column, Body body) {
  constexpr Size group = L::is_full ? smaller(4, width<double>) : 1;
  for (Size first = lanes.start; first < lanes.start + lanes.count(); first += group) {
    [&]<Size... i>(std::integer_sequence<Size, i...>) {
      const Column<valued> columns[] = {{batch, map, first + i, column}...};
      body(columns);
    }(std::make_integer_sequence<Size, group>{});
  }
}

template <bool valued>
[[gnu::flatten]] void gather_chunk(const Gather job, Size begin, Size end, Size column) {
  alignas(64) Quad sums[chunk_samples];
  each_active_between(job.batch.active, begin, end, [&](auto lanes, Live /*live*/) {
    for (Size i = lanes.count(); i < width<double>; ++i) sums[lanes.start - begin + i] = Quad{};
    each_column<valued>(job.batch, job.map, lanes, column, [&]<Size group>(const Column<valued>(&columns)[group]) {
      Quad sum[group] = {};
      for (Size feature = 0; feature < job.map.rows.count; ++feature) {
        unrolled<group>([&](auto i) { sum[i] += *columns[i].quad(feature) * columns[i].value(feature); });
      }
      unrolled<group>([&](auto i) { sums[columns[i].sample - begin] = sum[i]; });
    });
    return 0;
  });
  each_active_between(job.batch.active, begin, end, [&](auto lanes, Live /*live*/) {
    Doubles outputs[4];
    load_columns(reinterpret_cast<const double*>(sums + (lanes.start - begin)), outputs);
    unrolled<4>([&](auto i) {
      if (column + i < job.outputs.count) lanes.store(job.outputs[column + i], outputs[i] * job.map.scale);
    });
    return 0;
  });
}

Size gather(const Gather& job) {
  check_rows(job.batch, job.map);
  const Size cost = job.map.rows.count * job.map.width / 4;
  return in_parallel(job.batch.samples, cost, chunk_samples, [&](Size begin, Size end) {
    for (; begin < end; begin += chunk_samples) {
      for (Size column = 0; column < job.outputs.count; column += 4) {
        const auto chunk = job.map.values.data ? gather_chunk<true> : gather_chunk<false>;
        chunk(job, begin, smaller(end, begin + chunk_samples), column);
      }
    }
    return Size{0};
  });
}

/// The steps of a vector of samples, output by output.
template <class L>
struct Steps {
  const Scatter& job;
  L lanes;
  Doubles logit_rate = per_learner(job.batch, lanes, job.logit_rates) * job.map.scale;
  Doubles value_rate =
      job.value_rates ? per_learner(job.batch, lanes, job.value_rates) * job.map.scale : Doubles(0);
  Size logits = job.directions.count - 1;

  Doubles operator[](Size output) const {
    if (output < logits) return lanes.load(job.directions[output]) * logit_rate;
    if (output > logits || job.value_rates == nullptr) return Doubles(0);
    return lanes.load(job.directions[output]) * value_rate;
  }
};

template <bool valued>
[[gnu::flatten]] Size scatter_range(const Scatter job, Size begin, Size end) {
  return each_active_between(job.batch.active, begin, end, [&]<class L>(L lanes, Live live) {
    const Steps<L> steps{job, lanes};
    Live finite(true);
    for (Size output = 0; output < job.directions.count; ++output) finite = finite & is_finite(steps[output]);
    live = live & ~per_learner(job.batch, lanes, job.diverged);
    const Live broken = live & ~finite;
    each_set(broken, [&](Size lane) { job.diverged[owner_of(job.batch, lanes.start + lane)] = true; });
    for (Size column = 0; column < job.directions.count; column += 4) {
      Doubles outputs[4];
      unrolled<4>([&](auto i) { outputs[i] = zero_unless(live & finite, steps[column + i]); });
      alignas(64) Quad quads[width<double>];
      store_columns(reinterpret_cast<double*>(quads), outputs);
      // Samples that share a learner go strictly in order, so that rounding ignores their lanes.
      for (Size lane = 0; lane < lanes.count(); ++lane) {
        const Column<valued> weights(job.batch, job.map, lanes.start + lane, column);
        const Quad step = quads[lane];
        for (Size feature = 0; feature < job.map.rows.count; ++feature) {
          *weights.quad(feature) += step * weights.value(feature);
        }
      }
    }
    return Size{xsimd::any(broken)};
  });
}

Size scatter(const Scatter& job) {
  check_rows(job.batch, job.map);
  const Size cost = job.batch.owners ? 0 : job.map.rows.count * job.map.width / 4;
  return in_parallel(job.batch.samples, cost, chunk_samples, [&](Size begin, Size end) {
    return (job.map.values.data ? scatter_range<true> : scatter_range<false>)(job, begin, end);
  });
}

template <bool valued>
Size regress_all(const Regress job) {
  Size broken = 0;
  for (Size sample = 0; sample < job.batch.samples; ++sample) {
    const Size owner = owner_of(job.batch, sample);
    if (!is_active(job.batch, sample) || job.diverged[owner]) continue;
    const Column<valued> weights(job.batch, job.map, sample, job.output);
    double sum = 0;
    for (Size k = 0; k < job.map.rows.count; ++k) sum += *weights.weight(k) * weights.value(k);
    const double step = (job.targets[sample] - sum * job.map.scale) * (job.rates[owner] * job.map.scale);
    if (!__builtin_isfinite(step)) {
      job.diverged[owner] = true;
      broken = 1;
      continue;
    }
    for (Size k = 0; k < job.map.rows.count; ++k) *weights.weight(k) += step * weights.value(k);
  }
  return broken;
}

Size regress(const Regress& job) {
  check_rows(job.batch, job.map);
  return job.map.values.data ? regress_all<true>(job) : regress_all<false>(job);
}

}  // namespace softpg::SOFTPG_TARGET

namespace softpg {
SOFTPG_KERNEL(Locate, locate)
SOFTPG_KERNEL(Gather, gather)
SOFTPG_KERNEL(Scatter, scatter)
SOFTPG_KERNEL(Regress, regress)
}  // namespace softpg
