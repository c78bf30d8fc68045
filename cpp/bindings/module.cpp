#include <cstdlib>

#ifdef __GLIBC__
#include <malloc.h>
#endif

#include "operands.hpp"
#include "register.hpp"
#include "softpg/arrays.hpp"
#include "softpg/softpg.hpp"

namespace softpg::python {
namespace {

/// For the rest of this process, large arrays come from the heap, which gives nothing back.
void keep_freed_memory() {
#ifdef __GLIBC__
  mallopt(M_MMAP_MAX, 0);
  mallopt(M_TRIM_THRESHOLD, -1);
#endif
}

}  // namespace

void register_runtime(pybind11::module_& module) {
  module.def("instruction_set", [] { return target_name(active_target()); });
  module.def("best_instruction_set", [] { return target_name(best_target()); });
  module.def("get_num_threads", get_num_threads);
  module.def("set_num_threads", set_num_threads);
  module.def("keep_freed_memory", keep_freed_memory);
  module.def("alone", [](const pybind11::function& call) {
    const WorkingAlone alone;
    return owned(PyObject_CallNoArgs(call.ptr()));
  });
  module.attr("VERSION") = SOFTPG_VERSION;
  module.attr("GUARD_TOLERANCE") = guard_tolerance;
  module.attr("GUARD_FLOOR") = guard_floor;
  module.attr("MOST_DENSE_ACTIONS") = most_dense_actions;
  module.attr("has_openmp") = has_openmp();
  active_target();  // A wrong SOFTPG_ISA stops the import, rather than the first call.
}

/// The addresses of the C functions, by name, for compilers such as Numba's to link against.
void register_c_functions(pybind11::module_& module) {
  pybind11::dict addresses;
#define SOFTPG_ADD(name) addresses[#name] = reinterpret_cast<std::uintptr_t>(name);
#define SOFTPG_ADD_BOTH(name) SOFTPG_ADD(name) SOFTPG_ADD(name##f)
  SOFTPG_ADD(softpg_last_error)
  SOFTPG_ADD(softpg_load)
  SOFTPG_ADD(softpg_free)
  SOFTPG_ADD(softpg_decision_size)
  SOFTPG_ADD(softpg_decision_size_among)
  SOFTPG_ADD(softpg_candidate_features)
  SOFTPG_ADD(working_bytes)
  SOFTPG_ADD(softpg_act)
  SOFTPG_ADD(softpg_act_among)
  SOFTPG_ADD(softpg_observe)
  SOFTPG_ADD(softpg_encode)
  SOFTPG_ADD(softpg_decide)
  SOFTPG_ADD(softpg_value)
  SOFTPG_ADD(softpg_update)
  SOFTPG_ADD_BOTH(softpg_softmax)
  SOFTPG_ADD_BOTH(softpg_sample)
  SOFTPG_ADD_BOTH(softpg_update_weights)
  SOFTPG_ADD_BOTH(softpg_reward_to_go)
  module.attr("C_FUNCTIONS") = addresses;
}

}  // namespace softpg::python

PYBIND11_MODULE(_core, module) {
  using namespace softpg::python;
  register_runtime(module);
  register_c_functions(module);
  register_policy(module);
  register_returns(module);
  register_population(module);
  register_operations(module);
  register_candidates(module);
  register_traces(module);
  register_normalisation(module);
  register_networks(module);
  register_simulators(module);
  register_xla(module);
}
