// c_api/mapping.h

#include "core/mapping/mapping.h"

#include <opdock/c_api/mapping.h>

#include <ranges>
#include <tuple>

#include "core/base/error.h"
#include "core/call/workspace.h"
#include "core/mapping/foreign_call.h"
#include "hosts/api/host_resources.h"
#include "hosts/api/runtime.h"

using namespace opdock::core;

namespace {

struct MappingList : OpdockMappingList {
  explicit MappingList(const Mappings& all) : OpdockMappingList{sizeof(OpdockMappingList)} {
    const auto keep = [&](const std::string& text) { return storage.copy(text).data(); };
    const auto infos = storage.make_array<const OpdockMappingInfo*>(all.size());
    for (const Mapping& mapping : std::views::values(all)) {
      const MappingManifest& manifest = mapping.manifest();
      infos[mapping_count++] = &storage.make<OpdockMappingInfo>(
          uint32_t{sizeof(OpdockMappingInfo)}, keep(manifest.dialect), keep(manifest.type),
          keep(manifest.op), keep(mapping.plugin->manifest().name), keep(mapping.plugin->file()));
    }
    mappings = infos.data();
  }

  Arena storage;
};

const OpdockOp& find_op(OpdockRuntime* runtime, const char* name, const ForeignOp& foreign) try {
  const OpdockOp* op = nullptr;
  check(opdock_runtime_find(runtime, name, &op));
  return *op;
} catch (...) {
  rethrow_about(foreign.name());
}

}  // namespace

OpdockError* opdock_runtime_map(OpdockRuntime* runtime, const OpdockMappingContext* context,
                                const OpdockKernelSignature** signature) {
  return catch_errors([&] {
    const ForeignOp foreign(context);
    const Registry& registry = runtime->core.registry();
    const EpochGuard guard(Workspace::of_this_thread().reader);
    if (!can_map(registry.current(), foreign)) runtime->loader.rescan();
    try {
      *signature = map(registry.current(), foreign).release();
    } catch (const opdock::Error& error) {
      if (error.code() != opdock::ErrorCode::not_found) throw;
      fail(error.code(), error.what(), runtime->loader.describe_waiting_files());
    }
  });
}

void opdock_kernel_signature_release(const OpdockKernelSignature* signature) {
  delete static_cast<const OwnedSignature*>(signature);
}

OpdockError* opdock_kernel_signature_infer(OpdockRuntime* runtime,
                                           const OpdockKernelSignature* signature,
                                           const OpdockMappingContext* context,
                                           const OpdockSymbols* symbols) {
  return catch_errors([&] {
    const ForeignOp foreign(context);
    const OpdockKernelSignature call = read_kernel_signature(signature);
    const auto known = symbols != nullptr ? read_sized(symbols, "OpdockSymbols") : OpdockSymbols{};
    infer_foreign(find_op(runtime, call.name, foreign), call, foreign,
                  {known.user, known.apply, known.equal, known.name});
  });
}

OpdockError* opdock_kernel_signature_call(OpdockRuntime* runtime,
                                          const OpdockKernelSignature* signature,
                                          const OpdockMappingContext* context,
                                          const OpdockCallOptions* options) {
  return catch_errors([&] {
    const ForeignOp foreign(context);
    const OpdockKernelSignature call = read_kernel_signature(signature);
    call_foreign(find_op(runtime, call.name, foreign), call, foreign,
                 opdock::api::HostOptions(options));
  });
}

OpdockError* opdock_kernel_signature_choose(OpdockRuntime* runtime,
                                            const OpdockKernelSignature* signature,
                                            const OpdockMappingContext* context,
                                            const OpdockOp** op, int64_t* kernel) {
  return catch_errors([&] {
    const ForeignOp foreign(context);
    const OpdockKernelSignature call = read_kernel_signature(signature);
    std::tie(*op, *kernel) =
        choose_for_foreign(find_op(runtime, call.name, foreign), call, foreign);
  });
}

OpdockError* opdock_runtime_list_mappings(const OpdockRuntime* runtime,
                                          const OpdockMappingList** list) {
  return catch_errors([&] {
    const EpochGuard guard(Workspace::of_this_thread().reader);
    *list = new MappingList(runtime->core.registry().current().mappings());
  });
}

void opdock_mapping_list_release(const OpdockMappingList* list) {
  delete static_cast<const MappingList*>(list);
}
