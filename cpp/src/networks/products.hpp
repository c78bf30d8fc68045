// Small matrix products, held in registers until their activation has been applied.
#pragma once

#include "simd/transpose.hpp"
#include "softpg/networks.hpp"

namespace softpg::SOFTPG_TARGET {

using Floats = Vector<float>;
constexpr Size float_lanes = width<float>;

inline Floats floats_at(const float* from) { return Floats::load_unaligned(from); }

/// A minimax ratio of polynomials, good to 4e-7 of the result. NaN passes through.
inline Floats fast_tanh(Floats x) {
  x = select(x > Floats(9), Floats(9), x);
  x = select(x < Floats(-9), Floats(-9), x);
  const Floats z = x * x;
  const auto series = [z](float a, float b, float c, float d) {
    return fma(fma(fma(fma(Floats(d), z, Floats(c)), z, Floats(b)), z, Floats(a)), z, Floats(1));
  };
  return x * series(0.1338398F, 0.0034989961F, 2.0661266e-05F, 1.3419826e-08F) /
         series(0.467173F, 0.025890207F, 0.00032910387F, 7.804731e-07F);
}

/// What becomes of a sum: an activation, or a product with that activation's slope.
enum class Finish { none, relu, tanh, relu_slope, tanh_slope };

/// Calls body(function), where function(sum, signal) finishes a sum. `signal` points to the
/// activation's own output, which only a slope reads.
template <class Body>
[[gnu::always_inline]] inline void with_finish(Finish finish, Body body) {
  const Floats zero(0);
  if (finish == Finish::tanh) {
    body([](Floats x, const float*) { return fast_tanh(x); });
  } else if (finish == Finish::relu) {
    body([=](Floats x, const float*) { return select(x < zero, zero, x); });
  } else if (finish == Finish::tanh_slope) {
    body([](Floats x, const float* y) {
      return x * xsimd::fnma(floats_at(y), floats_at(y), Floats(1));
    });
  } else if (finish == Finish::relu_slope) {
    body([=](Floats x, const float* y) { return select(floats_at(y) <= zero, zero, x); });
  } else {
    body([](Floats x, const float*) { return x; });
  }
}

/// A matrix with any strides.
struct Strided {
  const float* data;
  Size row;
  Size column;
};

/// out = finish(first + a * b). Each sum runs in order, however the work is cut into blocks.
struct Product {
  Strided a;
  const float* b;  ///< [terms, columns]
  Size terms;
  Size columns;        ///< A multiple of 16.
  const float* first;  ///< Null for 0.
  Size first_stride;
  float* out;  ///< [rows, columns]
  Finish finish = Finish::none;
  const float* signals = out;  ///< Like `out`.
};

/// Calls body(vectors, column) on panels that cover the columns, the widest first.
template <Size most, class Body>
[[gnu::always_inline]] inline void each_panel(Size columns, Body body, Size column = 0) {
  for (; column + most * float_lanes <= columns; column += most * float_lanes)
    body(std::integral_constant<Size, most>{}, column);
  if constexpr (most * float_lanes > Network::padding) each_panel<most / 2>(columns, body, column);
}

/// The block of `height` rows from `row`. Those past `last` repeat it. Term k uses b's row_of(k).
template <Size height, Size vectors, class RowOf>
[[gnu::always_inline]] inline void multiply_block(const Product& p, Size row, Size last,
                                                  Size column, RowOf row_of) {
  Floats sums[height][vectors];
  const float* a[height];
  const auto row_at = [=](Size i) { return i == 0 ? row : smaller(row + i, last); };
  unrolled<height>([&](auto i) {
    a[i] = p.a.data + row_at(i) * p.a.row;
    unrolled<vectors>([&](auto j) {
      const Size place = row_at(i) * p.first_stride + column + j * float_lanes;
      sums[i][j] = p.first ? floats_at(p.first + place) : Floats(0);
    });
  });
  for (Size k = 0; k < p.terms; ++k) {
    const float* from = p.b + row_of(k) * p.columns + column;
    Floats b[vectors];
    unrolled<vectors>([&](auto j) { b[j] = floats_at(from + j * float_lanes); });
    unrolled<height>([&](auto i) {
      const Floats factor(a[i][k * p.a.column]);
      unrolled<vectors>([&](auto j) { sums[i][j] = fma(factor, b[j], sums[i][j]); });
    });
  }
  with_finish(p.finish, [&](auto finish) {
    unrolled<height>([&](auto i) {
      unrolled<vectors>([&](auto j) {
        const Size place = row_at(i) * p.columns + column + j * float_lanes;
        finish(sums[i][j], p.signals + place).store_unaligned(p.out + place);
      });
    });
  });
}

constexpr auto in_order = [](Size term) { return term; };

template <class RowOf>
[[gnu::always_inline]] inline void multiply_row(const Product& p, Size row, RowOf row_of) {
  each_panel<float_lanes == 16 ? 4 : 8>(p.columns, [&](auto vectors, Size column) {
    multiply_block<1, vectors>(p, row, row, column, row_of);
  });
}

/// Blocks are as large as leaves registers for their operands.
[[gnu::noinline, gnu::flatten]] inline void multiply(const Product& given, Size rows) {
  const Product p = given;  // No store can change a copy.
  if (rows == 1) return multiply_row(p, 0, in_order);
  each_panel<float_lanes == 8 ? 2 : 4>(p.columns, [&](auto vectors, Size column) {
    constexpr Size wide = vectors;
    constexpr Size height = float_lanes == 16 ? (wide == 4 ? 4 : 8) : float_lanes == 8 ? 6 : 2;
    for (Size row = 0; row < rows; row += height)
      multiply_block<height, wide>(p, row, rows - 1, column, in_order);
  });
}

/// A dot product, before its lanes are summed.
inline Floats lane_products(const float* a, const float* b, Size count) {
  Floats sum = floats_at(a) * floats_at(b);
  for (Size i = float_lanes; i < count; i += float_lanes)
    sum = fma(floats_at(a + i), floats_at(b + i), sum);
  return sum;
}

/// Lane i of the result is the sum of the lanes of vector i. It spoils the vectors.
template <Size distance = float_lanes / 2>
Floats lane_sums(Floats (&vectors)[float_lanes]) {
  unrolled<distance>([&](auto i) {
    const Floats a = vectors[i];
    const Floats b = vectors[i + distance];
    vectors[i] = shuffle<ExchangedLanes<float_lanes, distance, false>>(a, b) +
                 shuffle<ExchangedLanes<float_lanes, distance, true>>(a, b);
  });
  if constexpr (distance > 1) return lane_sums<distance / 2>(vectors);
  return vectors[0];
}

}  // namespace softpg::SOFTPG_TARGET
