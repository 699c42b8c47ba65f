#include <pybind11/stl.h>

#include "arrays.h"
#include "dispatch.h"
#include "kernels.h"
#include "parallel.h"

PYBIND11_MODULE(_core, module) {
  using namespace adawidth;
  kernels();  // a bad ADAWIDTH_ISA fails the import
  module.attr("MAX_WIDTH") = kMaxWidth;
  module.attr("MAX_ROWS") = kMaxRows;
  module.def("isa", [] { return kernels().name; });
  module.def("available_isas", available_isas);
  module.def("use_isa", use_isa);
  module.def("usable_cpus", usable_cpus);
  binding::bind_encoding(module);
  binding::bind_ids(module);
  binding::bind_lists(module);
  binding::bind_plans(module);
  binding::bind_ranking(module);
}
