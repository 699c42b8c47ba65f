#include <pthread.h>
#include <pybind11/stl.h>

#include "arrays.h"
#include "disk.h"
#include "dispatch.h"
#include "kernels.h"
#include "parallel.h"

namespace {

namespace py = pybind11;

unsigned long main_thread = 0;

// Python runs signal handlers on its main thread alone, so no other has to wait for the GIL.
void check_signals() {
  if (PyThread_get_thread_ident() != main_thread) return;
  py::gil_scoped_acquire locked;
  if (PyErr_CheckSignals() != 0) throw py::error_already_set();
}

void raise_os_error(std::exception_ptr failure) {
  try {
    if (failure) std::rethrow_exception(failure);
  } catch (const adawidth::FileError& error) {
    const py::object path = py::module_::import("os").attr("fsdecode")(py::bytes(error.path));
    PyErr_SetObject(PyExc_OSError, py::make_tuple(error.code, error.what(), path).ptr());
  }
}

}  // namespace

PYBIND11_MODULE(_core, module) {
  using namespace adawidth;
  kernels();  // a bad ADAWIDTH_ISA fails the import
  const py::object main = py::module_::import("threading").attr("main_thread")();
  main_thread = main.attr("ident").cast<unsigned long>();
  pthread_atfork(nullptr, nullptr, [] { main_thread = PyThread_get_thread_ident(); });
  set_interrupt_check(check_signals);
  py::register_local_exception_translator(raise_os_error);
  module.attr("MAX_WIDTH") = kMaxWidth;
  module.attr("MAX_ROWS") = kMaxRows;
  module.def("isa", [] { return kernels().name; });
  module.def("available_isas", available_isas);
  module.def("use_isa", use_isa);
  module.def("usable_cpus", usable_cpus);
  module.def("set_cpu_quota", set_cpu_quota);
  binding::bind_encoding(module);
  binding::bind_documents(module);
  binding::bind_ids(module);
  binding::bind_lists(module);
  binding::bind_plans(module);
  binding::bind_ranking(module);
}
