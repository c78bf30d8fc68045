// Arithmetic on rows of samples, from which update rules are put together.
#include "population/batch.hpp"
#include "simd/random.hpp"
#include "softpg/operations.hpp"

namespace softpg::SOFTPG_TARGET {

inline Doubles as_number(Live truth) { return zero_unless(truth, Doubles(1)); }
inline Live as_truth(Doubles x) { return x != Doubles(0); }

// As in NumPy, NaN wins.
inline Doubles least(Doubles a, Doubles b) { return select((a < b) | xsimd::isnan(a), a, b); }
inline Doubles greatest(Doubles a, Doubles b) { return select((a > b) | xsimd::isnan(a), a, b); }

inline double floored_remainder(double a, double b) {
  const double rest = __builtin_fmod(a, b);
  return rest != 0 && (rest < 0) != (b < 0) ? rest + b : rest;
}

/// Lane by lane, for functions whose vector forms choose a method by looking at all lanes.
[[gnu::noinline]] inline Doubles by_libm(Operation operation, Doubles first, Doubles second) {
  Spilled<double> a(first);
  const Spilled<double> b(second);
  for (Size i = 0; i < width<double>; ++i) {
    double& x = a.lanes[i];
    x = operation == Operation::log1p   ? __builtin_log1p(x)
        : operation == Operation::expm1 ? __builtin_expm1(x)
        : operation == Operation::tanh  ? __builtin_tanh(x)
        : operation == Operation::sin   ? __builtin_sin(x)
        : operation == Operation::cos   ? __builtin_cos(x)
        : operation == Operation::power ? __builtin_pow(x, b[i])
                                        : floored_remainder(x, b[i]);
  }
  return Doubles::load_aligned(a.lanes);
}

inline Doubles in_any_range(Operation operation, Doubles x, Doubles near) {
  const Live is_near = xsimd::abs(x) < Doubles(1e5);
  return xsimd::all(is_near) ? near : select(is_near, near, by_libm(operation, x, x));
}

/// One row of an operand.
struct Source {
  Spilled<double> repeated;
  const double* data;
  Size moves;

  Source(const Broadcast& operand, Size row)
      : repeated(Doubles(operand.is_constant ? operand.data[row * operand.stride] : 0)),
        data(operand.data && !operand.is_constant ? operand.data + row * operand.stride
                                                  : repeated.lanes),
        moves(data == repeated.lanes ? 0 : -1) {}
  Source(const Source&) = delete;

