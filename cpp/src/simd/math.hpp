// Elementary functions on just the ranges that softpg needs, good to 2 units in the last place.
//
// They are free of branches. xsimd's sin and cos choose a method by looking at all lanes, which
// would make a learner's result depend on its neighbours. The polynomials are Chebyshev fits.
#pragma once

#include <bit>
#include <numbers>

#include "simd/lanes.hpp"

namespace softpg::SOFTPG_TARGET {

template <class T>
struct Constants;

template <>
struct Constants<float> {
  static constexpr float ln2_high = 0x1.62ep-1F;
  static constexpr float ln2_low = 3.1946184945309415e-05F;
  static constexpr float underflow = -87.33F;
  static constexpr float exp_series[] = {0.5F, 0.16666576989698775F, 0.041666554617204574F,
                                         0.008363179052722578F, 0.0013926183587713494F};
  static constexpr float short_exp_series[] = {0.5000097768731268F, 0.16666862203692234F};
  static constexpr float log_series[] = {0.6666668504515603F, 0.39988778282162807F,
                                         0.2958005304318844F};
};

template <>
struct Constants<double> {
  static constexpr double ln2_high = 0x1.62e42feep-1;
  static constexpr double ln2_low = 1.9082149292705877e-10;
  static constexpr double underflow = -708.39;
  static constexpr double exp_series[] = {0.5000000000000001,     0.16666666666666669,
                                          0.04166666666662413,    0.008333333333330062,
                                          0.0013888888917213717,  0.00019841269863053618,
                                          2.4801521295954376e-05, 2.7557268459997064e-06,
                                          2.7620088445409746e-07, 2.510038549551032e-08};
  static constexpr double short_exp_series[] = {0.5, 0.16666666665301144, 0.041666666664959766,
                                                0.008333449724528355, 0.0013889034377693012};
  static constexpr double log_series[] = {
      0.666666666666667,   0.39999999999899444, 0.2857142862600327, 0.22222211130259878,
      0.18182889455674947, 0.15331710618210773, 0.14616585424888623};
};

template <class T>
constexpr int mantissa_bits = std::numeric_limits<T>::digits - 1;
template <class T>
constexpr int exponent_bias = std::numeric_limits<T>::max_exponent - 1;
/// Adding this rounds a number to an integer, and leaves that integer in the lowest bits.
template <class T>
constexpr T rounder = T(Bits<T>{3} << (mantissa_bits<T> - 1));

template <class T>
Vector<Bits<T>> to_bits(Vector<T> x) {
  return xsimd::bitwise_cast<Bits<T>>(x);
}

/// Whole numbers from 0 to 2^51, as integers.
inline Vector<std::int64_t> whole(Doubles x) {
  return xsimd::bitwise_cast<std::int64_t>((x + rounder<double>)^Doubles(rounder<double>));
}

/// The sum of series[i] * x^i, with odd and even powers in two chains to halve the latency.
template <class T, Size terms>
Vector<T> polynomial(Vector<T> x, Vector<T> square, const T (&series)[terms]) {
  Vector<T> chains[2];
#pragma GCC unroll 16
  for (Size i = terms - 1; i >= 0; --i) {
    const Vector<T> coefficient(series[i]);
    chains[i % 2] = i >= terms - 2 ? coefficient : fma(chains[i % 2], square, coefficient);
  }
  return fma(chains[1], x, chains[0]);
}

/// x = twos * ln 2 + rest, where twos is a multiple of 1 / `steps`.
template <class T, int steps>
struct Reduced {
  static constexpr T shift = rounder<T> / steps + exponent_bias<T>;
  Vector<T> x;
  Vector<T> biased = fma(x, Vector<T>(std::numbers::log2e_v<T>), Vector<T>(shift));
  Vector<T> twos = biased - shift;
  Vector<T> rest = fma(twos, Vector<T>(-Constants<T>::ln2_low),
                       fma(twos, Vector<T>(-Constants<T>::ln2_high), x));

