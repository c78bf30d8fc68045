// Numbers of 16 bits, which are loaded as floats and rounded as they are stored.
#pragma once

#include "simd/math.hpp"

namespace softpg::SOFTPG_TARGET {

enum class BFloat16 : std::uint16_t {};
enum class Float16 : std::uint16_t {};

namespace halves {

using Floats = Vector<float>;
using Words = Vector<std::uint32_t>;
// xsimd cannot change the size of a lane.
using Narrow [[gnu::vector_size(sizeof(Words) / 2)]] = std::uint16_t;
using Wide [[gnu::vector_size(sizeof(Words))]] = std::uint32_t;

inline Floats floats(Words bits) { return xsimd::bitwise_cast<float>(bits); }

inline Words widened(Narrow bits) {
#if defined(__AVX512F__)
  return _mm512_cvtepu16_epi32(__m256i(bits));
#elif defined(__AVX2__)
  return _mm256_cvtepu16_epi32(__m128i(bits));
#else
  return Words::register_type(__builtin_convertvector(bits, Wide));
#endif
}

inline Narrow narrowed(Words bits) { return __builtin_convertvector(Wide(bits.data), Narrow); }

/// Drops the lowest bits, to the nearest, and from a tie to the even.
template <int dropped>
Words rounded(Words bits) {
  return (bits + ((1U << (dropped - 1)) - 1) + (bits >> dropped & 1U)) >> dropped;
}

inline Floats decoded(BFloat16 /*format*/, Narrow bits) { return floats(widened(bits) << 16); }

inline Narrow encoded(BFloat16 /*format*/, Floats x) {
  const Floats nan(std::numeric_limits<float>::quiet_NaN());  // Another might round to a number.
#ifdef __AVX512F__
  const Words bits = to_bits(x);
  const __mmask16 is_odd = _mm512_test_epi32_mask(bits, Words(0x10000));
  const Words half_step = _mm512_mask_blend_epi32(is_odd, Words(0x7FFF), Words(0x8000));
  const Words sum =
      _mm512_mask_add_epi32(to_bits(nan), _mm512_cmp_ps_mask(x, x, _CMP_ORD_Q), bits, half_step);
  constexpr Wide upper_halves{0x30001,  0x70005,  0xB0009,  0xF000D,
                              0x130011, 0x170015, 0x1B0019, 0x1F001D};
  return Narrow(_mm512_castsi512_si256(_mm512_permutexvar_epi16(__m512i(upper_halves), sum)));
#else
  return narrowed(rounded<16>(to_bits(select(xsimd::isnan(x), nan, x))));
#endif
}

#if defined(__AVX512F__)
inline Floats decoded(Float16 /*format*/, Narrow bits) { return _mm512_cvtph_ps(__m256i(bits)); }
inline Narrow encoded(Float16 /*format*/, Floats x) {
  return Narrow(_mm512_maskz_cvtps_ph(0xFFFF, x, _MM_FROUND_TO_NEAREST_INT));
}
#elif defined(__F16C__)
inline Floats decoded(Float16 /*format*/, Narrow bits) { return _mm256_cvtph_ps(__m128i(bits)); }
inline Narrow encoded(Float16 /*format*/, Floats x) {
  return Narrow(_mm256_cvtps_ph(x, _MM_FROUND_TO_NEAREST_INT));
}
#else
constexpr std::uint32_t bias_gap = (127 - 15) << 23;

inline Floats decoded(Float16 /*format*/, Narrow bits) {
  const Words half = widened(bits);
  const Words size = half & 0x7FFFU;
  const Words normal = (size << 13) + select(size < 0x7C00U, Words(bias_gap), Words(2 * bias_gap));
  // A float near a half has steps of 2^-24, as a subnormal float16 does.
  const Words tiny = to_bits(floats(size | to_bits(Floats(0.5F))) - 0.5F);
  return floats(select(size < 0x400U, tiny, normal) | (half ^ size) << 16);
}

inline Narrow encoded(Float16 /*format*/, Floats x) {
  const Floats size = xsimd::abs(x);
  const Floats tiny = floats(to_bits(size + 0.5F) - to_bits(Floats(0.5F)));
  const Floats finite =
      select(size < 0x1p-14F, tiny, floats(rounded<13>(to_bits(size) - bias_gap)));
  const Floats beyond = select(xsimd::isnan(x), floats(Words(0x7E00)), floats(Words(0x7C00)));
  return narrowed(to_bits(select(size < 0x1p16F, finite, beyond)) | to_bits(x ^ size) >> 16);
}
#endif

}  // namespace halves

/// As lanes.load, from a line of any of the formats.
template <class T, bool full, class Stored>
Vector<T> load_widened(Lanes<T, full> lanes, const Stored* line) {
  if constexpr (std::is_same_v<Stored, T>) {
    return lanes.load(line);
  } else {
    halves::Narrow bits{};
#ifdef __AVX512F__
    if constexpr (!full) {
      bits = halves::Narrow(_mm256_maskz_loadu_epi16(lanes.in_use(), line + lanes.start));
      return halves::decoded(Stored{}, bits);
    }
#endif
    std::memcpy(&bits, line + lanes.start, lanes.count() * sizeof(Stored));
    return halves::decoded(Stored{}, bits);
  }
}

template <class T, bool full, class Stored>
void store_rounded(Lanes<T, full> lanes, Stored* line, Vector<T> x) {
  if constexpr (std::is_same_v<Stored, T>) {
    lanes.store(line, x);
  } else {
    const halves::Narrow bits = halves::encoded(Stored{}, x);
#ifdef __AVX512F__
    if constexpr (!full)
      return _mm256_mask_storeu_epi16(line + lanes.start, lanes.in_use(), __m256i(bits));
#endif
    std::memcpy(line + lanes.start, &bits, lanes.count() * sizeof(Stored));
  }
}

}  // namespace softpg::SOFTPG_TARGET
