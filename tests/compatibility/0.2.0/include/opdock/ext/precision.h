/* The extension through which a kernel learns how much precision its caller would trade for speed.
 * abi.h's conventions hold here. */
#ifndef OPDOCK_EXT_PRECISION_H_
#define OPDOCK_EXT_PRECISION_H_

#include <opdock/abi.h>

#ifdef __cplusplus
extern "C" {
#endif

#define OPDOCK_EXTENSION_PRECISION "opdock.precision"

typedef struct OpdockPrecisionExtension {
  uint32_t struct_size;
  /* Nonzero if this call's matrix products may round float32 operands to TF32, which has 10 bits of
   * fraction. An engine says so if its own products do. */
  int32_t (*allows_tf32)(const OpdockContext* context);
} OpdockPrecisionExtension;

#ifdef __cplusplus
}
#endif

#endif /* OPDOCK_EXT_PRECISION_H_ */
