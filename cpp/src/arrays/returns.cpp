// Reward-to-go and GAE are both y[t] = term[t] + decay[t] * y[t + 1].
#include "simd/transpose.hpp"
#include "softpg/arrays.hpp"

namespace softpg::SOFTPG_TARGET {

/// The map from y[t + 1] to y[t].
template <class T>
struct Link {
  Vector<T> term;
  Vector<T> decay;
  /// A decay of 0 cuts the series, so that not even NaN gets through.
  Vector<T> operator()(Vector<T> later) const {
    return select(decay == Vector<T>(0), term, fma(decay, later, term));
  }
};

/// The links of some steps. Those not `kept` pass y on unchanged; `last` ones end their series.
template <class T, class L>
Link<T> link_at(const Returns<T>& job, L lanes, Flags<T> kept, Flags<T> last) {
  using V = Vector<T>;
  const V gamma = job.gammas ? lanes.load(job.gammas) : V(static_cast<T>(job.gamma));
  const Flags<T> terminated = lanes.load_or(job.terminated, false);
  const Flags<T> cut = lanes.load_or(job.truncated, false) | last;
  V term = lanes.load(job.rewards);
  if (job.next_values != nullptr) {
    const Flags<T> bootstraps = ~terminated & (job.values ? kept : cut) & (gamma != V(0));
    term += zero_unless(bootstraps, gamma * lanes.load(job.next_values));
  }
  if (job.values != nullptr) term -= lanes.load(job.values);
  const V decay = zero_unless(~(terminated | cut), gamma * static_cast<T>(job.lambda));
  return {zero_unless(kept, term), select(kept, decay, V(1))};
}

template <Size distance>
struct LaterLanes {
  static constexpr Size at(Size lane) { return lane + distance; }
};
struct FirstLane {
  static constexpr Size at(Size /*lane*/) { return 0; }
};

/// Composes each lane's link with those of all later lanes.
template <class T, Size distance = 1>
Link<T> compose_later(Link<T> link) {
  using Pick = LaterLanes<distance>;
  link = {link(shuffle<Pick>(link.term, Vector<T>(0))),
          link.decay * shuffle<Pick>(link.decay, Vector<T>(1))};
  if constexpr (2 * distance < width<T>) return compose_later<T, 2 * distance>(link);
  return link;
}

/// One series whose steps are contiguous: lanes run along time.
template <class T>
void scan_series(const Returns<T>& job, Size begin) {
  const Size end = begin + job.steps;
  Size last = end - 1;
  while (job.mask != nullptr && last >= begin && !job.mask[last]) --last;
  Vector<T> later(0);
  const auto scan = [&](auto lanes) {
    const Flags<T> kept = lanes.load_or(job.mask, true);
    const Flags<T> is_last = lane_numbers<T>() == Vector<T>(T(last - lanes.start));
    const Link<T> link = compose_later(link_at(job, lanes, kept, is_last));
    lanes.store(job.out, zero_unless(kept, link(later)));
    later = Link<T>{shuffle<FirstLane>(link.term, link.term),
                    shuffle<FirstLane>(link.decay, link.decay)}(later);
  };
  Size start = end - job.steps % width<T>;
  if (start < end) scan(Lanes<T, false>{start, end - start});
  for (start -= width<T>; start >= begin; start -= width<T>) scan(Lanes<T, true>{start});
}

/// A vector of series side by side, partway through their backward pass.
template <class T>
struct Front {
  Vector<T> later{0};
  Flags<T> started{false};

