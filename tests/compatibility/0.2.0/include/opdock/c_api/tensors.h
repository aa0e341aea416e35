/* Tensors that opdock keeps alive, and their memory. */
#ifndef OPDOCK_C_API_TENSORS_H_
#define OPDOCK_C_API_TENSORS_H_

#include <opdock/c_api/runtime.h>

#ifdef __cplusplus
extern "C" {
#endif

/* Any OpdockTensor that you fill in, with a NULL `owner`, can be passed to an op. The ones that
 * these functions and calls return are counted: each comes with one reference, for
 * opdock_tensor_release. */

/* Uninitialised and row-major. */
OPDOCK_EXPORT OpdockError* opdock_tensor_empty(OpdockRuntime* runtime, OpdockInts shape,
                                               OpdockDType dtype, OpdockDevice device,
                                               const OpdockTensor** tensor);
/* As opdock_tensor_empty, which is this with the default stream. Like the outputs of a call, the
 * memory is ready for work on `stream` and is not used again before that work has ended. Order any
 * other stream that uses the tensor with opdock_order_streams. */
OPDOCK_EXPORT OpdockError* opdock_tensor_empty_on_stream(OpdockRuntime* runtime, OpdockInts shape,
                                                         OpdockDType dtype, OpdockDevice device,
                                                         void* stream, const OpdockTensor** tensor);
/* A tensor over the caller's memory. Shape, strides, LoD and replica sharding are copied, but not
 * `rows`; NULL strides mean row-major. deleter(user), unless NULL, is called when the tensor and
 * all views of it are gone; if this function fails, it is not called. If `description` has an
 * owner, the result is a view of that: it keeps it alive and shares its version. A distributed
 * tensor, with no deleter, gives a new reference to itself.
 *
 * With OPDOCK_TENSOR_CONSTANT in `flags`, the caller promises that the elements stay as they are
 * until the result and all views of it are gone. They are all read-only, and kernels pack them only
 * once. Nothing is kept for a description that has the flag but has not come from here. */
OPDOCK_EXPORT OpdockError* opdock_tensor_from_blob(const OpdockTensor* description,
                                                   void (*deleter)(void* user), void* user,
                                                   const OpdockTensor** tensor);
OPDOCK_EXPORT void opdock_tensor_retain(const OpdockTensor* tensor);
OPDOCK_EXPORT void opdock_tensor_release(const OpdockTensor* tensor);
/* Rises when an op writes to the tensor or to any view of the same memory. 0 with no owner. */
OPDOCK_EXPORT uint64_t opdock_tensor_version(const OpdockTensor* tensor);
/* Copies the elements between tensors of one shape, with any strides, dtypes and devices. A copy
 * between two devices that are not the CPU gives `stream` to both, so pass NULL. */
OPDOCK_EXPORT OpdockError* opdock_tensor_copy(OpdockRuntime* runtime, const OpdockTensor* to,
                                              const OpdockTensor* from, void* stream);

/* Makes what is queued on `later` from now on wait for all that is queued on `earlier` so far. It
 * does not block. */
OPDOCK_EXPORT OpdockError* opdock_order_streams(OpdockRuntime* runtime, OpdockDevice device,
                                                void* earlier, void* later);
/* Blocks until all that is queued on `stream` has ended, unless the stream is being captured. */
OPDOCK_EXPORT OpdockError* opdock_wait_for_stream(OpdockRuntime* runtime, OpdockDevice device,
                                                  void* stream);

/* Gives the memory that opdock's own allocator has cached back to the system. */
OPDOCK_EXPORT void opdock_release_cached_memory(void);

#ifdef __cplusplus
}
#endif

#endif /* OPDOCK_C_API_TENSORS_H_ */
