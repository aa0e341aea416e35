// Tensors whose parts lie on the ranks of a mesh, in C++17 over c_api/distributed.h. A DistTensor
// is a Tensor, so every Op, TypedOp and generated function takes one; convert their results back.
//
//   const opdock::Mesh mesh(runtime, {2, 2});
//   const opdock::DistTensor y(opdock::ops::softmax(opdock::shard(x, mesh, {0, -1}), -1));
//   opdock::Tensor whole = y.full();
#pragma once

#include <opdock/c_api/distributed.h>
#include <opdock/host.h>

#include <memory>
#include <utility>
#include <vector>

namespace opdock {

// Ranks arranged in a grid. Copies share the mesh, and its runtime must outlive all use of it.
class Mesh {
 public:
  // It holds `ranks` in row-major order, or else all ranks of the world.
  Mesh(const Runtime& runtime, Span<const int64_t> shape, Span<const int64_t> ranks = {}) {
    OpdockMesh* mesh = nullptr;
    check(opdock_mesh_create(runtime.raw(), {shape.data(), shape.size()},
                             {ranks.data(), ranks.size()}, &mesh));
    raw_.reset(mesh, opdock_mesh_release);
  }
  // Takes a reference of its own.
  explicit Mesh(OpdockMesh* raw) {
    opdock_mesh_retain(raw);
    raw_.reset(raw, opdock_mesh_release);
  }

  Span<const int64_t> shape() const { return span_of(opdock_mesh_shape(raw())); }
  Span<const int64_t> ranks() const { return span_of(opdock_mesh_ranks(raw())); }
  // This process's index in ranks().
  int64_t position() const { return opdock_mesh_position(raw()); }

  // While it is strict, a call that would have to gather a tensor fails.
  void set_strict(bool is_strict) const { opdock_mesh_set_strict(raw(), is_strict ? 1 : 0); }
  bool is_strict() const { return opdock_mesh_is_strict(raw()) != 0; }

  OpdockMesh* raw() const { return raw_.get(); }

 private:
  static Span<const int64_t> span_of(OpdockInts ints) { return {ints.data, ints.size}; }

  std::shared_ptr<OpdockMesh> raw_;
};

// The reduction that has yet to be applied to the ranks' values along a mesh dim.
enum class Partial : int32_t {
  none = OPDOCK_PARTIAL_NONE,
  sum = OPDOCK_PARTIAL_SUM,
  mean = OPDOCK_PARTIAL_MEAN,
  prod = OPDOCK_PARTIAL_PROD,
  max = OPDOCK_PARTIAL_MAX,
  min = OPDOCK_PARTIAL_MIN,
  any = OPDOCK_PARTIAL_ANY,
  all = OPDOCK_PARTIAL_ALL
};

namespace detail {

inline OpdockSharding sharding_of(const TensorView& tensor, const Mesh& mesh,
                                  Span<const int64_t> dims_mapping, Span<const Partial> partial) {
  require(tensor.raw() != nullptr, "the tensor is empty");
  require(dims_mapping.size() == tensor.shape().size(), "dims_mapping ", dims_mapping,
          " must have an entry for each axis of shape ", tensor.shape());
  require(partial.empty() || partial.size() == mesh.shape().size(),
          "partial must have an entry for each dim of the mesh ", mesh.shape());
  OpdockSharding sharding = opdock_sharding_replicated();
  for (size_t axis = 0; axis < dims_mapping.size() && axis < OPDOCK_MAX_RANK; ++axis) {
    sharding.dims_mapping[axis] = static_cast<int32_t>(dims_mapping[axis]);
    require(sharding.dims_mapping[axis] == dims_mapping[axis], "there is no mesh dim ",
            dims_mapping[axis]);
  }
  for (size_t dim = 0; dim < partial.size(); ++dim) {
    sharding.partial[dim] = static_cast<int32_t>(partial[dim]);
  }
  return sharding;
}

}  // namespace detail

// A tensor whose parts lie on the ranks of a mesh. Its shape is that of the whole. `dims_mapping`
// has, for each axis, the mesh dim over which the axis is sharded, or -1. `partial` has an entry
// for each mesh dim, or is empty.
class DistTensor : public Tensor {
 public:
  // Throws unless it is distributed, as the results of a call with a DistTensor are.
  explicit DistTensor(Tensor tensor) : Tensor(std::move(tensor)) { sharding(); }

