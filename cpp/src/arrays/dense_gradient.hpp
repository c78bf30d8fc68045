// The gradient of a linear policy with dense features and few actions. BLAS is poor at products
// this thin, and would read the features twice; here a tile of samples goes from features to
// gradient while it is in the cache.
#pragma once

#include "arrays/rows.hpp"
#include "policy.hpp"

namespace softpg::SOFTPG_TARGET {

template <class T>
class DenseTile {
 public:
  DenseTile(const WeightGradient<T>& job, Size first, Size count)
      : job_(job), first_(first), count_(count), features_(job.features.values + first * height_) {}

  /// Adds the tile's gradient to `sums` [actions, stride].
  [[gnu::flatten]] void add_to(T* sums, Size stride) {
    std::memset(logits_, 0, sizeof(T) * actions_ * tile_rows);
    for (Size feature = 0; feature < height_; feature += block) add_logits(feature);
    turn_into_gradients();
    each_group([&](Size action, auto group) {
      each_vector<T>(0, height_,
                     [&](auto lanes) { add_products(sums, stride, lanes, action, group); });
    });
  }

 private:
  /// Features that are transposed at a time.
  static constexpr Size block = 64;
  /// Vectors of samples, and actions, whose sums stay in registers together.
  static constexpr Size side = width<T> * sizeof(T) == 64 ? 4 : 2;

  template <class Body>
  void each_group(Body body) const {
    Size action = 0;
    for (; action + 4 <= actions_; action += 4) body(action, std::integral_constant<Size, 4>{});
    unrolled<3>([&](auto i) {
      if (actions_ - action == i + 1) body(action, std::integral_constant<Size, i + 1>{});
    });
  }

  void add_logits(Size feature) {
    const Size count = smaller(block, height_ - feature);
    alignas(64) T columns[block * tile_rows];
    if (count_ < tile_rows) std::memset(columns, 0, sizeof(T) * count * tile_rows);
    transpose(RowList<const T>{features_ + feature, nullptr, count, height_}, count_,
              Rows<T>{columns, tile_rows, count});
    for (Size sample = 0; sample < count_; sample += side * width<T>) {
      each_group([&](Size action, auto group) {
        const auto at = [&](Size line, Size i) {
          return Lanes<T, true>{line * tile_rows + sample + i * width<T>};
        };
        Vector<T> sums[group * side];
        unrolled<group * side>(
            [&](auto n) { sums[n] = at(action + n / side, n % side).load(logits_); });
        for (Size k = 0; k < count; ++k) {
          const T* weights = job_.weights.data + (feature + k) * actions_ + action;
          unrolled<group * side>([&](auto n) {
            sums[n] = fma(at(k, n % side).load(columns), Vector<T>(weights[n / side]), sums[n]);
          });
        }
        unrolled<group * side>(
            [&](auto n) { at(action + n / side, n % side).store(logits_, sums[n]); });
      });
    }
  }

  void turn_into_gradients() {
    alignas(64) bool mask_tile[most_dense_actions * tile_rows];
    const Rows<const bool> mask =
        transposed_mask(job_.weights.mask, first_, count_, actions_, mask_tile);
    each_vector<T>(0, count_, [&]<class L>(L lanes) {
      const Across<T, L> rows{lanes,
                              lanes.at(first_ + lanes.start),
                              {logits_, tile_rows, actions_},
                              mask,
                              {logits_, tile_rows, actions_}};
      store_logit_gradient(rows, job_.experience, inverse_temperature_of(job_.weights));
    });
  }

  void add_products(T* sums, Size stride, auto lanes, Size action, auto group) const {
    Vector<T> totals[2 * group] = {};  // Odd and even samples apart, to hide the latency.
    const auto add = [&](Size sample, Size chain) {
      const Vector<T> x = lanes.load(features_ + sample * height_);
      unrolled<group>([&](auto i) {
        totals[2 * i + chain] =
            fma(x, Vector<T>(logits_[(action + i) * tile_rows + sample]), totals[2 * i + chain]);
      });
    };
    for (Size sample = 0; sample + 1 < count_; sample += 2) {
      add(sample, 0);
      add(sample + 1, 1);
    }
    if (count_ % 2 != 0) add(count_ - 1, 0);
    const Lanes<T, true> whole{lanes.start};
    unrolled<group>([&](auto i) {
      T* line = sums + (action + i) * stride;
      whole.store(line, whole.load(line) + (totals[2 * i] + totals[2 * i + 1]));
    });
  }

  const WeightGradient<T>& job_;
  Size height_ = job_.weights.rows;
  Size actions_ = job_.weights.actions;
  Size first_;
  Size count_;
  const T* features_;
  alignas(64) T logits_[most_dense_actions * tile_rows];  ///< And then their gradients.
};

/// Writes the summed gradient [features, actions]. The batch is cut into parts by its size alone,
/// so the number of threads does not change the order of the sum.
template <class T>
void dense_gradient(const WeightGradient<T>& job, T* out) {
  const Size samples = job.features.samples;
  const Size actions = job.weights.actions;
  const Size stride = (job.weights.rows + width<T> - 1) / width<T> * width<T>;
  const Size parts = larger(1, smaller(64, samples / 512));
  const Size tiles = (samples + tile_rows - 1) / tile_rows;
  const Scratch<T> sums(parts * actions * stride);
  in_parallel(parts, samples / parts * (stride + 8) * actions / 16, 1, [&](Size begin, Size end) {
    for (Size part = begin; part < end; ++part) {
      T* own = &sums[part * actions * stride];
      std::memset(own, 0, sizeof(T) * actions * stride);
      for (Size tile = tiles * part / parts; tile < tiles * (part + 1) / parts; ++tile) {
        DenseTile<T>(job, tile * tile_rows, smaller(tile_rows, samples - tile * tile_rows))
            .add_to(own, stride);
      }
    }
    return Size{0};
  });
  for (Size part = 1; part < parts; ++part) {
    for (Size i = 0; i < actions * stride; ++i) sums[i] += sums[part * actions * stride + i];
  }
  transpose(RowList<T>{out, nullptr, actions}, job.weights.rows,
            Rows<T>{sums.data(), stride, actions});
}

}  // namespace softpg::SOFTPG_TARGET
