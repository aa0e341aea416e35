#include "hosts/engines/onnxruntime/substitute/substitutions.h"

#include <dlfcn.h>
#include <opdock/graph/node.h>
#include <opdock/onnxruntime.h>

#include <algorithm>
#include <boost/json/parse.hpp>
#include <cstring>
#include <fstream>
#include <list>
#include <ranges>

#include "hosts/engines/onnxruntime/substitute/graph.h"

namespace opdock::onnxruntime {
namespace {

namespace json = boost::json;

// ONNX Runtime refuses to add a provider twice.
constexpr const char* added_key = "opdock.substituted";

// One copy of ONNX Runtime.
struct Engine {
  Api api;
  OrtEnv* env = nullptr;
  const OrtEpDevice* device = nullptr;
  const OrtLogger* logger = nullptr;
};

struct Registry {
  static Registry& instance() {
    static auto* const registry = new Registry;
    return *registry;
  }

  Engine& engine(const Api& api) {
    const auto found = std::ranges::find(engines, api, &Engine::api);
    return found != engines.end() ? *found : engines.emplace_back(api);
  }

  std::recursive_mutex mutex;  // ONNX Runtime calls back while the provider is registered
  std::list<Engine> engines;
  std::map<std::string, std::shared_ptr<NamedSubstitution>> by_name;
  std::atomic<void (*)(const char*)> warn = nullptr;
};

std::optional<std::string> entry(const Api& api, const OrtSessionOptions* options,
                                 const char* key) {
  size_t size = 0;
  if (!api.succeeds(api->GetSessionConfigEntry(options, key, nullptr, &size))) return std::nullopt;
  std::string value(size, 0);
  api.check(api->GetSessionConfigEntry(options, key, value.data(), &size));
  return value.c_str();
}

// ONNX Runtime answers by calling CreateEpFactories, with its logger.
void register_library(const Api& api, OrtEnv* env, const char* name) {
  Dl_info library{};
  dladdr(reinterpret_cast<void*>(&register_library), &library);
  api.check(api->RegisterExecutionProviderLibrary(env, name, library.dli_fname));
}

void write_warning(const Engine& engine, const std::string& message, const char* function) {
  engine.api.succeeds(engine.api->Logger_LogMessage(engine.logger, ORT_LOGGING_LEVEL_WARNING,
                                                    message.c_str(), "opdock", 0, function));
}

void register_provider(Engine& engine) {
  const Api& api = engine.api;
  // There is one environment in a process, and this gives another reference to it.
  if (engine.env == nullptr)
    api.check(api->CreateEnv(ORT_LOGGING_LEVEL_WARNING, "opdock", &engine.env));
  const auto find_device = [&] {
    const OrtEpDevice* const* devices = nullptr;
    size_t count = 0;
    api.check(api->GetEpDevices(engine.env, &devices, &count));
    for (const OrtEpDevice* device : std::span(devices, count)) {
      if (std::strcmp(api->EpDevice_EpName(device), provider_name) == 0) engine.device = device;
    }
    return engine.device != nullptr;
  };
  if (find_device()) return;
  register_library(api, engine.env, "opdock");
  require(find_device(), "ONNX Runtime has found no CPU for opdock's execution provider");
}

std::set<std::string, std::less<>> read_ops(OpdockRuntime* runtime, const std::string& list) {
  const OpdockMappingList* raw = nullptr;
  check(opdock_runtime_list_mappings(runtime, &raw));
  const std::shared_ptr<const OpdockMappingList> mappings(raw, opdock_mapping_list_release);
  std::set<std::string, std::less<>> names;
  for (const auto part : std::views::split(list, ',')) {
    std::string name(part.begin(), part.end());
    std::erase(name, ' ');
    const bool is_mapped = std::any_of(raw->mappings, raw->mappings + raw->mapping_count,
                                       [&](const auto* each) { return each->type == name; });
    if (!is_mapped) graph::with_subject("opdock.ops", [&] { graph::find_op(runtime, name); });
    names.insert(name);
  }
  return names;
}

// The time in each type of node that ONNX Runtime's own kernels have run, from its profile.
std::vector<substitution::UnmappedOp> read_profile(const char* path) {
  std::ifstream file(path);
  boost::system::error_code error;
  const json::value events = json::parse(file, error);
  require(!error && events.is_array(), path, " is not a profile of ONNX Runtime's");
  std::map<std::string, substitution::UnmappedOp> by_type;
  for (const json::value& event : events.get_array()) {
    const json::value* type = event.find_pointer("/args/op_name", error);
    const json::value* provider = event.find_pointer("/args/provider", error);
    if (type == nullptr || provider == nullptr || *provider == provider_name) continue;
    substitution::UnmappedOp& op = by_type[type->as_string().c_str()];
    op.op = type->as_string();
    op.count += 1;
    op.seconds += event.at("dur").to_number<double>() / 1e6;
  }
  const auto ops = std::views::values(by_type);
  return {ops.begin(), ops.end()};
}

std::vector<substitution::UnmappedOp> unmapped_ops(NamedSubstitution& named, const char* profile) {
  std::vector<substitution::UnmappedOp> ops;
  if (profile == nullptr) {
    const std::scoped_lock lock(named.mutex);
    for (const auto& [type, count] : named.unmapped_nodes) ops.push_back({type, count});
    return ops;
  }
  ops = read_profile(profile);
  const OpdockMappingList* list = nullptr;
  check(opdock_runtime_list_mappings(named.substitution.settings().runtime, &list));
  for (const OpdockMappingInfo* info : std::span(list->mappings, list->mapping_count)) {
    if (std::strcmp(info->dialect, "onnx") != 0) continue;
    std::erase_if(ops, [&](const substitution::UnmappedOp& op) { return op.op == info->type; });
  }
  opdock_mapping_list_release(list);
  return ops;
}

}  // namespace

void substitute_if_asked(const Api& api, OrtSessionOptions* options, OpdockRuntime* runtime) {
  const std::optional<std::string> policy = entry(api, options, "opdock.policy");
  if (!policy) return;
  Registry& registry = Registry::instance();
  const std::scoped_lock lock(registry.mutex);
  Engine& engine = registry.engine(api);
  const auto warn = [&engine](const std::string& message) {
    if (const auto hook = Registry::instance().warn.load()) return hook(message.c_str());
    write_warning(engine, message, "substitute");
  };
  const std::optional<std::string> ops = entry(api, options, "opdock.ops");
  substitution::Settings settings{
      .runtime = runtime,
      .dialect = "onnx",
      .engine = text("ONNX Runtime ", api.release()),
      .policy = *policy,
      .ops = ops ? std::optional(read_ops(runtime, *ops)) : std::nullopt,
      .verifies = entry(api, options, "opdock.verify") != "0",
      .warn = warn};
  const std::string name = entry(api, options, "opdock.name").value_or("");
  if (const auto found = registry.by_name.find(name); found != registry.by_name.end()) {
    const substitution::Settings& other = found->second->substitution.settings();
    require(std::tie(other.runtime, other.policy, other.ops, other.verifies) ==
                std::tie(runtime, settings.policy, settings.ops, settings.verifies),
            "options with the opdock.name \"", name,
            "\" have had other entries; choose another name");
  } else {
    registry.by_name.emplace(name, std::make_shared<NamedSubstitution>(std::move(settings)));
  }
  if (entry(api, options, added_key)) return;
  if (engine.device == nullptr) register_provider(engine);
  api.check(api->SessionOptionsAppendExecutionProvider_V2(options, engine.env, &engine.device, 1,
                                                          nullptr, nullptr, 0));
  api.check(api->AddSessionConfigEntry(options, added_key, "1"));
}

std::shared_ptr<NamedSubstitution> find_substitution(const Api& api,
                                                     const OrtSessionOptions* options) {
  if (!entry(api, options, added_key)) return nullptr;
  Registry& registry = Registry::instance();
  const std::scoped_lock lock(registry.mutex);
  const auto found = registry.by_name.find(entry(api, options, "opdock.name").value_or(""));
  return found != registry.by_name.end() ? found->second : nullptr;
}

const OrtEnv* environment_of(const Api& api) {
  Registry& registry = Registry::instance();
  const std::scoped_lock lock(registry.mutex);
  return registry.engine(api).env;
}

// A library of custom ops gets no logger until a kernel is made, which a missing op prevents. The
// library of a provider does, so this registers as one for a moment. It keeps no environment, as
// the program may yet make its own.
void log_warnings(const Api& api, std::span<const std::string> messages) {
  if (messages.empty()) return;
  Registry& registry = Registry::instance();
  const std::scoped_lock lock(registry.mutex);
  OrtEnv* raw = nullptr;
  api.check(api->CreateEnv(ORT_LOGGING_LEVEL_WARNING, "opdock", &raw));
  const Owned<OrtEnv> env(raw, api->ReleaseEnv);
  constexpr const char* name = "opdock.logger";
  register_library(api, raw, name);
  for (const std::string& message : messages) write_warning(registry.engine(api), message, "load");
  api.check(api->UnregisterExecutionProviderLibrary(raw, name));
}

void use_logger(const Api& api, const OrtLogger* logger) {
  Registry& registry = Registry::instance();
  const std::scoped_lock lock(registry.mutex);
  registry.engine(api).logger = logger;
}

}  // namespace opdock::onnxruntime

