/* Watching calls. */
#ifndef OPDOCK_C_API_OBSERVERS_H_
#define OPDOCK_C_API_OBSERVERS_H_

#include <opdock/c_api/runtime.h>

#ifdef __cplusplus
extern "C" {
#endif

enum {
  OPDOCK_EVENT_CALL = 0,     /* a call that has succeeded; nested calls and copies lie within it */
  OPDOCK_EVENT_COPY = 1,     /* a copy or conversion that the caller did not ask for */
  OPDOCK_EVENT_FALLBACK = 2, /* a call ran on the CPU for want of a kernel; it has no duration */
  OPDOCK_EVENT_COLLECTIVE = 3, /* an exchange between ranks */
  OPDOCK_EVENT_PASSED_OVER = 4 /* a better kernel fits a call but doesn't serve it; no duration */
};

typedef struct OpdockEvent {
  uint32_t struct_size;
  int32_t kind; /* OPDOCK_EVENT_* */
  const char* op;
  /* For a call, the kernel: "cpu float32 onednn". Otherwise the cause: "x: not contiguous". */
  const char* detail;
  OpdockDType dtype;
  OpdockDevice device;
  int64_t start_ns;    /* on CLOCK_MONOTONIC */
  int64_t duration_ns; /* on the calling thread; queued device work may end later */
  uint64_t bytes;      /* that a copy wrote, or that this rank gave to a collective */
  /* For a call, the plugin whose kernel has served it. Empty for other events. */
  const char* plugin;
  const char* plugin_version;
  const char* plugin_digest; /* as in OpdockFileInfo */
} OpdockEvent;

/* Is told of each event as it ends, on the thread that made the call. It must not call opdock, and
 * the event's texts last only until it returns. */
typedef struct OpdockObserver {
  uint32_t struct_size;
  void* user;
  void (*on_event)(void* user, const OpdockEvent* event);
  /* The last OPDOCK_EVENT_* that it knows. It is told of no kind after that one, and always of
   * those up to OPDOCK_EVENT_COLLECTIVE. */
  int64_t last_kind;
} OpdockObserver;

/* An observer is copied when it is added, and known by its `user` when it is removed. Once
 * remove_observer returns, it is told nothing more. */
OPDOCK_EXPORT OpdockError* opdock_runtime_add_observer(OpdockRuntime* runtime,
                                                       const OpdockObserver* observer);
OPDOCK_EXPORT void opdock_runtime_remove_observer(OpdockRuntime* runtime, void* user);

/* An observer that records the events of all threads. Its own functions are for one thread at a
 * time, and it must be stopped before its runtime is destroyed. */
typedef struct OpdockProfiler OpdockProfiler;

OPDOCK_EXPORT OpdockError* opdock_profiler_start(OpdockRuntime* runtime, OpdockProfiler** profiler);
OPDOCK_EXPORT void opdock_profiler_stop(OpdockProfiler* profiler);
/* A row for each kernel, hidden copy and fallback, slowest first. The text lasts until the next
 * table is asked for, or the profiler is destroyed. */
OPDOCK_EXPORT OpdockError* opdock_profiler_table(OpdockProfiler* profiler, const char** table);
/* The first million events, as JSON in Chrome's trace format. The text lasts until the next trace
 * is asked for, or the profiler is destroyed. */
OPDOCK_EXPORT OpdockError* opdock_profiler_trace(OpdockProfiler* profiler, const char** trace);
OPDOCK_EXPORT void opdock_profiler_destroy(OpdockProfiler* profiler);

#ifdef __cplusplus
}
#endif

#endif /* OPDOCK_C_API_OBSERVERS_H_ */
