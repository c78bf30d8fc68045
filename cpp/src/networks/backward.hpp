// The backward pass through one network of one learner.
#pragma once

#include "networks/tile.hpp"

namespace softpg::SOFTPG_TARGET {

/// Finds the errors, which are the gradients at each layer's sums, and from them the weights'.
class Backward {
 public:
  /// It takes up to `room` samples at once.
  Backward(const Tile& tile, Size part, Activation activation, Size room)
      : tile_(tile),
        net_(tile.network(part)),
        part_(part),
        room_(room),
        slope_(activation == Activation::tanh ? Finish::tanh_slope : Finish::relu_slope),
        errors_(room * (net_.units + net_.outputs)),
        transposes_(room > 1 ? transposed_before(net_.depth) : 0) {}

  /// Takes the directions of `count` samples from `first` on, times a factor.
  void aim(const Rows<const double>& given, Size first, Size count, double factor) const {
    for (Size output = 0; output < net_.outputs; ++output) {
      for (Size i = 0; i < count; ++i)
        directions(output)[i] = static_cast<float>(factor * given[output][first + i]);
    }
  }

  /// The errors of one sample.
  void find_errors(const float* weights, Size sample) const {
    const Size last = net_.depth - 1;
    net_.is_linear ? copy_directions(1) : multiply_row(from_outputs(weights, sample), 0, in_order);
    for (Size depth = last; depth > 0; --depth) {
      const Layer layer = net_.layers[depth];
      const Layer below = net_.layers[depth - 1];
      const float* signals = tile_.signals(part_, below, sample);
      for (Size row = 0; row < below.width; row += float_lanes) {
        const Floats sums = row_products(weights + layer.start, layer, row, errors(layer));
        with_finish(slope_, [&](auto finish) {
          finish(sums, signals + row).store_unaligned(errors(below) + row);
        });
      }
    }
  }

  /// Whether no product of an error and a signal of that sample could overflow.
  bool is_moderate(Size sample) const {
    constexpr float limit = 0x1p40F;
    Floats total(0);
    for (Size depth = 0; depth < net_.depth; ++depth) {
      const Layer& layer = net_.layers[depth];
      const float* signals = tile_.signals(part_, layer, sample);
      for (Size i = 0; i < layer.width; i += float_lanes)
        total += xsimd::abs(floats_at(signals + i)) + xsimd::abs(floats_at(errors(layer) + i));
    }
    float rest = 0;
    const Strided inputs = tile_.inputs(part_, 0, sample);
    for (Size k = 0; k < tile_.active_inputs(); ++k)
      rest += __builtin_fabsf(inputs.data[k * inputs.column]);
    for (Size output = 0; output < net_.outputs; ++output)
      rest += __builtin_fabsf(*directions(output));
    return xsimd::all(total + rest < Floats(limit));
  }

  /// Adds that sample's gradient to an array like a learner's weights.
  void add_gradient(float* to, Size sample) const {
    for (Size depth = 0; depth < net_.depth; ++depth) add_layer(to, depth, sample, 0);
    if (net_.is_linear) return;
    const Layer last = net_.layers[net_.depth - 1];
    add_outer(to + net_.output_matrix, {directions(0), 0, room_}, net_.outputs,
              tile_.signals(part_, last, sample), last.width, in_order, nullptr);
    for (Size output = 0; output < net_.outputs; ++output)
      to[net_.output_biases + output] += *directions(output);
  }

  /// Prepares for `add_gradients`.
  void transpose(const float* weights) const {
    for (Size depth = 1; depth < net_.depth; ++depth) {
      const Layer layer = net_.layers[depth];
      const Size stride = net_.layers[depth - 1].width;
      float* to = transposes_.data() + transposed_before(depth);
      for (Size row = 0; row < stride; row += float_lanes) {
        for (Size column = 0; column < layer.width; column += float_lanes) {
          Floats square[float_lanes];
          unrolled<float_lanes>([&](auto i) {
            const Size place = layer.start + (row + i) * layer.width + column;
            square[i] = row + i < layer.inputs ? floats_at(weights + place) : Floats(0);
          });
          transpose_square<float>(square);
          unrolled<float_lanes>(
              [&](auto i) { square[i].store_unaligned(to + (column + i) * stride + row); });
        }
      }
    }
  }

  /// Adds the gradients of a run of samples.
  void add_gradients(float* to, const float* weights, const Run& run) const {
    if (net_.is_linear) {
      copy_directions(run.count);
    } else {
      multiply(from_outputs(weights, run.first), run.count);
      add_outputs(to, run);
    }
    for (Size depth = net_.depth - 1; depth > 0; --depth) {
      const Layer& layer = net_.layers[depth];
      const Layer& below = net_.layers[depth - 1];
      add_layers(to, depth, run);
      multiply({{errors(layer), layer.width, 1},
                transposes_.data() + transposed_before(depth),
                layer.width,
                below.width,
                nullptr,
                0,
                errors(below),
                slope_,
                tile_.signals(part_, below, run.first)},
               run.count);
    }
    if (!tile_.is_sparse()) return add_layers(to, 0, run);
    for (Size i = 0; i < run.count; ++i) add_layer(to, 0, run.first + i, i);
  }