  template <class L>
  void step(const Returns<T>& job, L lanes) {
    const Flags<T> kept = job.mask ? lanes.load(job.mask) : Flags<T>(true);
    // Without next values, the last step is like any other: what follows it is 0.
    later = link_at(job, lanes, kept, job.next_values ? ~started : Flags<T>(false))(later);
    if (job.next_values) started = started | kept;
    lanes.store(job.out, zero_unless(kept, later));
  }
};

/// Series that are swept together: enough for long runs of memory, few enough for the cache.
constexpr Size strip_series = 1024;

template <class T>
void sweep_strip(const Returns<T>& job, Size first, Size count) {
  if (count <= width<T>) {  // One front stays in registers.
    return each_vector<T>(0, count, [&](auto lanes) {
      Front<T> front;
      for (Size t = job.steps - 1; t >= 0; --t) front.step(job, lanes.at(first + t * job.inner));
    });
  }
  Front<T> fronts[strip_series / width<T>];
  for (Size t = job.steps - 1; t >= 0; --t) {
    const Size start = first + t * job.inner;
    Front<T>* front = fronts;
    each_vector<T>(start, start + count, [&](auto lanes) { (front++)->step(job, lanes); });
  }
}

/// Which optional arrays the compiler may take to be absent.
enum class Needs : std::uint8_t { rewards, values, everything };

template <Needs needs, class T>
[[gnu::flatten, gnu::noinline]] void sum_strip(const Returns<T>& given, Size first, Size count) {
  Returns<T> job = given;
  if constexpr (needs != Needs::everything) {
    job.mask = nullptr;
    job.gammas = nullptr;
  }
  if constexpr (needs == Needs::rewards) {
    job.values = job.next_values = nullptr;
    job.truncated = nullptr;
  }
  job.inner == 1 ? scan_series(job, first) : sweep_strip(job, first, count);
}

inline void check_fraction(const char* name, double value) {
  if (!(value >= 0 && value <= 1)) fail("%s must be from 0 to 1, got %g", name, value);
}

template <class T>
void check_returns(const Returns<T>& job) {
  const Size count = job.outer * job.steps * job.inner;
  check_fraction("gamma", job.gamma);
  check_fraction("lam", job.lambda);
  for (Size i = 0; job.gammas != nullptr && i < count; ++i) check_fraction("gamma", job.gammas[i]);
  for (Size i = 0; job.truncated != nullptr && job.next_values == nullptr && i < count; ++i) {
    if (job.truncated[i] && !(job.terminated && job.terminated[i]) && !(job.mask && !job.mask[i])) {
      fail("next_values is needed, because step %td is truncated and its return goes on",
           i / job.inner % job.steps);
    }
  }
}

template <class T>
Size returns(const Returns<T>& job) {
  check_returns(job);
  if (job.steps == 0) return 0;
  auto* sum = sum_strip<Needs::rewards, T>;
  if (job.next_values || job.truncated) sum = sum_strip<Needs::values, T>;
  if (job.mask || job.gammas) sum = sum_strip<Needs::everything, T>;
  const Size grain = job.inner == 1 ? 1 : 64;
  // Threads that split short rows share cache lines at each step. Only a large array repays that.
  const Size row_bytes = job.inner * Size{sizeof(T)};
  const bool is_contended = job.outer == 1 && row_bytes < 2048 && job.steps * row_bytes < 1 << 22;
  const Size cost = is_contended ? 0 : job.steps / 4;
  return in_parallel(job.outer * job.inner, cost, grain, [&](Size series, Size end) {
    while (series < end) {
      const Size column = series % job.inner;
      const Size first = (series - column) * job.steps + column;
      const Size count = smaller(strip_series, smaller(job.inner - column, end - series));
      sum(job, first, count);
      series += count;
    }
    return Size{0};
  });
}

/// Sums are taken in double and about the first member, so a large common offset costs nothing.
/// Returns whether the sum is finite.
template <bool masked, class T>
bool centre_group(const GroupAdvantages<T>& job, Size first) {
  const auto kept = [&](Size i) { return !masked || job.mask[i]; };
  const Size stop = first + job.members * job.inner;
  for (; !kept(first); first += job.inner) {
    job.out[first] = 0;
    if (first + job.inner == stop) return true;
  }
  const double origin = job.returns[first];
  double sum = 0;
  Size count = job.members;
  if constexpr (masked) count = 0;
  for (Size i = first; i < stop; i += job.inner) {
    sum += kept(i) ? job.returns[i] - origin : 0;
    if constexpr (masked) count += kept(i);
  }
  const auto members = static_cast<double>(count);
  const double factor = members / (job.leave_one_out && count > 1 ? members - 1 : members);
  for (Size i = first; i < stop; i += job.inner) {
    job.out[i] = kept(i) ? static_cast<T>((job.returns[i] - origin - sum / members) * factor) : 0;
  }
  return __builtin_isfinite(sum) != 0;
}

/// Returns how many have a sum that is not finite.
template <bool masked, class T>
[[gnu::flatten]] Size centre_groups(const GroupAdvantages<T> job, Size begin, Size end) {
  Size spoilt = 0;
  for (Size group = begin; group < end; ++group) {
    const Size first = group / job.inner * job.members * job.inner + group % job.inner;
    spoilt += !centre_group<masked>(job, first);
  }
  return spoilt;
}

template <class T>
Size group_advantages(const GroupAdvantages<T>& job) {
  if (job.leave_one_out && job.members == 1) {
    fail(
        "the leave-one-out baseline is the mean of a group's other returns, so a group needs at "
        "least 2, got 1");
  }
  if (job.members == 0) return 0;
  auto* centre = job.mask ? centre_groups<true, T> : centre_groups<false, T>;
  const Size spoilt = in_parallel(job.outer * job.inner, job.members, 64,
                                  [&](Size begin, Size end) { return centre(job, begin, end); });
  for (Size i = 0; spoilt != 0 && i < job.outer * job.members * job.inner; ++i) {
    const double value = job.returns[i];
    if (!__builtin_isfinite(value) && (job.mask == nullptr || job.mask[i])) {
      fail("returns must be finite, or be left out with mask=, got %g in entry %td", value, i);
    }
  }
  if (spoilt != 0) fail("returns are too large: their sum in a group overflows");
  return 0;
}

}  // namespace softpg::SOFTPG_TARGET

namespace softpg {
SOFTPG_FLOAT_KERNELS(Returns, returns)
SOFTPG_FLOAT_KERNELS(GroupAdvantages, group_advantages)
}  // namespace softpg
