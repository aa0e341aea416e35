#include "hosts/python/native/torch/shortcut.h"

#include <algorithm>
#include <span>

#include "hosts/python/native/torch/shim.h"

namespace opdock::python::torch {
namespace {

using DispatchKey = uint16_t;

// The stable interface can neither ask a tensor whether it requires grad nor step over a dispatch
// key. The first is asked in Python, and these functions of c10 do the second. Their names state
// their types, and without them there is no shortcut.
struct DispatchState {
  bool (*is_included)(DispatchKey key);
  bool (*is_excluded)(DispatchKey key);
  void (*set_excluded)(DispatchKey key, bool is_excluded);
};

// What opdock/torch/_shortcut.py gives, kept for good.
struct Setting {
  DispatchState state;
  RuntimeHandle* runtime;
  DispatchKey autograd;
  std::array<DispatchKey, 2> transforms;
  std::array<PyObject*, 2> tensor_types;
  std::array<PyObject*, 2> attribute_types;
  PyObject* has_function_mode;
  PyObject* backward_pass;
  PyObject* forward_ad;
  PyObject* current_level;
  PyObject* requires_grad;
};

constinit Setting setting{};

bool is_among(PyObject* object, std::span<PyObject* const> types) {
  return std::ranges::find(types, reinterpret_cast<PyObject*>(Py_TYPE(object))) != types.end();
}

// A subclass or a proxy may run code of its own before the dispatcher, which needs autograd on.
bool is_inert(PyObject* object, bool is_recording, bool is_item = false) {
  if (is_among(object, setting.tensor_types)) {
    return !is_recording || own(PyObject_GetAttr(object, setting.requires_grad)).is(Py_False);
  }
  if (PyList_CheckExact(object) || PyTuple_Check(object)) {
    const std::span items(PySequence_Fast_ITEMS(object), PySequence_Fast_GET_SIZE(object));
    return !is_item && std::ranges::all_of(items, [&](PyObject* item) {
      return is_inert(item, is_recording, true);
    });
  }
  return PyFloat_CheckExact(object) || PyLong_CheckExact(object) || PyBool_Check(object) ||
         PyUnicode_CheckExact(object) || object == Py_None ||
         is_among(object, setting.attribute_types);
}

bool is_negative(const nb::object& number) { return PyLong_AsLong(number.ptr()) < 0; }

bool can_skip_autograd(std::span<PyObject* const> args) {
  if (std::ranges::any_of(setting.transforms, setting.state.is_included)) return false;
  if (own(PyObject_CallNoArgs(setting.has_function_mode)).is(Py_True)) return false;
  const bool is_recording = shim.is_grad_enabled();
  return std::ranges::all_of(args, [&](PyObject* arg) { return is_inert(arg, is_recording); }) &&
         is_negative(own(PyObject_GetAttr(setting.forward_ad, setting.current_level))) &&
         // A tensor that torch.func.vjp has saved may hide one that requires grad.
         (!is_recording || is_negative(own(PyObject_CallNoArgs(setting.backward_pass))));
}

PyObject* call(PyObject* entry, PyObject* const* args, Py_ssize_t count, PyObject* keywords) {
  try {
    const Py_ssize_t total = count + (keywords != nullptr ? PyTuple_GET_SIZE(keywords) : 0);
    const bool skips = !setting.state.is_excluded(setting.autograd) &&
                       can_skip_autograd({args, static_cast<size_t>(total)});
    if (skips) setting.state.set_excluded(setting.autograd, true);
    nb::object result = nb::steal(PyObject_Vectorcall(entry, args, count, keywords));
    if (skips) setting.state.set_excluded(setting.autograd, false);
    if (result) setting.runtime->finish(nullptr);
    return result.release().ptr();
  } catch (const std::exception&) {
    set_python_error();
    return nullptr;
  }
}

template <class Function>
bool find_in_c10(Function*& function, const char* name) {
  function = reinterpret_cast<Function*>(find_function("libc10.so", name));
  return function != nullptr;
}

bool prepare(nb::handle runtime, const nb::dict& given) {
  DispatchState& state = setting.state;
  if (!find_in_c10(state.is_included,
                   "_ZN3c104impl28tls_is_dispatch_key_includedENS_11DispatchKeyE") ||
      !find_in_c10(state.is_excluded,
                   "_ZN3c104impl28tls_is_dispatch_key_excludedENS_11DispatchKeyE") ||
      !find_in_c10(state.set_excluded,
                   "_ZN3c104impl29tls_set_dispatch_key_excludedENS_11DispatchKeyEb")) {
    return false;
  }
  const auto key = [&](const char* name) { return nb::cast<DispatchKey>(given[name]); };
  const auto keep = [&](const char* name) { return nb::object(given[name]).release().ptr(); };
  setting.runtime = &nb::cast<RuntimeHandle&>(runtime.inc_ref());
  setting.autograd = key("autograd");
  setting.transforms = {key("functorch"), key("vmap")};
  setting.tensor_types = {keep("tensor"), keep("parameter")};
  setting.attribute_types = {keep("dtype"), keep("device")};
  setting.has_function_mode = keep("has_function_mode");
  setting.backward_pass = keep("backward_pass");
  setting.forward_ad = keep("forward_ad");
  setting.current_level = PyUnicode_InternFromString("_current_level");
  setting.requires_grad = PyUnicode_InternFromString("requires_grad");
  return true;
}

nb::object wrap(nb::handle entry) {
  static PyMethodDef method{"call", reinterpret_cast<PyCFunction>(reinterpret_cast<void*>(call)), METH_FASTCALL | METH_KEYWORDS};
  return own(PyCFunction_NewEx(&method, entry.ptr(), nb::getattr(entry, "__module__").ptr()));
}

}  // namespace

void define_shortcut(nb::module_& module) {
  module.def("prepare_torch_shortcut", prepare).def("torch_shortcut", wrap);
}

}  // namespace opdock::python::torch
