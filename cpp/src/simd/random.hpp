// One xoroshiro128++ stream (Blackman and Vigna) in each lane.
#pragma once

#include "simd/math.hpp"
#include "softpg/population.hpp"

namespace softpg::SOFTPG_TARGET {

/// The next 52 bits of a SplitMix64 stream.
inline std::uint64_t split_mix(std::uint64_t& stream) {
  return mixed(stream += split_mix_step) >> 12;
}

class Random {
 public:
  template <class L>
  Random(const Streams& streams, L lanes)
      : first_(to_bits(lanes.load(line(streams, 0)))),
        second_(to_bits(lanes.load(line(streams, 1)))) {}

  /// Keeps what was drawn in the `used` lanes only; the others will draw the same again.
  template <class L>
  void save(const Streams& streams, L lanes, Flags<double> used) const {
    lanes.update(line(streams, 0), used, xsimd::bitwise_cast<double>(first_));
    lanes.update(line(streams, 1), used, xsimd::bitwise_cast<double>(second_));
  }

  /// Takes another's place in some lanes.
  void follow(const Random& other, Flags<double> where) {
    const auto chosen = xsimd::batch_bool_cast<std::uint64_t>(where);
    first_ = select(chosen, other.first_, first_);
    second_ = select(chosen, other.second_, second_);
  }

  /// Uniform on [0, 1), in steps of 2^-52.
  Doubles uniform() {
    return xsimd::bitwise_cast<double>((next() >> 12) | to_bits(Doubles(1))) - Doubles(1);
  }

  Doubles uniform(double low, double high) { return uniform() * (high - low) + low; }

  /// Box-Muller. Half a turn of the sine has the distribution of a whole one.
  Doubles normal() {
    const Doubles radius = xsimd::sqrt(log_one_plus(-uniform()) * -2.0);
    return radius * sine_near_zero((uniform() - 0.5) * std::numbers::pi);
  }

 private:
  using Words = Vector<std::uint64_t>;

  // Vector loads and stores may alias anything, and move bits unchanged.
  static double* line(const Streams& streams, Size index) {
    return reinterpret_cast<double*>(streams[index]);
  }

  template <int bits>
  static Words rotate(Words x) {
#ifdef __AVX512F__
    return _mm512_rol_epi64(x, bits);
#else
    return (x << bits) | (x >> (64 - bits));
#endif
  }

  Words next() {
    const Words result = rotate<17>(first_ + second_) + first_;
    const Words mixed = first_ ^ second_;
    first_ = rotate<49>(first_) ^ mixed ^ (mixed << 21);
    second_ = rotate<28>(mixed);
    return result;
  }

  Words first_;
  Words second_;
};

}  // namespace softpg::SOFTPG_TARGET
