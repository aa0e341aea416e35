/* The processes of a job, which are its ranks, and the groups that they form.
 *
 * The collectives themselves are ops, in the namespace "collective". All ranks of a group must call
 * them in the same order; the threads of one process take turns. If a rank dies, leaves or does not
 * come in time, the others get OPDOCK_ERROR_FAILED, then and from every later collective; or, where
 * the library can't be interrupted, the job is ended.
 */
#ifndef OPDOCK_C_API_COLLECTIVES_H_
#define OPDOCK_C_API_COLLECTIVES_H_

#include <opdock/c_api/runtime.h>

#ifdef __cplusplus
extern "C" {
#endif

/* ---- The world ------------------------------------------------------------------------------ */

/* Whether ranks compare their calls before they exchange data. All must choose alike. */
enum { OPDOCK_CHECK_ALWAYS = 1, OPDOCK_CHECK_NEVER = 2, OPDOCK_CHECK_ON_CPU = 3 };

typedef struct OpdockWorldOptions {
  uint32_t struct_size;
  /* OPDOCK_CHECK_*. If 0: as it was, else as OPDOCK_COLLECTIVE_CHECK says, else ALWAYS. */
  int32_t check;
  /* The seconds that a rank waits for others; it may be infinite. If 0: as it was, else
   * OPDOCK_COLLECTIVE_TIMEOUT, else 300. */
  double timeout;
  /* NULL for all the processes that the launcher has started. Otherwise what MPI_Comm_c2f gives for
   * a communicator of the program's, which opdock duplicates. */
  const int64_t* adopted;
} OpdockWorldOptions;

/* Meets the other ranks, all of which must call it. A process that no launcher has started is a
 * world of one. A world of another size than the launcher's is an error, unless it is adopted.
 * Later calls only change the check and the timeout. Whatever needs the world joins it with NULL
 * `options`, if that has not been done. */
OPDOCK_EXPORT OpdockError* opdock_world_join(OpdockRuntime* runtime,
                                             const OpdockWorldOptions* options);
OPDOCK_EXPORT int32_t opdock_world_has_joined(OpdockRuntime* runtime);
OPDOCK_EXPORT OpdockError* opdock_world_locate(OpdockRuntime* runtime, int32_t* rank,
                                               int32_t* size);
/* Returns when all ranks of this one's group have called it. It does not wait for any device. */
OPDOCK_EXPORT OpdockError* opdock_world_barrier(OpdockRuntime* runtime, OpdockInts grouping);

/* ---- For hosts ------------------------------------------------------------------------------ */

struct OpdockMesh;

/* A call that fails on only some ranks puts those ahead of the others. opdock counts the calls that
 * fail within it, and so stops the next collective from pairing with an earlier one. This counts a
 * call that failed in the host before it reached opdock, as when an argument could not be
 * converted.
 *
 * `op` is the op's full name, "barrier", or NULL if the failure may have skipped any collective.
 * `mesh` is that of the call's distributed tensors, or NULL. The other ranks are shown `cause`. */
OPDOCK_EXPORT void opdock_world_count_failed_call(OpdockRuntime* runtime, const char* op,
                                                  const struct OpdockMesh* mesh, const char* cause);
/* Rises with each call that is counted on this thread. Each failed call must be counted once, so a
 * host that can't tell where one failed compares this number from before and after the call. */
OPDOCK_EXPORT uint64_t opdock_world_failed_calls_of_thread(void);

/* What only the host knows about its process. Any of the functions may be NULL. */
typedef struct OpdockWorldHooks {
  uint32_t struct_size;
  /* A thread that waits for other ranks calls it about 20 times a second. If it gives nonzero, as
   * after Ctrl-C, the wait ends with an error. It may call ops, but no collective. */
  int32_t (*is_interrupted)(void);
  /* Called on the joining thread, before a world meets other processes. */
  void (*on_join)(void);
  /* Asked when the program finalizes MPI. Nonzero if the process will exit with a status other than
   * 0: the job then ends unless the other ranks follow within 5 seconds. */
  int32_t (*is_exiting_after_error)(void);
} OpdockWorldHooks;

/* For all runtimes, in place of earlier hooks. The functions must last as long as the process. */
OPDOCK_EXPORT OpdockError* opdock_world_set_hooks(const OpdockWorldHooks* hooks);

/* ---- Groupings ------------------------------------------------------------------------------ */

/* A grouping has the number of each rank's group: {0, 1, 0, 1} pairs rank 0 with 2, and 1 with 3.
 * The groups have one size, and are numbered from 0 in the order of their first ranks. Where an op
 * or the barrier takes one, an empty one stands for the whole world. */

/* Writes `ranks` numbers: each group has `group_size` ranks that lie `stride` apart. */
OPDOCK_EXPORT OpdockError* opdock_grouping_by_stride(int64_t ranks, int64_t stride,
                                                     int64_t group_size, int64_t* grouping);
/* Checks a grouping. `stride` becomes 0 if no stride gives it. */
OPDOCK_EXPORT OpdockError* opdock_grouping_describe(OpdockInts grouping, int64_t* group_size,
                                                    int64_t* stride);
/* Writes the grouping that joins the first ranks of all groups, the second ranks, and so on. */
OPDOCK_EXPORT OpdockError* opdock_grouping_transpose(OpdockInts grouping, int64_t* transposed);

#ifdef __cplusplus
}
#endif

#endif /* OPDOCK_C_API_COLLECTIVES_H_ */
