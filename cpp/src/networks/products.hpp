// Small matrix products, held in registers until their activation has been applied.
#pragma once

#include "simd/transpose.hpp"
#include "softpg/networks.hpp"

namespace softpg::SOFTPG_TARGET {

using Floats = Vector<float>;
constexpr Size float_lanes = width<float>;

inline Floats floats_at(const float* from) { return Floats::load_unaligned(from); }

/// `count` numbers `stride` apart, then zeros. Through memory, the load would wait on the stores.
inline Floats strided_floats(const float* from, Size stride, Size count) {
  Floats found(0);
  for (Size i = 0; i < count; ++i)
    found = select(lane_numbers<float>() == Floats(static_cast<float>(i)), Floats(from[i * stride]),
                   found);
  return found;
}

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
void with_finish(Finish finish, Body body) {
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
  Size b_stride;   ///< If not 0, each row has a `b` of its own, this far from the last.
  Size terms;
  Size columns;        ///< A multiple of 16.
  const float* first;  ///< Null for 0.
  Size first_stride;
  float* out;  ///< [rows, columns]
  Finish finish = Finish::none;
  const float* signals = out;  ///< Like `out`.
};

/// Calls body(width), with the widths of small layers as constants.
template <class Body>
void with_width(Size width, Body body) {
  with_count<16, 32>(width, [&](auto known) { return body(known), 0; });
}

/// Calls body(vectors, column) on panels that cover the columns, the widest first.
template <Size most, class Body>
void each_panel(Size columns, Body body, Size column = 0) {
  for (; column + most * float_lanes <= columns; column += most * float_lanes)
    body(std::integral_constant<Size, most>{}, column);
  if constexpr (most * float_lanes > Network::padding) each_panel<most / 2>(columns, body, column);
}

/// The block of `height` rows from `row`. Those past `last` repeat it. Term k uses b's row_of(k).
template <Size height, Size vectors, bool shares_b, class RowOf>
void multiply_block(const Product& p, Size row, Size last, Size column, RowOf row_of) {
  Floats sums[height][vectors];
  const auto row_at = [=](Size i) {
    return i == 0 || !shares_b ? row + i : smaller(row + i, last);
  };
  unrolled<height>([&](auto i) {
    unrolled<vectors>([&](auto j) {
      const Size place = row_at(i) * p.first_stride + column + j * float_lanes;
      sums[i][j] = p.first ? floats_at(p.first + place) : Floats(0);
    });
  });
  for (Size k = 0; k < p.terms; ++k) {
    const float* from = p.b + row_of(k) * p.columns + column;
    Floats b[vectors];
    unrolled<height>([&](auto i) {
      if constexpr (i == 0 || !shares_b) {
        const float* own = shares_b ? from : from + row_at(i) * p.b_stride;
        unrolled<vectors>([&](auto j) { b[j] = floats_at(own + j * float_lanes); });
      }
      const Floats factor(p.a.data[row_at(i) * p.a.row + k * p.a.column]);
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

/// Rows with a `b` each. Enough of them go together to hide the latency of their sums.
[[gnu::noinline, gnu::flatten]] inline void multiply_each(const Product& given, Size rows) {
  const Product p = given;  // No store can change a copy.
  each_panel<float_lanes == 16 ? 4 : 8>(p.columns, [&](auto vectors, Size column) {
    constexpr Size wide = vectors;
    constexpr Size height = smaller(4, 8 / wide);
    Size row = 0;
    for (; row + height <= rows; row += height)
      multiply_block<height, wide, false>(p, row, 0, column, in_order);
    for (; height > 1 && row < rows; ++row)
      multiply_block<1, wide, false>(p, row, 0, column, in_order);
  });
}

/// Rows that share `b`, in blocks as large as leave registers for the operands.
[[gnu::noinline, gnu::flatten]] inline void multiply_shared(const Product& given, Size rows) {
  const Product p = given;
  each_panel<float_lanes == 8 ? 2 : 4>(p.columns, [&](auto vectors, Size column) {
    constexpr Size wide = vectors;
    constexpr Size height = float_lanes == 16 ? (wide == 4 ? 4 : 8) : float_lanes == 8 ? 6 : 2;
    for (Size row = 0; row < rows; row += height)
      multiply_block<height, wide, true>(p, row, rows - 1, column, in_order);
  });
}

inline void multiply(const Product& p, Size rows) {
  p.b_stride != 0 || rows <= 2 ? multiply_each(p, rows) : multiply_shared(p, rows);
}

/// Sample i adds the outer product of x's and y's rows i to its matrix, and y's to any biases.
struct Outer {
  Strided x;
  const float* y;  ///< [samples, columns]
  float* matrix;
  Size stride;  ///< From one sample's matrix and biases to the next one's.
  float* biases;
};

/// Sample i's term k goes to row row_of(i, k).
template <class RowOf>
void add_outer(const Outer o, Size samples, auto terms, auto columns, RowOf row_of) {
  each_panel<4>(columns, [&](auto vectors, Size column) {
    for (Size i = 0; i < samples; ++i) {
      Floats y[vectors];
      unrolled<vectors>(
          [&](auto j) { y[j] = floats_at(o.y + i * columns + column + j * float_lanes); });
      const auto add = [&](float* row, Floats factor) {
        unrolled<vectors>([&](auto j) {
          float* place = row + i * o.stride + column + j * float_lanes;
          fma(factor, y[j], floats_at(place)).store_unaligned(place);
        });
      };
      for (Size k = 0; k < terms; ++k)
        add(o.matrix + row_of(i, k) * columns, Floats(o.x.data[i * o.x.row + k * o.x.column]));
      if (o.biases) add(o.biases, Floats(1));
    }
  });
}

/// Calls body(place, vector) on the outer product of x's first row and y, as a matrix at `place`.
template <class Body>
void each_outer(Size place, Strided x, Size terms, const float* y, Size columns, Body body) {
  with_width(columns, [&](auto width) {
    for (Size k = 0; k < terms; ++k) {
      const Floats factor(x.data[k * x.column]);
      for (Size column = 0; column < width; column += float_lanes)
        body(place + k * width + column, fma(factor, floats_at(y + column), Floats(0)));
    }
  });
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

/// The same sum for one vector, in every lane.
template <Size distance = float_lanes / 2>
Floats lane_sum(Floats x) {
  x += shuffle<PartnerLanes<distance>>(x, x);
  if constexpr (distance > 1) return lane_sum<distance / 2>(x);
  return x;
}

/// The dot products of `count` neighbouring rows of `a` with rows `b_stride` apart: one in each
/// lane, or else just one. Both have the same bits.
template <Size count>
Floats dot_products(const float* a, const float* b, Size b_stride, auto columns) {
  Floats sums[count];
  const auto factor = [=](Size i, Size column) { return floats_at(b + i * b_stride + column); };
  unrolled<count>([&](auto i) { sums[i] = floats_at(a + i * columns) * factor(i, 0); });
  for (Size column = float_lanes; column < columns; column += float_lanes) {
    unrolled<count>([&](auto i) {
      sums[i] = fma(floats_at(a + i * columns + column), factor(i, column), sums[i]);
    });
  }
  if constexpr (count == 1) {
    return lane_sum(sums[0]);
  } else {
    return lane_sums(sums);
  }
}

}  // namespace softpg::SOFTPG_TARGET
