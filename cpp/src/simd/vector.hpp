// The vector types, and the few operations on them that xsimd lacks.
#pragma once

#include <limits>
#include <type_traits>
#include <utility>

#include <xsimd/xsimd.hpp>

#include "kernel.hpp"

namespace softpg::SOFTPG_TARGET {

template <class T>
using Vector = xsimd::batch<T>;
template <class T>
using Flags = xsimd::batch_bool<T>;
template <class T>
using Bits = std::conditional_t<sizeof(T) == 4, std::uint32_t, std::uint64_t>;
template <class T>
constexpr Size width = Vector<T>::size;
template <class T>
constexpr T infinity = std::numeric_limits<T>::infinity();

using Doubles = Vector<double>;
using xsimd::fma;
using xsimd::select;

template <class T>
Vector<T> zero_unless(Flags<T> keep, Vector<T> x) {
  return select(keep, x, Vector<T>(0));
}

template <class T>
Flags<T> is_finite(Vector<T> x) {
  return xsimd::abs(x) < Vector<T>(infinity<T>);
}

inline Doubles clip(Doubles x, double low, double high) {
  // In this order of comparisons NaN becomes `low`, so a clipped index is always in range.
  return xsimd::min(select(x > Doubles(low), x, Doubles(low)), Doubles(high));
}

/// 0, 1, 2, ...
template <class T>
Vector<T> lane_numbers() {
  alignas(64) static constexpr T numbers[] = {0, 1, 2, 3, 4, 5, 6, 7, 8, 9, 10, 11, 12, 13, 14, 15};
  return Vector<T>::load_aligned(numbers);
}

/// A vector of `a` and then `b`'s lanes, where lane i is number Pick::at(i).
/// xsimd::shuffle gets some patterns of 16 floats wrong.
template <class Pick, class T>
Vector<T> shuffle(Vector<T> a, Vector<T> b) {
  return [&]<std::size_t... lane>(std::index_sequence<lane...>) {
#ifdef __clang__
    return Vector<T>(__builtin_shufflevector(a.data, b.data, Pick::at(lane)...));
#else
    using Picks [[gnu::vector_size(sizeof a)]] = Bits<T>;
    return Vector<T>(__builtin_shuffle(a.data, b.data, Picks{Bits<T>(Pick::at(lane))...}));
#endif
  }(std::make_index_sequence<width<T>>{});
}

template <Size bits>
struct PartnerLanes {
  static constexpr Size at(Size lane) { return lane ^ bits; }
};

/// Calls body(lane) for each lane that is set.
template <class T, class Body>
void each_set(Flags<T> flags, Body&& body) {
  for (auto bits = flags.mask(); bits != 0; bits &= bits - 1) body(Size{__builtin_ctzll(bits)});
}

/// A vector's lanes, for scalar code.
template <class T>
struct Spilled {
  alignas(64) T lanes[width<T>];
  explicit Spilled(Vector<T> x) { x.store_aligned(lanes); }
  T operator[](Size lane) const { return lanes[lane]; }
};

}  // namespace softpg::SOFTPG_TARGET
