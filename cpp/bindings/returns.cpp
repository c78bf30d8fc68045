// Returns and advantages on users' arrays.
#include <vector>

#include "operands.hpp"
#include "register.hpp"
#include "softpg/arrays.hpp"

namespace softpg::python {
namespace {

using py::handle;

/// Turns a vector so that it runs along the time axis.
void along_time(Operand& vector, Shape shape, const Split& split) {
  std::vector<py::ssize_t> turned(shape.size(), 1);
  turned[split.axis] = vector.shape()[0];
  vector.given = vector.array().reshape(turned);
}

/// One discount per step: in the rewards' shape, or as a vector along the time axis.
template <class T>
const T* per_step(Operand& gammas, Shape shape, const Split& split) {
  if (gammas.shape().size() == 1) along_time(gammas, shape, split);
  return gammas.match(shape).as<T>();
}

/// A vector as long as the split axis runs along it, unless broadcasting could read it otherwise.
const bool* mask_along(Operand& mask, Shape shape, const Split& split) {
  if (mask && mask.shape().size() == 1 && mask.shape()[0] == split.length && split.inner > 1) {
    if (shape.back() == split.length) {
      refuse("mask could run along axis {} or along the last axis of {}: give it every axis",
             split.axis, as_tuple(shape));
    }
    along_time(mask, shape, split);
  }
  return mask.broadcast(shape).as_flags();
}

/// GAE; or reward-to-go, if `lambda` is None.
py::object returns(handle gains, handle here, handle next, handle gamma, handle lambda, handle ends,
                   handle cuts, handle kept, handle axis) {
  Operand rewards = numbers(gains, "rewards");
  const Shape shape = rewards.shape();
  const Split split = split_at(shape, axis, "rewards");
  const auto read = lambda.is_none() ? optional_numbers : numbers;
  Operand values = read(here, "values");
  Operand next_values = read(next, "next_values");
  Operand terminated = optional_numbers(ends, "terminated");
  Operand truncated = optional_numbers(cuts, "truncated");
  Operand mask = optional_numbers(kept, "mask");
  Operand gammas = PyFloat_Check(gamma.ptr()) ? Operand{} : numbers(gamma, "gamma");
  const auto allows_single = [](const Operand& x) {
    return !x || x.shape().empty() || x.is_single_precision();
  };
  return with_precision(
      rewards.is_single_precision() && allows_single(values) && allows_single(next_values),
      [&]<class T>(T) {
        Output out(py::none(), "out", dtype_of<T>(), shape);
        const bool varies = gammas && !gammas.shape().empty();
        const Returns<T> job{split.outer,
                             split.length,
                             split.inner,
                             rewards.as<T>(),
                             values.match(shape).as<T>(),
                             next_values.match(shape).as<T>(),
                             terminated.match(shape).as_flags(),
                             truncated.match(shape).as_flags(),
                             mask_along(mask, shape, split),
                             varies ? per_step<T>(gammas, shape, split) : nullptr,
                             varies ? 1 : real_number(gamma, "gamma"),
                             lambda.is_none() ? 1 : real_number(lambda, "lam"),
                             out.data<T>()};
        run_released(job, product(shape));
        return out.finish();
      });
}

py::object group_advantages(handle given, bool leave_one_out, handle kept, handle axis) {
  Operand totals = numbers(given, "returns");
  const Split split = split_at(totals.shape(), axis, "returns");
  Operand mask = optional_numbers(kept, "mask");
  return with_precision(totals.is_single_precision(), [&]<class T>(T) {
    Output out(py::none(), "out", dtype_of<T>(), totals.shape());
    run_released(
        GroupAdvantages<T>{split.outer, split.length, split.inner, totals.as<T>(), leave_one_out,
                           out.data<T>(), mask_along(mask, totals.shape(), split)},
        product(totals.shape()));
    return out.finish();
  });
}

}  // namespace

void register_returns(py::module_& module) {
  module.def("returns", returns);
  module.def("group_advantages", group_advantages);
}

}  // namespace softpg::python