  /// factor * e^rest
  Vector<T> grown(Vector<T> factor, const auto& series) const {
    const Vector<T> square = rest * rest;
    return fma(fma(polynomial(rest, square, series), square, rest), factor, factor);
  }
};

/// e^x for x <= 0 or NaN. A result too small to be a normal number is 0.
template <class T>
Vector<T> exp_of_negative(Vector<T> x) {
  using C = Constants<T>;
#ifdef __AVX512F__
  // One instruction looks up 2^(j / 16), which leaves a polynomial half as long.
  alignas(64) static constexpr T powers[] = {
      T(0x1.0000000000000p0), T(0x1.0b5586cf9890fp0), T(0x1.172b83c7d517bp0),
      T(0x1.2387a6e756238p0), T(0x1.306fe0a31b715p0), T(0x1.3dea64c123422p0),
      T(0x1.4bfdad5362a27p0), T(0x1.5ab07dd485429p0), T(0x1.6a09e667f3bcdp0),
      T(0x1.7a11473eb0187p0), T(0x1.8ace5422aa0dbp0), T(0x1.9c49182a3f090p0),
      T(0x1.ae89f995ad3adp0), T(0x1.c199bdd85529cp0), T(0x1.d5818dcfba487p0),
      T(0x1.ea4afa2a490dap0)};
  const Reduced<T, 16> parts{x};
  const Vector<Bits<T>> index = to_bits(parts.biased);
  const Vector<T> least(C::underflow);  // NaN counts as not below it, and so passes through.
  if constexpr (sizeof(T) == 4) {
    const __mmask16 normal = _mm512_cmp_ps_mask(x, least, _CMP_NLT_UQ);
    const Vector<T> power = _mm512_permutexvar_ps(index, _mm512_load_ps(powers));
    return _mm512_maskz_scalef_ps(normal, parts.grown(power, C::short_exp_series), parts.twos);
  } else {
    const __mmask8 normal = _mm512_cmp_pd_mask(x, least, _CMP_NLT_UQ);
    const Vector<T> power =
        _mm512_permutex2var_pd(_mm512_load_pd(powers), index, _mm512_load_pd(powers + 8));
    return _mm512_maskz_scalef_pd(normal, parts.grown(power, C::short_exp_series), parts.twos);
  }
#else
  const Reduced<T, 1> parts{x};
  const Vector<T> power = xsimd::bitwise_cast<T>(to_bits(parts.biased) << mantissa_bits<T>);
  return select(x < Vector<T>(C::underflow), Vector<T>(0), parts.grown(power, C::exp_series));
#endif
}

/// log(1 + x) for a finite x > -1, or NaN.
template <class T>
Vector<T> log_one_plus(Vector<T> x) {
  using V = Vector<T>;
  using B = Vector<Bits<T>>;
  using C = Constants<T>;
  constexpr auto root_half = std::bit_cast<Bits<T>>(std::numbers::sqrt2_v<T> / 2);
  // 1 + x = 2^twos * (1 + f), with 1 + f between the roots of a half and of two.
  const B bits = to_bits(x + V(1)) + B(std::bit_cast<Bits<T>>(T(1)) - root_half);
  const V twos = xsimd::bitwise_cast<T>((bits >> mantissa_bits<T>) | to_bits(V(rounder<T>))) -
                 V(rounder<T> + exponent_bias<T>);
  const B mantissa = (bits & B((Bits<T>{1} << mantissa_bits<T>)-1)) + B(root_half);
  const V f = select((twos == V(0)) | xsimd::isnan(x), x, xsimd::bitwise_cast<T>(mantissa) - V(1));
  const V s = f / (f + V(2));
  const V z = s * s;
  const V tail = fma(polynomial(z, z * z, C::log_series), z, -f);
  return fma(twos, V(C::ln2_high), fma(s, tail, twos * V(C::ln2_low)) + f);
}

/// sin(x) for |x| <= pi / 2.
inline Doubles sine_near_zero(Doubles x) {
  static constexpr double series[] = {-0.16666666666666666,    0.008333333333333316,
                                      -0.00019841269841254966, 2.7557319219160833e-06,
                                      -2.505210761669045e-08,  1.6058977292642743e-10,
                                      -7.643969663988074e-13,  2.7314368769379893e-15};
  const Doubles z = x * x;
  return fma(polynomial(z, z * z, series), z * x, x);
}

/// sin(x + phase * pi), for |x| up to about a million.
inline Doubles shifted_sine(Doubles x, double phase) {
  const Doubles shift(rounder<double>);
  const Doubles rounded = fma(x, Doubles(std::numbers::inv_pi), Doubles(phase)) + shift;
  const Doubles turns = rounded - shift - Doubles(phase);
  const Doubles r =
      fma(turns, Doubles(-1.2154201013012384e-10), fma(turns, Doubles(-0x1.921fb544p+1), x));
  return sine_near_zero(r ^ xsimd::bitwise_cast<double>(to_bits(rounded) << 63));
}

inline Doubles sine(Doubles x) { return shifted_sine(x, 0); }
inline Doubles cosine(Doubles x) { return shifted_sine(x, 0.5); }

}  // namespace softpg::SOFTPG_TARGET
