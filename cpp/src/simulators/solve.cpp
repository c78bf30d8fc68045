// Values and visits of a block of policies, one to a lane.
//
// The elimination is that of evaluate.cpp, with no subtraction. It works on tiles that fit the
// registers, and skips those that the table leaves empty under every policy.
#include <cstring>

#include "simd/lanes.hpp"
#include "softpg/simulators.hpp"

namespace softpg::SOFTPG_TARGET {

/// Row s holds the discounted flow from s to each state. A last tile holds the `Extra` columns.
class TiledFlows {
 public:
  explicit TiledFlows(const SolvePolicies& job)
      : job_(job),
        tiles_((job.states + side - 1) / side),
        cells_(tiles_ * (tiles_ + 1) * side * side * width<double>),
        lines_(4 * side * (tiles_ + 1) * width<double>),
        used_(tiles_ * (tiles_ + 1)) {
    find_used_tiles();
  }

  template <class L>
  void solve(L lanes) const {
    for (Size band = 0; band < tiles_; ++band) {
      fill(band, lanes);
      for (Size column = 0; column <= tiles_; ++column) {
        if (used(band, column)) gather_earlier(band, column);
      }
      for (Size row = 0; row < side; ++row) eliminate(band, row);
    }
    find_values();
    store(lanes, job_.values, line(values));
    if (job_.visits == nullptr) return;
    find_visits();
    store(lanes, job_.visits, line(visits));
  }

 private:
  static constexpr Size side = 4;
  enum Extra : std::uint8_t { out, reward, endless };
  enum Line : std::uint8_t { stays, values, trapped, visits };
  using Tile = Doubles[side][side];

  bool& used(Size band, Size column) const { return used_[band * (tiles_ + 1) + column]; }
  Tile& tile(Size band, Size column) const {
    return reinterpret_cast<Tile*>(cells_.data())[band * (tiles_ + 1) + column];
  }
  Doubles* line(Line which) const {
    return reinterpret_cast<Doubles*>(lines_.data()) + which * side * (tiles_ + 1);
  }

  void find_used_tiles() const {
    std::memset(used_.data(), 0, tiles_ * (tiles_ + 1));
    for (Size state = 0; state < job_.states; ++state) {
      const std::int64_t* rows = job_.offsets + state * job_.actions;
      for (Size i = rows[0]; i < rows[job_.actions]; ++i)
        used(state / side, job_.next_states[i] / side) = true;
    }
    for (Size band = 0; band < tiles_; ++band) {
      used(band, band) = used(band, tiles_) = true;
      for (Size earlier = 0; earlier < band; ++earlier) {
        if (!used(band, earlier)) continue;
        for (Size column = earlier; column < tiles_; ++column)
          used(band, column) |= used(earlier, column);
      }
    }
  }

  template <class L>
  void fill(Size band, L lanes) const {
    for (Size column = 0; column <= tiles_; ++column) {
      if (!used(band, column)) continue;
      for (auto& row : tile(band, column)) {
        for (Doubles& cell : row) cell = 0;
      }
    }
    const Doubles gamma = lanes.load(job_.gammas);
    for (Size row = 0; row < side; ++row) {
      const Size state = band * side + row;
      tile(band, tiles_)[row][out] = state < job_.states ? 1.0 - gamma : Doubles(1);
      for (Size action = 0; action < job_.actions && state < job_.states; ++action) {
        const double* probs = job_.probs[action] + state;
        add_action(state, action, gamma,
                   lanes.collect([&](Size policy) { return probs[policy * job_.states]; }));
      }
    }
  }

  void add_action(Size state, Size action, Doubles gamma, Doubles prob) const {
    const Size pair = state * job_.actions + action;
    const Doubles share = gamma * prob;
    Doubles* extra = tile(state / side, tiles_)[state % side];
    extra[out] = fma(share, Doubles(job_.endings[pair]), extra[out]);
    extra[reward] = fma(prob, Doubles(job_.rewards[pair]), extra[reward]);
    Doubles* row = tile(state / side, 0)[state % side];
    const std::int32_t* next_states = job_.next_states;
    const double* chances = job_.probabilities;
    Size i = job_.offsets[pair];
    const Size end = job_.offsets[pair + 1];
    if (end - i == job_.states) {  // Every state is listed, so none needs looking up.
      for (Doubles* cells = row; i + side <= end; i += side, cells += side * side) {
        for (Size j = 0; j < side; ++j) cells[j] = fma(share, Doubles(chances[i + j]), cells[j]);
      }
    }
    for (; i < end; ++i) {
      const auto next = static_cast<std::size_t>(next_states[i]);
      Doubles& cell = row[next / side * side * side + next % side];
      cell = fma(share, Doubles(chances[i]), cell);
    }
  }

  /// Adds to a tile what flows into it by way of the earlier bands' states.
  void gather_earlier(Size band, Size column) const {
    Tile sums;
    each_cell([&](Size i, Size j) { sums[i][j] = tile(band, column)[i][j]; });
    const auto add = [&](const Tile& shares, const Tile& onward, Size k, Size first) {
      each_cell([&](Size i, Size j) {
        if (j >= first) sums[i][j] = fma(shares[i][k], onward[k][j], sums[i][j]);
      });
    };
    for (Size earlier = 0; earlier < smaller(band, column); ++earlier) {
      if (!used(band, earlier) || !used(earlier, column)) continue;
      const Tile& shares = tile(band, earlier);
      const Tile& onward = tile(earlier, column);
#pragma GCC unroll 1
      for (Size k = 0; k < side; ++k) add(shares, onward, k, 0);
    }
    if (column < band) {
#pragma GCC unroll 4
      for (Size k = 0; k < side; ++k) add(sums, tile(column, column), k, k + 1);
    }
    each_cell([&](Size i, Size j) { tile(band, column)[i][j] = sums[i][j]; });
  }

