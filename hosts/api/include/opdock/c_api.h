/* What libopdock.so exports: all that a program needs to load plugins and call their ops.
 *
 * The conventions at the top of abi.h hold here too. Any function may be called from any thread and
 * in a forked child, unless its comment says otherwise. No pointer may be NULL unless its comment
 * says so, but a function that releases or destroys ignores NULL.
 */
#ifndef OPDOCK_C_API_H_
#define OPDOCK_C_API_H_

#include <opdock/abi.h>

#ifdef __cplusplus
extern "C" {
#endif

/* The library's release, such as "0.1.0", and the newest ABI that it serves. */
OPDOCK_EXPORT const char* opdock_version(void);
OPDOCK_EXPORT uint32_t opdock_abi_version(void);

/* ---- Errors and values ---------------------------------------------------------------------- */

/* For the callbacks that a host supplies. Never returns NULL. */
OPDOCK_EXPORT OpdockError* opdock_error_create(int32_t code, const char* message);
OPDOCK_EXPORT int32_t opdock_error_code(const OpdockError* error);
OPDOCK_EXPORT const char* opdock_error_message(const OpdockError* error);
OPDOCK_EXPORT void opdock_error_release(OpdockError* error);

/* Releases whatever is marked OPDOCK_VALUE_OWNED in a value, the items of a list included, and
 * leaves NONE in its place. */
OPDOCK_EXPORT void opdock_value_release(OpdockValue* value);

/* ---- Runtimes ------------------------------------------------------------------------------- */

/* A set of plugins, with the threads and memory that their kernels use. */
typedef struct OpdockRuntime OpdockRuntime;

/* Memory for outputs and temporaries. `user` must outlive the last tensor that it has served. */
typedef struct OpdockAllocator {
  uint32_t struct_size;
  void* user;
  void* (*allocate)(void* user, size_t size); /* aligned to 64 bytes, or NULL if there is none */
  void (*release)(void* user, void* memory, size_t size);
  /* Whose memory it is; all zeros for the CPU's, which is all that a runtime's may serve. A
   * device's is used on the call's stream, and may be released while work is still queued there. */
  OpdockDevice device;
} OpdockAllocator;

typedef struct OpdockThreadPool {
  uint32_t struct_size;
  void* user;
  int32_t thread_count;
  /* Calls task(task_user, i) once for each i in [0, count), on any threads, and returns when all
   * have ended. `count` is at most thread_count. No task waits for another. */
  void (*run)(void* user, int32_t count, void (*task)(void* task_user, int32_t index),
              void* task_user);
} OpdockThreadPool;

enum {
  /* Look in the given directories alone: no OPDOCK_PLUGIN_PATH, configuration file, or user's or
   * installation's directory. */
  OPDOCK_RUNTIME_ISOLATED = 1 << 0,
  /* Probe the files that were rejected before once more, whatever the cache remembers. */
  OPDOCK_RUNTIME_RETRY_REJECTED = 1 << 1
};

typedef struct OpdockRuntimeOptions {
  uint32_t struct_size;
  uint32_t flags;                 /* OPDOCK_RUNTIME_* */
  const char* const* directories; /* searched before all others */
  size_t directory_count;
  /* Of opdock's own pool, counting the calling thread. If 0: OPDOCK_NUM_THREADS, else the
   * configuration file's, else one for each CPU that the process may run on. */
  int32_t threads;
  const OpdockThreadPool* thread_pool; /* NULL for opdock's own */
  const OpdockAllocator* allocator;    /* NULL for opdock's own, which caches */
  /* Gets plugins' messages and opdock's warnings, on any thread and perhaps while opdock holds a
   * lock; so it must not call opdock. With NULL nothing is printed. */
  void (*log)(void* user, int32_t level, const char* message);
  void* log_user;
} OpdockRuntimeOptions;

/* Finds the plugins in the plugin directories. A bad file is logged and left out. `options` may be
 * NULL. */
OPDOCK_EXPORT OpdockError* opdock_runtime_create(const OpdockRuntimeOptions* options,
                                                 OpdockRuntime** runtime);
/* No call may be under way. Its ops and prepared calls die with it; its tensors live on. */
OPDOCK_EXPORT void opdock_runtime_destroy(OpdockRuntime* runtime);

/* Adds a plugin file, or a directory of them, ahead of the others. A bad file is an error; but in a
 * directory that also holds a good one, it is logged and left out. */
OPDOCK_EXPORT OpdockError* opdock_runtime_load(OpdockRuntime* runtime, const char* path);
/* Adds a plugin that is linked into the program. */
OPDOCK_EXPORT OpdockError* opdock_runtime_load_entry(OpdockRuntime* runtime,
                                                     OpdockPluginEntry entry);
/* Picks up new, changed and removed files. Calls under way finish on the old code. */
OPDOCK_EXPORT OpdockError* opdock_runtime_reload(OpdockRuntime* runtime);

/* Rises whenever the set of plugins changes. It is one load: cheap enough for every call. */
OPDOCK_EXPORT uint64_t opdock_runtime_generation(const OpdockRuntime* runtime);
/* The full names of all ops, sorted: a LIST of STRINGs for opdock_value_release. */
OPDOCK_EXPORT OpdockError* opdock_runtime_op_names(const OpdockRuntime* runtime,
                                                   OpdockValue* names);

/* ---- Where plugins come from ---------------------------------------------------------------- */

enum {
  OPDOCK_FILE_PLUGIN = 0, /* a file that should be one, or a plugin that is linked in */
  OPDOCK_FILE_DIRECTORY = 1,
  OPDOCK_FILE_CONFIGURATION = 2,
  OPDOCK_FILE_CACHE = 3
};

enum {
  OPDOCK_STATUS_IN_USE = 0,
  OPDOCK_STATUS_ABSENT = 1, /* it is not there, or it is a cache that can't be used */
  OPDOCK_STATUS_REJECTED = 2,
  OPDOCK_STATUS_OUTDATED = 3, /* rejected, while an earlier version of it goes on serving */
  OPDOCK_STATUS_SHADOWED = 4, /* by another version of the plugin, or another path to the file */
  OPDOCK_STATUS_DISABLED = 5, /* by the configuration file */
  OPDOCK_STATUS_LIBRARY = 6   /* no plugin, but one needs it */
};

/* No text is NULL; what does not apply is empty. Paths, and so causes, are not always UTF-8. */
typedef struct OpdockFileInfo {
  uint32_t struct_size;
  int32_t kind;    /* OPDOCK_FILE_* */
  int32_t status;  /* OPDOCK_STATUS_* */
  int32_t is_open; /* whether this runtime has opened the plugin's code */
  const char* path;
  const char*
      origin; /* who named it: "OPDOCK_PLUGIN_PATH". Empty if it was found in a directory. */
  const char* plugin;
  const char* plugin_version;
  const char* cause;        /* of the status: "it is empty" */
  const char* remedy;       /* "build or copy it again" */
  const char* const* notes; /* what else is worth knowing, such as a kernel that is shadowed */
  size_t note_count;
} OpdockFileInfo;

typedef struct OpdockFileList {
  uint32_t struct_size;
  const OpdockFileInfo* const* files;
  size_t file_count;
} OpdockFileList;

/* The configuration file, the cache, and then the directories and files in the order in which they
 * win, each directory before its files. It is a copy of what the last reload saw, for
 * opdock_file_list_release. It opens no plugin. */
OPDOCK_EXPORT OpdockError* opdock_runtime_list_files(const OpdockRuntime* runtime,
                                                     const OpdockFileList** list);
OPDOCK_EXPORT void opdock_file_list_release(const OpdockFileList* list);

/* ---- Tensors that opdock keeps alive -------------------------------------------------------- */

/* Any OpdockTensor that you fill in, with a NULL `owner`, can be passed to an op. The ones that
 * these functions and calls return are counted: each comes with one reference, for
 * opdock_tensor_release. */

/* Uninitialised and row-major. */
OPDOCK_EXPORT OpdockError* opdock_tensor_empty(OpdockRuntime* runtime, OpdockInts shape,
                                               OpdockDType dtype, OpdockDevice device,
                                               const OpdockTensor** tensor);
/* A tensor over the caller's memory. Shape, strides and LoD are copied; NULL strides mean
 * row-major. deleter(user), unless NULL, is called when the tensor and all views of it are gone; if
 * this function fails, it is not called. If `description` has an owner, the result is a view of
 * that: it keeps it alive and shares its version. */
OPDOCK_EXPORT OpdockError* opdock_tensor_from_blob(const OpdockTensor* description,
                                                   void (*deleter)(void* user), void* user,
                                                   const OpdockTensor** tensor);
OPDOCK_EXPORT void opdock_tensor_retain(const OpdockTensor* tensor);
OPDOCK_EXPORT void opdock_tensor_release(const OpdockTensor* tensor);
/* Rises when an op writes to the tensor or to any view of the same memory. 0 with no owner. */
OPDOCK_EXPORT uint64_t opdock_tensor_version(const OpdockTensor* tensor);
/* Copies the elements between tensors of one shape, with any strides, dtypes and devices. */
OPDOCK_EXPORT OpdockError* opdock_tensor_copy(OpdockRuntime* runtime, const OpdockTensor* to,
                                              const OpdockTensor* from, void* stream);

/* Makes what is queued on `later` from now on wait for all that is queued on `earlier` so far. It
 * does not block. */
OPDOCK_EXPORT OpdockError* opdock_order_streams(OpdockRuntime* runtime, OpdockDevice device,
                                                void* earlier, void* later);

/* Gives the memory that opdock's own allocator has cached back to the system. */
OPDOCK_EXPORT void opdock_release_cached_memory(void);

/* ---- Calls ---------------------------------------------------------------------------------- */

/* An op, as long as its runtime lives. After a reload it runs the new code. If the op is gone, or
 * its schema has changed other than by appended attributes, calls fail with OPDOCK_ERROR_STALE:
 * find it again. */
typedef struct OpdockOp OpdockOp;

/* By full name. An unknown name makes the runtime look at its directories once more. */
OPDOCK_EXPORT OpdockError* opdock_runtime_find(OpdockRuntime* runtime, const char* name,
                                               const OpdockOp** op);

/* What an engine lends to one call, and to the calls that its kernel makes. */
typedef struct OpdockCallOptions {
  uint32_t struct_size;
  void* stream;                        /* for the device that the call runs on */
  const OpdockThreadPool* thread_pool; /* NULL for the runtime's */
  const OpdockAllocator* allocator;    /* NULL for the runtime's, or the device plugin's */
} OpdockCallOptions;

/* `args` are in the schema's order; those that are NONE or left off the end take their defaults.
 * An INT serves for a FLOAT, one INT for an IntArray, and a CPU tensor for a Scalar or IntArray.
 *
 * There is one entry of `outputs` for each of the schema's:
 *   NONE    opdock allocates it and stores it there, for opdock_value_release. It stays NONE if
 *           the op doesn't produce it. An in-place output is stored as its input, not OWNED.
 *   TENSOR  the op writes there. Shape and dtype must be the inferred ones; any strides will do.
 *   SKIP    not wanted.
 *   LIST    for a list output: one of the above for each item.
 * No two outputs may lie within each other's first and last bytes; an output may overlap an input.
 * A view output of an input without an owner is valid only as long as that input's memory is.
 *
 * On failure nothing is left allocated. `options` may be NULL. */
OPDOCK_EXPORT OpdockError* opdock_op_call(const OpdockOp* op, const OpdockValue* args,
                                          size_t arg_count, OpdockValue* outputs,
                                          size_t output_count, const OpdockCallOptions* options);

/* A call whose checks, inference and choice of kernel are done once. One thread at a time. */
typedef struct OpdockPreparedCall OpdockPreparedCall;

/* As opdock_op_call, and it allocates the same outputs, but runs nothing. It copies the arguments
 * and the tensors' descriptions, and holds a reference to each tensor that has an owner. Outputs
 * whose size depends on data can't be prepared. */
OPDOCK_EXPORT OpdockError* opdock_op_prepare(const OpdockOp* op, const OpdockValue* args,
                                             size_t arg_count, OpdockValue* outputs,
                                             size_t output_count, const OpdockCallOptions* options,
                                             OpdockPreparedCall** call);
OPDOCK_EXPORT OpdockError* opdock_prepared_run(OpdockPreparedCall* call);
/* Moves one tensor to other memory, which the caller keeps alive. Tensors are counted from 0
 * through the arguments and then the outputs, item by item, without absent or skipped ones. */
OPDOCK_EXPORT OpdockError* opdock_prepared_set_data(OpdockPreparedCall* call, size_t tensor,
                                                    void* data);
OPDOCK_EXPORT void opdock_prepared_destroy(OpdockPreparedCall* call);

/* ---- Inference ------------------------------------------------------------------------------ */

/* The host's arithmetic on its symbols, which are sizes below OPDOCK_DIM_UNKNOWN. At least one of
 * `a` and `b` is a symbol, and neither is unknown. */
typedef struct OpdockSymbols {
  uint32_t struct_size;
  void* user;
  int64_t (*apply)(void* user, int32_t operation, int64_t a, int64_t b); /* may be unknown */
  int32_t (*equal)(void* user, int64_t a, int64_t b); /* OPDOCK_YES, _NO or _UNKNOWN */
  /* NULL, or a symbol's name for messages, which need last only until the next callback. */
  const char* (*name)(void* user, int64_t symbol);
} OpdockSymbols;

/* Infers outputs without running anything. Tensor arguments are META values. Each output becomes a
 * META, a LIST of them, or NONE if the op doesn't produce it; release them with
 * opdock_value_release. Checks that need unknown sizes are left to the call. With NULL `symbols`,
 * a symbol equals itself and arithmetic on it is unknown. */
OPDOCK_EXPORT OpdockError* opdock_op_infer(const OpdockOp* op, const OpdockValue* args,
                                           size_t arg_count, OpdockValue* outputs,
                                           size_t output_count, const OpdockSymbols* symbols);

/* ---- What an op looks like ------------------------------------------------------------------ */

enum {
  OPDOCK_ARG_LIST = 1 << 0,         /* a LIST of the argument's type */
  OPDOCK_ARG_OPTIONAL = 1 << 1,     /* a tensor that may be absent */
  OPDOCK_ARG_TAKES_TENSOR = 1 << 2, /* a Scalar or IntArray, for which a tensor may be passed */
  OPDOCK_ARG_NO_DATA = 1 << 3,      /* an input whose data is never read */
  OPDOCK_ARG_INTERMEDIATE = 1 << 4, /* an output that exists only for the gradient */
  OPDOCK_ARG_INPLACE = 1 << 5,      /* an output that is written over the argument `alias` */
  OPDOCK_ARG_VIEW = 1 << 6          /* an output that shares memory with the argument `alias` */
};

/* An argument or an output. */
typedef struct OpdockArgInfo {
  uint32_t struct_size;
  uint32_t type;  /* OPDOCK_VALUE_*, SCALAR included */
  uint32_t flags; /* OPDOCK_ARG_* */
  int32_t alias;  /* an index into `args`, or -1 */
  const char* name;
  const char* type_name;     /* as in the schema: "Tensor[]", "IntArray" */
  OpdockValue default_value; /* NONE if there is none */
} OpdockArgInfo;

typedef struct OpdockKernelInfo {
  uint32_t struct_size;
  int32_t device_type;
  int32_t priority;
  const char* key;   /* "cpu float32" */
  const char* label; /* may be empty */
  const char* plugin;
  const char* file;
  const OpdockSignature* signature; /* as the plugin gave it, but with this header's param_size */
} OpdockKernelInfo;

enum {
  OPDOCK_SOURCE_DEFAULT = 0,    /* an attribute that keeps its default */
  OPDOCK_SOURCE_ARG = 1,        /* the forward's argument `index` */
  OPDOCK_SOURCE_OUTPUT = 2,     /* the forward's output `index` */
  OPDOCK_SOURCE_OUTPUT_GRAD = 3 /* the gradient of the forward's output `index` */
};

/* Where an argument of a backward op comes from. */
typedef struct OpdockSource {
  int32_t kind; /* OPDOCK_SOURCE_* */
  int32_t index;
} OpdockSource;

typedef struct OpdockProperty {
  const char* key;
  const char* value;
} OpdockProperty;

enum {
  OPDOCK_OP_EFFECTFUL = 1 << 0,
  OPDOCK_OP_BACKWARD = 1 << 1 /* it is the backward op of another */
};

typedef struct OpdockOpInfo {
  uint32_t struct_size;
  uint32_t flags;     /* OPDOCK_OP_* */
  const char* name;   /* "demo.scale_rows" */
  const char* schema; /* in one line, with the full name */
  const char* doc;    /* may be empty */
  const char* rule;   /* empty if there is none, or if a function builds it */
  const char* invoke; /* empty, or the call that stands in for kernels */
  const char* plugin;
  const char* plugin_version;
  const char* file;
  const OpdockArgInfo* const* args;
  size_t arg_count;
  const OpdockArgInfo* const* outputs;
  size_t output_count;
  const OpdockKernelInfo* const* kernels; /* best first */
  size_t kernel_count;
  /* The full name of the backward op, or NULL. Then one source for each of its arguments, and for
   * each of its outputs the index of the argument here whose gradient it is. */
  const char* backward;
  const OpdockSource* backward_args;
  size_t backward_arg_count;
  const int32_t* backward_outputs;
  size_t backward_output_count;
  /* All that the plugin has said with set_property, in its order. */
  const OpdockProperty* properties;
  size_t property_count;
} OpdockOpInfo;

/* A copy of what is true now, for opdock_op_info_release. It opens no plugin. */
OPDOCK_EXPORT OpdockError* opdock_op_describe(const OpdockOp* op, const OpdockOpInfo** info);
OPDOCK_EXPORT void opdock_op_info_release(const OpdockOpInfo* info);

/* ---- Watching calls ------------------------------------------------------------------------- */

enum {
  OPDOCK_EVENT_CALL = 0,      /* a whole call of an op; nested calls and copies lie within it */
  OPDOCK_EVENT_COPY = 1,      /* a copy or conversion that the caller did not ask for */
  OPDOCK_EVENT_FALLBACK = 2,  /* a call ran on the CPU for want of a kernel; it has no duration */
  OPDOCK_EVENT_COLLECTIVE = 3 /* an exchange between ranks */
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
} OpdockEvent;

/* Is told of each event as it ends, on the thread that made the call. It must not call opdock. */
typedef struct OpdockObserver {
  uint32_t struct_size;
  void* user;
  void (*on_event)(void* user, const OpdockEvent* event);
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
/* The first million events, in Chrome's trace format. The file is replaced whole or not at all. */
OPDOCK_EXPORT OpdockError* opdock_profiler_save_trace(const OpdockProfiler* profiler,
                                                      const char* path);
OPDOCK_EXPORT void opdock_profiler_destroy(OpdockProfiler* profiler);

#ifdef __cplusplus
}
#endif

#endif /* OPDOCK_C_API_H_ */
