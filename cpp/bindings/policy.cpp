// Softmax, sampling and gradients on users' arrays.
#include <algorithm>
#include <array>
#include <vector>

#include "generators.hpp"
#include "operands.hpp"
#include "register.hpp"
#include "softpg/arrays.hpp"

namespace softpg::python {
namespace {

using py::handle;

/// NumPy has no bfloat16. A result like these logits comes back as int16 too.
struct HalfLogits {
  py::array_t<std::int16_t, 0> bits;
  bool is_bfloat16;
};

const HalfLogits* as_half(handle logits) {
  const bool is_half = !py::isinstance<py::array>(logits) && py::isinstance<HalfLogits>(logits);
  return is_half ? logits.cast<const HalfLogits*>() : nullptr;
}

/// The arguments that describe a policy.
struct Policy {
  const HalfLogits* half;
  Operand logits;
  Operand mask;
  double temperature;
  Split split;
  std::vector<std::int64_t> starts;

  Policy(handle values, handle axis, handle legal, handle heat)
      : half(as_half(values)),
        logits(numbers(half ? handle(half->bits) : values, "logits")),
        mask(optional_numbers(legal, "mask")),
        temperature(real_number(heat, "temperature")),
        split(split_at(logits.shape(), axis, "logits")) {
    mask.broadcast(logits.shape());
  }
  Policy(handle values, handle legal, handle heat) : Policy(values, py::int_(-1), legal, heat) {}

  Shape rows() const { return logits.shape().first(split.axis); }

  /// The shape of several sums of each row.
  std::vector<py::ssize_t> stacked(Size count) const {
    std::vector<py::ssize_t> shape{count};
    shape.insert(shape.end(), rows().begin(), rows().end());
    return shape;
  }

  template <class T>
  Logits<T> view() {
    if (split.axis + 1 == std::ssize(logits.shape())) starts = logits.row_starts(half);
    const void* data = logits.array().data();
    if (starts.empty())
      data = half ? static_cast<void*>(logits.as<std::int16_t>()) : logits.as<T>();
    const Storage packed = half && half->is_bfloat16 ? Storage::bfloat16 : Storage::float16;
    return {static_cast<const T*>(data),
            split.outer,
            split.length,
            split.inner,
            mask.as_flags(),
            temperature,
            starts.empty() ? nullptr : starts.data(),
            half ? packed : Storage::plain};
  }

  bool is_single_precision() const { return half || logits.is_single_precision(); }

  /// Runs make_job(logits, out) in the logits' precision, into an array of the given shape.
  template <class MakeJob>
  py::object compute(Shape shape, handle given, MakeJob make_job,
                     std::initializer_list<const Operand*> others = {}) {
    return with_precision(is_single_precision(), [&]<class T>(T) {
      const bool is_half =
          half && shape.data() == logits.shape().data() && shape.size() == logits.shape().size();
      Output out(given, "out", is_half ? dtype_of<std::int16_t>() : dtype_of<T>(), shape);
      out.keep_apart(logits, true);
      out.keep_apart(mask);
      for (const Operand* other : others) out.keep_apart(*other);
      T* result = is_half ? reinterpret_cast<T*>(out.data<std::int16_t>()) : out.data<T>();
      run_released(make_job(view<T>(), result), product(logits.shape()));
      return out.finish();
    });
  }
};

template <template <class> class Job>
constexpr auto plain_job = []<class T>(Logits<T> logits, T* out) { return Job<T>{logits, out}; };

template <template <class> class Job>
py::object elementwise(handle logits, handle axis, handle mask, handle temperature, handle out) {
  Policy policy(logits, axis, mask, temperature);
  return policy.compute(policy.logits.shape(), out, plain_job<Job>);
}

py::object logsumexp(handle logits, handle axis, handle mask, handle temperature, bool keepdims) {
  Policy policy(logits, axis, mask, temperature);
  std::vector<py::ssize_t> shape(policy.logits.shape().begin(), policy.logits.shape().end());
  shape[policy.split.axis] = 1;
  if (!keepdims) shape.erase(shape.begin() + policy.split.axis);
  return policy.compute(shape, py::none(), plain_job<LogSumExp>);
}

/// Runs make_job(logits, out, sums), and returns a number for each row. If `keeps_sums`, it is
/// paired with the `count` sums that its gradient needs.
template <class MakeJob>
py::object per_row(Policy& policy, bool keeps_sums, Size count, MakeJob make_job) {
  py::object sums;
  const py::object values =
      policy.compute(policy.rows(), py::none(), [&]<class T>(Logits<T> view, T* out) {
        if (!keeps_sums) return make_job(view, out, static_cast<T*>(nullptr));
        py::array_t<T> kept(policy.stacked(count));
        sums = kept;
        return make_job(view, out, kept.mutable_data());
      });
  return keeps_sums ? py::make_tuple(values, sums) : values;
}

template <bool keeps_sums>
py::object entropy(handle logits, handle mask, handle temperature) {
  Policy policy(logits, mask, temperature);
  return per_row(policy, keeps_sums, 3, []<class T>(Logits<T> view, T* out, T* sums) {
    return Entropy<T>{view, out, sums};
  });
}

template <bool keeps_sums>
py::object log_prob(handle logits, handle taken, handle mask, handle temperature) {
  Policy policy(logits, mask, temperature);
  Operand actions = numbers(taken, "actions");
  return per_row(policy, keeps_sums, 2, [&]<class T>(Logits<T> view, T* out, T* sums) {
    return LogProb<T>{view, actions.match(policy.rows()).as_indices(), out, sums};
  });
}

/// `source` is a Generator, or an array with a number in [0, 1) for each row.
py::object sample(handle logits, handle source, handle mask, handle temperature) {
  Policy policy(logits, mask, temperature);
  const std::array count{policy.split.outer};
  const std::optional<double> only = count[0] == 1 ? one_uniform(source) : std::nullopt;
  Operand uniforms;
  if (!only) {
    const bool drawn = py::isinstance<py::array>(source);
    uniforms = numbers(
        drawn ? py::reinterpret_borrow<py::object>(source) : source.attr("random")(count[0]),
        "the random numbers");
  }
  Output out(py::none(), "out", dtype_of<std::int64_t>(), policy.rows());
  return with_precision(policy.is_single_precision(), [&]<class T>(T) {
    const Sample<T> job{policy.view<T>(), only ? &*only : uniforms.match(count).as<double>(),
                        out.data<std::int64_t>()};
    run_released(job, product(policy.logits.shape()));
    return out.finish();
  });
}

/// The arguments that say what happened in each row.
struct Seen {
  Operand actions;
  Operand advantages;
  Estimator estimator;

