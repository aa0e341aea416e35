/* The extension through which a plugin lends the host a library that moves data between processes,
 * such as MPI or NCCL. abi.h's conventions hold here, but once the host has called a communicator
 * it never unloads the plugin, which may then start threads, keep globals and work at exit.
 *
 * A communicator is thin. The host forms the groups, checks that their ranks agree, lays out the
 * data, cuts it into pieces that the library can count, and stands in for reductions that it lacks.
 * It makes one call at a time for each world. After any error it calls only `abandon`, `disconnect`
 * and `leave`.
 *
 * No function may wait longer than its `timeout`, in seconds, which may be infinite. One that can't
 * get out of its library by then ends the process with a message, so that the launcher ends the
 * job.
 */
#ifndef OPDOCK_EXT_COMMUNICATORS_H_
#define OPDOCK_EXT_COMMUNICATORS_H_

#include <opdock/abi.h>

#ifdef __cplusplus
extern "C" {
#endif

#define OPDOCK_EXTENSION_COMMUNICATORS "opdock.communicators"

enum {
  OPDOCK_COLLECTIVE_ALL_REDUCE = 0,
  OPDOCK_COLLECTIVE_REDUCE_SCATTER = 1,
  OPDOCK_COLLECTIVE_ALL_GATHER = 2,
  OPDOCK_COLLECTIVE_BROADCAST = 3,
  OPDOCK_COLLECTIVE_ALL_TO_ALL = 4
};

enum {
  OPDOCK_REDUCE_SUM = 0,
  OPDOCK_REDUCE_MEAN = 1,
  OPDOCK_REDUCE_PROD = 2,
  OPDOCK_REDUCE_MIN = 3,
  OPDOCK_REDUCE_MAX = 4,
  /* The host builds these from the others, and never asks a communicator for them. */
  OPDOCK_REDUCE_ALL = 5,
  OPDOCK_REDUCE_ANY = 6,
  OPDOCK_REDUCE_SQUARE_SUM = 7
};

/* ---- Finding the other processes ------------------------------------------------------------ */

typedef struct OpdockJoining {
  uint32_t struct_size;
  /* NULL for all the processes that the launcher has started. Otherwise the library's number for a
   * communicator that the program has made: with MPI, what MPI_Comm_c2f gives. */
  const int64_t* adopted;
  double timeout;
  /* Two functions of the host's, which the communicator may keep. A thread that waits for other
   * ranks, in `join` or `call_roll`, calls the first about 20 times a second. If it gives nonzero,
   * as after Ctrl-C, the wait ends with an error. */
  int32_t (*is_interrupted)(void);
  /* Nonzero if the process is known to be on its way to exit with a status other than 0. */
  int32_t (*is_exiting_after_error)(void);
} OpdockJoining;

/* Each of some ranks sends a few bytes of CPU memory to all of them, itself included. */
typedef struct OpdockRollCall {
  uint32_t struct_size;
  const int32_t* ranks; /* in the world; this process is among them */
  size_t rank_count;
  OpdockString note; /* from 1 to `capacity` bytes */
  char* notes;       /* gets the note of ranks[i] at i * capacity */
  size_t capacity;
  double timeout;
} OpdockRollCall;

typedef struct OpdockWorldDef {
  uint32_t struct_size;
  OpdockError* (*join)(void* user, const OpdockHost* host, const OpdockJoining* joining,
                       void** world, int32_t* rank, int32_t* size);
  /* Notes between two ranks arrive in order. If a rank has left, has abandoned the world or is not
   * heard from in time, this returns an error that names it; it never ends the process. */
  OpdockError* (*call_roll)(void* world, const OpdockHost* host, const OpdockRollCall* roll_call);
  /* Makes the other ranks' roll calls fail with this cause, as far as it can without waiting. */
  void (*abandon)(void* world, const char* cause);
  /* Comes last, unless the process exits first. It does not wait for other ranks. */
  void (*leave)(void* world);
  /* NULL, or an error if this thread can't use the library now. The host asks before each
   * collective. Unlike any other error, this one leaves the world as it was. */
  OpdockError* (*check_thread)(void* world, const OpdockHost* host);
} OpdockWorldDef;

/* ---- Moving data ---------------------------------------------------------------------------- */

/* A group that is being formed. Its ranks have all arrived; those outside it take no part. */
typedef struct OpdockConnecting {
  uint32_t struct_size;
  void* world;          /* from this communicator's `join`, or NULL if it has none */
  const int32_t* ranks; /* in the world, in the group's order */
  size_t rank_count;
  int32_t position; /* of this process in `ranks` */
  OpdockDevice device;
  double timeout;
  /* Gives all the group's ranks the `size` bytes, at most 512, that its first rank has at `data`.
   */
  OpdockError* (*share)(void* share_user, void* data, size_t size);
  void* share_user;
} OpdockConnecting;

/* One collective over buffers on the group's device, which hold blocks of `count` elements:
 *                     from            to
 *   ALL_REDUCE        1               1       they may be the same memory
 *   REDUCE_SCATTER    one for each    1
 *   ALL_GATHER        1               one for each rank
 *   BROADCAST         1, on the root  1       they may be the same memory
 *   ALL_TO_ALL        one for each    one for each rank
 * What is only moved comes as uint8. */
typedef struct OpdockTransfer {
  uint32_t struct_size;
  int32_t kind; /* OPDOCK_COLLECTIVE_* */
  const void* from;
  void* to;
  int64_t count; /* at least 1 */
  OpdockDType dtype;
  int32_t reduction; /* OPDOCK_REDUCE_*, of the two kinds that reduce */
  int32_t root;      /* a position in the group */
  void* stream;      /* where to queue it. On the CPU it is done when the function returns. */
  double timeout;
} OpdockTransfer;

typedef struct OpdockCommunicatorDef {
  uint32_t struct_size;
  int32_t device_type; /* whose memory it moves */
  void* user;
  const OpdockWorldDef* world; /* the CPU's communicator has one, and no other does */
  int64_t max_count;           /* the most elements that a whole buffer may hold */
  /* Nonzero if `transfer` gets this reduction right for this dtype. */
  int32_t (*can_reduce)(void* user, OpdockDType dtype, int32_t reduction);
  OpdockError* (*connect)(void* user, const OpdockHost* host, const OpdockConnecting* connecting,
                          void** group);
  OpdockError* (*transfer)(void* group, const OpdockHost* host, const OpdockTransfer* transfer);
  /* It does not wait for other ranks to call it. */
  void (*disconnect)(void* group, int32_t has_failed);
} OpdockCommunicatorDef;

typedef struct OpdockCommunicatorsExtension {
  uint32_t struct_size;
  void (*add_communicator)(OpdockRegistrar* registrar, const OpdockCommunicatorDef* communicator);
} OpdockCommunicatorsExtension;

#ifdef __cplusplus
}
#endif

#endif /* OPDOCK_EXT_COMMUNICATORS_H_ */
