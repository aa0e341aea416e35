#include "hosts/python/native/profiler.h"

#include "hosts/python/native/runtime_handle.h"

namespace opdock::python {
namespace {

// Its functions keep the GIL, which makes them one thread's at a time.
class Profiler {
 public:
  explicit Profiler(nb::object runtime) : runtime_(std::move(runtime)) {
    check(opdock_profiler_start(nb::cast<RuntimeHandle&>(runtime_).raw(), &raw_));
  }
  Profiler(const Profiler&) = delete;
  Profiler& operator=(const Profiler&) = delete;
  ~Profiler() {
    stop();
    opdock_profiler_destroy(raw_);
  }

  void stop() {
    opdock_profiler_stop(raw_);
    runtime_.reset();
  }

  nb::object table() {
    const char* table = nullptr;
    check(opdock_profiler_table(raw_, &table));
    return to_str(table);
  }

  nb::bytes trace() {
    const char* trace = nullptr;
    check(opdock_profiler_trace(raw_, &trace));
    return nb::bytes(trace);
  }

 private:
  nb::object runtime_;  // until it is stopped
  OpdockProfiler* raw_ = nullptr;
};

}  // namespace

void define_profiler(nb::module_& module) {
  nb::class_<Profiler>(module, "Profiler")
      .def(nb::init<nb::object>())
      .def("stop", &Profiler::stop)
      .def("table", &Profiler::table)
      .def("trace", &Profiler::trace);
}

}  // namespace opdock::python