  Seen(handle taken, handle gains, handle name, Shape rows)
      : actions(numbers(taken, "actions")),
        advantages(numbers(gains, "advantages")),
        estimator(estimator_named(name)) {
    actions.match(rows);
    advantages.match(rows);
  }

  template <class T>
  Experience<T> view() {
    return {actions.as_indices(), advantages.as<T>(), estimator};
  }
};

py::object logit_gradient(handle logits, handle actions, handle advantages, handle estimator,
                          handle mask, handle temperature, handle out) {
  Policy policy(logits, mask, temperature);
  Seen seen(actions, advantages, estimator, policy.rows());
  const auto make_job = [&]<class T>(Logits<T> view, T* result) {
    return LogitGradient<T>{view, seen.view<T>(), result};
  };
  return policy.compute(policy.logits.shape(), out, make_job, {&seen.actions, &seen.advantages});
}

/// As logit_gradient, but the guard reads `signs`: autograd's advantages come scaled and negated.
py::object log_prob_gradient(handle logits, handle kept, handle actions, handle weights,
                             handle signs, handle estimator, handle mask, handle temperature) {
  Policy policy(logits, mask, temperature);
  Seen seen(actions, weights, estimator, policy.rows());
  Operand sums = numbers(kept, "sums");
  Operand guide = numbers(signs, "advantages");
  return policy.compute(policy.logits.shape(), py::none(), [&]<class T>(Logits<T> view, T* out) {
    return LogProbGradient<T>{view, sums.match(policy.stacked(2)).as<T>(), seen.view<T>(),
                              guide.match(policy.rows()).as<T>(), out};
  });
}

py::object entropy_gradient(handle logits, handle kept, handle given, handle mask,
                            handle temperature) {
  Policy policy(logits, mask, temperature);
  Operand sums = numbers(kept, "sums");
  Operand weights = numbers(given, "weights");
  return policy.compute(policy.logits.shape(), py::none(), [&]<class T>(Logits<T> view, T* out) {
    return EntropyGradient<T>{view, sums.match(policy.stacked(3)).as<T>(),
                              weights.match(policy.rows()).as<T>(), out};
  });
}

py::object row_sums(handle logits, handle mask, handle temperature, bool sums_logits) {
  Policy policy(logits, mask, temperature);
  return policy.compute(policy.stacked(4), py::none(), [&]<class T>(Logits<T> view, T* out) {
    return RowSums<T>{view, sums_logits, out};
  });
}

py::object weigh_exponentials(handle logits, handle tops, handle constants, handle slopes,
                              handle mask, handle temperature, handle out) {
  Policy policy(logits, mask, temperature);
  std::array given{numbers(tops, "tops"), numbers(constants, "constants"),
                   numbers(slopes, "slopes")};
  return policy.compute(policy.logits.shape(), out, [&]<class T>(Logits<T> view, T* result) {
    const auto per_row = [&](Operand& operand) { return operand.match(policy.rows()).as<T>(); };
    return WeighExponentials<T>{view, per_row(given[0]), per_row(given[1]), per_row(given[2]),
                                result};
  });
}

/// States, dense features or compressed sparse rows, as for Features.
struct Inputs {
  Operand indices;
  Operand values;
  Operand offsets;

