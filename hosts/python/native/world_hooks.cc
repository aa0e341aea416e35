#include "hosts/python/native/world_hooks.h"

#include <opdock/c_api/collectives.h>

#include <atomic>
#include <optional>

#include "hosts/python/native/interpreter.h"

namespace opdock::python {
namespace {

constinit uint64_t main_thread = 0;

bool is_main_thread() { return PyThread_get_thread_ident() == main_thread; }

bool has_gil() {
#if PY_VERSION_HEX >= 0x030C0000
  // The stable ABI lacks PyGILState_Check. A thread has no current state while it lacks the GIL.
  return PyThreadState_GetDict() != nullptr;
#else
  const PyThreadState* own = PyGILState_GetThisThreadState();
  return own != nullptr && own == _PyThreadState_UncheckedGet();
#endif
}

int raise_later(void* raw) {
  const std::unique_ptr<nb::python_error> error(static_cast<nb::python_error*>(raw));
  error->restore();
  return -1;
}

// Runs Python's signal handlers. If one raises, its exception is raised again as soon as Python
// code runs, and so takes the place of the call's error, whichever engine passes that on.
int32_t is_interrupted() {
  if (Py_IsInitialized() == 0) return 0;
  if (!is_main_thread()) {
    // This thread may be waiting for the main one, which needs the GIL to run the handlers.
    if (has_gil()) without_gil([]() -> OpdockError* { return nullptr; });
    return 0;
  }
  const nb::gil_scoped_acquire gil;
  if (PyErr_CheckSignals() == 0) return 0;
  auto* error = new nb::python_error();
  if (Py_AddPendingCall(raise_later, error) != 0) delete error;
  return 1;
}

// mpi4py finalizes MPI while the interpreter shuts down, and at that time nothing in Python's API
// tells the exit status. So we watch for the exception that ends the program.
constinit std::optional<bool> has_called_exit_with_failure;
constinit std::atomic<bool> has_failed = false;

void note_unwinding(nb::handle /*code*/, nb::handle /*offset*/, nb::handle exception) {
  if (PyErr_GivenExceptionMatches(exception.ptr(), PyExc_SystemExit) == 0) return;
  const nb::handle frame(reinterpret_cast<PyObject*>(PyEval_GetFrame()));
  if (!is_main_thread() || !frame || !frame.attr("f_back").is_none()) return;
  const nb::object code = exception.attr("code");
  has_called_exit_with_failure = !code.is_none() && !code.equal(nb::int_(0));
}

void note_exit() {
  const nb::module_ sys = nb::module_::import_("sys");
  const bool has_uncaught_error = nb::hasattr(sys, "last_value") && !nb::hasattr(sys, "ps1");
  has_failed = has_called_exit_with_failure.value_or(has_uncaught_error);
}

void watch_exit() {
  static constinit bool is_watching = false;
  const nb::module_ sys = nb::module_::import_("sys");
  if (!nb::cast<nb::dict>(sys.attr("modules")).contains("mpi4py.MPI")) return;
  if (std::exchange(is_watching, true)) return;
  nb::module_::import_("atexit").attr("register")(nb::cpp_function(note_exit));
  if (!nb::hasattr(sys, "monitoring")) return;  // Python 3.11

  const nb::object monitoring = sys.attr("monitoring");
  const nb::object event = monitoring.attr("events").attr("PY_UNWIND");
  // The other ids are set aside for debuggers, coverage, profilers and optimizers.
  for (const int tool : {4, 3}) {
    if (!monitoring.attr("get_tool")(tool).is_none()) continue;
    monitoring.attr("use_tool_id")(tool, "opdock");
    monitoring.attr("register_callback")(tool, event, nb::cpp_function(note_unwinding));
    monitoring.attr("set_events")(tool, event);
    return;
  }
}

// An engine's thread may join, and can't wait for the GIL.
void on_join() {
  const auto in_main_thread = [](void* /*user*/) {
    try {
      watch_exit();
      return 0;
    } catch (const std::exception&) {
      set_python_error();
      return -1;
    }
  };
  if (Py_IsInitialized() != 0) Py_AddPendingCall(in_main_thread, nullptr);
}

}  // namespace

void set_world_hooks() {
  main_thread =
      nb::cast<uint64_t>(nb::module_::import_("threading").attr("main_thread")().attr("ident"));
  const OpdockWorldHooks hooks{sizeof hooks, is_interrupted, on_join,
                               []() -> int32_t { return has_failed ? 1 : 0; }};
  check(opdock_world_set_hooks(&hooks));
}

}  // namespace opdock::python
