// The communicator of NVIDIA GPUs. It calls nothing newer than NCCL 2.14, as the process may have
// an engine's own NCCL loaded already.

#include <nccl.h>
#include <opdock/communicator.h>
#include <opdock/cuda.h>

#include <memory>
#include <optional>

#include "nccl/queue.h"

namespace opdock::nccl {
namespace {

struct Group {
  int gpu;
  int size;
  Queue& queue;
  ncclComm_t comm = nullptr;
  bool is_in_graph = false;

  void check(ncclResult_t result, const char* function) const {
    if (result != ncclSuccess) fail(ErrorCode::failed, function, ": ", describe(result, comm));
  }
};

std::optional<ncclDataType_t> datatype_of(DType dtype) {
  if (dtype == dtype_of<float>()) return ncclFloat32;
  if (dtype == dtype_of<Float16>()) return ncclFloat16;
  if (dtype == dtype_of<BFloat16>()) return ncclBfloat16;
  if (dtype == dtype_of<double>()) return ncclFloat64;
  if (dtype == dtype_of<int8_t>()) return ncclInt8;
  if (dtype == dtype_of<int32_t>()) return ncclInt32;
  if (dtype == dtype_of<int64_t>()) return ncclInt64;
  if (dtype == dtype_of<uint8_t>()) return ncclUint8;
  if (dtype == dtype_of<uint32_t>()) return ncclUint32;
  if (dtype == dtype_of<uint64_t>()) return ncclUint64;
  return std::nullopt;
}

ncclRedOp_t op_of(int32_t reduction) {
  switch (reduction) {
    case OPDOCK_REDUCE_MEAN:
      return ncclAvg;
    case OPDOCK_REDUCE_PROD:
      return ncclProd;
    case OPDOCK_REDUCE_MIN:
      return ncclMin;
    case OPDOCK_REDUCE_MAX:
      return ncclMax;
    default:
      return ncclSum;
  }
}

int32_t can_reduce(void* /*user*/, OpdockDType dtype, int32_t reduction) {
  return datatype_of(dtype) && reduction <= OPDOCK_REDUCE_MAX ? 1 : 0;
}

// Each group starts from an id of its own, where ncclCommSplit would need all the parent's ranks.
OpdockError* connect(void* /*user*/, const OpdockHost* host, const OpdockConnecting* connecting,
                     void** result) {
  return catch_errors(host, [&] {
    const int gpu = connecting->device.index;
    const cuda::DeviceGuard guard(gpu);
    auto group =
        std::make_unique<Group>(gpu, static_cast<int>(connecting->rank_count), Queue::of_gpu(gpu));
    ncclUniqueId id{};
    if (connecting->position == 0) group->check(ncclGetUniqueId(&id), "ncclGetUniqueId");
    detail::check(host, connecting->share(connecting->share_user, &id, sizeof id));

    const watchdog::Deadline deadline("ncclCommInitRank", connecting->timeout);
    ncclComm_t comm = nullptr;
    group->check(ncclCommInitRank(&comm, group->size, id, connecting->position),
                 "ncclCommInitRank");
    group->comm = comm;
    *result = group.release();
  });
}

void all_to_all(const Group& group, const OpdockTransfer& transfer, cudaStream_t stream) {
  const auto bytes = static_cast<size_t>(transfer.count) * DType(transfer.dtype).size();
  group.check(ncclGroupStart(), "ncclGroupStart");
  ncclResult_t result = ncclSuccess;
  for (int peer = 0; peer < group.size && result == ncclSuccess; ++peer) {
    const char* from = static_cast<const char*>(transfer.from) + peer * bytes;
    char* to = static_cast<char*>(transfer.to) + peer * bytes;
    result = ncclSend(from, bytes, ncclUint8, peer, group.comm, stream);
    if (result == ncclSuccess) result = ncclRecv(to, bytes, ncclUint8, peer, group.comm, stream);
  }
  // Also after an error, or this thread's later calls would all join the group.
  const ncclResult_t end = ncclGroupEnd();
  group.check(result, "ncclSend or ncclRecv");
  group.check(end, "ncclGroupEnd");
}

void enqueue(const Group& group, const OpdockTransfer& transfer, cudaStream_t stream) {
  const void* from = transfer.from;
  void* to = transfer.to;
  const auto count = static_cast<size_t>(transfer.count);
  const ncclDataType_t type = datatype_of(transfer.dtype).value_or(ncclNumTypes);
  const ncclRedOp_t op = op_of(transfer.reduction);
  ncclComm_t comm = group.comm;
  switch (transfer.kind) {
    case OPDOCK_COLLECTIVE_ALL_REDUCE:
      return group.check(ncclAllReduce(from, to, count, type, op, comm, stream), "ncclAllReduce");
    case OPDOCK_COLLECTIVE_REDUCE_SCATTER:
      return group.check(ncclReduceScatter(from, to, count, type, op, comm, stream),
                         "ncclReduceScatter");
    case OPDOCK_COLLECTIVE_ALL_GATHER:
      return group.check(ncclAllGather(from, to, count, type, comm, stream), "ncclAllGather");
    case OPDOCK_COLLECTIVE_BROADCAST:
      return group.check(ncclBroadcast(from, to, count, type, transfer.root, comm, stream),
                         "ncclBroadcast");
    case OPDOCK_COLLECTIVE_ALL_TO_ALL:
      return all_to_all(group, transfer, stream);
    default:
      fail(ErrorCode::unimplemented, "NCCL has no collective of the kind ", transfer.kind);
  }
}

OpdockError* transfer(void* raw, const OpdockHost* host, const OpdockTransfer* transfer) {
  return catch_errors(host, [&] {
    auto& group = *static_cast<Group*>(raw);
    const cuda::DeviceGuard guard(group.gpu);
    // Even queueing waits for the other ranks, whenever NCCL has a connection to set up.
    const watchdog::Deadline deadline("queueing an NCCL collective", transfer->timeout);
    ncclResult_t state = ncclSuccess;
    group.check(ncclCommGetAsyncError(group.comm, &state), "ncclCommGetAsyncError");
    group.check(state, "an earlier collective");

    auto* stream = static_cast<cudaStream_t>(transfer->stream);
    cudaStreamCaptureStatus capture = cudaStreamCaptureStatusNone;
    cuda::check(cudaStreamIsCapturing(stream, &capture), "asking about the stream");
    if (capture != cudaStreamCaptureStatusNone) {
      // What is captured does not run now, and its events can't be asked about.
      group.is_in_graph = true;
      return enqueue(group, *transfer, stream);
    }
    group.queue.order(stream);
    enqueue(group, *transfer, stream);
    group.queue.add(group.comm, stream, transfer->timeout);
  });
}

// ncclCommDestroy and ncclCommAbort wait for a machine's other ranks, which may be busy or dead,
// and until every graph that holds the communicator is destroyed. So one that has either lasts
// until the process ends.
void disconnect(void* raw, int32_t /*has_failed*/) {
  const std::unique_ptr<Group> group(static_cast<Group*>(raw));
  if (group->size > 1 || group->is_in_graph) return;
  group->queue.wait_until_empty();
  const cuda::DeviceGuard guard(group->gpu, std::nothrow);
  if (guard.has_succeeded()) ncclCommDestroy(group->comm);
}

void add_nccl(PluginBuilder& plugin) {
  add_communicator(plugin, {.struct_size = sizeof(OpdockCommunicatorDef),
                            .device_type = OPDOCK_DEVICE_CUDA,
                            .max_count = INT64_MAX,
                            .can_reduce = can_reduce,
                            .connect = connect,
                            .transfer = transfer,
                            .disconnect = disconnect});
}

}  // namespace
}  // namespace opdock::nccl

OPDOCK_PLUGIN(nccl, OPDOCK_VERSION, p) { opdock::nccl::add_nccl(p); }
