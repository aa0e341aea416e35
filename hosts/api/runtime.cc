// c_api/runtime.h: versions, errors and runtimes.

#include "hosts/api/runtime.h"

#include <array>
#include <cstdlib>

#include "core/base/error.h"
#include "core/base/usable_cpus.h"
#include "core/call/call.h"
#include "core/call/transfer.h"
#include "core/call/workspace.h"
#include "core/tensor/tensor.h"
#include "hosts/api/host_resources.h"
#include "hosts/distributed/collectives/arithmetic.h"
#include "hosts/distributed/hooks.h"

using namespace opdock;
using namespace opdock::core;

namespace {

std::unique_ptr<ThreadPool> choose_pool(const OpdockRuntimeOptions& options, int configured) {
  constexpr int most_threads = 4096;
  if (options.thread_pool != nullptr) return std::make_unique<api::HostPool>(options.thread_pool);
  const int threads = options.threads != 0 ? options.threads : configured;
  require(threads >= 0 && threads <= most_threads, "the number of threads is ", threads,
          ", but must be from 0 to ", most_threads);
  return make_thread_pool(threads);
}

Allocator choose_allocator(const OpdockRuntimeOptions& options) {
  if (options.allocator == nullptr) return caching_allocator();
  const Allocator allocator = api::read_allocator(options.allocator);
  require(Device(allocator.device).is_cpu(), "a runtime's allocator must serve the CPU, not ",
          Device(allocator.device), "; pass a device's allocator with each call");
  return allocator;
}

Runtime::LogSink choose_sink(const OpdockRuntimeOptions& options) {
  if (options.log == nullptr) return {};
  return [log = options.log, user = options.log_user](LogLevel level, const char* message) {
    log(user, static_cast<int32_t>(level), message);
  };
}

// The core's SumFunction. With the standard op, the gradient of a broadcast input is summed on its
// own device and on all threads.
bool sum_with_standard_op(CallContext& context, const OpdockTensor& to, const OpdockTensor& from) {
  const Op* op = dist::find_standard_op(context.snapshot(), "sum");
  const DType dtype = from.dtype;
  if (op == nullptr || !(dtype.is_float() || dtype.is_complex())) return false;
  ArenaList<int64_t> axes(context.arena());
  for (int axis = 0; axis < from.rank; ++axis) {
    if (to.shape[axis] != from.shape[axis]) axes.push_back(axis);
  }
  OpdockTensor terms = describe_dense(shape_of(from), dtype, from.device, context.arena());
  terms.data = from.data;
  terms.strides = from.strides;
  // To the op, an empty list of axes stands for all of them.
  if (axes.size() == 0) {
    transfer(context, to, terms);
    return true;
  }
  const std::array<OpdockValue, 4> args{tensor_value(&terms), Value(Shape(axes.items())),
                                        Value(DType(to.dtype)), Value(true)};
  OpdockValue output = tensor_value(&to);
  call(*op, args, {&output, 1}, context.nested_options());
  return true;
}

[[noreturn]] void fail_unknown_op(const OpdockRuntime& runtime, std::string_view name) {
  std::string searched;
  const std::string lock = runtime.loader.lock_file();
  for (const std::filesystem::path& directory : runtime.loader.directories()) {
    searched += text("\n  ", directory.native());
  }
  if (const size_t rejected = runtime.loader.rejected_count(); rejected > 0) {
    searched += text("\nOf the files there, ", rejected, rejected == 1 ? " is" : " are",
                     " rejected; `opdock doctor` says why.");
  }
  const EpochGuard guard(Workspace::of_this_thread().reader);
  fail(ErrorCode::not_found, "there is no op named ", name,
       suggest(name, runtime.core.registry().current().op_names()),
       searched.empty() ? "\nThere are no plugin directories." : "\nPlugins were looked for in:",
       searched, lock.empty() ? "" : text("\nOnly the files in the lock ", lock, " are used."),
       runtime.loader.describe_waiting_files());
}

OpdockValue owned_string(std::string_view text) {
  char* copy = strndup(text.data(), text.size());
  if (copy == nullptr) throw std::bad_alloc();
  Value value(std::string_view(copy, text.size()));
  value.flags = OPDOCK_VALUE_OWNED;
  return value;
}

}  // namespace