  /// The shape of the batch.
  std::vector<py::ssize_t> check(Size features) {
    if (!values) return {indices.shape().begin(), indices.shape().end()};
    const Shape shape = values.shape();
    if (!indices) {
      if (shape.empty() || shape.back() != features) {
        refuse("features must have {} columns, one per row of weights, got shape {}", features,
               as_tuple(shape));
      }
      return {shape.begin(), shape.end() - 1};
    }
    const std::span bounds(offsets.as_indices(), offsets.array().size());
    if (bounds.empty() || bounds.front() != 0 || !std::ranges::is_sorted(bounds) ||
        bounds.back() > std::min(indices.array().size(), values.array().size())) {
      refuse("features is a damaged sparse matrix: its indptr does not match its data");
    }
    return {std::ssize(bounds) - 1};
  }

  template <class T>
  Features<T> view(Size samples) {
    return {samples, indices ? indices.as_indices() : nullptr, values.as<T>(),
            offsets ? offsets.as_indices() : nullptr};
  }
};

/// Adds `rate` times the gradient to the weights; or returns the gradient, if `rate` is None.
py::object weight_gradient(handle given, handle indices, handle values, handle offsets,
                           handle actions, handle advantages, handle rate, handle estimator,
                           handle legal, handle temperature) {
  const bool tabular = values.is_none();
  Operand weights = numbers(given, tabular ? "table" : "weights");
  const Shape shape = weights.shape();
  if (shape.size() != 2) {
    refuse("{} must have shape [{}, actions], got {}", weights.name,
           tabular ? "states" : "features", as_tuple(shape));
  }
  Inputs inputs{tabular ? numbers(indices, "states") : optional_numbers(indices, "features"),
                optional_numbers(values, "features"), optional_numbers(offsets, "features")};
  std::vector<py::ssize_t> batch = inputs.check(shape[0]);
  const Size samples = product(batch);
  Seen seen(actions, advantages, estimator, batch);
  Operand mask = optional_numbers(legal, "mask");
  if (mask) {
    batch.push_back(shape[1]);
    mask.broadcast(batch);
  }
  const bool update = !rate.is_none();
  return with_precision(weights.is_single_precision(), [&]<class T>(T) {
    Output out(update ? given : py::none(), weights.name, dtype_of<T>(), shape);
    for (const Operand* input : {&inputs.indices, &inputs.values, &inputs.offsets})
      out.keep_apart(*input);
    T* result = out.data<T>();
    if (!update) std::fill_n(result, product(shape), T(0));
    const Logits<T> policy{
        update ? result : weights.as<T>(),      shape[0], shape[1], 1, mask.as_flags(),
        real_number(temperature, "temperature")};
    run_released(WeightGradient<T>{policy, inputs.view<T>(samples), seen.view<T>(),
                                   update ? real_number(rate, "lr") : 1, result},
                 samples * shape[1] + (inputs.values ? inputs.values.array().size() : 0));
    return out.finish();
  });
}

}  // namespace

void register_policy(py::module_& module) {
  py::class_<HalfLogits>(module, "HalfLogits", py::module_local())
      .def(py::init<py::array_t<std::int16_t, 0>, bool>());
  module.def("row_sums", row_sums);
  module.def("weigh_exponentials", weigh_exponentials);
  module.def("softmax", elementwise<Softmax>);
  module.def("log_softmax", elementwise<LogSoftmax>);
  module.def("logsumexp", logsumexp);
  module.def("entropy", entropy<false>);
  module.def("entropy_and_sums", entropy<true>);
  module.def("log_prob", log_prob<false>);
  module.def("log_prob_and_sums", log_prob<true>);
  module.def("sample", sample);
  module.def("logit_gradient", logit_gradient);
  module.def("log_prob_gradient", log_prob_gradient);
  module.def("entropy_gradient", entropy_gradient);
  module.def("weight_gradient", weight_gradient);
}

}  // namespace softpg::python