 private:
  float* errors(const Layer& layer) const { return errors_.data() + room_ * layer.before; }
  float* directions(Size output) const { return errors_.data() + room_ * (net_.units + output); }

  Size transposed_before(Size depth) const {
    Size size = 0;
    for (Size i = 1; i < depth; ++i) size += net_.layers[i].width * net_.layers[i - 1].width;
    return size;
  }

  /// The product that gives the last hidden layer's errors.
  Product from_outputs(const float* weights, Size sample) const {
    const Layer& last = net_.layers[net_.depth - 1];
    return {{directions(0), 1, room_},
            weights + net_.output_matrix,
            net_.outputs,
            last.width,
            nullptr,
            0,
            errors(last),
            slope_,
            tile_.signals(part_, last, sample)};
  }

  void copy_directions(Size count) const {
    const Layer& layer = net_.layers[0];
    for (Size i = 0; i < count; ++i) {
      for (Size unit = 0; unit < layer.width; ++unit)
        errors(layer)[i * layer.width + unit] = unit < net_.outputs ? directions(unit)[i] : 0;
    }
  }

  /// The dot products of a vector with a matrix's rows from `first` on, one in each lane.
  static Floats row_products(const float* matrix, const Layer& layer, Size first, const float* x) {
    Floats sums[float_lanes];
    const auto find = [&](auto has_row) {
      unrolled<float_lanes>([&](auto i) { sums[i] = Floats(0); });
      for (Size column = 0; column < layer.width; column += float_lanes) {
        const Floats factor = floats_at(x + column);
        unrolled<float_lanes>([&](auto i) {
          const Size place = (first + i) * layer.width + column;
          if (has_row(first + i)) sums[i] = fma(floats_at(matrix + place), factor, sums[i]);
        });
      }
    };
    first + float_lanes <= layer.inputs ? find([](Size) { return true; })
                                        : find([&](Size row) { return row < layer.inputs; });
    return lane_sums(sums);
  }

  /// Row row_of(k) of a matrix gains x[k] * y, and any biases gain y.
  template <class RowOf>
  static void add_outer(float* matrix, Strided x, Size terms, const float* y, Size columns,
                        RowOf row_of, float* biases) {
    each_panel<4>(columns, [=](auto vectors, Size column) {
      Floats own[vectors];
      unrolled<vectors>([&](auto j) { own[j] = floats_at(y + column + j * float_lanes); });
      const auto add = [&](float* row, Floats factor) {
        unrolled<vectors>([&](auto j) {
          float* place = row + column + j * float_lanes;
          fma(factor, own[j], floats_at(place)).store_unaligned(place);
        });
      };
      for (Size k = 0; k < terms; ++k)
        add(matrix + row_of(k) * columns, Floats(x.data[k * x.column]));
      if (biases) add(biases, Floats(1));
    });
  }

  /// Adds one layer's gradient for a sample whose errors are the `index`-th.
  void add_layer(float* to, Size depth, Size sample, Size index) const {
    const Layer layer = net_.layers[depth];
    const auto add = [&](Size terms, auto row_of) {
      float* matrix = to + layer.start;
      add_outer(matrix, tile_.inputs(part_, depth, sample), terms,
                errors(layer) + index * layer.width, layer.width, row_of,
                matrix + layer.inputs * layer.width);
    };
    if (depth > 0 || !tile_.is_sparse()) return add(layer.inputs, in_order);
    add(tile_.active_inputs(), [&](Size k) { return tile_.input_index(sample, k); });
  }

  void add_layers(float* to, Size depth, const Run& run) const {
    const Layer layer = net_.layers[depth];
    const Strided in = tile_.inputs(part_, depth, run.first);
    const Strided turned{in.data, in.column, in.row};
    const float* own = errors(layer);
    float* matrix = to + layer.start;
    multiply({turned, own, run.count, layer.width, matrix, layer.width, matrix}, layer.inputs);
    float* biases = matrix + layer.inputs * layer.width;
    for (Size column = 0; column < layer.width; column += float_lanes) {
      Floats sum = floats_at(biases + column);
      for (Size i = 0; i < run.count; ++i) sum += floats_at(own + i * layer.width + column);
      sum.store_unaligned(biases + column);
    }
  }

  void add_outputs(float* to, const Run& run) const {
    const Layer& last = net_.layers[net_.depth - 1];
    const float* signals = tile_.signals(part_, last, run.first);
    float* matrix = to + net_.output_matrix;
    multiply(
        {{directions(0), room_, 1}, signals, run.count, last.width, matrix, last.width, matrix},
        net_.outputs);
    for (Size output = 0; output < net_.outputs; ++output) {
      Floats sum(0);
      each_vector<float>(0, run.count, [&](auto lanes) { sum += lanes.load(directions(output)); });
      to[net_.output_biases + output] += xsimd::reduce_add(sum);
    }
  }

  const Tile& tile_;
  const Network& net_;
  Size part_;
  Size room_;
  Finish slope_;
  Scratch<float> errors_;  ///< And after them the directions, as [outputs, room].
  Scratch<float> transposes_;
};

}  // namespace softpg::SOFTPG_TARGET