OpdockRuntime::OpdockRuntime(const OpdockRuntimeOptions& options, loader::Settings settings)
    : core(choose_pool(options, settings.threads), choose_allocator(options), choose_sink(options)),
      loader(core, std::move(settings)) {
  core.set_sum_function(sum_with_standard_op);
  dist::install_hooks(core, loader);
}

const char* opdock_version() { return OPDOCK_VERSION; }

uint32_t opdock_abi_version() { return OPDOCK_ABI_VERSION; }

int32_t opdock_usable_cpus() { return usable_cpus(); }

OpdockError* opdock_error_create(int32_t code, const char* message) {
  return create_error(code, message);
}

int32_t opdock_error_code(const OpdockError* error) { return error->code; }

const char* opdock_error_message(const OpdockError* error) { return error->message.c_str(); }

void opdock_error_release(OpdockError* error) { release_error(error); }

void opdock_value_release(OpdockValue* value) {
  if (value != nullptr) release_value(*value);
}

OpdockError* opdock_runtime_create(const OpdockRuntimeOptions* options, OpdockRuntime** runtime) {
  return catch_errors([&] {
    const auto known =
        options != nullptr ? read_sized(options, "OpdockRuntimeOptions") : OpdockRuntimeOptions{};
    require((known.flags & ~(OPDOCK_RUNTIME_ISOLATED | OPDOCK_RUNTIME_RETRY_REJECTED)) == 0,
            "OpdockRuntimeOptions has unknown flags: ", known.flags);
    const bool is_isolated = (known.flags & OPDOCK_RUNTIME_ISOLATED) != 0;
    loader::Settings settings =
        loader::read_settings({known.directories, known.directory_count}, is_isolated, known.lock);
    settings.retries_rejections = (known.flags & OPDOCK_RUNTIME_RETRY_REJECTED) != 0;
    *runtime = new OpdockRuntime(known, std::move(settings));
  });
}

void opdock_runtime_destroy(OpdockRuntime* runtime) { delete runtime; }

OpdockError* opdock_runtime_load(OpdockRuntime* runtime, const char* path) {
  return catch_errors([&] { runtime->loader.load(path); });
}

OpdockError* opdock_runtime_load_entry(OpdockRuntime* runtime, OpdockPluginEntry entry) {
  return catch_errors([&] { runtime->loader.load(entry); });
}

OpdockError* opdock_runtime_reload(OpdockRuntime* runtime) {
  return catch_errors([&] { runtime->loader.reload(); });
}

OpdockError* opdock_runtime_unload(OpdockRuntime* runtime, const char* path_or_name) {
  return catch_errors([&] { runtime->loader.unload(path_or_name); });
}

OpdockError* opdock_runtime_format_lock(const OpdockRuntime* runtime, const char* directory,
                                        OpdockValue* lock) {
  return catch_errors([&] {
    *lock = owned_string(
        runtime->loader.lock_text(directory != nullptr ? loader::absolute_path(directory) : ""));
  });
}

uint64_t opdock_runtime_generation(const OpdockRuntime* runtime) {
  return runtime->core.registry().generation();
}

OpdockError* opdock_runtime_op_names(const OpdockRuntime* runtime, OpdockValue* names) {
  *names = {};
  OpdockError* error = catch_errors([&] {
    const EpochGuard guard(Workspace::of_this_thread().reader);
    const std::vector<std::string_view> all = runtime->core.registry().current().op_names();
    *names = allocate_list(all.size());
    std::ranges::transform(all, names->as.list.data, owned_string);
  });
  if (error != nullptr) release_value(*names);
  return error;
}

OpdockError* opdock_runtime_find(OpdockRuntime* runtime, const char* name, const OpdockOp** op) {
  return catch_errors([&] {
    *op = runtime->core.find_op(name);
    if (*op != nullptr) return;
    runtime->loader.rescan();
    *op = runtime->core.find_op(name);
    if (*op == nullptr) fail_unknown_op(*runtime, name);
  });
}
