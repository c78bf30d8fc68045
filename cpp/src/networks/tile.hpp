// The forward pass, a few samples at a time.
#pragma once

#include <bit>

#include "networks/products.hpp"
#include "population/batch.hpp"

namespace softpg::SOFTPG_TARGET {

using Layer = Network::Layer;

/// So that the operands of a product stay in the first-level cache.
constexpr Size tile_samples = 64;

/// Neighbouring active samples of one learner, counted from the start of their tile.
struct Run {
  Size first;
  Size count;
  Size learner;
};

/// Some samples, with their inputs and each layer's signals: in the cache, if there is one.
class Tile {
 public:
  Tile(const Batch& batch, const Networks& networks)
      : batch_(batch),
        all_(networks),
        cached_(networks.cache.wanted != nullptr && *networks.cache.wanted),
        room_(cached_ ? networks.cache.room : smaller(batch.samples, tile_samples + 16)),
        scratch_(cached_ ? 0 : room_ * (units_before(2) + 2 * networks.values.count)),
        memory_(cached_ ? networks.cache.memory : scratch_.data()) {}

  const Run* begin() const { return runs_; }
  const Run* end() const { return runs_ + num_runs_; }
  const Network& network(Size part) const { return all_.architecture.networks[part]; }
  float* weights(Size learner) const { return all_.weights + learner * network(1).end; }
  bool is_sparse() const { return all_.rows.data != nullptr; }
  Size active_inputs() const { return all_.values.count; }

  /// The input that a sample's k-th value belongs to.
  Size input_index(Size sample, Size k) const { return all_.rows[k][first_ + sample]; }

  /// A layer's outputs, from this sample on.
  float* signals(Size part, const Layer& layer, Size sample) const {
    return memory_ + room_ * (units_before(part) + layer.before) + (place_ + sample) * layer.width;
  }

  /// A layer's inputs, with a row for each sample from this one on.
  Strided inputs(Size part, Size depth, Size sample) const {
    if (depth == 0) return {values() + sample, 1, room_};
    const Layer& below = network(part).layers[depth - 1];
    return {signals(part, below, sample), below.width, 1};
  }

  /// Takes up to `tile_samples` samples.
  void load(Size first, Size end) {
    first_ = first;
    place_ = cached_ ? first : 0;
    count_ = end - first;
    find_runs();
    if (num_runs_ == 0) return;
    bool changed = replace(all_.values, values(), [](double x) { return static_cast<float>(x); });
    if (is_sparse() && cached_) {
      changed |= replace(all_.rows, values() + active_inputs() * room_,
                         [](std::int32_t row) { return std::bit_cast<float>(row); });
    }
    for (Size part = 0; part < 2 && cached_ && changed; ++part)
      std::memset(stamps(part), 0, sizeof(std::int64_t) * count_);
  }

  /// Whether the signals are those of these inputs and of the weights as they are now.
  bool is_current(Size part) const {
    bool current = cached_;
    for (const Run* run = begin(); run != end() && current; ++run) {
      for (Size i = run->first; i < run->first + run->count; ++i)
        current &= stamps(part)[i] == version(part, *run);
    }
    return current;
  }

  /// Goes layer by layer, so that the processor overlaps the sums of different learners.
  [[gnu::noinline, gnu::flatten]] void find_signals(Size part) const {
    for (Size depth = 0; depth < network(part).depth; ++depth) find_layer(part, depth);
    for (const Run* run = begin(); run != end() && cached_; ++run) {
      for (Size i = run->first; i < run->first + run->count; ++i)
        stamps(part)[i] = version(part, *run);
    }
  }