using namespace opdock::onnxruntime;

OpdockError* opdock_onnxruntime_report(const char* name, const char* profile, uint32_t flags,
                                       void (*write)(void* user, const char* text),
                                       void* user) try {
  Registry& registry = Registry::instance();
  std::unique_lock lock(registry.mutex);
  const auto found = registry.by_name.find(name);
  if (found == registry.by_name.end()) {
    fail(opdock::ErrorCode::not_found, "no session options have had the opdock.name \"", name, '"');
  }
  const std::shared_ptr<NamedSubstitution> named = found->second;
  lock.unlock();
  const std::string report = named->substitution.report(unmapped_ops(*named, profile));
  if ((flags & OPDOCK_REPORT_JSON) != 0) {
    write(user, report.c_str());
  } else {
    const json::value fields = json::parse(report, {}, {.allow_invalid_utf8 = true});
    write(user, fields.at("text").as_string().c_str());
  }
  return nullptr;
} catch (...) {
  return opdock::detail::current_error(opdock_error_create);
}

void opdock_onnxruntime_forget_report(const char* name) {
  Registry& registry = Registry::instance();
  const std::scoped_lock lock(registry.mutex);
  registry.by_name.erase(name);
}

void opdock_onnxruntime_on_warning(void (*warn)(const char* message)) {
  Registry::instance().warn = warn;
}
