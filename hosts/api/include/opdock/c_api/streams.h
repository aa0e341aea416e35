/* For a host that works on streams of its own. c_api.h's conventions hold here. */
#ifndef OPDOCK_C_API_STREAMS_H_
#define OPDOCK_C_API_STREAMS_H_

#include <opdock/c_api.h>

#ifdef __cplusplus
extern "C" {
#endif

/* As opdock_tensor_empty, which is this with the default stream. Like the outputs of a call, the
 * memory is ready for work on `stream` and is released in its order. So the stream must outlive the
 * tensor, and must be made to wait for any other that uses it. */
OPDOCK_EXPORT OpdockError* opdock_tensor_empty_on_stream(OpdockRuntime* runtime, OpdockInts shape,
                                                         OpdockDType dtype, OpdockDevice device,
                                                         void* stream, const OpdockTensor** tensor);

#ifdef __cplusplus
}
#endif

#endif /* OPDOCK_C_API_STREAMS_H_ */
