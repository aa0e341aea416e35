/* Running one chosen kernel of an op, as tools that compare, test or time kernels do. */
#ifndef OPDOCK_C_API_KERNELS_H_
#define OPDOCK_C_API_KERNELS_H_

#include <opdock/c_api/calls.h>

#ifdef __cplusplus
extern "C" {
#endif

/* Is called in place of a kernel, with just what the kernel would get, and returns its result. It
 * may call kernel(kernel_user, context, args, outputs) with other tensors of the same shapes, and
 * for a kernel with a predicate of the same inputs' strides. It
 * may also point context->host to a table of its own until it returns, to serve the kernel's
 * loops and memory itself. */
typedef struct OpdockKernelWrapper {
  uint32_t struct_size;
  void* user;
  OpdockError* (*run)(void* user, OpdockKernelFn kernel, void* kernel_user, OpdockContext* context,
                      const OpdockValue* args, const OpdockValue* outputs);
} OpdockKernelWrapper;

/* An op like `op` whose only kernel is the one at that index of OpdockOpInfo.kernels. A call that
 * this kernel does not fit, or does not serve by its predicate or `needs_cpu`, fails with
 * OPDOCK_ERROR_UNIMPLEMENTED. It opens the kernel's plugin, and
 * keeps to that code across reloads. `wrapper` is copied, and may be NULL. */
OPDOCK_EXPORT OpdockError* opdock_op_select_kernel(const OpdockOp* op, size_t kernel,
                                                   const OpdockKernelWrapper* wrapper,
                                                   const OpdockOp** selected);
/* It must come after the op's last call and prepared call, and before the end of its runtime. */
OPDOCK_EXPORT void opdock_selected_op_release(const OpdockOp* selected);

#ifdef __cplusplus
}
#endif

#endif /* OPDOCK_C_API_KERNELS_H_ */
