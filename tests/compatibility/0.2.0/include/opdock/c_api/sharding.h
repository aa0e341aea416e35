/* How calls are shared out among ranks. Nothing here communicates; distributed.h has the tensors
 * that do.
 *
 * A mesh is given by its shape, and its ranks are numbered in row-major order. An axis that is
 * sharded over n ranks is cut into pieces of ceil(size / n), so the last may be short or empty.
 */
#ifndef OPDOCK_C_API_SHARDING_H_
#define OPDOCK_C_API_SHARDING_H_

#include <opdock/c_api/calls.h>

#ifdef __cplusplus
extern "C" {
#endif

#define OPDOCK_MAX_MESH_RANK 8

enum {
  OPDOCK_PARTIAL_NONE = 0,
  OPDOCK_PARTIAL_SUM = 1,
  OPDOCK_PARTIAL_MEAN = 2,
  OPDOCK_PARTIAL_PROD = 3,
  OPDOCK_PARTIAL_MAX = 4,
  OPDOCK_PARTIAL_MIN = 5,
  OPDOCK_PARTIAL_ANY = 6,
  OPDOCK_PARTIAL_ALL = 7
};

/* How a tensor lies on a mesh. It is replicated along each mesh dim that neither array names.
 * Entries past the rank of the tensor or of the mesh are ignored. */
typedef struct OpdockSharding {
  /* For each axis: the mesh dim over which it is sharded, or -1. */
  int32_t dims_mapping[OPDOCK_MAX_RANK];
  /* For each mesh dim: NONE, or the OPDOCK_PARTIAL_* that makes the tensor of the ranks' values. A
   * MEAN weighs all ranks alike. Only SUM and MEAN can be mixed. */
  int32_t partial[OPDOCK_MAX_MESH_RANK];
} OpdockSharding;

OPDOCK_EXPORT OpdockSharding opdock_sharding_replicated(void);

/* Where the part of a rank lies in a tensor of that shape. `offset` and `size` get an entry for
 * each axis. */
OPDOCK_EXPORT OpdockError* opdock_sharding_locate(OpdockInts mesh, int64_t rank, OpdockInts shape,
                                                  const OpdockSharding* sharding, int64_t* offset,
                                                  int64_t* size);

/* ---- The rule of one call ------------------------------------------------------------------- */

enum {
  OPDOCK_FACTOR_WHOLE = 1 << 0, /* it is never sharded */
  OPDOCK_FACTOR_EVEN = 1 << 1,  /* it is sharded only over a mesh dim that divides it */
  /* A plain call on the shards may be wrong, for they need their offsets, other attributes or the
   * weight of a mean. Run them with opdock_rule_run, or keep the factor whole. */
  OPDOCK_FACTOR_NEEDS_CONTEXT = 1 << 2,
  /* Its shards give terms of a 16-bit float output, which could overflow or cancel. Run them with
   * opdock_rule_run, or with float32 for each 16-bit float input; reduce in float32, then round.
   * Only opdock_op_rule_with_wide_terms gives this flag. */
  OPDOCK_FACTOR_WIDE = 1 << 3
};

typedef struct OpdockFactor {
  uint32_t struct_size;
  uint32_t flags;   /* OPDOCK_FACTOR_* */
  const char* name; /* as in the op's rule, "..." for each of that run, and "_" if it has none */
  int64_t size;     /* OPDOCK_DIM_UNKNOWN if the inputs do not tell it */
  /* While the factor is sharded, the outputs that lack it are partial with this OPDOCK_PARTIAL_*.
   * NONE if it is whole, or if no output lacks it. */
  int32_t reducer;
} OpdockFactor;

typedef struct OpdockRuleTensor {
  uint32_t struct_size;
  uint32_t flags;   /* OPDOCK_ARG_LIST, _NO_DATA, _INTERMEDIATE and _INPLACE */
  const char* name; /* in the schema */
  int32_t index;    /* among the schema's arguments, or its outputs */
  int32_t item;     /* in a list; else 0 */
  OpdockDType dtype;
  OpdockInts shape;
  /* For each axis, the factors whose product it is, outermost first, as indices into the rule's.
   * There is at least one, and all but the first are whole. An axis that is broadcast, or of which
   * the op's rule says nothing, has a whole factor of its own. */
  const OpdockInts* axes;
} OpdockRuleTensor;

/* `inputs` and `outputs` have the call's tensors in the schema's order, lists item by item, without
 * those that are absent. An optional output whose size the kernel finds counts as absent. All the
 * arrays of shardings, tensors and values below line up with these two. */
typedef struct OpdockRule {
  uint32_t struct_size;
  const OpdockFactor* const* factors;
  size_t factor_count;
  const OpdockRuleTensor* const* inputs;
  size_t input_count;
  const OpdockRuleTensor* const* outputs;
  size_t output_count;
  /* Groups of indices into `inputs`. All outputs are linear in each group. Whether partial sums
   * can pass through the call without overflow or NaN is for opdock_rule_infer to say. */
  const OpdockInts* linear;
  size_t linear_count;
} OpdockRule;

/* The rule of a call of any op, a backward op too, for opdock_rule_release. With no rule of the
 * op's, every factor is whole. `args` are as in opdock_op_call, with a META or a TENSOR in the
 * whole shape for each tensor; only descriptions are read, and a size may be unknown. The rule
 * holds a copy of the attributes, and must not outlive the op's runtime. Once a reload has replaced
 * the plugin that defines the op, or one that it invokes, the functions that take the rule fail
 * with OPDOCK_ERROR_STALE. A factor whose shards would give terms of 16-bit floats is whole. */
OPDOCK_EXPORT OpdockError* opdock_op_rule(const OpdockOp* op, const OpdockValue* args,
                                          size_t arg_count, const OpdockRule** rule);
/* The same, for a host that can take those terms as float32. Such a factor is then WIDE, unless the
 * op has no float32 form. */
OPDOCK_EXPORT OpdockError* opdock_op_rule_with_wide_terms(const OpdockOp* op,
                                                          const OpdockValue* args, size_t arg_count,
                                                          const OpdockRule** rule);
OPDOCK_EXPORT void opdock_rule_release(const OpdockRule* rule);

/* ---- Inference ------------------------------------------------------------------------------ */

enum {
  OPDOCK_FROM_INPUTS = 1 << 0,
  OPDOCK_FROM_OUTPUTS = 1 << 1,
  /* A mesh dim that two factors want goes to the one with the most bytes of inputs sharded on it.
   */
  OPDOCK_FROM_LARGEST_INPUTS = 1 << 2
};

/* Replaces all shardings with ones in which the call can run as it is, as near as may be to those
 * on the sides that `from` names; the others are not read. Sharded beats replicated, a mesh dim
 * that two factors want goes to the first, and a factor on two mesh dims keeps that of the larger
 * tensor. `changed`, unless NULL, is set to whether any that was read is now another. */
OPDOCK_EXPORT OpdockError* opdock_rule_infer(const OpdockRule* rule, OpdockInts mesh, uint32_t from,
                                             OpdockSharding* inputs, OpdockSharding* outputs,
                                             int32_t* changed);

/* Whether the call can run with these shardings as they are. Either side may be NULL, for any. */
OPDOCK_EXPORT OpdockError* opdock_rule_is_compatible(const OpdockRule* rule, OpdockInts mesh,
                                                     const OpdockSharding* inputs,
                                                     const OpdockSharding* outputs,
                                                     int32_t* is_compatible);

/* A call in a sequence, with an index into the sequence's tensors for each of its own. */
typedef struct OpdockStep {
  const OpdockRule* rule;
  const size_t* inputs;
  const size_t* outputs;
} OpdockStep;

/* Spreads shardings through a sequence of calls, both ways, until none changes. A tensor whose
 * entry of `is_fixed` is not 0 keeps its sharding; the others only gain sharded axes, and at the
 * end are partial where the call that makes them leaves them so. */
OPDOCK_EXPORT OpdockError* opdock_sharding_propagate(OpdockInts mesh, const OpdockStep* steps,
                                                     size_t step_count, OpdockSharding* tensors,
                                                     const uint8_t* is_fixed, size_t tensor_count);

/* ---- One rank's part of a call -------------------------------------------------------------- */

/* Runs it in this process. `shardings` are those of the inputs, and must be compatible; `inputs`
 * are the rank's parts. Each of `outputs` is NONE or SKIP, as in opdock_op_call, and gets the
 * rank's part in the sharding that opdock_rule_infer gives. Attributes are rewritten by the op's
 * shard function, the kernel can ask for offsets, and means are weighted. A rank that has nothing
 * of a factor runs no kernel, and its partial outputs hold the reducer's identity. If a WIDE factor
 * is cut, partial outputs of 16-bit floats come as float32. `options` may be NULL. */
OPDOCK_EXPORT OpdockError* opdock_rule_run(const OpdockRule* rule, OpdockInts mesh, int64_t rank,
                                           const OpdockSharding* shardings,
                                           const OpdockTensor* const* inputs, OpdockValue* outputs,
                                           const OpdockCallOptions* options);

#ifdef __cplusplus
}
#endif

#endif /* OPDOCK_C_API_SHARDING_H_ */
