// The forward pass, a few samples at a time.
#pragma once

#include <bit>

#include "networks/products.hpp"
#include "population/batch.hpp"

namespace softpg::SOFTPG_TARGET {

using Layer = Network::Layer;

/// So that the operands of a product stay in the first-level cache.
constexpr Size tile_samples = 64;

/// Neighbouring active samples, counted from the start of their tile. With a `learner_index` they
/// are one learner's. Without, each has the learner after the last one's.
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
  /// From the weights of one sample of a run to those of the next.
  Size weight_stride() const { return batch_.learner_index ? 0 : network(1).end; }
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
    std::int64_t differences = cached_ ? 0 : 1;
    each_stamp(part, [&](std::int64_t stamp, std::int64_t now) { differences |= stamp ^ now; });
    return differences == 0;
  }

  void find_signals(Size part) const {
    for (Size depth = 0; depth < network(part).depth; ++depth) {
      for (const Run& run : *this) {
        const Product product = layer_product(part, depth, run);
        depth == 0 && is_sparse() ? multiply_sparse(product, run) : multiply(product, run.count);
      }
    }
    each_stamp(part, [](std::int64_t& stamp, std::int64_t now) { stamp = now; });
  }

  /// Those of samples that are not active are 0.
  void find_outputs(Size part, const Rows<double>& outputs) const {
    for (Size output = 0; output < outputs.count; ++output) {
      double* out = outputs[output] + first_;
      if (has_gaps_) std::memset(out, 0, sizeof(double) * count_);
      for (const Run& run : *this) find_output(part, output, run, out + run.first);
    }
  }

 private:
  Size units_before(Size part) const {
    return (part > 0 ? network(0).units : 0) + (part > 1 ? network(1).units : 0);
  }
  float* values() const { return memory_ + room_ * units_before(2) + place_; }
  std::int64_t* stamps(Size part) const { return all_.cache.stamps + part * room_ + place_; }

  /// Calls body(stamp, the network's version) for each active sample, if there is a cache.
  template <class Body>
  void each_stamp(Size part, Body body) const {
    if (!cached_) return;
    for (const Run run : *this) {
      std::int64_t* own = stamps(part) + run.first;
      const std::int64_t* versions = all_.versions + part * batch_.learners + run.learner;
      const bool is_one = batch_.learner_index != nullptr;
      for (Size i = 0; i < run.count; ++i) body(own[i], versions[is_one ? 0 : i]);
    }
  }

  void find_runs() {
    const bool* active = batch_.active ? batch_.active + first_ : nullptr;
    const std::int32_t* learners = batch_.learner_index ? batch_.learner_index + first_ : nullptr;
    const Size count = count_;
    num_runs_ = 0;
    has_gaps_ = active && std::memchr(active, 0, count);
    for (Size i = 0; i < count;) {
      const Size start = i++;
      if (has_gaps_ && !active[start]) continue;
      if (!has_gaps_ && !learners) i = count;
      while (i < count && (!has_gaps_ || active[i]) &&
             (!learners || learners[i] == learners[start]))
        ++i;
      runs_[num_runs_++] = {start, i - start, learner_of(batch_, first_ + start)};
    }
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

  Product layer_product(Size part, Size depth, const Run& run) const {
    const Layer& layer = network(part).layers[depth];
    const bool is_tanh = all_.architecture.activation == Activation::tanh;
    const float* matrix = weights(run.learner) + layer.start;
    return {inputs(part, depth, run.first),
            matrix,
            weight_stride(),
            depth == 0 ? active_inputs() : layer.used,
            layer.width,
            matrix + layer.inputs * layer.width,
            weight_stride(),
            signals(part, layer, run.first),
            network(part).is_linear ? Finish::none : (is_tanh ? Finish::tanh : Finish::relu)};
  }

  [[gnu::noinline, gnu::flatten]] void multiply_sparse(const Product p, const Run run) const {
    each_panel<4>(p.columns, [&](auto vectors, Size column) {
      for (Size i = 0; i < run.count; ++i) {
        const auto row_of = [&](Size k) { return input_index(run.first + i, k); };
        multiply_block<1, vectors, false>(p, i, 0, column, row_of);
      }
    });
  }

  [[gnu::noinline, gnu::flatten]] void find_output(Size part, Size output, const Run run,
                                                   double* out) const {
    const Network& net = network(part);
    const Layer& last = net.layers[net.depth - 1];
    const float* hidden = signals(part, last, run.first);
    if (net.is_linear) {
      for (Size i = 0; i < run.count; ++i) out[i] = hidden[i * last.width + output];
      return;
    }
    const float* row = weights(run.learner) + net.output_matrix + output * last.width;
    const float* bias = weights(run.learner) + net.output_biases + output;
    with_width(last.width, [=, stride = weight_stride()](auto width) {
      Size i = 0;
      for (; i + float_lanes <= run.count; i += float_lanes) {
        const Spilled<float> sums(
            dot_products<float_lanes>(hidden + i * width, row + i * stride, stride, width));
        for (Size j = 0; j < float_lanes; ++j) out[i + j] = sums[j] + bias[(i + j) * stride];
      }
      for (; i < run.count; ++i) {
        const Floats sum = dot_products<1>(hidden + i * width, row + i * stride, 0, width);
        out[i] = sum.get(0) + bias[i * stride];
      }
    });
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