  Doubles load(auto lanes) const { return lanes.at(lanes.start & moves).load(data); }
};

template <class Function>
[[gnu::flatten]] Size map_rows(const Elementwise& job, Function function) {
  for (Size row = 0; row < job.out.count; ++row) {
    const Source a(job.operands[0], row);
    const Source b(job.operands[1], row);
    const Source c(job.operands[2], row);
    double* out = job.out[row];
    each_vector<double>(0, job.batch.samples, [&](auto lanes) {
      lanes.store(out, function(a.load(lanes), b.load(lanes), c.load(lanes)));
    });
  }
  return 0;
}

Size elementwise(const Elementwise& job) {
#define SOFTPG_CASE(name, formula)                                                               \
  case Operation::name:                                                                          \
    return map_rows(job, [](Doubles a, [[maybe_unused]] Doubles b, [[maybe_unused]] Doubles c) { \
      return formula;                                                                            \
    });
  switch (job.operation) {
    SOFTPG_CASE(positive, a)
    SOFTPG_CASE(negative, -a)
    SOFTPG_CASE(absolute, xsimd::abs(a))
    SOFTPG_CASE(sign, xsimd::sign(a))
    SOFTPG_CASE(floor, xsimd::floor(a))
    SOFTPG_CASE(sqrt, xsimd::sqrt(a))
    SOFTPG_CASE(exp, xsimd::exp(a))
    SOFTPG_CASE(log, xsimd::log(a))
    SOFTPG_CASE(sin, in_any_range(Operation::sin, a, sine(a)))
    SOFTPG_CASE(cos, in_any_range(Operation::cos, a, cosine(a)))
    SOFTPG_CASE(isfinite, as_number(is_finite(a)))
    SOFTPG_CASE(logical_not, as_number(a == Doubles(0)))
    SOFTPG_CASE(add, a + b)
    SOFTPG_CASE(subtract, a - b)
    SOFTPG_CASE(multiply, a * b)
    SOFTPG_CASE(multiply_add, a * b + c)
    SOFTPG_CASE(divide, a / b)
    SOFTPG_CASE(minimum, least(a, b))
    SOFTPG_CASE(maximum, greatest(a, b))
    SOFTPG_CASE(less, as_number(a < b))
    SOFTPG_CASE(less_equal, as_number(a <= b))
    SOFTPG_CASE(equal, as_number(a == b))
    SOFTPG_CASE(not_equal, as_number(~(a == b)))
    SOFTPG_CASE(logical_and, as_number(as_truth(a) & as_truth(b)))
    SOFTPG_CASE(logical_or, as_number(as_truth(a) | as_truth(b)))
    SOFTPG_CASE(where, select(as_truth(a), b, c))
    SOFTPG_CASE(escort_logit, xsimd::log(greatest(xsimd::abs(a), Doubles(1e-300))) * b)
    SOFTPG_CASE(escort_slope, select(as_truth(a), c * b / a, c))
    default:
      return map_rows(
          job, [&](Doubles a, Doubles b, Doubles /*c*/) { return by_libm(job.operation, a, b); });
  }
#undef SOFTPG_CASE
}

[[gnu::flatten]] Size reduce(const Reduce& given) {
  const Reduce job = given;
  each_vector<double>(0, job.batch.samples, [&](auto lanes) {
    const bool picks = job.operation == Operation::where;
    const Doubles chosen = picks ? lanes.load(job.chosen) : Doubles(0);
    Doubles result = picks ? Doubles(__builtin_nan("")) : lanes.load(job.rows[0]);
    for (Size row = picks ? 0 : 1; row < job.rows.count; ++row) {
      const Doubles x = lanes.load(job.rows[row]);
      result = picks ? select(chosen == Doubles(static_cast<double>(row)), x, result)
               : job.operation == Operation::add     ? result + x
               : job.operation == Operation::minimum ? least(result, x)
                                                     : greatest(result, x);
    }
    lanes.store(job.out, result);
  });
  return 0;
}

[[gnu::flatten]] Size convert(const Convert& given) {
  const Convert job = given;
  for (Size row = 0; row < job.out.count; ++row) {
    each_vector<double>(0, job.batch.samples, [&](auto lanes) {
      if (job.whole.data)
        return lanes.store(job.whole[row], clip(lanes.load(job.out[row]), 0, 2e9));
      lanes.store(job.out[row], job.flags.data ? as_number(lanes.load(job.flags[row]))
                                               : lanes.load(job.integers[row]));
    });
  }
  return 0;
}

[[gnu::flatten]] Size unpack(const Unpack& given) {
  using Words = Vector<std::int64_t>;
  const Unpack job = given;
  each_vector<double>(0, job.batch.samples, [&](auto lanes) {
    Words bits = whole(lanes.load(job.numbers));
    for (Size row = 0; row < job.flags.count; ++row, bits = bits >> 1)
      lanes.store(job.flags[row], xsimd::batch_bool_cast<double>((bits & Words(1)) != Words(0)));
  });
  return 0;
}

template <class T>
void take_rows(Size samples, const std::int32_t* __restrict index, Rows<const T> source,
               Rows<T> out) {
  for (Size row = 0; row < out.count; ++row) {
    const T* __restrict from = source[row];
    T* __restrict to = out[row];
#pragma GCC unroll 4
    for (Size i = 0; i < samples; ++i) to[i] = from[index[i]];
  }
}

Size take(const Take& job) {
  if (!all_below(job.index, job.batch.samples, job.length)) fail("an index is out of range");
  take_rows(job.batch.samples, job.index, job.reals, job.out_reals);
  take_rows(job.batch.samples, job.index, job.integers, job.out_integers);
  return 0;
}

Size draw_uniform(const Draw& job) {
  for (Size sample = 0; sample < job.batch.samples; ++sample) {
    const bool draws = takes_part(job.batch, job.where, sample);
    std::uint64_t& word = job.words[learner_of(job.batch, sample)];
    for (Size row = 0; row < job.out.count; ++row)
      job.out[row][sample] = draws ? (static_cast<double>(split_mix(word)) + 0.5) * 0x1p-52 : 0.5;
  }
  return 0;
}

}  // namespace softpg::SOFTPG_TARGET

namespace softpg {
SOFTPG_KERNEL(Elementwise, elementwise)
SOFTPG_KERNEL(Reduce, reduce)
SOFTPG_KERNEL(Convert, convert)
SOFTPG_KERNEL(Unpack, unpack)
SOFTPG_KERNEL(Take, take)
SOFTPG_KERNEL(Draw, draw_uniform)
}  // namespace softpg
