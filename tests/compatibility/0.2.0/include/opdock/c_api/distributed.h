/* Tensors whose parts lie on the ranks of a mesh.
 *
 * A distributed tensor is an OpdockTensor of the kind below, with the whole shape and no data. It
 * is retained and released like any other, and opdock_op_call takes it for any op: inputs are
 * resharded as the op's rule needs, with plain tensors counting as replicated, and the outputs are
 * distributed. An output that is given or in place keeps its sharding. All ranks of the mesh must
 * make the same calls in the same order. Other functions refuse a distributed tensor.
 */
#ifndef OPDOCK_C_API_DISTRIBUTED_H_
#define OPDOCK_C_API_DISTRIBUTED_H_

#include <opdock/c_api/sharding.h>
#include <opdock/c_api/tensors.h>

#ifdef __cplusplus
extern "C" {
#endif

/* No kernel ever sees this kind. */
enum { OPDOCK_KIND_DISTRIBUTED = 256 };

/* ---- Meshes --------------------------------------------------------------------------------- */

/* Ranks of the world, in a grid. Tensors on meshes with the same shape and ranks can be mixed. Once
 * its runtime is destroyed, a mesh and its tensors can only be released. */
typedef struct OpdockMesh OpdockMesh;

/* `ranks` are in row-major order, this process's among them; none stands for the whole world in
 * order. It joins the world if need be, and comes with one reference. */
OPDOCK_EXPORT OpdockError* opdock_mesh_create(OpdockRuntime* runtime, OpdockInts shape,
                                              OpdockInts ranks, OpdockMesh** mesh);
OPDOCK_EXPORT void opdock_mesh_retain(OpdockMesh* mesh);
OPDOCK_EXPORT void opdock_mesh_release(OpdockMesh* mesh);

/* The numbers last as long as the mesh. */
OPDOCK_EXPORT OpdockInts opdock_mesh_shape(const OpdockMesh* mesh);
OPDOCK_EXPORT OpdockInts opdock_mesh_ranks(const OpdockMesh* mesh);
/* Of this process among the ranks: the `rank` that the functions of sharding.h take. */
OPDOCK_EXPORT int64_t opdock_mesh_position(const OpdockMesh* mesh);

/* While a mesh is strict, a call that would have to gather one of its tensors fails before anything
 * is sent. opdock_dist_reshard and opdock_dist_gather still gather. */
OPDOCK_EXPORT void opdock_mesh_set_strict(OpdockMesh* mesh, int32_t is_strict);
OPDOCK_EXPORT int32_t opdock_mesh_is_strict(const OpdockMesh* mesh);

/* ---- Tensors -------------------------------------------------------------------------------- */

/* Each result comes with one reference, for opdock_tensor_release. `options` may be NULL. */

/* Copies this rank's part out of a tensor that is the same on all ranks. Nothing is sent. */
OPDOCK_EXPORT OpdockError* opdock_dist_shard(OpdockMesh* mesh, const OpdockTensor* whole,
                                             const OpdockSharding* sharding,
                                             const OpdockCallOptions* options,
                                             const OpdockTensor** tensor);
/* Over the memory of this rank's part of a tensor with that shape. A part without an owner must
 * outlive the result. Nothing is sent. */
OPDOCK_EXPORT OpdockError* opdock_dist_from_local(OpdockMesh* mesh, const OpdockTensor* local,
                                                  OpdockInts shape, const OpdockSharding* sharding,
                                                  const OpdockTensor** tensor);

/* The same values in another sharding. It may share the memory of `tensor`. */
OPDOCK_EXPORT OpdockError* opdock_dist_reshard(const OpdockTensor* tensor,
                                               const OpdockSharding* sharding,
                                               const OpdockCallOptions* options,
                                               const OpdockTensor** resharded);
/* The whole as a plain tensor, on every rank. It may share the memory of `tensor`. */
OPDOCK_EXPORT OpdockError* opdock_dist_gather(const OpdockTensor* tensor,
                                              const OpdockCallOptions* options,
                                              const OpdockTensor** whole);

/* The mesh and this rank's part are borrowed from the tensor, and may be retained. Any of the three
 * may be NULL. */
OPDOCK_EXPORT OpdockError* opdock_dist_describe(const OpdockTensor* tensor, OpdockMesh** mesh,
                                                OpdockSharding* sharding,
                                                const OpdockTensor** local);

#ifdef __cplusplus
}
#endif

#endif /* OPDOCK_C_API_DISTRIBUTED_H_ */