  static bool is_distributed(const TensorView& tensor) {
    return tensor.raw() != nullptr && tensor.raw()->kind == OPDOCK_KIND_DISTRIBUTED;
  }

  // Over the memory of this rank's part of a tensor with that shape.
  static DistTensor from_local(const TensorView& local, const Mesh& mesh, Span<const int64_t> shape,
                               Span<const int64_t> dims_mapping, Span<const Partial> partial = {}) {
    const OpdockSharding sharding = detail::sharding_of(local, mesh, dims_mapping, partial);
    const OpdockTensor* made = nullptr;
    check(opdock_dist_from_local(mesh.raw(), local.raw(), {shape.data(), shape.size()}, &sharding,
                                 &made));
    return DistTensor(adopt(made));
  }

  Mesh mesh() const {
    OpdockMesh* mesh = nullptr;
    check(opdock_dist_describe(raw(), &mesh, nullptr, nullptr));
    return Mesh(mesh);
  }
  std::vector<int64_t> dims_mapping() const {
    const OpdockSharding all = sharding();
    return {all.dims_mapping, all.dims_mapping + rank()};
  }
  std::vector<Partial> partial() const {
    const OpdockSharding all = sharding();
    std::vector<Partial> reducers(mesh().shape().size());
    for (size_t dim = 0; dim < reducers.size(); ++dim) reducers[dim] = Partial{all.partial[dim]};
    return reducers;
  }

  // This rank's part.
  Tensor local() const {
    const OpdockTensor* part = nullptr;
    check(opdock_dist_describe(raw(), nullptr, nullptr, &part));
    opdock_tensor_retain(part);
    return adopt(part);
  }

  // full() gathers the whole tensor, and reshard() changes the sharding. All ranks of the mesh must
  // call them. Their results may share this tensor's memory.
  Tensor full(void* stream = nullptr) const {
    const OpdockCallOptions options{sizeof options, stream, nullptr, nullptr, 0};
    const OpdockTensor* whole = nullptr;
    check(opdock_dist_gather(raw(), &options, &whole));
    return adopt(whole);
  }
  DistTensor reshard(Span<const int64_t> dims_mapping, Span<const Partial> partial = {},
                     void* stream = nullptr) const {
    const OpdockSharding sharding = detail::sharding_of(*this, mesh(), dims_mapping, partial);
    const OpdockCallOptions options{sizeof options, stream, nullptr, nullptr, 0};
    const OpdockTensor* made = nullptr;
    check(opdock_dist_reshard(raw(), &sharding, &options, &made));
    return DistTensor(adopt(made));
  }

 private:
  OpdockSharding sharding() const {
    OpdockSharding sharding{};
    check(opdock_dist_describe(raw(), nullptr, &sharding, nullptr));
    return sharding;
  }
};

// Copies this rank's part out of a tensor that is the same on all ranks.
inline DistTensor shard(const TensorView& whole, const Mesh& mesh, Span<const int64_t> dims_mapping,
                        void* stream = nullptr) {
  const OpdockSharding sharding = detail::sharding_of(whole, mesh, dims_mapping, {});
  const OpdockCallOptions options{sizeof options, stream, nullptr, nullptr, 0};
  const OpdockTensor* made = nullptr;
  check(opdock_dist_shard(mesh.raw(), whole.raw(), &sharding, &options, &made));
  return DistTensor(Tensor::adopt(made));
}

}  // namespace opdock
