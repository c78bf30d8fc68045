// Batcher's bitonic sorting network, which has no branch on the numbers.
#pragma once

#include "simd/vector.hpp"

namespace softpg::SOFTPG_TARGET {

template <Size lanes, Size bits>
struct OrderedLanes {
  static constexpr Size at(Size lane) { return lane < (lane ^ bits) ? lane : lanes + lane; }
};

/// Orders each pair of lanes whose numbers differ in these bits.
template <Size bits, class T>
Vector<T> order_pairs(Vector<T> x) {
  const Vector<T> partner = shuffle<PartnerLanes<bits>>(x, x);
  return shuffle<OrderedLanes<width<T>, bits>>(xsimd::min(x, partner), xsimd::max(x, partner));
}

/// Sorts each run of `size` lanes, if it rises and then falls or is a rotation of such a run.
template <Size size, class T>
Vector<T> merge_lanes(Vector<T> x) {
  if constexpr (size > 1) return merge_lanes<size / 2>(order_pairs<size / 2>(x));
  return x;
}

template <Size size, class T>
Vector<T> sort_lanes(Vector<T> x) {
  if constexpr (size > 1)
    return merge_lanes<size / 2>(order_pairs<size - 1>(sort_lanes<size / 2>(x)));
  return x;
}

/// Merges the two sorted halves of `size` numbers.
template <class T>
void merge_halves(T* numbers, Size size) {
  using V = Vector<T>;
  const auto order = [&](Size low, Size high, V b) {
    const V a = V::load_aligned(numbers + low);
    xsimd::min(a, b).store_aligned(numbers + low);
    xsimd::max(a, b).store_aligned(numbers + high);
  };
  for (Size low = 0, high = size - width<T>; low < high; low += width<T>, high -= width<T>) {
    const V b = V::load_aligned(numbers + high);
    order(low, high, shuffle<PartnerLanes<width<T> - 1>>(b, b));
  }
  for (Size gap = size / 4; gap >= width<T>; gap /= 2) {
    for (Size low = 0; low < size; low = (low + width<T> + gap) & ~gap)
      order(low, low + gap, V::load_aligned(numbers + low + gap));
  }
  for (Size i = 0; i < size; i += width<T>)
    merge_lanes<width<T>>(V::load_aligned(numbers + i)).store_aligned(numbers + i);
}

/// Sorts aligned numbers, none of them NaN. Their count is a power of two, and fills a vector.
template <class T>
[[gnu::flatten]] void sort(T* numbers, Size count) {
  for (Size i = 0; i < count; i += width<T>)
    sort_lanes<width<T>>(Vector<T>::load_aligned(numbers + i)).store_aligned(numbers + i);
  for (Size size = 2 * width<T>; size <= count; size *= 2) {
    for (Size first = 0; first < count; first += size) merge_halves(numbers + first, size);
  }
}

}  // namespace softpg::SOFTPG_TARGET
