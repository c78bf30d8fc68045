// The kernels of networks.
#include "softpg/networks.hpp"

#include "buffers.hpp"
#include "register.hpp"

namespace softpg::python {
namespace {

ForwardCache forward_cache(const Buffers& in, const Batch& batch, Size floats_each) {
  if (!in.has("cache")) return {};
  const Buffers cache(in.value<py::object>("cache").attr("__dict__").cast<py::kwargs>());
  const Size room = cache.length("stamps", 1);
  if (room < batch.samples) refuse("the cache has room for only {} samples", room);
  return {cache.block<const bool>("wanted", {1}), room,
          cache.block<float>("memory", {floats_each, room}),
          cache.block<std::int64_t>("stamps", {2, room})};
}

Networks networks_of(const Buffers& in, const Batch& batch) {
  const auto inputs = in.value<Size>("inputs");
  const Architecture architecture = architecture_of(
      inputs, in.block<const Size>("hidden", {Buffers::any}), in.length("hidden"),
      in.value<Size>("num_actions"), in.value<bool>("tanh") ? Activation::tanh : Activation::relu);
  const auto& [actor, critic] = architecture.networks;
  const auto values = in.rows<const double>("values", in.has("rows") ? Buffers::any : inputs);
  return {architecture,
          in.block<float>("weights", {batch.learners, 1, critic.end}),
          values,
          in.has("rows") ? in.rows<const std::int32_t>("rows", values.count)
                         : Rows<const std::int32_t>{},
          in.block<std::int64_t>("versions", {2, batch.learners}),
          forward_cache(in, batch, actor.units + critic.units + 2 * values.count)};
}

NetworkForward network_forward(const Buffers& in, const Batch& batch) {
  NetworkForward job{batch, networks_of(in, batch), {}};
  const Size num_actions = job.networks.architecture.networks[0].outputs;
  if (in.has("logits")) job.outputs[0] = in.rows<double>("logits", num_actions);
  if (in.has("value")) job.outputs[1] = in.rows<double>("value", 1);
  return job;
}

NetworkStep network_step(const Buffers& in, const Batch& batch) {
  NetworkStep job{batch, networks_of(in, batch), {}};
  const auto& networks = job.networks.architecture.networks;
  const auto aim = [&](Size part, const char* directions, const char* rates) {
    if (!in.has(directions)) return;
    job.directions[part] = in.rows<const double>(directions, networks[part].outputs);
    job.rates[part] = in.block<const double>(rates, {batch.learners});
  };
  aim(0, "logit_directions", "logit_rates");
  aim(1, "value_directions", "value_rates");
  job.diverged = in.block<bool>("diverged", {batch.learners});
  if (in.has("means")) {
    job.means = in.block<float>("means", {batch.learners, 1, networks[1].end});
    job.squares = in.block<float>("squares", {batch.learners, 1, networks[1].end});
    job.shares = in.block<double>("states", {2, batch.learners, 2});
  }
  return job;
}

}  // namespace

void register_networks(py::module_& module) {
  define_kernel(module, "network_forward", network_forward);
  define_kernel(module, "network_step", network_step);
  module.attr("MOST_LAYERS") = Network::most_layers;
}

}  // namespace softpg::python
