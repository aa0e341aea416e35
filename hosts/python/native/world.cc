#include "hosts/python/native/world.h"

#include <opdock/c_api/collectives.h>

#include <vector>

#include "hosts/python/native/attributes.h"
#include "hosts/python/native/distributed.h"
#include "hosts/python/native/sharding.h"
#include "hosts/python/native/world_hooks.h"

namespace opdock::python {
namespace {

void join(RuntimeHandle& runtime, nb::handle adopted, double timeout, int32_t check) {
  const int64_t number = adopted.is_none() ? 0 : to_int(adopted);
  const OpdockWorldOptions options{sizeof options, check, timeout,
                                   adopted.is_none() ? nullptr : &number};
  runtime.run([&] { return opdock_world_join(runtime.raw(), &options); });
}

nb::tuple locate_in_world(RuntimeHandle& runtime) {
  int32_t rank = 0;
  int32_t size = 0;
  runtime.run([&] { return opdock_world_locate(runtime.raw(), &rank, &size); });
  return nb::make_tuple(rank, size);
}

void barrier(RuntimeHandle& runtime, nb::handle group) {
  Arena arena;
  const OpdockInts grouping = to_raw_ints(group, arena);
  runtime.run([&] { return opdock_world_barrier(runtime.raw(), grouping); });
}

void count_from_python(const RuntimeHandle& runtime, nb::handle op, const nb::tuple& objects,
                       const nb::bytes& cause) {
  count_failed_call(runtime, op.is_none() ? nullptr : nb::cast<const char*>(op),
                    {borrow_items(objects).data(), objects.size()}, cause.c_str());
}

nb::tuple by_stride(int32_t ranks, int32_t stride, int32_t group_size) {
  std::vector<int64_t> grouping(std::max(ranks, 0));
  check(opdock_grouping_by_stride(ranks, stride, group_size, grouping.data()));
  return to_tuple(grouping);
}

nb::tuple describe_grouping(nb::handle group) {
  Arena arena;
  int64_t group_size = 0;
  int64_t stride = 0;
  check(opdock_grouping_describe(to_raw_ints(group, arena), &group_size, &stride));
  return nb::make_tuple(group_size, stride);
}

nb::tuple transpose(nb::handle group) {
  Arena arena;
  const OpdockInts grouping = to_raw_ints(group, arena);
  std::vector<int64_t> transposed(grouping.size);
  check(opdock_grouping_transpose(grouping, transposed.data()));
  return to_tuple(transposed);
}

}  // namespace

void count_failed_call(const RuntimeHandle& runtime, const char* op, Span<PyObject* const> objects,
                       const char* cause) {
  const OpdockMesh* mesh = find_mesh(objects);
  without_gil([&]() -> OpdockError* {
    opdock_world_count_failed_call(runtime.raw(), op, mesh, cause);
    return nullptr;
  });
}

void define_world(nb::module_& module) {
  set_world_hooks();
  module.def("join_world", join, nb::arg(), nb::arg().none(), nb::arg(), nb::arg())
      .def("has_joined_world",
           [](const RuntimeHandle& runtime) { return opdock_world_has_joined(runtime.raw()) != 0; })
      .def("locate_in_world", locate_in_world)
      .def("barrier", barrier)
      .def("count_failed_call", count_from_python, nb::arg(), nb::arg().none(), nb::arg(),
           nb::arg())
      .def("failed_calls_of_thread", opdock_world_failed_calls_of_thread)
      .def("grouping_by_stride", by_stride)
      .def("describe_grouping", describe_grouping)
      .def("transpose_grouping", transpose);
}

}  // namespace opdock::python
