// A table's rows of weights, which move straight between memory and a vector's lanes.
#pragma once

#include "population/quads.hpp"
#include "simd/math.hpp"
#include "simd/transpose.hpp"

namespace softpg::SOFTPG_TARGET {

inline bool is_table(const LinearMap& map) {
  return map.values.data == nullptr && map.rows.count == 1 && map.scale == 1;
}

/// The row of each sample of a vector.
template <class L>
class TableRows {
 public:
  TableRows(const Batch& batch, const LinearMap& map, L lanes)
      : lanes_(lanes), weights_(map.weights), starts_(starts(batch, map, lanes)) {}

  Doubles load(Size column) const { return lanes_.at(0).pick(weights_ + column, starts_.lanes); }

  /// Four columns from this one on.
  void load(Size column, Doubles (&values)[4]) const {
    const auto at = [&](Size lane) { return weights_ + starts_[lane] + column; };
    unrolled<4>([&](auto i) {
#ifdef __AVX512F__
      values[i] = _mm512_insertf64x4(_mm512_castpd256_pd512(_mm256_loadu_pd(at(2 * i))),
                                     _mm256_loadu_pd(at(2 * i + 1)), 1);
#else
      values[i] = Doubles::load_unaligned(at(i * width<double> / 4) + i * width<double> % 4);
#endif
    });
    transpose_packed<4>(values);
  }

  /// Adds to four columns, a sample at a time, as several may share a row. It spoils the steps.
  void add(Size column, Doubles (&steps)[4]) const {
    alignas(64) Quad quads[width<double>];
    store_columns(reinterpret_cast<double*>(quads), steps);
    for (Size lane = 0; lane < lanes_.count(); ++lane)
      *reinterpret_cast<Quad*>(weights_ + starts_[lane] + column) += quads[lane];
  }

 private:
  /// Lanes that are not in use get the first row of all.
  static Vector<std::int64_t> starts(const Batch& batch, const LinearMap& map, L lanes) {
    const Doubles learners = batch.learner_index
                                 ? lanes.load(batch.learner_index)
                                 : lane_numbers<double>() + static_cast<double>(lanes.start);
    const Doubles rows =
        fma(learners, Doubles(static_cast<double>(map.num_features)), lanes.load(map.rows[0]));
    return whole(zero_unless(lanes.in_use(), rows * static_cast<double>(map.width)));
  }

  L lanes_;
  double* weights_;
  Spilled<std::int64_t> starts_;
};

}  // namespace softpg::SOFTPG_TARGET
