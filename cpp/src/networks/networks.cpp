// Running and stepping a population of networks.
#include "networks/backward.hpp"

namespace softpg::SOFTPG_TARGET {

/// While one exists, this thread takes subnormal numbers as 0. Momenta that die away and the
/// gradients of a saturated policy would otherwise cost many times as much.
class FlushToZero {
 public:
  FlushToZero() { set(before_ | bits); }
  FlushToZero(const FlushToZero&) = delete;
  FlushToZero& operator=(const FlushToZero&) = delete;
  ~FlushToZero() { set(before_); }

 private:
#ifdef __x86_64__
  static constexpr std::uint64_t bits = 0x8040;
  static std::uint64_t get() { return _mm_getcsr(); }
  static void set(std::uint64_t mode) { _mm_setcsr(static_cast<unsigned>(mode)); }
#else
  static constexpr std::uint64_t bits = 1U << 24;
  static std::uint64_t get() {
    std::uint64_t mode = 0;
    asm volatile("mrs %0, fpcr" : "=r"(mode));
    return mode;
  }
  static void set(std::uint64_t mode) { asm volatile("msr fpcr, %0" : : "r"(mode) : "memory"); }
#endif
  std::uint64_t before_ = get();
};

/// Takes the steps of some learners, one learner at a time.
class Stepper {
 public:
  explicit Stepper(const NetworkStep& job)
      : job_(job),
        tile_(job.batch, job.networks),
        backward_{backward_for(0), backward_for(1)},
        first_part_(job.directions[0].data ? 0 : 1),
        end_part_(job.directions[1].data ? 2 : 1),
        gradient_(tile_.network(1).end) {}

  /// Returns 1 if some learner diverged.
  [[gnu::noinline]] Size step(Size begin, Size end) {
    while (begin < end) {
      Size next = end_of_learner(begin, end);
      if (next - begin > 1) {
        step_on_many(begin, next);
      } else {
        const Size most = smaller(end, begin + tile_samples);
        while (next < most && end_of_learner(next, smaller(end, next + 2)) == next + 1) ++next;
        step_each_on_one(begin, next);
      }
      begin = next;
    }
    return broken_;
  }

 private:
  Backward backward_for(Size part) const {
    const Size room = job_.batch.learner_index ? smaller(job_.batch.samples, tile_samples) : 1;
    return {tile_, part, job_.networks.architecture.activation,
            job_.directions[part].data ? room : 0};
  }

  Size end_of_learner(Size sample, Size end) const {
    const Size learner = learner_of(job_.batch, sample);
    while (sample < end && learner_of(job_.batch, sample) == learner) ++sample;
    return sample;
  }

  template <class Body>
  void each_part(Body body) const {
    for (Size part = first_part_; part < end_part_; ++part) body(part);
  }

  void load(Size begin, Size end) {
    tile_.load(begin, end);
    each_part([&](Size part) {
      if (!tile_.is_current(part)) tile_.find_signals(part);
    });
  }

  [[gnu::noinline, gnu::flatten]] void step_on_many(Size begin, Size end) {
    const Size learner = learner_of(job_.batch, begin);
    if (job_.diverged[learner]) return;
    const float* weights = tile_.weights(learner);
    each_part([&](Size part) { backward_[part].transpose(weights); });
    bool is_due = false;
    for (; begin < end; begin += tile_samples) {
      load(begin, smaller(end, begin + tile_samples));
      for (const Run& run : tile_) {
        is_due = true;
        each_part([&](Size part) {
          backward_[part].aim(job_.directions[part], begin + run.first, run.count, 1);
          backward_[part].add_gradients(gradient(), weights, run);
        });
      }
    }
    if (is_due) follow_gradient(learner, job_.means == nullptr);
  }

  /// A plain step that cannot overflow goes straight into the weights.
  [[gnu::noinline, gnu::flatten]] void step_each_on_one(Size begin, Size end) {
    load(begin, end);
    for (const Run& run : tile_) {
      if (job_.diverged[run.learner]) continue;
      float* weights = tile_.weights(run.learner);
      bool is_direct = job_.means == nullptr;
      each_part([&](Size part) {
        const double rate = job_.means ? 1 : job_.rates[part][run.learner];
        backward_[part].aim(job_.directions[part], begin + run.first, 1, rate);
        backward_[part].find_errors(weights, run.first);
        is_direct = is_direct && backward_[part].is_moderate(run.first);
      });
      float* to = is_direct ? weights : gradient();
      each_part([&](Size part) { backward_[part].add_gradient(to, run.first); });
      is_direct ? note_change(run.learner) : follow_gradient(run.learner, false);
    }
  }

  /// It is 0 until a learner adds to it, and again once that learner has followed it.
  float* gradient() {
    if (!std::exchange(is_clear_, true)) clear_gradient();
    return gradient_.data();
  }

  void clear_gradient() const {
    const Size start = tile_.network(first_part_).start;
    const Size count = tile_.network(end_part_ - 1).end - start;
    std::memset(gradient_.data() + start, 0, sizeof(float) * count);
  }

