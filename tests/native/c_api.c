// Mistakes with Python's C API.
#include <Python.h>
#include <unistd.h>

static int *volatile table;

static PyObject *drops_borrowed(PyObject *module, PyObject *tuple) {
  Py_DECREF(PyTuple_GetItem(tuple, 0));  // one too many
  Py_RETURN_NONE;
}

static PyObject *allocates_without_gil(PyObject *module, PyObject *unused) {
  Py_BEGIN_ALLOW_THREADS
  for (int i = 0; i < 100000; ++i) PyDict_New();
  Py_END_ALLOW_THREADS
  Py_RETURN_NONE;
}

static PyObject *faults_without_gil(PyObject *module, PyObject *unused) {
  Py_BEGIN_ALLOW_THREADS
  table[1] = 1;
  Py_END_ALLOW_THREADS
  Py_RETURN_NONE;
}

static PyObject *passes_null(PyObject *module, PyObject *unused) { return PyLong_FromSsize_t(PyList_Size((PyObject *)table) + 1); }

static PyObject *rests(PyObject *module, PyObject *event) {
  PyObject_CallMethod(event, "set", NULL);
  Py_BEGIN_ALLOW_THREADS
  sleep(600);
  Py_END_ALLOW_THREADS
  Py_RETURN_NONE;
}

static PyMethodDef functions[] = {
    {"drops_borrowed", drops_borrowed, METH_O},
    {"allocates_without_gil", allocates_without_gil, METH_NOARGS},
    {"faults_without_gil", faults_without_gil, METH_NOARGS},
    {"passes_null", passes_null, METH_NOARGS},
    {"rests", rests, METH_O},
    {NULL}};
static PyModuleDef definition = {PyModuleDef_HEAD_INIT, "c_api", NULL, -1, functions};
PyMODINIT_FUNC PyInit_c_api(void) { return PyModule_Create(&definition); }
