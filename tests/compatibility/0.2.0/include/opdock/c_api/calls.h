/* Calling an op, or only inferring its outputs. */
#ifndef OPDOCK_C_API_CALLS_H_
#define OPDOCK_C_API_CALLS_H_

#include <opdock/c_api/runtime.h>

#ifdef __cplusplus
extern "C" {
#endif

/* ---- Calls ---------------------------------------------------------------------------------- */

/* An op, as long as its runtime lives. After a reload it runs the new code. If the op is gone, or
 * its schema has changed other than by appended attributes, calls fail with OPDOCK_ERROR_STALE:
 * find it again. */
typedef struct OpdockOp OpdockOp;

/* By full name. An unknown name makes the runtime look at its directories once more. */
OPDOCK_EXPORT OpdockError* opdock_runtime_find(OpdockRuntime* runtime, const char* name,
                                               const OpdockOp** op);

/* Matrix products may round float32 operands to TF32, as the engine's own do. */
enum { OPDOCK_CALL_ALLOW_TF32 = 1 };

/* What an engine lends to one call, and to the calls that its kernel makes. */
typedef struct OpdockCallOptions {
  uint32_t struct_size;
  void* stream;                        /* for the device that the call runs on */
  const OpdockThreadPool* thread_pool; /* NULL for the runtime's */
  const OpdockAllocator* allocator;    /* NULL for the runtime's, or the device plugin's */
  uint64_t flags;                      /* OPDOCK_CALL_* */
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
 * Where the input's strides allow no view, the output is a read-only copy.
 *
 * On failure nothing is left allocated. `options` may be NULL. */
OPDOCK_EXPORT OpdockError* opdock_op_call(const OpdockOp* op, const OpdockValue* args,
                                          size_t arg_count, OpdockValue* outputs,
                                          size_t output_count, const OpdockCallOptions* options);

/* A call whose checks, inference and choice of kernel are done once. One thread at a time. */
typedef struct OpdockPreparedCall OpdockPreparedCall;

/* As opdock_op_call, and it allocates the same outputs, but runs nothing. It copies the arguments
 * and the tensors' descriptions, holds a reference to each tensor that has an owner, and goes on
 * using the stream, pool and allocator of `options`. A view output gets memory of its own, which
 * each run fills; an in-place output that is NONE stays so. Outputs whose size depends on data
 * can't be prepared. */
OPDOCK_EXPORT OpdockError* opdock_op_prepare(const OpdockOp* op, const OpdockValue* args,
                                             size_t arg_count, OpdockValue* outputs,
                                             size_t output_count, const OpdockCallOptions* options,
                                             OpdockPreparedCall** call);
OPDOCK_EXPORT OpdockError* opdock_prepared_run(OpdockPreparedCall* call);
/* Moves one tensor to other memory, which the caller keeps alive. Tensors are counted from 0
 * through the arguments and then the outputs, item by item, without absent or skipped ones. A
 * constant that is moved is only read-only from then on. */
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
 * a symbol equals itself and arithmetic on it is unknown.
 *
 * A META in the place of a Scalar or IntArray stands for a tensor whose values are not known yet.
 * An output's `lod_source` points into `args`. */
OPDOCK_EXPORT OpdockError* opdock_op_infer(const OpdockOp* op, const OpdockValue* args,
                                           size_t arg_count, OpdockValue* outputs,
                                           size_t output_count, const OpdockSymbols* symbols);

#ifdef __cplusplus
}
#endif

#endif /* OPDOCK_C_API_CALLS_H_ */
