// The two ways to lay rows of logits over vector lanes. They share one interface, so each formula
// in policy.hpp is written once. A value that belongs to a row is a vector in both.
#pragma once

#include "simd/half.hpp"
#include "softpg/population.hpp"

namespace softpg::SOFTPG_TARGET {

/// Several sums that are taken in one pass.
template <class T, Size count>
struct Sums {
  Vector<T> terms[count];
  Vector<T> operator[](Size i) const { return terms[i]; }
  Sums& operator+=(const Sums& other) {
    for (Size i = 0; i < count; ++i) terms[i] += other.terms[i];
    return *this;
  }
};

/// Adds block(begin, end) over [0, count) with compensation, so that the error of a long sum is
/// that of a short one.
template <class Block>
auto sum_blocks(Size count, Size block_size, Block block) {
  decltype(block(0, 0)) total{};
  decltype(total) lost{};
  for (Size begin = 0;; begin += block_size) {
    auto part = block(begin, smaller(count, begin + block_size));
    if (count <= block_size) return part;
    part += lost;
    const auto before = total;
    total += part;
    for (Size i = 0; i < Size{sizeof part / sizeof part[0]}; ++i) {
      lost.terms[i] = part[i] - (total[i] - before[i]);
    }
    if (begin + block_size >= count) return total;
  }
}

constexpr Size vectors_per_block = 32;

/// One row in each lane, for few actions. A place is an action's number.
template <class T, class L>
struct Across {
  using Number = T;
  using V = Vector<T>;
  L lanes;  ///< In the lines below.
  L rows;   ///< In arrays with one entry per row.
  Rows<const T> logits;
  Rows<const bool> mask;
  Rows<T> out;

  V unmasked(Size action) const { return lanes.load(logits[action]); }
  V logit(Size action) const {
    if (mask.data == nullptr) return unmasked(action);
    return select(lanes.load(mask[action]), unmasked(action), V(-infinity<T>));
  }
  V stored(Size action) const { return lanes.load(out[action]); }
  void store(Size action, V x) const { lanes.store(out[action], x); }
  /// Stores `chosen` at the action taken, and other(place) at the rest.
  void store_all(V taken, V chosen, auto other) const {
    each([&](Size action) {
      store(action, select(is_taken(action, taken), chosen, other(action)));
    });
  }

  V per_row(const T* values) const { return rows.load(values); }
  void set_per_row(T* values, V x) const { rows.store(values, x); }
  template <class Integer>
  V taken(const Integer* actions) const {
    return rows.convert(actions);
  }
  Flags<T> is_taken(Size action, V taken) const { return taken == V(T(action)); }
  V logit_of(V taken) const {
    V result(0);
    each([&](Size action) { result = select(is_taken(action, taken), logit(action), result); });
    return result;
  }
  V stored_of(V taken) const {
    return Across{lanes, rows, {out.data, out.stride, logits.count}, {}, {}}.logit_of(taken);
  }

  template <class Body>
  void each(Body body) const {
    for (Size action = 0; action < logits.count; ++action) body(action);
  }

  V greatest() const {
    V top = logit(0);
    for (Size action = 1; action < logits.count; ++action) top = xsimd::max(top, logit(action));
    return top;
  }

  template <class Term>
  auto sum(Term term) const {
    return sum_blocks(logits.count, vectors_per_block, [&](Size begin, Size end) {
      decltype(term(0)) total{};
      for (Size action = begin; action < end; ++action) total += term(action);
      return total;
    });
  }
};

/// One row spread along the lanes, for many actions. A place is a Lanes.
template <class T, class Stored = T>
struct Along {
  using Number = T;
  using V = Vector<T>;
  Size row;
  Size actions;
  const Stored* logits;
  const bool* mask;
  Stored* out;
  const Stored* next = logits;  ///< A row to fetch while sums keep the processor busy.

  V unmasked(auto place) const { return load_widened(place, logits); }
  V logit(auto place) const {
    if (mask == nullptr && place.is_full) return unmasked(place);
    return select(place.load_or(mask, true), unmasked(place), V(-infinity<T>));
  }
  V stored(auto place) const { return place.load(out); }
  void store(auto place, V x) const { store_rounded(place, out, x); }
  void store_all(Size taken, V chosen, auto other) const {
    each([&](auto place) { store(place, other(place)); });
    store(Lanes<T, false>{taken, 1}, chosen);
  }

  V per_row(const T* values) const { return V(values[row]); }
  void set_per_row(T* values, V x) const { values[row] = x.get(0); }
  Size taken(const std::int64_t* taken_actions) const { return taken_actions[row]; }
  Flags<T> is_taken(auto place, Size taken) const {
    return lane_numbers<T>() == V(T(taken - place.start));
  }
  V logit_of(Size taken) const { return V(logit(Lanes<T, false>{taken, 1}).get(0)); }
  V stored_of(Size taken) const { return V(out[taken]); }

  template <class Body>
  void each(Body body) const {
    each_vector<T>(0, actions, body);
  }

  V greatest() const {
    // Four vectors at a time hide the latency of the running maximum.
    V top(-infinity<T>);
    const auto at = [&](Size start) { return logit(Lanes<T, true>{start}); };
    Size start = 0;
    for (; start + 4 * width<T> <= actions; start += 4 * width<T>) {
      top = xsimd::max(top,
                       xsimd::max(xsimd::max(at(start), at(start + width<T>)),
                                  xsimd::max(at(start + 2 * width<T>), at(start + 3 * width<T>))));
    }
    each_vector<T>(start, actions, [&](auto place) { top = xsimd::max(top, logit(place)); });
    return V(xsimd::reduce_max(top));
  }

  template <class Term>
  auto sum(Term term) const {
    auto sums = sum_blocks(actions, vectors_per_block * width<T>, [&](Size begin, Size end) {
      decltype(term(Lanes<T, true>{})) total{};
      each_vector<T>(begin, end, [&](auto place) {
        __builtin_prefetch(next + place.start, 0, 2);
        __builtin_prefetch((out ? out : next) + place.start, 0, 2);
        total += term(place);
      });
      return total;
    });
    for (V& lanes : sums.terms) lanes = V(xsimd::reduce_add(lanes));
    return sums;
  }
};

}  // namespace softpg::SOFTPG_TARGET
