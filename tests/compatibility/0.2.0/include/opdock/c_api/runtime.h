/* Errors, and the runtime that finds and holds plugins. */
#ifndef OPDOCK_C_API_RUNTIME_H_
#define OPDOCK_C_API_RUNTIME_H_

#include <opdock/abi.h>

#ifdef __cplusplus
extern "C" {
#endif

/* The library's release, such as "0.1.0", and the newest ABI that it serves. */
OPDOCK_EXPORT const char* opdock_version(void);
OPDOCK_EXPORT uint32_t opdock_abi_version(void);
/* The CPUs that this process can keep busy, by its affinity mask and its cgroups' quotas. */
OPDOCK_EXPORT int32_t opdock_usable_cpus(void);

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
  /* A file from `opdock lock`: only the plugins that it lists are loaded. With NULL it is
   * OPDOCK_LOCK, else the configuration file's, if there is one. With "" there is none. */
  const char* lock;
} OpdockRuntimeOptions;

/* Finds the plugins in the plugin directories. A bad file is logged and left out, but one that a
 * lock lists is an error. `options` may be NULL. */
OPDOCK_EXPORT OpdockError* opdock_runtime_create(const OpdockRuntimeOptions* options,
                                                 OpdockRuntime** runtime);
/* No call may be under way, and its prepared calls must be destroyed first. Its ops die with it;
 * its tensors live on. */
OPDOCK_EXPORT void opdock_runtime_destroy(OpdockRuntime* runtime);

/* Adds a plugin file, or a directory of them, ahead of the others. A bad file is an error; but in a
 * directory that also holds a good one, it is logged and left out. */
OPDOCK_EXPORT OpdockError* opdock_runtime_load(OpdockRuntime* runtime, const char* path);
/* Adds a plugin that is linked into the program. */
OPDOCK_EXPORT OpdockError* opdock_runtime_load_entry(OpdockRuntime* runtime,
                                                     OpdockPluginEntry entry);
/* Picks up new, changed and removed files. Calls under way finish on the old code. A lock is read
 * again; unless all its files can be used, this fails and changes nothing. */
OPDOCK_EXPORT OpdockError* opdock_runtime_reload(OpdockRuntime* runtime);
/* Takes a plugin file, given by its path or its plugin's name, out of use until it is loaded again.
 * Calls under way finish, and a file that it has shadowed takes its place. */
OPDOCK_EXPORT OpdockError* opdock_runtime_unload(OpdockRuntime* runtime, const char* path_or_name);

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
  OPDOCK_FILE_CACHE = 3,
  OPDOCK_FILE_LOCK = 4
};

enum {
  OPDOCK_STATUS_IN_USE = 0,
  OPDOCK_STATUS_ABSENT = 1, /* it is not there, or it is a cache that can't be used */
  OPDOCK_STATUS_REJECTED = 2,
  OPDOCK_STATUS_OUTDATED = 3, /* rejected, while an earlier version of it goes on serving */
  OPDOCK_STATUS_SHADOWED = 4, /* by another version of the plugin, or another path to the file */
  OPDOCK_STATUS_DISABLED = 5, /* by the configuration file, the lock or an unload */
  OPDOCK_STATUS_LIBRARY = 6   /* no plugin, but one needs it */
};

enum {
  OPDOCK_CHANGE_NONE = 0,
  OPDOCK_CHANGE_ADDED = 1,
  OPDOCK_CHANGE_REPLACED = 2, /* a plugin of that name was in use, with other bytes */
  OPDOCK_CHANGE_REMOVED = 3,  /* the rest describes it as it was */
  OPDOCK_CHANGE_REJECTED = 4  /* a file or directory that is rejected now, even if it was before */
};

/* No text is NULL; what does not apply is empty. Paths, and so causes, are not always UTF-8. */
typedef struct OpdockFileInfo {
  uint32_t struct_size;
  int32_t kind;    /* OPDOCK_FILE_* */
  int32_t status;  /* OPDOCK_STATUS_* */
  int32_t is_open; /* whether this runtime has opened the plugin's code */
  const char* path;
  /* Who named it: "OPDOCK_PLUGIN_PATH". Empty if it was found in a directory. */
  const char* origin;
  const char* plugin;
  const char* plugin_version;
  const char* cause;        /* of the status: "it is empty" */
  const char* remedy;       /* "build or copy it again" */
  const char* const* notes; /* what else is worth knowing, such as a kernel that is shadowed */
  size_t note_count;
  /* The file's SHA-256 in hexadecimal, as it was loaded. Empty for a plugin that is linked in. */
  const char* digest;
  int64_t change; /* OPDOCK_CHANGE_*, in the list that a reload gives */
} OpdockFileInfo;

typedef struct OpdockFileList {
  uint32_t struct_size;
  const OpdockFileInfo* const* files;
  size_t file_count;
} OpdockFileList;

/* The configuration file, the cache, the lock, and then the directories and files in the order in
 * which they win, each directory before its files. It is a copy of what the last reload saw, for
 * opdock_file_list_release. It opens no plugin. */
OPDOCK_EXPORT OpdockError* opdock_runtime_list_files(const OpdockRuntime* runtime,
                                                     const OpdockFileList** list);
/* opdock_runtime_reload, which also lists what has changed, for opdock_file_list_release. */
OPDOCK_EXPORT OpdockError* opdock_runtime_reload_with_changes(OpdockRuntime* runtime,
                                                              const OpdockFileList** changes);
OPDOCK_EXPORT void opdock_file_list_release(const OpdockFileList* list);

/* The text of a lock on the plugin files in use: a STRING for opdock_value_release. Paths within
 * `directory`, where the lock is to be kept, are relative to it. With NULL they are absolute. */
OPDOCK_EXPORT OpdockError* opdock_runtime_format_lock(const OpdockRuntime* runtime,
                                                      const char* directory, OpdockValue* lock);

#ifdef __cplusplus
}
#endif

#endif /* OPDOCK_C_API_RUNTIME_H_ */
