// Loads and stores that treat leftover lanes exactly like full vectors.
#pragma once

#include <cstring>

#include "simd/vector.hpp"

namespace softpg::SOFTPG_TARGET {

namespace leftovers {

// xsimd has no loads or stores of a length known only at run time.
#if defined(__AVX512F__)
inline unsigned first(Size count) { return (1U << count) - 1; }
inline Vector<float> load(const float* from, Size count) {
  return _mm512_maskz_loadu_ps(static_cast<__mmask16>(first(count)), from);
}
inline Doubles load(const double* from, Size count) {
  return _mm512_maskz_loadu_pd(static_cast<__mmask8>(first(count)), from);
}
inline void store(float* to, Vector<float> x, Size count) {
  _mm512_mask_storeu_ps(to, static_cast<__mmask16>(first(count)), x);
}
inline void store(double* to, Doubles x, Size count) {
  _mm512_mask_storeu_pd(to, static_cast<__mmask8>(first(count)), x);
}
#elif defined(__AVX2__)
inline __m256i first(Size words) {
  return _mm256_cmpgt_epi32(_mm256_set1_epi32(static_cast<int>(words)),
                            _mm256_setr_epi32(0, 1, 2, 3, 4, 5, 6, 7));
}
inline Vector<float> load(const float* from, Size count) {
  return _mm256_maskload_ps(from, first(count));
}
inline Doubles load(const double* from, Size count) {
  return _mm256_maskload_pd(from, first(2 * count));
}
inline void store(float* to, Vector<float> x, Size count) {
  _mm256_maskstore_ps(to, first(count), x);
}
inline void store(double* to, Doubles x, Size count) {
  _mm256_maskstore_pd(to, first(2 * count), x);
}
#else
template <class T>
Vector<T> load(const T* from, Size count) {
  T lanes[width<T>];
  for (Size i = 0; i < width<T>; ++i) {
    lanes[i] = 0;
    if (i < count) std::memcpy(lanes + i, from + i, sizeof(T));
  }
  return Vector<T>::load_unaligned(lanes);
}
template <class T>
void store(T* to, Vector<T> x, Size count) {
  T lanes[width<T>];
  x.store_unaligned(lanes);
  for (Size i = 0; i < width<T>; ++i) {
    if (i < count) std::memcpy(to + i, lanes + i, sizeof(T));
  }
}
#endif

}  // namespace leftovers

/// One vector's worth of positions in a line: all of its lanes if `full`, else the first `used`.
/// Lanes that are not used load as 0 or false, and are not stored.
template <class T, bool full>
struct Lanes {
  using V = Vector<T>;
  Size start = 0;
  Size used = width<T>;

  static constexpr bool is_full = full;
  Size count() const { return full ? width<T> : used; }
  Lanes at(Size position) const { return {position, used}; }
  Flags<T> in_use() const {
#ifdef __AVX512F__
    return Flags<T>::from_mask(used_bits());
#else
    return full ? Flags<T>(true) : lane_numbers<T>() < V(T(used));
#endif
  }

  V load(const T* line) const {
    if constexpr (full) return V::load_unaligned(line + start);
#ifdef __AVX512F__
    if constexpr (std::is_same_v<T, double>) {
      if (is_single()) return _mm512_zextpd128_pd512(_mm_load_sd(line + start));
    }
#endif
    return leftovers::load(line + start, used);
  }

  void store(T* line, V x) const {
    if constexpr (full) return x.store_unaligned(line + start);
    if (is_single()) return void(std::memcpy(line + start, &x, sizeof(T)));
    leftovers::store(line + start, x, used);
  }

  /// Stores only where `changed`.
  template <class Stored, class Value>
  void update(Stored* line, Flags<T> changed, Value x) const {
    if constexpr (std::is_same_v<Stored, bool>) {
      store(line, (x & changed) | (load(line) & ~changed));
#ifdef __AVX512F__
    } else if constexpr (std::is_same_v<Stored, double>) {
      if (is_single()) return store(line, select(changed, x, load(line)));
      _mm512_mask_storeu_pd(line + start, changed & in_use(), x);
    } else if constexpr (std::is_same_v<Stored, std::int32_t>) {
      if (is_single()) return store(line, select(changed, x, load(line)));
      _mm256_mask_storeu_epi32(line + start, changed & in_use(), _mm512_cvttpd_epi32(x));
#endif
    } else {
      store(line, select(changed, x, load(line)));
    }
  }

  Flags<T> load(const bool* line) const {
#if defined(__AVX512F__)
    if (is_single()) return Flags<T>::from_mask(line[start]);
    const __m128i bytes = full && width<T> == 8 ? _mm_loadu_si64(line + start)
                                                : _mm_maskz_loadu_epi8(used_bits(), line + start);
    return Flags<T>::from_mask(_mm_test_epi8_mask(bytes, bytes));
#else
    return convert(reinterpret_cast<const unsigned char*>(line)) != V(0);
#endif
  }

  Flags<T> load_or(const bool* line, bool absent) const {
    if (line != nullptr) return load(line);
    return absent ? in_use() : Flags<T>(false);
  }

  void store(bool* line, Flags<T> flags) const {
#if defined(__AVX512F__)
    if (is_single()) return void(line[start] = (flags.mask() & 1) != 0);
    const __m128i bytes = _mm_maskz_set1_epi8(static_cast<__mmask16>(flags.mask()), 1);
    if constexpr (full) return void(std::memcpy(line + start, &bytes, width<T>));
    _mm_mask_storeu_epi8(line + start, used_bits(), bytes);
#else
    // The product moves bit i to the foot of byte i, for the four lanes of a vector of doubles.
    static_assert(width<T> <= 4);
    const auto bytes = static_cast<std::uint32_t>(flags.mask() * 0x204081U & 0x01010101U);
    if constexpr (full) return void(std::memcpy(line + start, &bytes, width<T>));
    for (Size i = 0; i < used; ++i) line[start + i] = (bytes >> 8 * i & 1) != 0;
#endif
  }

