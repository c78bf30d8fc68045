#include "steps.hpp"

#include <tuple>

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

class Pair : public Step {
 public:
  Pair(const py::object& first, const py::object& second)
      : first_(step_behind(first)),
        second_(step_behind(second)),
        owners_(py::make_tuple(first, second)) {}

  Size operator()() override {
    (*first_)();
    return (*second_)();
  }

 protected:
  Step* first_;
  Step* second_;

 private:
  py::tuple owners_;
};

class Repetition final : public Pair {
 public:
  using Pair::Pair;

  Size operator()() override {
    for (Size turn = 1; (*first_)() > 0; ++turn) {
      (*second_)();
      if (turn % 8 == 0 && PyErr_CheckSignals() != 0) throw py::error_already_set();
    }
    return 0;
  }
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
  return both<Pair>(first, second);
}

py::object repeated(const py::object& next, const py::object& body) {
  return both<Repetition>(next, body);
}

}  // namespace softpg::python
