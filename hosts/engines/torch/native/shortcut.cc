#include "hosts/engines/torch/native/shortcut.h"

#include <algorithm>
#include <span>

#include "hosts/engines/torch/native/private_symbols.h"
#include "hosts/engines/torch/native/shim.h"

namespace opdock::torch {

using namespace python;

namespace {

// The objects that opdock/torch/_shortcut.py passes in. They are never released.
struct Config {
  PyObject* runtime_object;
  const RuntimeHandle* runtime;
  DispatchKey autograd;
  // The keys of transforms and dispatch modes. While one is active, the autograd kernel must run.
  std::array<DispatchKey, 3> transforms;
  std::array<PyObject*, 2> tensor_types;
  std::array<PyObject*, 2> attribute_types;
  PyObject* requires_grad;  // the descriptor
  PyObject* forward_ad;     // the module's variables
  PyObject* current_level;  // the name of the variable that is -1 outside forward mode
  descrgetfunc read_descriptor;
};

constinit ThreadState state{};
constinit Config config{};

bool is_among(PyObject* object, std::span<PyObject* const> types) {
  return std::ranges::find(types, reinterpret_cast<PyObject*>(Py_TYPE(object))) != types.end();
}

// A subclass or a proxy may run code of its own before the dispatcher, which needs autograd on.
bool item_needs_no_autograd(PyObject* object, bool is_recording) {
  if (is_among(object, config.tensor_types)) {
    return !is_recording ||
           own(config.read_descriptor(config.requires_grad, object, nullptr)).is(Py_False);
  }
  return PyFloat_CheckExact(object) || PyLong_CheckExact(object) || PyBool_Check(object) ||
         PyUnicode_CheckExact(object) || object == Py_None ||
         is_among(object, config.attribute_types);
}

bool needs_no_autograd(PyObject* object, bool is_recording) {
  if (item_needs_no_autograd(object, is_recording)) return true;
  if (!PyList_Check(object) && !PyTuple_Check(object)) return false;
  for (size_t i = 0; i < item_count(object); ++i) {
    if (!item_needs_no_autograd(item_at(object, i), is_recording)) return false;
  }
  return true;
}

bool can_skip_autograd(PyObject* args, PyObject* keywords) {
  if (state.has_function_mode() || std::ranges::any_of(config.transforms, state.is_included)) {
    return false;
  }
  const bool is_recording = shim.is_grad_enabled();
  // A tensor that torch.func.vjp has saved may hide one that requires grad.
  if (is_recording && state.backward_pass() >= 0) return false;
  for (size_t i = 0; i < item_count(args); ++i) {
    if (!needs_no_autograd(item_at(args, i), is_recording)) return false;
  }
  PyObject* value = nullptr;
  for (Py_ssize_t at = 0; keywords != nullptr && PyDict_Next(keywords, &at, nullptr, &value);) {
    if (!needs_no_autograd(value, is_recording)) return false;
  }
  if (has_dual_level()) return false;
  return PyLong_AsLong(own(PyObject_GetItem(config.forward_ad, config.current_level)).ptr()) < 0;
}

PyObject* call(PyObject* entry, PyObject* args, PyObject* keywords) {
  try {
    if (keywords != nullptr && PyDict_Size(keywords) == 0) keywords = nullptr;
    const bool skips = !state.is_excluded(config.autograd) && can_skip_autograd(args, keywords);
    if (skips) state.set_excluded(config.autograd, true);
    nb::object result = nb::steal(PyObject_Call(entry, args, keywords));
    if (skips) state.set_excluded(config.autograd, false);
    if (result && config.runtime->has_messages()) {
      nb::handle(config.runtime_object).attr("report_messages")();
    }
    return result.release().ptr();
  } catch (const std::exception&) {
    set_python_error();
    return nullptr;
  }
}

bool prepare(nb::handle runtime, const nb::dict& given) {
  const auto key = [&](const char* name) { return nb::cast<DispatchKey>(given[name]); };
  const auto keep = [&](const char* name) { return nb::object(given[name]).release().ptr(); };
  const std::optional<ThreadState> found = find_thread_state();
  if (!found) return false;
  state = *found;
  config = {runtime.inc_ref().ptr(),
            &nb::cast<RuntimeHandle&>(runtime),
            key("autograd"),
            {key("functorch"), key("vmap"), key("dispatch_mode")},
            {keep("tensor"), keep("parameter")},
            {keep("dtype"), keep("device")},
            keep("requires_grad"),
            keep("forward_ad"),
            keep("forward_ad_level")};
  config.read_descriptor = reinterpret_cast<descrgetfunc>(
      PyType_GetSlot(Py_TYPE(config.requires_grad), Py_tp_descr_get));
  return config.read_descriptor != nullptr;
}

nb::object wrap(nb::handle entry) {
  static PyMethodDef method{"call",
                            reinterpret_cast<PyCFunction>(reinterpret_cast<void (*)()>(&call)),
                            METH_VARARGS | METH_KEYWORDS};
  return own(PyCFunction_NewEx(&method, entry.ptr(), nb::getattr(entry, "__module__").ptr()));
}

}  // namespace

void define_shortcut(nb::module_& module) {
  module.def("prepare_shortcut", prepare)
      .def("shortcut", wrap)
      .def("has_dual_level", has_dual_level);
}

}  // namespace opdock::torch
