#include "register.hpp"
#include "softpg/runtime.hpp"

namespace softpg::python {

void register_runtime(pybind11::module_& module) {
  module.def("instruction_set", [] { return target_name(active_target()); });
  module.def("best_instruction_set", [] { return target_name(best_target()); });
  module.def("get_num_threads", get_num_threads);
  module.def("set_num_threads", set_num_threads);
  module.attr("VERSION") = SOFTPG_VERSION;
  module.attr("GUARD_TOLERANCE") = guard_tolerance;
  module.attr("has_openmp") = has_openmp();
  active_target();  // A wrong SOFTPG_ISA stops the import, rather than the first call.
}

}  // namespace softpg::python

PYBIND11_MODULE(_core, module) {
  using namespace softpg::python;
  register_runtime(module);
  register_policy(module);
  register_returns(module);
  register_population(module);
  register_simulators(module);
}
