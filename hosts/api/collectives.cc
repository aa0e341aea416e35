// c_api/collectives.h

#include "hosts/api/collectives.h"

#include <opdock/c_api/collectives.h>

#include <cstdlib>

#include "core/collective/collectives.h"
#include "core/collective/grouping.h"
#include "core/error.h"

using namespace opdock;
using namespace opdock::core;

namespace {

// As the launchers of Open MPI, MPICH and Slurm tell it.
bool is_one_of_several() {
  for (const char* name : {"OMPI_COMM_WORLD_SIZE", "PMI_SIZE"}) {
    if (const char* size = secure_getenv(name)) return std::string_view(size) != "1";
  }
  return secure_getenv("PMIX_RANK") != nullptr;
}

void load_communicator(OpdockRuntime& runtime, int32_t device_type, bool is_adopting) {
  const auto load = [&](const char* file) {
    runtime.loader.load(loader::installed_path("opdock/communicators") / file);
  };
  if (device_type == OPDOCK_DEVICE_CPU && (is_adopting || is_one_of_several())) {
    try {
      load("mpi.so");
    } catch (const Error&) {
      rethrow_about("reaching the other ranks needs opdock's MPI plugin");
    }
  } else if (device_type == OPDOCK_DEVICE_CUDA) {
    try {
      load("nccl.so");
    } catch (const Error& error) {
      runtime.core.warn_once(text("without NCCL, collectives go through the CPU: ", error.what()));
    }
  }
}

Shape numbers(OpdockInts grouping) {
  require(grouping.data != nullptr || grouping.size == 0, "the grouping is null");
  return {grouping.data, grouping.size};
}

}  // namespace

void opdock::api::provide_communicators(OpdockRuntime& runtime) {
  runtime.core.world().set_provider([&runtime](int32_t device_type, bool is_adopting) {
    load_communicator(runtime, device_type, is_adopting);
  });
}

OpdockError* opdock_world_join(OpdockRuntime* runtime, const OpdockWorldOptions* options) {
  return catch_errors([&] {
    const auto given =
        options != nullptr ? read_sized(options, "OpdockWorldOptions") : OpdockWorldOptions{};
    require(given.check >= 0 && given.check <= OPDOCK_CHECK_ON_CPU,
            "OpdockWorldOptions has the unknown check ", given.check);
    World::Options known;
    if (given.adopted != nullptr) known.adopted = *given.adopted;
    if (given.timeout != 0) known.timeout = given.timeout;
    if (given.check == OPDOCK_CHECK_ALWAYS) known.check = World::Check::always;
    if (given.check == OPDOCK_CHECK_NEVER) known.check = World::Check::never;
    if (given.check == OPDOCK_CHECK_ON_CPU) known.check = World::Check::on_cpu;
    runtime->core.world().join(known);
  });
}

int32_t opdock_world_has_joined(OpdockRuntime* runtime) {
  return runtime->core.world().has_joined() ? 1 : 0;
}

OpdockError* opdock_world_locate(OpdockRuntime* runtime, int32_t* rank, int32_t* size) {
  return catch_errors([&] {
    *rank = runtime->core.world().rank();
    *size = runtime->core.world().size();
  });
}

OpdockError* opdock_world_barrier(OpdockRuntime* runtime, OpdockInts grouping) {
  return catch_errors([&] {
    try {
      if (grouping.size > 0) check_grouping(numbers(grouping));
      barrier(runtime->core.world().group_in(numbers(grouping)));
    } catch (const Error&) {
      rethrow_about("barrier");
    }
  });
}

OpdockError* opdock_grouping_by_stride(int64_t ranks, int64_t stride, int64_t group_size,
                                       int64_t* grouping) {
  return catch_errors(
      [&] { std::ranges::copy(grouping_by_stride(ranks, stride, group_size), grouping); });
}

OpdockError* opdock_grouping_describe(OpdockInts grouping, int64_t* group_size, int64_t* stride) {
  return catch_errors([&] {
    *group_size = check_grouping(numbers(grouping));
    *stride = stride_of(numbers(grouping));
  });
}

OpdockError* opdock_grouping_transpose(OpdockInts grouping, int64_t* transposed) {
  return catch_errors([&] {
    check_grouping(numbers(grouping));
    std::ranges::copy(core::transposed(numbers(grouping)), transposed);
  });
}
