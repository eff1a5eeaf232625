// A fault inside pybind11's headers, which their user has caused.
#include <pybind11/pybind11.h>

static void keep(long address) {
  pybind11::handle(reinterpret_cast<PyObject*>(address)).inc_ref();  // the author's line
}

PYBIND11_MODULE(bound, module) { module.def("keep", &keep); }
