// The handlers behind softpg.interop.jax. A build without jaxlib's headers has none.
#include "register.hpp"

#if __has_include(<xla/ffi/api/ffi.h>)
#include "softpg/primitives.hpp"
#include "xla_threads.hpp"

namespace softpg::python {
namespace {

namespace ffi = xla::ffi;

/// Some of the outer axis. Each array is [outer, kept, inner], where `kept` is `length` or 1.
template <class T>
struct Part {
  const ffi::RemainingArgs& operands;
  const ffi::RemainingRets& results;
  Size begin, outer, length, inner;

  const T* operand(Size index, Size kept) const {
    return operands.get<ffi::AnyBuffer>(index)->template typed_data<T>() + begin * kept * inner;
  }
  T* result(Size index, Size kept) const {
    return (*results.get<ffi::AnyBuffer>(index))->template typed_data<T>() + begin * kept * inner;
  }
  Logits<T> logits() const { return {operand(0, length), outer, length, inner}; }
};

template <template <class> class Job>
struct NormalisingCall {
  template <class T>
  static Job<T> job(const Part<T>& part) {
    return {part.logits(), part.result(0, part.length)};
  }
};

struct SummaryCall {
  template <class T>
  static Summary<T> job(const Part<T>& part) {
    return {part.logits(), part.result(0, 1), part.result(1, 1), part.result(2, 1)};
  }
};

template <bool is_forward>
struct RecurrenceCall {
  template <class T>
  static Recurrence<T> job(const Part<T>& part) {
    return {part.outer,
            part.length,
            part.inner,
            part.operand(0, part.length),
            part.operand(1, part.length),
            part.operand(2, 1),
            part.result(0, part.length),
            is_forward};
  }
};

template <class Call, class T>
bool run_parts(ffi::ThreadPool& pool, const ffi::RemainingArgs& operands,
               const ffi::RemainingRets& results, ffi::AnyBuffer::Dimensions shape) {
  return in_pool(pool, shape[0], shape[1] * shape[2], [&](Size begin, Size count) {
    run(Call::job(Part<T>{operands, results, begin, count, shape[1], shape[2]}));
  });
}

template <class Call>
ffi::Error handle(ffi::ThreadPool pool, ffi::RemainingArgs operands, ffi::RemainingRets results) {
  const auto first = operands.get<ffi::AnyBuffer>(0);
  if (first.has_error()) return first.error();
  const ffi::DataType type = first->element_type();
  if (first->dimensions().size() != 3 || (type != ffi::F32 && type != ffi::F64))
    return ffi::Error::InvalidArgument("softpg's kernels take three axes of float32 or float64");
  const auto share = type == ffi::F32 ? run_parts<Call, float> : run_parts<Call, double>;
  try {
    if (share(pool, operands, results, first->dimensions())) return ffi::Error::Success();
    return ffi::Error::Internal("a softpg kernel failed");
  } catch (const std::exception& error) {
    return ffi::Error::Internal(error.what());
  }
}

template <class Call>
XLA_FFI_Error* handler(XLA_FFI_CallFrame* frame) noexcept {
  // Never freed, since XLA's threads may outlive static objects.
  static const auto* bound = ffi::Ffi::Bind()
                                 .Ctx<ffi::ThreadPool>()
                                 .RemainingArgs()
                                 .RemainingRets()
                                 .To(handle<Call>)
                                 .release();
  return bound->Call(frame);
}

pybind11::dict xla_handlers() {
  pybind11::dict handlers;
  const auto add = [&](const char* name, XLA_FFI_Handler* function) {
    handlers[name] = pybind11::capsule(reinterpret_cast<void*>(function));
  };
  add("softmax", handler<NormalisingCall<Softmax>>);
  add("log_softmax", handler<NormalisingCall<LogSoftmax>>);
  add("summary", handler<SummaryCall>);
  add("recurrence", handler<RecurrenceCall<false>>);
  add("forward_recurrence", handler<RecurrenceCall<true>>);
  return handlers;
}

}  // namespace

void register_xla(pybind11::module_& module) { module.attr("XLA_HANDLERS") = xla_handlers(); }

}  // namespace softpg::python
#else
void softpg::python::register_xla(pybind11::module_& module) {
  module.attr("XLA_HANDLERS") = pybind11::dict();
}
#endif