  template <class Body>
  [[gnu::always_inline]] static void each_cell(Body body) {
#pragma GCC unroll 16
    for (Size cell = 0; cell < side * side; ++cell) body(cell / side, cell % side);
  }

  /// Calls body(tile, place in it, column) on a band's cells in the columns from `first` to `end`.
  template <class Body>
  [[gnu::always_inline]] void each_between(Size band, Size first, Size end, Body body) const {
    for (Size column = first / side; column * side < end; ++column) {
      if (!used(band, column)) continue;
      Tile& cells = tile(band, column);
#pragma GCC unroll 4
      for (Size j = 0; j < side; ++j) {
        if (const Size at = column * side + j; at >= first && at < end) body(cells, j, at);
      }
    }
  }

  /// Rewrites a state's row in terms of later states alone, as where it goes when it leaves.
  void eliminate(Size band, Size row) const {
    const Size state = band * side + row;
    const Size extras = tiles_ * side;
    for (Size k = 0; k < row; ++k) {
      const Doubles share = tile(band, band)[row][k];
      each_between(band, band * side + k + 1, extras + side, [&](Tile& cells, Size j, Size) {
        cells[row][j] = fma(share, cells[k][j], cells[row][j]);
      });
    }
    const Doubles leaving = sum_between(band, state + 1, extras + 1,
                                        [&](Tile& cells, Size j, Size) { return cells[row][j]; });
    const Flags<double> leaves = leaving != Doubles(0);
    const Doubles stay = line(stays)[state] = zero_unless(leaves, 1.0 / leaving);
    each_between(band, state + 1, extras + side,
                 [&](Tile& cells, Size j, Size) { cells[row][j] *= stay; });
    tile(band, tiles_)[row][endless] += zero_unless(~leaves, Doubles(1));
  }

  template <class Term>
  [[gnu::always_inline]] Doubles sum_between(Size band, Size first, Size end, Term term) const {
    Doubles sums[side] = {0.0, 0.0, 0.0, 0.0};
    each_between(band, first, end,
                 [&](Tile& cells, Size j, Size at) { sums[j] += term(cells, j, at); });
    return (sums[0] + sums[1]) + (sums[2] + sums[3]);
  }

  void substitute(Extra column, Doubles* found) const {
    for (Size state = tiles_ * side - 1; state >= 0; --state) {
      const Size row = state % side;
      const auto term = [&](Tile& cells, Size j, Size at) { return cells[row][j] * found[at]; };
      found[state] = tile(state / side, tiles_)[row][column] +
                     sum_between(state / side, state + 1, tiles_ * side, term);
    }
  }

  void find_values() const {
    substitute(reward, line(values));
    Flags<double> stuck(false);
    for (Size state = 0; state < job_.states; ++state)
      stuck = stuck | (line(stays)[state] == Doubles(0));
    if (!xsimd::any(stuck)) return;
    substitute(endless, line(trapped));
    for (Size state = 0; state < job_.states; ++state) {
      Doubles& value = line(values)[state];
      value = select(line(trapped)[state] > Doubles(0), Doubles(__builtin_nan("")), value);
    }
  }

  /// The start goes forward through the later states' part of each row, then back through the rest.
  void find_visits() const {
    Doubles* found = line(visits);
    const Size padded = tiles_ * side;
    const auto spread = [&](Size state, Size first, Size end) {
      const Doubles amount = found[state];
      each_between(state / side, first, end, [&](Tile& cells, Size j, Size at) {
        found[at] = fma(amount, cells[state % side][j], found[at]);
      });
    };
    for (Size state = 0; state < padded; ++state)
      found[state] = state < job_.states ? job_.start[state] : 0;
    for (Size state = 0; state < padded; ++state) spread(state, state + 1, padded);
    for (Size state = padded - 1; state >= 0; --state) {
      found[state] *= line(stays)[state];
      spread(state, 0, state);
    }
  }

  template <class L>
  void store(L lanes, double* table, const Doubles* found) const {
    const auto* numbers = reinterpret_cast<const double*>(found);
    for (Size lane = 0; lane < lanes.count(); ++lane) {
      double* row = table + (lanes.start + lane) * job_.states;
      for (Size state = 0; state < job_.states; ++state)
        row[state] = numbers[state * width<double> + lane];
    }
  }

  const SolvePolicies& job_;
  Size tiles_;
  Scratch<double> cells_;
  Scratch<double> lines_;
  Scratch<bool> used_;
};

Size solve_policies(const SolvePolicies& job) {
  const TiledFlows flows(job);
  for (Size first = 0; first < job.policies; first += width<double>)
    flows.solve(Lanes<double, false>{first, smaller(width<double>, job.policies - first)});
  return 0;
}

}  // namespace softpg::SOFTPG_TARGET

namespace softpg {
SOFTPG_KERNEL(SolvePolicies, solve_policies)
}  // namespace softpg
