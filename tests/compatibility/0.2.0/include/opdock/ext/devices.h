/* The extension through which a plugin adds a kind of device. abi.h's conventions hold here. */
#ifndef OPDOCK_EXT_DEVICES_H_
#define OPDOCK_EXT_DEVICES_H_

#include <opdock/abi.h>

#ifdef __cplusplus
extern "C" {
#endif

#define OPDOCK_EXTENSION_DEVICES "opdock.devices"

/* A kind of device. Its functions are called from any thread, and never during registration. */
typedef struct OpdockDeviceDef {
  uint32_t struct_size;
  int32_t type;
  void* user;
  /* How many there are. If there is none, an error may say why. */
  OpdockError* (*count)(void* user, const OpdockHost* host, int32_t* count);
  /* Memory aligned to 64 bytes, for use on `stream`. `release` gets the same size and stream, and
   * may come while work that uses the memory is still queued there. */
  OpdockError* (*allocate)(void* user, const OpdockHost* host, int32_t index, size_t size,
                           void* stream, void** memory);
  void (*release)(void* user, int32_t index, void* memory, size_t size, void* stream);
  /* Copies between tensors of one shape that have elements. On one device, they have any strides
   * and dtypes. Otherwise one is on the CPU, both are row-major with one dtype, and the copy is
   * done with the CPU's memory when it returns. */
  OpdockError* (*copy)(void* user, const OpdockHost* host, const OpdockTensor* to,
                       const OpdockTensor* from, void* stream);
  /* Waits for all work on all devices of this kind. The host calls it before it unloads code. */
  void (*synchronize)(void* user);
  /* Makes what is queued on `later` from now on wait for all that is queued on `earlier` so far,
   * without blocking the caller. NULL if the device has only one queue. */
  OpdockError* (*order_streams)(void* user, const OpdockHost* host, int32_t index, void* earlier,
                                void* later);
  /* Blocks until all that is queued on `stream` has ended, unless the stream is being captured.
   * If it is NULL, the host calls `synchronize`. */
  OpdockError* (*wait)(void* user, const OpdockHost* host, int32_t index, void* stream);
  /* As `release`, for the memory of a tensor. Its stream may have been destroyed by now, and any
   * stream that was made to wait for that one may still be using the memory. If it is NULL, the
   * host calls `release`. */
  void (*retire)(void* user, int32_t index, void* memory, size_t size, void* stream);
  /* Nonzero if work on `stream`, which is not NULL, is being recorded to be run again later, as in
   * a CUDA graph. The host never unloads code that such a recording may hold. May be NULL. */
  int32_t (*is_captured)(void* user, int32_t index, void* stream);
} OpdockDeviceDef;

typedef struct OpdockDevicesExtension {
  uint32_t struct_size;
  void (*add_device)(OpdockRegistrar* registrar, const OpdockDeviceDef* device);
} OpdockDevicesExtension;

#ifdef __cplusplus
}
#endif

#endif /* OPDOCK_EXT_DEVICES_H_ */