  void note_change(Size learner) const {
    if (std::int64_t* versions = job_.networks.versions)
      each_part([&](Size part) { versions[2 * learner + part] += job_.batch.learners; });
  }

  /// Calls body(place, gradient) on each vector of a network.
  template <class Body>
  void each_gradient(Size part, Body body) const {
    const float* gradient = gradient_.data();
    const Size end = tile_.network(part).end;
    for (Size i = tile_.network(part).start; i < end; i += float_lanes)
      body(i, floats_at(gradient + i));
  }

  /// A plain step `needs_rate` unless its gradient includes it.
  [[gnu::noinline, gnu::flatten]] void follow_gradient(Size learner, bool needs_rate) {
    float* weights = tile_.weights(learner);
    const auto rate = [&](Size part) {
      return Floats(needs_rate || job_.means ? static_cast<float>(job_.rates[part][learner]) : 1);
    };
    Flags<float> sound(true);
    each_part([&](Size part) {
      const Floats factor = rate(part);
      sound = sound & is_finite(factor);
      each_gradient(part, [&, adam = job_.means != nullptr](Size i, Floats g) {
        sound = sound & is_finite(adam ? g * g : fma(factor, g, floats_at(weights + i)));
      });
    });
    if (!xsimd::all(sound)) {
      job_.diverged[learner] = true;
      broken_ = 1;
      return clear_gradient();
    }
    each_part([&](Size part) {
      if (job_.means) return adam_step(part, learner);
      each_gradient(part, [weights, factor = rate(part), to = gradient_.data()](Size i, Floats g) {
        fma(factor, g, floats_at(weights + i)).store_unaligned(weights + i);
        Floats(0).store_unaligned(to + i);
      });
    });
    note_change(learner);
  }

  /// Kingma and Ba's Adam with their constants.
  void adam_step(Size part, Size learner) const {
    double* shares = job_.shares + 2 * (part * job_.batch.learners + learner);
    shares[0] += 0.1 * (1 - shares[0]);
    shares[1] += 0.001 * (1 - shares[1]);
    const double root = __builtin_sqrt(shares[1]);
    const Floats scale(static_cast<float>(job_.rates[part][learner] * root / shares[0]));
    const Floats least(static_cast<float>(1e-8 * root));
    const Size own = learner * tile_.network(1).end;
    each_gradient(part, [=, weights = tile_.weights(learner), means = job_.means + own,
                         squares = job_.squares + own, to = gradient_.data()](Size i, Floats g) {
      const Floats mean = fma(floats_at(means + i), Floats(0.9F), g * 0.1F);
      const Floats square = fma(floats_at(squares + i), Floats(0.999F), g * g * 0.001F);
      mean.store_unaligned(means + i);
      square.store_unaligned(squares + i);
      fma(mean / (xsimd::sqrt(square) + least), scale, floats_at(weights + i))
          .store_unaligned(weights + i);
      Floats(0).store_unaligned(to + i);
    });
  }

  const NetworkStep& job_;
  Tile tile_;
  Backward backward_[2];
  Size first_part_;
  Size end_part_;
  Scratch<float> gradient_;
  bool is_clear_ = false;
  Size broken_ = 0;
};

/// Calls body(begin, end) on ranges of samples, in parallel if the networks are worth it.
template <class Body>
Size over_samples(const Batch& batch, const Networks& networks, Body body) {
  const Network& actor = networks.architecture.networks[0];
  check_rows(batch, networks.rows, actor.layers[0].inputs);
  const Size unread = (actor.layers[0].inputs - networks.values.count) * actor.layers[0].width;
  return in_parallel(batch.samples, (actor.end - unread) / 16, 1, [&](Size begin, Size end) {
    const FlushToZero flushing;
    return body(begin, end);
  });
}

[[gnu::noinline]] inline Size forward_between(const NetworkForward& job, Size begin, Size end) {
  Tile tile(job.batch, job.networks);
  for (; begin < end; begin += tile_samples) {
    tile.load(begin, smaller(end, begin + tile_samples));
    for (Size part = 0; part < 2; ++part) {
      if (job.outputs[part].data == nullptr) continue;
      tile.find_signals(part);
      tile.find_outputs(part, job.outputs[part]);
    }
  }
  return 0;
}

Size network_forward(const NetworkForward& job) {
  return over_samples(job.batch, job.networks,
                      [&](Size begin, Size end) { return forward_between(job, begin, end); });
}

Size network_step(const NetworkStep& job) {
  const Batch& batch = job.batch;
  if (!job.directions[0].data && !job.directions[1].data) return 0;
  // A learner belongs to the range that has its first sample.
  const auto next_learner = [&](Size i) {
    while (i > 0 && i < batch.samples && learner_of(batch, i) == learner_of(batch, i - 1)) ++i;
    return i;
  };
  return over_samples(batch, job.networks, [&](Size begin, Size end) {
    return Stepper(job).step(next_learner(begin), next_learner(end));
  });
}

}  // namespace softpg::SOFTPG_TARGET

namespace softpg {
SOFTPG_KERNEL(NetworkForward, network_forward)
SOFTPG_KERNEL(NetworkStep, network_step)
}  // namespace softpg
