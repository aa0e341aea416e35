#include "hosts/python/native/distributed.h"

#include "hosts/python/native/attributes.h"
#include "hosts/python/native/operand.h"
#include "hosts/python/native/sharding.h"
#include "hosts/python/native/tensor_handle.h"

namespace opdock::python {
namespace {

nb::tuple tuple_of(OpdockInts numbers) { return to_tuple({numbers.data, numbers.size}); }

struct MeshHandle {
  // Takes over a reference.
  MeshHandle(OpdockMesh* raw, nb::handle runtime_object)
      : runtime(nb::borrow(runtime_object)), mesh(raw, opdock_mesh_release) {}

  nb::object runtime;
  std::unique_ptr<OpdockMesh, void (*)(OpdockMesh*)> mesh;
};

void initialise_mesh(MeshHandle* self, nb::handle runtime_object, nb::handle shape,
                     nb::handle ranks) {
  Arena arena;
  const OpdockInts sizes = to_raw_ints(shape, arena);
  const OpdockInts members = to_raw_ints(ranks, arena);
  auto& runtime = nb::cast<RuntimeHandle&>(runtime_object);
  OpdockMesh* mesh = nullptr;
  runtime.run([&] { return opdock_mesh_create(runtime.raw(), sizes, members, &mesh); });
  new (self) MeshHandle(mesh, runtime_object);
}

// Wraps what make(&tensor) stores, while other threads go on.
template <class Make>
nb::object make_tensor(nb::handle runtime, void* stream, const Make& make) {
  Tensor made;
  nb::cast<RuntimeHandle&>(runtime).run([&] {
    const OpdockTensor* tensor = nullptr;
    OpdockError* error = make(&tensor);
    made = Tensor::adopt(tensor);
    return error;
  });
  return TensorHandle::wrap(std::move(made), runtime, stream);
}

nb::object shard(const MeshHandle& self, nb::handle array, nb::handle encoded) {
  Operand whole(array);
  require_array(whole);
  const OpdockSharding sharding = to_sharding(encoded);
  const OpdockCallOptions options{sizeof options, whole.stream};
  nb::object tensor = make_tensor(self.runtime, whole.stream, [&](const OpdockTensor** made) {
    return opdock_dist_shard(self.mesh.get(), &whole, &sharding, &options, made);
  });
  wait_if_lent(array, whole.device, nb::cast<RuntimeHandle&>(self.runtime), whole.stream);
  return tensor;
}

nb::object from_local(const MeshHandle& self, nb::handle array, nb::handle shape,
                      nb::handle encoded) {
  Operand operand(array);
  require_array(operand);
  const Tensor local = share(operand);
  Arena arena;
  const OpdockInts whole = to_raw_ints(shape, arena);
  const OpdockSharding sharding = to_sharding(encoded);
  return make_tensor(self.runtime, operand.stream, [&](const OpdockTensor** made) {
    return opdock_dist_from_local(self.mesh.get(), local.raw(), whole, &sharding, made);
  });
}

nb::tuple describe_distributed(const TensorHandle& self) {
  OpdockMesh* mesh = nullptr;
  OpdockSharding sharding{};
  const OpdockTensor* local = nullptr;
  check(opdock_dist_describe(self.tensor.raw(), &mesh, &sharding, &local));
  opdock_mesh_retain(mesh);
  const nb::object handle = nb::cast(MeshHandle(mesh, self.runtime));
  opdock_tensor_retain(local);
  const nb::object part = TensorHandle::wrap(Tensor::adopt(local), self.runtime, self.stream);
  return nb::make_tuple(
      handle, from_sharding(sharding, self.tensor.rank(), opdock_mesh_shape(mesh).size), part);
}

// With None for a sharding it gathers.
nb::object reshard(const TensorHandle& self, nb::handle encoded) {
  const OpdockCallOptions options{sizeof options, self.stream};
  const bool gathers = encoded.is_none();
  const OpdockSharding sharding = gathers ? opdock_sharding_replicated() : to_sharding(encoded);
  return make_tensor(self.runtime, self.stream, [&](const OpdockTensor** made) {
    return gathers ? opdock_dist_gather(self.tensor.raw(), &options, made)
                   : opdock_dist_reshard(self.tensor.raw(), &sharding, &options, made);
  });
}

}  // namespace

const OpdockMesh* find_mesh(Span<PyObject* const> objects) {
  for (PyObject* object : objects) {
    const bool is_list = PyList_Check(object) || PyTuple_Check(object);
    for (PyObject* item : is_list ? borrow_items(object) : std::vector{object}) {
      if (nb::isinstance<MeshHandle>(item))
        return nb::cast<MeshHandle&>(nb::handle(item)).mesh.get();
      const TensorHandle* handle = TensorHandle::of(item);
      if (handle == nullptr || !is_distributed(*handle->tensor.raw())) continue;
      OpdockMesh* mesh = nullptr;
      check(opdock_dist_describe(handle->tensor.raw(), &mesh, nullptr, nullptr));
      return mesh;
    }
  }
  return nullptr;
}

void define_distributed(nb::module_& module) {
  using Self = const MeshHandle&;
  const auto any = nb::arg().none();
  nb::class_<MeshHandle>(module, "MeshHandle")
      .def("__init__", initialise_mesh)
      .def_ro("runtime", &MeshHandle::runtime)
      .def("shape", [](Self self) { return tuple_of(opdock_mesh_shape(self.mesh.get())); })
      .def("ranks", [](Self self) { return tuple_of(opdock_mesh_ranks(self.mesh.get())); })
      .def("position", [](Self self) { return opdock_mesh_position(self.mesh.get()); })
      .def("is_strict", [](Self self) { return opdock_mesh_is_strict(self.mesh.get()) != 0; })
      .def("set_strict",
           [](Self self, bool is_strict) { opdock_mesh_set_strict(self.mesh.get(), is_strict); })
      .def("shard", shard, any, any)
      .def("from_local", from_local, any, any, any);
  module.def("describe_distributed", describe_distributed);
  module.def("reshard", reshard, nb::arg(), any);
}

}  // namespace opdock::python
