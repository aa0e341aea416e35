// How the extension lives inside the interpreter: the GIL, exceptions, and its own Python half.
#pragma once

#include <nanobind/nanobind.h>
#include <opdock/tensor.h>
#include <unistd.h>

#include <string_view>
#include <vector>

namespace opdock::python {

namespace nb = nanobind;

// A name in one of the package's modules, imported on first use and never released. The initialiser
// of a static would not do: an import may let go of the GIL while the static's lock is held.
class Import {
 public:
  constexpr Import(const char* module, const char* name) : module_(module), name_(name) {}

  nb::handle get() {
    if (found_ == nullptr)
      found_ = nb::getattr(nb::module_::import_(module_), name_).release().ptr();
    return found_;
  }
  template <class... Args>
  nb::object operator()(Args&&... args) {
    return get()(std::forward<Args>(args)...);
  }

 private:
  const char* module_;
  const char* name_;
  PyObject* found_ = nullptr;
};

// Takes the new reference that a function of Python's C API has returned, or throws its error.
inline nb::object own(PyObject* result) {
  if (result == nullptr) nb::raise_python_error();
  return nb::steal(result);
}

// Messages quote file names, which need not be UTF-8.
inline nb::object to_str(std::string_view text) {
  return own(PyUnicode_DecodeUTF8(text.data(), text.size(), "backslashreplace"));
}

// The stable ABI gives no pointer to the items of a list or tuple, so these read them one by one.
// An item is borrowed. A subclass's own __len__ and __getitem__ are not run.
inline size_t item_count(nb::handle sequence) { return Py_SIZE(sequence.ptr()); }
inline PyObject* item_at(nb::handle sequence, size_t index) {
  const auto get = PyList_Check(sequence.ptr()) ? PyList_GetItem : PyTuple_GetItem;
  return get(sequence.ptr(), static_cast<Py_ssize_t>(index));
}
inline std::vector<PyObject*> borrow_items(nb::handle sequence) {
  std::vector<PyObject*> items(item_count(sequence));
  for (size_t i = 0; i < items.size(); ++i) items[i] = item_at(sequence, i);
  return items;
}

[[noreturn]] inline void fail_expected(const char* what, nb::handle got) {
  fail(ErrorCode::invalid_argument, "expected ", what, ", but got ",
       got.is_none() ? "None" : nb::str(got.type().attr("__name__")).c_str());
}

// Runs a function of c_api.h while other Python threads go on.
template <class Work>
OpdockError* without_gil(const Work& work) {
  PyThreadState* thread = PyEval_SaveThread();
  OpdockError* error = work();
  try {
    PyEval_RestoreThread(thread);
  } catch (...) {
    // An interpreter that is shutting down ends a daemon thread by unwinding its stack, which
    // would release our references without the GIL.
    while (true) pause();
  }
  return error;
}

// Makes the C++ exception that is being handled Python's current one.
inline void set_python_error() {
  static constinit Import from_native("opdock._errors", "from_native");
  try {
    try {
      throw;
    } catch (nb::python_error&) {
      throw;
    } catch (const std::exception&) {
      const std::unique_ptr<OpdockError, void (*)(OpdockError*)> error(
          detail::current_error(opdock_error_create), opdock_error_release);
      const nb::object raised =
          from_native(opdock_error_code(error.get()), to_str(opdock_error_message(error.get())));
      PyErr_SetObject(raised.type().ptr(), raised.ptr());
    }
  } catch (nb::python_error& error) {
    error.restore();
  }
}

// Runs `work`, and puts `subject()` before the message of whatever it throws.
template <class Subject, class Work>
void with_subject(const Subject& subject, const Work& work) {
  static constinit Import raise_about("opdock._errors", "raise_about");
  try {
    work();
  } catch (const Error& error) {
    fail(error.code(), subject(), ": ", error.what());
  } catch (const nb::python_error& error) {
    if (error.matches(PyExc_Exception)) raise_about(to_str(subject()), error.value());
    throw;
  }
}

}  // namespace opdock::python
