/* Names that a user types. With these, every host reads and corrects them as opdock does. */
#ifndef OPDOCK_C_API_NAMES_H_
#define OPDOCK_C_API_NAMES_H_

#include <opdock/c_api/runtime.h>

#ifdef __cplusplus
extern "C" {
#endif

/* The device whose name is those `size` bytes, as messages write it: "cpu", "cuda", "cuda:1" or
 * "device12:0". "gpu" is another name for "cuda", as in JAX and Paddle. For any other text, the
 * result has the type 0. */
OPDOCK_EXPORT OpdockDevice opdock_device_named(const char* name, size_t size);

/* A new OPDOCK_ERROR_NOT_FOUND for a name that is not among the `known` ones, with the nearest of
 * them as a hint. With "command" for `what`: "there is no command 'lst'; did you mean list?". */
OPDOCK_EXPORT OpdockError* opdock_error_unknown_name(const char* what, const char* name,
                                                     const char* const* known, size_t known_count);

#ifdef __cplusplus
}
#endif

#endif /* OPDOCK_C_API_NAMES_H_ */
