/* For an engine that has ops and variables of its own. It shows opdock one op at a time, as an
 * OpdockMappingContext (see ext/mappings.h), and gets shapes and kernels for it. */
#ifndef OPDOCK_C_API_MAPPING_H_
#define OPDOCK_C_API_MAPPING_H_

#include <opdock/c_api/calls.h>
#include <opdock/ext/mappings.h>

#ifdef __cplusplus
extern "C" {
#endif

/* The call that the foreign op stands for, for opdock_kernel_signature_release. It comes from the
 * mapping for the op's dialect and type. Without one it is the op named `type`, with the names of
 * its schema for slots and attributes. Without that either, the runtime looks at its directories
 * once more, and the error is OPDOCK_ERROR_NOT_FOUND.
 *
 * A mapping may look at the inputs' descriptions, so the signature holds for as long as they do. */
OPDOCK_EXPORT OpdockError* opdock_runtime_map(OpdockRuntime* runtime,
                                              const OpdockMappingContext* context,
                                              const OpdockKernelSignature** signature);
OPDOCK_EXPORT void opdock_kernel_signature_release(const OpdockKernelSignature* signature);

/* These three take any signature, also one that the host has filled in. The context's functions may
 * call opdock. If they fail, some outputs may have been stored already. */

/* Describes each output that has a variable, through set_meta and share_lod. An attribute whose
 * variable has no value yet is unknown, and so is what depends on it. `symbols` is as in
 * opdock_op_infer, and may be NULL. */
OPDOCK_EXPORT OpdockError* opdock_kernel_signature_infer(OpdockRuntime* runtime,
                                                         const OpdockKernelSignature* signature,
                                                         const OpdockMappingContext* context,
                                                         const OpdockSymbols* symbols);
/* Runs the op. Each output that has a variable goes to its destination, or else to set_tensor, as
 * the items of an array always do. `options` may be NULL. */
OPDOCK_EXPORT OpdockError* opdock_kernel_signature_call(OpdockRuntime* runtime,
                                                        const OpdockKernelSignature* signature,
                                                        const OpdockMappingContext* context,
                                                        const OpdockCallOptions* options);
/* Says which kernel opdock_kernel_signature_call would run, and runs nothing. `op` is the op that
 * has the kernel, after any `invoke`. `kernel` is an index into its OpdockOpInfo.kernels until the
 * next reload, or -1 if the op only makes views. */
OPDOCK_EXPORT OpdockError* opdock_kernel_signature_choose(OpdockRuntime* runtime,
                                                          const OpdockKernelSignature* signature,
                                                          const OpdockMappingContext* context,
                                                          const OpdockOp** op, int64_t* kernel);

typedef struct OpdockMappingInfo {
  uint32_t struct_size;
  const char* dialect;
  const char* type;
  const char* op; /* empty if a function decides */
  const char* plugin;
  const char* file;
} OpdockMappingInfo;

typedef struct OpdockMappingList {
  uint32_t struct_size;
  const OpdockMappingInfo* const* mappings; /* sorted by dialect and type */
  size_t mapping_count;
} OpdockMappingList;

/* A copy of what is in force now, for opdock_mapping_list_release. It opens no plugin. */
OPDOCK_EXPORT OpdockError* opdock_runtime_list_mappings(const OpdockRuntime* runtime,
                                                        const OpdockMappingList** list);
OPDOCK_EXPORT void opdock_mapping_list_release(const OpdockMappingList* list);

#ifdef __cplusplus
}
#endif

#endif /* OPDOCK_C_API_MAPPING_H_ */
