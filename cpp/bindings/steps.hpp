// A population's kernels run millions of times on the same buffers. So their arguments are checked
// once, and Python gets back a function of no arguments that costs about 20 ns to call.
#pragma once

#include <algorithm>
#include <memory>

#include "operands.hpp"

namespace softpg::python {

class Step {
 public:
  virtual ~Step() = default;
  virtual Size operator()() = 0;
};

/// A job on buffers that it keeps alive.
template <class Job>
class BoundJob final : public Step {
 public:
  /// At each call, only the first `*used` samples take part.
  BoundJob(const Job& job, const std::int64_t* used, py::object buffers)
      : job_(job), used_(used ? used : &samples_), buffers_(std::move(buffers)) {}

  Size operator()() override {
    Size& samples = batch().samples;
    // A kernel copies its job with wide loads, which would stall on a fresh store.
    if (const Size used = std::clamp<Size>(*used_, 0, samples_); used != samples) samples = used;
    return run_released(job_, samples);
  }

 private:
  auto& batch() {
    if constexpr (requires { job_.worlds; }) {
      return job_.worlds.batch;
    } else {
      return job_.batch;
    }
  }

  Job job_;
  std::int64_t samples_ = batch().samples;
  const std::int64_t* used_;
  py::object buffers_;
};

py::object as_function(std::unique_ptr<Step> step);

/// The step that a function runs, or null if it is not one of these.
Step* step_behind(py::handle function);

/// One function that calls two and gives the second's result, or None unless both are steps.
py::object joined(const py::object& first, const py::object& second);

/// One function that calls `body` for as long as `next` gives more than 0, or None likewise.
py::object repeated(const py::object& next, const py::object& body);

}  // namespace softpg::python
