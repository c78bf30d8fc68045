#include "steps.hpp"

#include <tuple>
#include <vector>

namespace softpg::python {
namespace {

Step& step_in(PyObject* capsule) {
  return *static_cast<Step*>(PyCapsule_GetPointer(capsule, nullptr));
}

PyObject* call(PyObject* capsule, PyObject* const* /*arguments*/, Py_ssize_t /*count*/) {
  try {
    return PyLong_FromSsize_t(step_in(capsule)());
  } catch (py::error_already_set& error) {
    error.restore();
    return nullptr;
  } catch (const std::bad_alloc&) {
    return PyErr_NoMemory();
  } catch (const std::exception& error) {
    PyErr_SetString(PyExc_ValueError, error.what());
    return nullptr;
  }
}

// CPython's interpreter has a shortcut for METH_FASTCALL, but none for METH_NOARGS.
PyCFunction entry() { return reinterpret_cast<PyCFunction>(reinterpret_cast<void (*)()>(call)); }

/// Steps in one flat list, however they were joined.
class Sequence final : public Step {
 public:
  Sequence(const py::object& first, const py::object& second)
      : owners_(py::make_tuple(first, second)) {
    for (Step* step : {step_behind(first), step_behind(second)}) {
      if (const auto* inner = dynamic_cast<Sequence*>(step)) {
        steps_.insert(steps_.end(), inner->steps_.begin(), inner->steps_.end());
      } else {
        steps_.push_back(step);
      }
    }
  }

  Size operator()() override {
    Size result = 0;
    for (Step* step : steps_) result = (*step)();
    return result;
  }

 private:
  std::vector<Step*> steps_;
  py::tuple owners_;
};

class Repetition final : public Step {
 public:
  Repetition(const py::object& next, const py::object& body)
      : next_(step_behind(next)), body_(step_behind(body)), owners_(py::make_tuple(next, body)) {}

  Size operator()() override {
    for (Size turn = 1; (*next_)() > 0; ++turn) {
      (*body_)();
      if (turn % 8 == 0 && PyErr_CheckSignals() != 0) throw py::error_already_set();
    }
    return 0;
  }

 private:
  Step* next_;
  Step* body_;
  py::tuple owners_;
};

template <class Both>
py::object both(const py::object& first, const py::object& second) {
  if (step_behind(first) == nullptr || step_behind(second) == nullptr) return py::none();
  return as_function(std::make_unique<Both>(first, second));
}

}  // namespace

Step* step_behind(py::handle function) {
  PyObject* object = function.ptr();
  const bool ours = PyCFunction_Check(object) && PyCFunction_GetFunction(object) == entry();
  return ours ? &step_in(PyCFunction_GetSelf(object)) : nullptr;
}

py::object as_function(std::unique_ptr<Step> step) {
  static PyMethodDef method{"kernel", entry(), METH_FASTCALL, nullptr};
  const py::capsule owner(step.get(), [](void* data) { delete static_cast<Step*>(data); });
  std::ignore = step.release();  // The capsule has taken it over.
  return owned(PyCFunction_New(&method, owner.ptr()));
}

py::object joined(const py::object& first, const py::object& second) {
  return both<Sequence>(first, second);
}

py::object repeated(const py::object& next, const py::object& body) {
  return both<Repetition>(next, body);
}

}  // namespace softpg::python
