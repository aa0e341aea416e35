/* What libopdock_onnxruntime.so exports beside ONNX Runtime's entry, RegisterCustomOps.
 *
 * A program that is content with the plugins in the usual directories needs none of this: it hands
 * the library's path to RegisterCustomOpsLibrary_V2.
 */
#ifndef OPDOCK_ONNXRUNTIME_H_
#define OPDOCK_ONNXRUNTIME_H_

#include <opdock/c_api.h>

#ifdef __cplusplus
extern "C" {
#endif

/* Makes the session options that are registered from now on take their ops from `runtime`, so that
 * its loads and reloads reach their sessions. It must outlive those options and sessions. NULL
 * stands for the library's own runtime. Any thread. */
OPDOCK_EXPORT void opdock_onnxruntime_use_runtime(OpdockRuntime* runtime);

/* Session options know the ops that there were when they were registered. This tells those of the
 * runtime in use of the ops that have come since. No session may be being created meanwhile. */
OPDOCK_EXPORT OpdockError* opdock_onnxruntime_update_options(void);

/* Session options that have the configuration entry "opdock.policy" when the library is registered
 * in them also run ONNX's own ops on opdock's kernels. Create the OrtEnv and add any other
 * providers first. ONNX Runtime can't save the optimised model of such a session. The entries are:
 *   opdock.policy  "faster" or "always"
 *   opdock.ops     the only ops to substitute, ONNX's or opdock's, with commas between
 *   opdock.verify  "0" not to compare results with ONNX Runtime's
 *   opdock.name    the name of the report; by default it is empty
 * Options with one name share a report, and must have the same entries. All that follows is for any
 * thread. */

enum { OPDOCK_REPORT_JSON = 1 };

/* Calls write(user, text) with the report of that name. `profile` is NULL, or the path that
 * SessionEndProfiling has given, from which the ops that have no kernel get their times. */
OPDOCK_EXPORT OpdockError* opdock_onnxruntime_report(const char* name, const char* profile,
                                                     uint32_t flags,
                                                     void (*write)(void* user, const char* text),
                                                     void* user);
/* Frees the report of that name, once its sessions are gone. Its options then substitute nothing.
 */
OPDOCK_EXPORT void opdock_onnxruntime_forget_report(const char* name);
/* Sends the warning that a kernel differs to `warn`. With NULL it goes to ONNX Runtime's log. */
OPDOCK_EXPORT void opdock_onnxruntime_on_warning(void (*warn)(const char* message));

#ifdef __cplusplus
}
#endif

#endif /* OPDOCK_ONNXRUNTIME_H_ */
