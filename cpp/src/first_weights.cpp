#include "first_weights.hpp"

#include <cmath>

#include "support.hpp"

namespace softpg {
namespace {

/// The numbers that an agent with this seed draws first, by the rules of _engine/streams.py.
class FirstDraws {
 public:
  explicit FirstDraws(std::uint64_t seed) : word_(spawned(spawned(keyed(seed, 0))).first) {}

  /// Uniform within +- 1.
  float next() {
    const double uniform = (static_cast<double>(mix(word_, ++drawn_) >> 12) + 0.5) * 0x1p-52;
    return static_cast<float>(2 * uniform - 1);
  }

  void skip(Size count) { drawn_ += count; }

 private:
  struct Stream {
    std::uint64_t first;
    std::uint64_t second;
  };

  /// Output number `salt` of the SplitMix64 stream at `word`.
  static std::uint64_t mix(std::uint64_t word, std::uint64_t salt) {
    return mixed(word + salt * split_mix_step);
  }

  static Stream keyed(std::uint64_t first, std::uint64_t second) {
    second = mix(second ^ mix(first, 1), 2);
    first = mix(first ^ second, 3);
    return {first, mix(second ^ first, 4)};
  }

  static Stream spawned(Stream parent) {
    return keyed(mix(parent.first, 5), parent.second ^ mix(0, 6));
  }

  std::uint64_t word_;
  std::uint64_t drawn_ = 0;
};

/// Uniform within +- 1 / sqrt(inputs). The biases follow the matrix's padded rows.
void draw_layer(FirstDraws& draws, float* parameters, const Network::Layer& layer, Size inputs,
                Size units) {
  const auto root = static_cast<float>(std::sqrt(static_cast<double>(inputs)));
  for (Size input = 0; input <= inputs; ++input) {
    float* row = parameters + layer.start + (input < inputs ? input : layer.inputs) * layer.width;
    for (Size unit = 0; unit < units; ++unit) row[unit] = draws.next() / root;
  }
}

}  // namespace

void draw_first_weights(const Policy& policy, const Extras& extras, std::uint64_t seed) {
  FirstDraws draws(seed);
  const Architecture architecture = architecture_of(policy, extras.parts, extras.hidden);
  for (const Network& network : architecture.networks) {
    Size inputs = network.layers[0].inputs;
    for (Size depth = 0; depth < extras.parts.hidden_layers; ++depth) {
      draw_layer(draws, extras.parameters, network.layers[depth], inputs, extras.hidden[depth]);
      inputs = extras.hidden[depth];
    }
    draws.skip((inputs + 1) * network.outputs);  // The output layer stays 0: a uniform policy.
  }
}

}  // namespace softpg
