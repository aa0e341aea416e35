/* libopdock_torch.so makes every op in the plugin directories an op of libtorch's dispatcher, with
 * the names and schemas that Python's `import opdock.torch` gives them.
 *
 * It does so as soon as it is loaded into a process that has libtorch, so most programs need
 * nothing of this header. A failure then, and each rejected plugin, is a warning of PyTorch's.
 */
#ifndef OPDOCK_TORCH_H_
#define OPDOCK_TORCH_H_

#include <opdock/c_api.h>

#ifdef __cplusplus
extern "C" {
#endif

/* Registers the ops that are not registered yet, or gives the cause why it can't. Unless `runtime`
 * is NULL, it gets the runtime that serves the ops, which lasts as long as the process. A load or a
 * reload there reaches the next call of each registered op; call this again for the ops that are
 * new. Any thread. */
OPDOCK_EXPORT OpdockError* opdock_torch_register(OpdockRuntime** runtime);

#ifdef __cplusplus
}
#endif

#endif /* OPDOCK_TORCH_H_ */
