/* The extension through which a kernel gets an input in a form of its own, such as a weight in the
 * order that its inner loop reads. abi.h's conventions hold here. */
#ifndef OPDOCK_EXT_PACKING_H_
#define OPDOCK_EXT_PACKING_H_

#include <opdock/abi.h>

#ifdef __cplusplus
extern "C" {
#endif

#define OPDOCK_EXTENSION_PACKING "opdock.packing"

/* A packed form. All of its fields identify it. */
typedef struct OpdockPackDef {
  uint32_t struct_size;
  size_t size;           /* in bytes */
  OpdockInts parameters; /* whatever else the form depends on, such as the width of a tile */
  /* Fills `memory`, which is on the context's device and aligned to 64 bytes. It runs on the
   * kernel's thread, and may use the context as the kernel does. What it writes must depend on
   * `tensor` and `parameters` alone, so `user` must not point to anything of one call's. */
  OpdockError* (*pack)(void* user, OpdockContext* context, const OpdockTensor* tensor,
                       OpdockInts parameters, void* memory);
  void* user;
} OpdockPackDef;

typedef struct OpdockPackingExtension {
  uint32_t struct_size;
  /* Gives the packed form of a tensor, to read until the kernel returns. For a constant on the CPU,
   * or a view of one, the host packs at the first call and keeps the result until the constant or
   * the plugin is gone. For any other tensor it packs into scratch memory at each call. */
  OpdockError* (*get_packed)(OpdockContext* context, const OpdockTensor* tensor,
                             const OpdockPackDef* def, const void** packed);
} OpdockPackingExtension;

#ifdef __cplusplus
}
#endif

#endif /* OPDOCK_EXT_PACKING_H_ */
