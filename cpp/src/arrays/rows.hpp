// Walks an array of logits in whichever layout suits its shape. The choice depends on the shape of
// a row alone, so a row gives the same bits in any batch.
#pragma once

#include "layouts.hpp"
#include "simd/transpose.hpp"
#include "softpg/arrays.hpp"

namespace softpg::SOFTPG_TARGET {

/// Rows up to this long are transposed, so that no lane idles and nothing is summed across lanes.
constexpr Size longest_narrow_row = 47;

/// Rows that are transposed at a time: few enough to stay in the first-level cache.
constexpr Size tile_rows = 64;

inline Rows<const bool> transposed_mask(const bool* mask, Size first, Size count, Size actions,
                                        bool* tile) {
  if (mask == nullptr) return {};
  for (Size action = 0; action < actions; ++action) {
    const bool* column = mask + first * actions + action;
#pragma GCC unroll 8
    for (Size row = 0; row < count; ++row)
      std::memcpy(tile + action * tile_rows + row, column + row * actions, 1);
  }
  return {tile, tile_rows, actions};
}

/// Asks for the cache lines of a vector's worth of rows. Without this, the memory would idle while
/// a tile is worked on, and the arithmetic while it is copied.
template <class T>
void request_rows(const T* rows, Size actions) {
  for (Size i = 0; i < actions * width<T>; i += 64 / sizeof(T)) __builtin_prefetch(rows + i, 0, 2);
}

/// Some neighbouring rows of a job. `rows` and `out` start with the row `begin`.
template <class T>
struct Block {
  RowList<const T> rows;
  T* out;
  const bool* mask;  ///< The whole job's.
  Size begin;
  Size end;
};

template <class T, class Formula>
[[gnu::flatten, gnu::noinline]] Size narrow_rows(const Block<T> block, auto actions,
                                                 Formula formula) {
  alignas(64) T tile[longest_narrow_row * tile_rows];
  alignas(64) bool mask_tile[longest_narrow_row * tile_rows];
  const Rows<T> lines{tile, tile_rows, actions};
  const RowList<const T> rows{block.rows.data, block.rows.starts, actions};
  const Size length = block.end - block.begin;
  Size result = 0;
  for (Size first = 0; first < length; first += tile_rows) {
    const Size count = smaller(tile_rows, length - first);
    const Size row = block.begin + first;
    transpose(rows.from(first), count, lines);
    const Rows<const bool> mask = transposed_mask(block.mask, row, count, actions, mask_tile);
    each_vector<T>(0, count, [&]<class L>(L lanes) {
      if (const Size next = first + tile_rows + lanes.start; next < length) {
        if (rows.starts == nullptr) request_rows(rows.data + next * actions, actions);
        if (block.out != nullptr) request_rows(block.out + next * actions, actions);
      }
      result |= formula(Across<T, L>{
          lanes, lanes.at(row + lanes.start), {tile, tile_rows, actions}, mask, lines});
    });
    if (block.out != nullptr)
      transpose(RowList<T>{block.out, nullptr, actions}.from(first), count, lines);
  }
  return result;
}

template <class T, class Stored, class Formula>
[[gnu::flatten, gnu::noinline]] Size wide_rows(const Block<Stored> block, Formula formula) {
  // This row, the next and any result must fit the second-level cache together.
  const Size longest_requested_row = (block.out ? 65536 : 400000) / Size{sizeof(Stored)};
  const Size actions = block.rows.length;
  Size result = 0;
  for (Size i = 0, row = block.begin; row < block.end; ++i, ++row) {
    const bool ahead = row + 1 < block.end && actions <= longest_requested_row;
    result |= formula(Along<T, Stored>{
        row, actions, block.rows[i], block.mask ? block.mask + row * actions : nullptr,
        block.out ? block.out + i * actions : nullptr, block.rows[i + Size{ahead}]});
  }
  return result;
}

template <class T, class Formula>
Size any_rows(const Block<T>& block, Formula formula) {
  if (block.rows.length > longest_narrow_row) return wide_rows<T>(block, formula);
  return with_count<2, 3, 4>(block.rows.length,
                             [&](auto count) { return narrow_rows(block, count, formula); });
}

template <class From, class To>
[[gnu::noinline]] void convert_numbers(const From* from, Size count, To* to) {
  each_vector<float>(0, count,
                     [&](auto lanes) { store_rounded(lanes, to, load_widened(lanes, from)); });
}

/// Narrow rows are transposed as floats, so they are widened first, a tile at a time.
template <class Half, class Formula>
Size half_rows(const Block<Half>& block, Formula formula) {
  const Size actions = block.rows.length;
  if (actions > longest_narrow_row) return wide_rows<float>(block, formula);
  alignas(64) float room[longest_narrow_row * tile_rows];
  Size result = 0;
  for (Size first = 0; first < block.end - block.begin; first += tile_rows) {
    const Size row = block.begin + first;
    const Size count = smaller(tile_rows, block.end - row);
    const Size together = block.rows.starts ? 1 : count;
    for (Size i = 0; i < count; i += together)
      convert_numbers(block.rows[first + i], together * actions, room + i * actions);
    const Block<float> wide{
        {room, nullptr, actions}, block.out ? room : nullptr, block.mask, row, row + count};
    result |= any_rows(wide, formula);
    if (block.out != nullptr) convert_numbers(room, count * actions, block.out + first * actions);
  }
  return result;
}

/// Calls body(block) on each thread's share of the rows.
template <class Stored, class T, class Body>
Size each_block(const Logits<T>& logits, T* out, Body body) {
  const Size actions = logits.actions;
  const RowList<const Stored> rows{reinterpret_cast<const Stored*>(logits.data), logits.starts,
                                   actions};
  const Size grain = actions <= longest_narrow_row ? tile_rows : 1;
  return in_parallel(logits.rows, actions, grain, [&](Size begin, Size end) {
    Stored* own = out ? reinterpret_cast<Stored*>(out) + begin * actions : nullptr;
    return body(Block<Stored>{rows.from(begin), own, logits.mask, begin, end});
  });
}

/// Calls formula(rows) on every row of the last axis, and returns the results' bitwise or.
/// What the formula stores goes to `out`. If that is null, only narrow rows may store.
template <class T, class Formula>
Size each_row(const Logits<T>& logits, T* out, Formula formula) {
  if (logits.storage != Storage::plain) fail("this job takes no logits of 16 bits");
  return each_block<T>(logits, out, [&](const auto& block) { return any_rows(block, formula); });
}

/// As each_row, for logits of 16 bits too. On wide rows, the formula may not read what it stored.
template <class T, class Formula>
Size each_row_of_any_storage(const Logits<T>& logits, T* out, Formula formula) {
  if constexpr (std::is_same_v<T, float>) {
    const auto body = [&](const auto& block) { return half_rows(block, formula); };
    if (logits.storage == Storage::bfloat16) return each_block<BFloat16>(logits, out, body);
    if (logits.storage == Storage::float16) return each_block<Float16>(logits, out, body);
  }
  return each_row(logits, out, formula);
}

/// Rows that run down a middle axis already have one row in each lane. Long ones are copied out a
/// strip at a time, since lines that lie far apart evict each other from the cache between passes.
template <class T, class Formula>
[[gnu::flatten]] Size strided_rows(const Logits<T> logits, T* out, Size begin, Size end,
                                   Formula formula) {
  constexpr Size strip = 256 / sizeof(T);
  const Size inner = logits.inner;
  const Size actions = logits.actions;
  const bool copied = actions > 16 && actions <= 8192 && inner > 2 * strip;
  const Scratch<T> copy(copied ? actions * strip : 0);
  for (Size row = begin; row < end;) {
    const Size start = row / inner * actions * inner + row % inner;
    const Size count = smaller(smaller(end - row, inner - row % inner), copied ? strip : inner);
    Rows<const T> from{logits.data + start, inner, actions};
    const Rows<T> to{out ? out + start : nullptr, inner, actions};
    const Rows<T> near = copied ? Rows<T>{copy.data(), strip, actions} : to;
    const auto move = [&](auto source, auto target) {
      for (Size action = 0; action < actions; ++action) {
        each_vector<T>(
            0, count, [&](auto lanes) { lanes.store(target[action], lanes.load(source[action])); });
      }
    };
    if (copied) move(std::exchange(from, {near.data, strip, actions}), near);
    each_vector<T>(0, count, [&]<class L>(L lanes) {
      formula(Across<T, L>{lanes,
                           lanes.at(row + lanes.start),
                           from,
                           {logits.mask ? logits.mask + start : nullptr, inner, actions},
                           near});
    });
    if (copied && out != nullptr) move(near, to);
    row += count;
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
Vector<T> inverse_temperature_of(const Logits<T>& logits) {
  return Vector<T>(static_cast<T>(1 / logits.temperature));
}

}  // namespace softpg::SOFTPG_TARGET
