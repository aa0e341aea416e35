// Keeps libtorch's dispatcher up to date with a runtime, from the moment the library is loaded.
#include <opdock/host.h>
#include <opdock/torch.h>

#include <map>
#include <mutex>

#include "hosts/engines/torch/libtorch/definition.h"
#include "hosts/engines/torch/native/threads.h"

namespace opdock::torch {
namespace {

void warn(const std::string& message) {
  shim.warn("opdock_torch_register", "opdock", 0, text("opdock: ", message).c_str());
}

class Library {
 public:
  static Library& instance() {
    static auto* const library = new Library;
    return *library;
  }

  OpdockRuntime* update() {
    const std::scoped_lock lock(mutex_);
    if (!runtime_) start();
    // Read first, so that a reload in between makes the next call look again.
    const uint64_t generation = opdock_runtime_generation(runtime_->raw());
    if (generation_ != generation) follow_runtime();
    generation_ = generation;
    return runtime_->raw();
  }

  bool hand_over(const std::string& name, std::string_view contract) {
    const std::scoped_lock lock(mutex_);
    const auto found = definitions_.find(name);
    if (found == definitions_.end() || found->second.contract() != contract) return false;
    found->second.drop_kernels();
    return true;
  }

 private:
  void start() {
    if (!is_prepared_) {
      find_shim();
      prepare_definitions([] { instance().update_if_outdated(); });
      watch_for_forks();
      is_prepared_ = true;
    }
    const auto log = [](void* /*user*/, int32_t level, const char* message) {
      if (level >= OPDOCK_LOG_WARNING) warn(message);
    };
    runtime_.emplace(OpdockRuntimeOptions{.struct_size = sizeof(OpdockRuntimeOptions), .log = log});
  }

  void update_if_outdated() {
    if (generation_ != opdock_runtime_generation(runtime_->raw())) update();
  }

  void follow_runtime() {
    std::map<const Definition*, const OpdockOp*> in_force;
    for (const std::string& name : runtime_->op_names()) {
      try {
        const Declaration declaration(runtime_->raw(), name);
        const std::string contract = declaration.contract();
        // A program that is exported after a reload has the digest in the op's name.
        for (const std::string& digest : {std::string(), declaration.digest()}) {
          const Definition* definition = find_or_define(declaration, digest);
          if (definition == nullptr) break;
          if (definition->contract() == contract) in_force[definition] = declaration.op();
        }
      } catch (const std::exception& error) {
        warn(text(name, " is left out of PyTorch's ops: ", error.what()));
      }
    }
    for (auto& [name, definition] : definitions_) definition.bind(in_force[&definition]);
  }

  // Null if Python's opdock.torch has defined the op.
  const Definition* find_or_define(const Declaration& declaration, const std::string& digest) {
    const auto name_of = [&](Form form) {
      return text(declaration.name_space(), "::", declaration.name(form, digest));
    };
    const std::string name = name_of(declaration.forms().front());
    if (const auto found = definitions_.find(name); found != definitions_.end()) {
      return &found->second;
    }
    for (const Form form : declaration.forms()) {
      if (!has_operator(name_of(form))) continue;
      require(has_operator(python_marker), name_of(form), " exists already");
      return nullptr;
    }
    Definition& definition = definitions_.try_emplace(name, declaration).first->second;
    definition.define(declaration, digest);
    return &definition;
  }

  std::mutex mutex_;
  bool is_prepared_ = false;
  std::optional<Runtime> runtime_;
  std::atomic<uint64_t> generation_ = UINT64_MAX;  // the one that the dispatcher reflects
  std::map<std::string, Definition> definitions_;  // by the name of the op that users call
};

// The order of a program's libraries does not matter: looking up a function of libtorch's makes the
// dynamic linker initialise that library first.
[[gnu::constructor]] void register_when_loaded() {
  auto* const warning =
      reinterpret_cast<decltype(shim.warn)>(find_function(cpu_library, "aoti_torch_warn"));
  if (warning == nullptr) return;
  if (OpdockError* error = opdock_torch_register(nullptr)) {
    warning("opdock_torch_register", "opdock", 0,
            text("opdock: no op is registered: ", opdock_error_message(error)).c_str());
    opdock_error_release(error);
  }
}

}  // namespace
}  // namespace opdock::torch

OpdockError* opdock_torch_register(OpdockRuntime** runtime) {
  try {
    OpdockRuntime* const in_use = opdock::torch::Library::instance().update();
    if (runtime != nullptr) *runtime = in_use;
    return nullptr;
  } catch (...) {
    return opdock::detail::current_error(opdock_error_create);
  }
}

// For Python's opdock.torch alone. If this library has defined the op of that name with that
// contract, it drops its kernels, so that Python can add its own, and returns true.
extern "C" OPDOCK_EXPORT bool opdock_torch_hand_over(const char* name, const char* contract) {
  return opdock::torch::Library::instance().hand_over(name, contract);
}
