/* The extension with which an op exchanges tensors between ranks. abi.h's conventions hold here.
 *
 * A `grouping` has the number of each rank's group, as c_api/collectives.h describes; an empty one
 * is the whole world. An op works within the group of the rank that calls it.
 */
#ifndef OPDOCK_EXT_COLLECTIVES_H_
#define OPDOCK_EXT_COLLECTIVES_H_

#include <opdock/abi.h>
#include <opdock/ext/communicators.h>

#ifdef __cplusplus
extern "C" {
#endif

#define OPDOCK_EXTENSION_COLLECTIVES "opdock.collectives"

/* A kind that involves no other rank: `to` becomes this rank's part of `from`. */
#define OPDOCK_COLLECTIVE_SLICE (-1)
/* As an axis: that of the whole tensor when it is flattened. */
#define OPDOCK_AXIS_FLAT (-1)

/* The tensors are dense, with one dtype and any strides. A rank's part of an axis of size n is the
 * next ceil(n / group size) of it, or what is left; a tensor for a part may also have that full
 * size, and then ends with padding, which is zero in `to`.
 *   ALL_REDUCE, BROADCAST   `to` has the shape of `from`, and may be the same memory
 *   REDUCE_SCATTER, SLICE   `to` is a part along `to_axis`
 *   ALL_GATHER              `from` is a part along `from_axis`
 *   ALL_TO_ALL              both are */
typedef struct OpdockCollective {
  uint32_t struct_size;
  int32_t kind;   /* OPDOCK_COLLECTIVE_* */
  const char* op; /* for the profiler */
  OpdockInts grouping;
  const OpdockTensor* from;
  const OpdockTensor* to;
  int32_t from_axis;
  int32_t to_axis;
  int32_t reduction; /* OPDOCK_REDUCE_* */
  int32_t root;      /* a position in the group */
} OpdockCollective;

/* Which of an op and its backward op reach other ranks. One infer function serves both. */
enum { OPDOCK_EXCHANGES_FORWARD = 1 << 0, OPDOCK_EXCHANGES_BACKWARD = 1 << 1 };

typedef struct OpdockCollectivesExtension {
  uint32_t struct_size;

  /* In an infer function. This checks a grouping, spells out an empty one until the call has been
   * inferred, and gives the size of its groups. Where `exchanges` (OPDOCK_EXCHANGES_*) says that
   * other ranks wait for this call, the host tells them if it is refused from here on. */
  OpdockError* (*resolve_grouping)(OpdockInferContext* context, OpdockInts* grouping,
                                   int32_t exchanges, int64_t* group_size);
  /* In an infer function: the mark of one of its tensors, or NULL. The host copies a new one. */
  const OpdockReplicaSharding* (*get_replica_sharding)(const OpdockMetaTensor* tensor);
  OpdockError* (*set_replica_sharding)(OpdockInferContext* context, const OpdockMetaTensor* output,
                                       const OpdockReplicaSharding* sharding);

  /* In a kernel of an effectful op. */
  OpdockError* (*locate)(OpdockContext* context, OpdockInts grouping, int32_t* position,
                         int32_t* group_size);
  OpdockError* (*run)(OpdockContext* context, const OpdockCollective* collective);
} OpdockCollectivesExtension;

#ifdef __cplusplus
}
#endif

#endif /* OPDOCK_EXT_COLLECTIVES_H_ */
