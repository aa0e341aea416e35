// The entry that ONNX Runtime calls, and the functions of <opdock/onnxruntime.h>.
#include <opdock/host.h>
#include <opdock/onnxruntime.h>

#include <algorithm>
#include <list>
#include <map>
#include <mutex>
#include <span>

#include <opdock/graph/node.h>
#include "hosts/engines/onnxruntime/native/custom_op.h"
#include "hosts/engines/onnxruntime/substitute/substitutions.h"

namespace opdock::onnxruntime {
namespace {

constexpr const char* domain_name = "ai.opdock";
// ONNX Runtime refuses options that have the domain twice.
constexpr const char* registered_key = "opdock.registered";

// An op without kernels is a view or calls another, on whatever device its tensors are.
bool runs_on(const OpdockOpInfo& op, int32_t device_type) {
  const std::span kernels(op.kernels, op.kernel_count);
  return device_type == OPDOCK_DEVICE_CPU || kernels.empty() ||
         std::ranges::count(kernels, device_type, &OpdockKernelInfo::device_type) > 0;
}

// For an op whose plugin is not in use, ONNX Runtime says only that it is not registered.
std::vector<std::string> describe_problems(const OpdockRuntime* runtime) {
  const OpdockFileList* list = nullptr;
  check(opdock_runtime_list_files(runtime, &list));
  std::vector<std::string> messages;
  for (const OpdockFileInfo* file : FileList(list)) {
    const bool is_missing =
        file->kind == OPDOCK_FILE_DIRECTORY && file->status == OPDOCK_STATUS_ABSENT;
    if (file->status != OPDOCK_STATUS_REJECTED && !(is_missing && *file->cause != '\0')) continue;
    messages.push_back(text("opdock does not use ", file->path, ": ", file->cause,
                            *file->remedy != '\0' ? "; " : "", file->remedy));
  }
  return messages;
}

// The ops of one runtime in one copy of ONNX Runtime. Session options only point to a domain, and
// nothing tells when they are gone, so all of this lasts as long as the process.
class Catalog {
 public:
  Catalog(const Api& api, OpdockRuntime* runtime) : api_(api), runtime_(runtime) {}

  const Api& api() const { return api_; }

  // Another thread may be reading an earlier domain, so new ops go into a new one.
  OrtCustomOpDomain* current_domain() {
    follow_runtime();
    if (domains_.empty() || domains_.back().op_count < ops_.size()) {
      Domain domain;
      api_.check(api_->CreateCustomOpDomain(domain_name, &domain.raw));
      fill(domains_.emplace_back(domain));
    }
    return domains_.back().raw;
  }

  void update_domains() {
    follow_runtime();
    for (Domain& domain : domains_) fill(domain);
  }

 private:
  struct Domain {
    OrtCustomOpDomain* raw = nullptr;
    size_t op_count = 0;
  };

  void fill(Domain& domain) {
    for (; domain.op_count < ops_.size(); ++domain.op_count) {
      api_.check(api_->CustomOpDomain_Add(domain.raw, ops_[domain.op_count]));
    }
  }

  void follow_runtime() {
    const uint64_t generation = opdock_runtime_generation(runtime_);
    if (generation_ == generation) return;
    Outputs names(1);
    OpdockValue& list = names.values()[0];
    check(opdock_runtime_op_names(runtime_, &list));
    for (const OpdockValue& name : std::span(list.as.list.data, list.as.list.size)) {
      follow(*graph::find_op(runtime_, {name.as.string.data, name.as.string.size}).describe());
    }
    generation_ = generation;
  }

  void follow(const OpdockOpInfo& info) {
    for (const int32_t device_type : {OPDOCK_DEVICE_CPU, OPDOCK_DEVICE_CUDA}) {
      const Key key(info.name, device_type);
      if (!runs_on(info, device_type) && !ops_by_key_.contains(key)) continue;
      const auto [found, is_new] =
          ops_by_key_.try_emplace(key, api_, runtime_, info.name, device_type);
      found->second.follow(info);
      if (is_new) ops_.push_back(&found->second);
    }
  }

  using Key = std::pair<std::string, int32_t>;

  Api api_;
  OpdockRuntime* runtime_;
  std::optional<uint64_t> generation_;
  std::map<Key, CustomOp> ops_by_key_;
  std::vector<const CustomOp*> ops_;  // in the order in which they came
  std::vector<Domain> domains_;
};

class Library {
 public:
  static Library& instance() {
    static auto* const library = new Library;
    return *library;
  }

  void use(OpdockRuntime* runtime) {
    const std::scoped_lock lock(mutex_);
    if (runtime == runtime_) return;
    runtime_ = runtime;
    earlier_catalogs_.splice(earlier_catalogs_.end(), catalogs_);
  }

  OrtCustomOpDomain* domain_for(const Api& api) {
    const std::scoped_lock lock(mutex_);
    auto found = std::ranges::find(catalogs_, api, &Catalog::api);
    if (found == catalogs_.end()) {
      found = catalogs_.emplace(found, api, runtime_in_use());
    }
    return found->current_domain();
  }

  OpdockRuntime* runtime() {
    const std::scoped_lock lock(mutex_);
    return runtime_in_use();
  }

  void update() {
    const std::scoped_lock lock(mutex_);
    for (Catalog& catalog : catalogs_) catalog.update_domains();
  }

 private:
  OpdockRuntime* runtime_in_use() const {
    return runtime_ != nullptr ? runtime_ : Runtime::shared().raw();
  }

  std::mutex mutex_;
  OpdockRuntime* runtime_ = nullptr;
  std::list<Catalog> catalogs_;
  std::list<Catalog> earlier_catalogs_;
};

}  // namespace
}  // namespace opdock::onnxruntime

using namespace opdock::onnxruntime;

// NOLINTNEXTLINE(readability-identifier-naming): ONNX Runtime names it.
extern "C" OPDOCK_EXPORT OrtStatus* RegisterCustomOps(OrtSessionOptions* options,
                                                      const OrtApiBase* base) {
  const Api api(*base);
  if (!api) {
    const std::string message =
        opdock::text("opdock needs ONNX Runtime 1.24 or newer, but this is ",
                     base->GetVersionString(), "; upgrade it");
    return base->GetApi(1)->CreateStatus(ORT_FAIL, message.c_str());
  }
  return api.catch_errors([&] {
    substitute_if_asked(api, options, Library::instance().runtime());
    int is_registered = 0;
    api.check(api->HasSessionConfigEntry(options, registered_key, &is_registered));
    if (is_registered != 0) return;
    log_warnings(api, describe_problems(Library::instance().runtime()));
    api.check(api->AddCustomOpDomain(options, Library::instance().domain_for(api)));
    api.check(api->AddSessionConfigEntry(options, registered_key, "1"));
  });
}

void opdock_onnxruntime_use_runtime(OpdockRuntime* runtime) { Library::instance().use(runtime); }

OpdockError* opdock_onnxruntime_update_options() {
  try {
    Library::instance().update();
    return nullptr;
  } catch (...) {
    return opdock::detail::current_error(opdock_error_create);
  }
}
