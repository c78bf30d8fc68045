// Walks an array of logits in whichever layout suits its shape. The choice depends on the shape of
// a row alone, so a row gives the same bits in any batch.
#pragma once

#include "layouts.hpp"
#include "simd/transpose.hpp"
#include "softpg/arrays.hpp"

namespace softpg::SOFTPG_TARGET {

/// Rows up to this long are transposed, so that no lane idles and nothing is summed across lanes.
template <class T>
constexpr Size longest_narrow_row = width<T> < 8 ? 24 : 3 * width<T> - 1;

/// Rows that are transposed at a time: few enough to stay in the first-level cache.
constexpr Size tile_rows = 64;

template <class T, class Formula>
[[gnu::flatten, gnu::noinline]] Size narrow_rows(const Logits<T> logits, auto actions, T* out,
                                                 Size begin, Size end, Formula formula) {
  alignas(64) T tile[longest_narrow_row<T> * tile_rows];
  alignas(64) bool mask_tile[longest_narrow_row<T> * tile_rows];
  const Lines<T> lines{tile, tile_rows, actions};
  const Lines<const bool> mask{logits.mask ? mask_tile : nullptr, tile_rows, actions};
  Size result = 0;
  for (Size first = begin; first < end; first += tile_rows) {
    const Size count = smaller(tile_rows, end - first);
    transpose(RowList<const T>{logits.data, logits.starts, actions}.from(first), count, lines);
    for (Size action = 0; logits.mask != nullptr && action < actions; ++action) {
      const bool* column = logits.mask + first * actions + action;
#pragma GCC unroll 8
      for (Size row = 0; row < count; ++row) {
        mask_tile[action * tile_rows + row] = column[row * actions];
      }
    }
    each_vector<T>(0, count, [&]<class L>(L lanes) {
      result |= formula(Across<T, L>{
          lanes, lanes.at(first + lanes.start), {tile, tile_rows, actions}, mask, lines});
    });
    if (out != nullptr) transpose(RowList<T>{out, nullptr, actions}.from(first), count, lines);
  }
  return result;
}

template <class T, class Formula>
[[gnu::flatten]] Size wide_rows(const Logits<T> logits, T* out, Size begin, Size end,
                                Formula formula) {
  Size result = 0;
  for (Size row = begin; row < end; ++row) {
    const Size start = row * logits.actions;
    result |=
        formula(Along<T>{row, logits.actions, logits.data + (logits.starts ? logits.starts[row] : start),
                         logits.mask ? logits.mask + start : nullptr, out ? out + start : nullptr});
  }
  return result;
}

/// Calls formula(rows) on every row of the last axis, and returns the results' bitwise or.
/// What the formula stores goes to `out`. If that is null, only narrow rows may store.
template <class T, class Formula>
Size each_row(const Logits<T>& logits, T* out, Formula formula) {
  const bool narrow = logits.actions <= longest_narrow_row<T>;
  return in_parallel(logits.rows, logits.actions, narrow ? tile_rows : 1,
                     [&](Size begin, Size end) {
                       if (!narrow) return wide_rows(logits, out, begin, end, formula);
                       return with_count<2, 3, 4>(logits.actions, [&](auto actions) {
                         return narrow_rows(logits, actions, out, begin, end, formula);
                       });
                     });
}

/// Rows that run down a middle axis already have one row in each lane.
template <class T, class Formula>
[[gnu::flatten]] Size strided_rows(const Logits<T> logits, T* out, Size begin, Size end,
                                   Formula formula) {
  const Size inner = logits.inner;
  for (Size slab = begin / inner; slab * inner < end; ++slab) {
    const Size start = slab * logits.actions * inner;
    const Size first = slab * inner;
    each_vector<T>(larger(0, begin - first), smaller(inner, end - first), [&]<class L>(L lanes) {
      formula(Across<T, L>{lanes,
                           lanes.at(first + lanes.start),
                           {logits.data + start, inner, logits.actions},
                           {logits.mask ? logits.mask + start : nullptr, inner, logits.actions},
                           {out ? out + start : nullptr, inner, logits.actions}});
    });
  }
  return 0;
}

/// As each_row, for any axis.
template <class T, class Formula>
Size each_row_of_axis(const Logits<T>& logits, T* out, Formula formula) {
  if (logits.inner == 1) return each_row(logits, out, formula);
  if (logits.inner == 0) return 0;
  return in_parallel(
      logits.rows * logits.inner, logits.actions, width<T>,
      [&](Size begin, Size end) { return strided_rows(logits, out, begin, end, formula); });
}

template <class T>
Vector<T> coldness_of(const Logits<T>& logits) {
  return Vector<T>(static_cast<T>(1 / logits.temperature));
}

}  // namespace softpg::SOFTPG_TARGET