  /// Those of samples that are not active are 0.
  [[gnu::noinline, gnu::flatten]] void find_outputs(Size part, const Rows<double>& outputs) const {
    const Network& net = network(part);
    const Layer last = net.layers[net.depth - 1];
    const float* hidden = signals(part, last, 0);
    for (Size output = 0; output < net.outputs; ++output) {
      double* out = outputs[output] + first_;
      if (has_gaps_) std::memset(out, 0, sizeof(double) * count_);
      for (const Run& run : *this) {
        const float* own = weights(run.learner);
        const float* row = own + net.output_matrix + output * last.width;
        for (Size i = run.first; i < run.first + run.count; ++i) {
          const float* signal = hidden + i * last.width;
          out[i] = net.is_linear ? signal[output]
                                 : own[net.output_biases + output] +
                                       xsimd::reduce_add(lane_products(row, signal, last.width));
        }
      }
    }
  }

 private:
  Size units_before(Size part) const {
    return (part > 0 ? network(0).units : 0) + (part > 1 ? network(1).units : 0);
  }
  float* values() const { return memory_ + room_ * units_before(2) + place_; }
  std::int64_t* stamps(Size part) const { return all_.cache.stamps + part * room_ + place_; }
  std::int64_t version(Size part, const Run& run) const {
    return all_.versions[2 * run.learner + part];
  }

  void find_runs() {
    const Batch batch = batch_;
    const Size first = first_;
    const Size count = count_;
    Size runs = 0;
    Size active = 0;
    for (Size i = 0; i < count;) {
      const Size start = i++;
      if (!is_active(batch, first + start)) continue;
      const Size learner = learner_of(batch, first + start);
      while (i < count && learner_of(batch, first + i) == learner && is_active(batch, first + i))
        ++i;
      runs_[runs++] = {start, i - start, learner};
      active += i - start;
    }
    num_runs_ = runs;
    has_gaps_ = active < count;
  }

  /// Copies this tile's part of some rows, and returns whether any bit changed.
  template <class T, class Convert>
  bool replace(Rows<const T> from, float* to, Convert convert) const {
    std::uint32_t changed = 0;
    const Size count = count_;
    for (Size k = 0; k < from.count; ++k, to += room_) {
      const T* row = from[k] + first_;
      for (Size i = 0; i < count; ++i) {
        const float value = convert(row[i]);
        changed |= std::bit_cast<std::uint32_t>(value) ^ std::bit_cast<std::uint32_t>(to[i]);
        to[i] = value;
      }
    }
    return changed != 0;
  }

  void find_layer(Size part, Size depth) const {
    const Layer layer = network(part).layers[depth];
    const bool is_tanh = all_.architecture.activation == Activation::tanh;
    const Finish finish = network(part).is_linear ? Finish::none
                          : is_tanh               ? Finish::tanh
                                                  : Finish::relu;
    const Strided in = inputs(part, depth, 0);
    const Size terms = depth == 0 ? active_inputs() : layer.inputs;
    const Size length = network(1).end;
    const float* matrices = all_.weights + layer.start;
    float* out = signals(part, layer, 0);
    const auto product = [=](const Run& run) {
      const float* matrix = matrices + run.learner * length;
      const Strided a{in.data + run.first * in.row, in.row, in.column};
      const float* biases = matrix + layer.inputs * layer.width;
      float* own = out + run.first * layer.width;
      return Product{a, matrix, terms, layer.width, biases, 0, own, finish};
    };
    if (depth == 0 && is_sparse()) {
      for (const Run& run : *this) {
        for (Size i = 0; i < run.count; ++i)
          multiply_row(product(run), i, [&](Size k) { return input_index(run.first + i, k); });
      }
      return;
    }
    for (const Run& run : *this)
      run.count == 1 ? multiply_row(product(run), 0, in_order) : multiply(product(run), run.count);
  }

  const Batch& batch_;
  const Networks& all_;
  bool cached_;
  Size room_;
  Scratch<float> scratch_;
  float* memory_;
  Size first_ = 0;
  Size place_ = 0;  ///< Of the first sample in the memory.
  Size count_ = 0;
  Size num_runs_ = 0;
  bool has_gaps_ = false;
  Run runs_[tile_samples];
};

}  // namespace softpg::SOFTPG_TARGET
