// Drawing from a NumPy Generator through its C interface.
#pragma once

#include <array>
#include <string_view>

#include "operands.hpp"

namespace softpg::python {

/// NumPy's bitgen_t.
struct BitGenerator {
  void* state;
  std::uint64_t (*next_uint64)(void*);
  std::uint32_t (*next_uint32)(void*);
  double (*next_double)(void*);
};

/// What source.random() gives, but more quickly. Nothing unless it is exactly a Generator.
inline std::optional<double> one_uniform(py::handle source) {
  if (std::string_view(Py_TYPE(source.ptr())->tp_name) != "numpy.random._generator.Generator")
    return {};
  static const std::array names{
      PyUnicode_InternFromString("bit_generator"), PyUnicode_InternFromString("capsule"),
      PyUnicode_InternFromString("lock"), PyUnicode_InternFromString("acquire"),
      PyUnicode_InternFromString("release")};
  const auto& [bit_generator, capsule, lock, acquire, release] = names;
  const py::object owner = source.attr(py::handle(bit_generator));
  const py::object pointer = owner.attr(py::handle(capsule));
  const py::object guard = owner.attr(py::handle(lock));
  const auto* bits =
      static_cast<BitGenerator*>(PyCapsule_GetPointer(pointer.ptr(), "BitGenerator"));
  if (bits == nullptr) throw py::error_already_set();
  owned(PyObject_CallMethodNoArgs(guard.ptr(), acquire));
  const double uniform = bits->next_double(bits->state);
  owned(PyObject_CallMethodNoArgs(guard.ptr(), release));
  return uniform;
}

}  // namespace softpg::python