  /// Loads numbers of another type.
  template <class Other>
  V convert(const Other* line) const {
#if defined(__AVX512F__)
    if constexpr (std::is_same_v<Other, std::int32_t> && sizeof(T) == 8) {
      if constexpr (full) return _mm512_cvtepi32_pd(_mm256_loadu_epi32(line + start));
      if (is_single()) return _mm512_zextpd128_pd512(_mm_set_sd(line[start]));
      return _mm512_cvtepi32_pd(_mm256_maskz_loadu_epi32(used_bits(), line + start));
    }
#elif defined(__AVX2__)
    if constexpr (full && std::is_same_v<Other, std::int32_t> && sizeof(T) == 8) {
      return _mm256_cvtepi32_pd(_mm_loadu_si128(reinterpret_cast<const __m128i*>(line + start)));
    }
    if constexpr (full && sizeof(Other) == 1) {
      std::int64_t bytes = 0;
      std::memcpy(&bytes, line + start, width<T>);
      const __m256i words = _mm256_cvtepu8_epi32(_mm_cvtsi64_si128(bytes));
      if constexpr (sizeof(T) == 4) return _mm256_cvtepi32_ps(words);
      if constexpr (sizeof(T) == 8) return _mm256_cvtepi32_pd(_mm256_castsi256_si128(words));
    }
#endif
    return collect([&](Size i) { return line[i]; });
  }

  V load(const std::int32_t* line) const { return convert(line); }

  /// Stores whole numbers.
  template <class Integer>
    requires std::is_integral_v<Integer>
  void store(Integer* line, V x) const {
#if defined(__AVX512F__)
    if constexpr (sizeof(Integer) == 4 && sizeof(T) == 8) {
      const __m256i words = _mm512_cvttpd_epi32(x);
      if constexpr (full) return _mm256_storeu_epi32(line + start, words);
      if (is_single()) return void(line[start] = _mm256_cvtsi256_si32(words));
      return _mm256_mask_storeu_epi32(line + start, used_bits(), words);
    }
#elif defined(__AVX2__)
    if constexpr (sizeof(Integer) == 4 && sizeof(T) == 8 && full) {
      return _mm_storeu_si128(reinterpret_cast<__m128i*>(line + start), _mm256_cvttpd_epi32(x));
    }
#endif
    alignas(64) T lanes[width<T>];
    x.store_aligned(lanes);
    for (Size i = 0; i < count(); ++i) line[start + i] = static_cast<std::int32_t>(lanes[i]);
  }

  /// The vector of value(position).
  template <class Value>
  V collect(Value value) const {
    return [&]<std::size_t... lane>(std::index_sequence<lane...>) {
      return V((Size{lane} < count() ? static_cast<T>(value(start + Size{lane})) : T(0))...);
    }(std::make_index_sequence<width<T>>{});
  }

  /// Writes the positions that are `chosen`, and returns how many. There must be room for all.
  Size list(std::int32_t* positions, Flags<T> chosen) const {
    const std::uint64_t bits = chosen.mask();
#ifdef __AVX512F__
    const __m256i all = _mm256_add_epi32(_mm256_set1_epi32(static_cast<int>(start)),
                                         _mm256_setr_epi32(0, 1, 2, 3, 4, 5, 6, 7));
    _mm256_storeu_epi32(positions, _mm256_maskz_compress_epi32(chosen, all));
    return __builtin_popcountll(bits);
#else
    Size listed = 0;
    for (Size lane = 0; lane < count(); ++lane) {
      positions[listed] = static_cast<std::int32_t>(start + lane);
      listed += static_cast<Size>(bits >> lane & 1);
    }
    return listed;
#endif
  }

  /// table[indices[position]], as numbers or flags. Integers are converted once they are together.
  template <class Entry, class Index>
  auto pick(const Entry* table, const Index* indices) const {
    const auto entry = [&](Size position) { return table[indices[position]]; };
    if constexpr (std::is_same_v<Entry, T>) {
      return collect(entry);
    } else if constexpr (std::is_same_v<Entry, bool>) {
      std::uint64_t bits = 0;
      for (Size lane = 0; lane < count(); ++lane)
        bits |= std::uint64_t{entry(start + lane)} << lane;
      return Flags<T>::from_mask(bits);
    } else {
#ifdef __AVX512F__
      if constexpr (full) {
        const auto at = [&](Size lane) { return entry(start + lane); };
        return V(_mm512_cvtepi32_pd(
            _mm256_setr_epi32(at(0), at(1), at(2), at(3), at(4), at(5), at(6), at(7))));
      }
#endif
      return collect(entry);
    }
  }

 private:
  /// A load waits long for a masked store. A single learner's step is one chain of such pairs, so
  /// its numbers move as scalars.
  bool is_single() const {
#ifdef __AVX512F__
    return !full && std::is_same_v<T, double> && used == 1;
#else
    return false;
#endif
  }

  auto used_bits() const {
    using Mask = std::conditional_t<sizeof(T) == 4, std::uint16_t, std::uint8_t>;
    return static_cast<Mask>((1U << count()) - 1);
  }
};

/// Calls body(lanes) over [begin, end): full vectors, then any leftover.
template <class T, class Body>
void each_vector(Size begin, Size end, Body&& body) {
  for (; begin + width<T> <= end; begin += width<T>) body(Lanes<T, true>{begin});
  if (begin < end) body(Lanes<T, false>{begin, end - begin});
}

}  // namespace softpg::SOFTPG_TARGET
