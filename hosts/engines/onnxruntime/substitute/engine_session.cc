#include "hosts/engines/onnxruntime/substitute/engine_session.h"

#include <algorithm>
#include <chrono>
#include <condition_variable>
#include <cstring>
#include <format>
#include <set>
#include <thread>

namespace opdock::onnxruntime {
namespace {

// The optimiser needs to see small constants, and packs matrices. Other constants are fed, so that
// the layers of a model can share a session.
constexpr int64_t most_elements_compared = 16;

// A session that holds a matrix serves one node alone, and has threads of its own. Once a model's
// sessions have this many, further matrices are fed too.
constexpr int64_t most_threads = 128;

bool is_built_in(const GraphValue& value, bool holds_matrices) {
  return value.is_constant &&
         ((holds_matrices && value.rank() >= 2) || value.numel() <= most_elements_compared);
}

Span<const int64_t> shape_of(const Api& api, const OrtValue* value) {
  ONNXTensorElementDataType type{};
  const int64_t* shape = nullptr;
  size_t rank = 0;
  api.check(api->GetTensorElementTypeAndShapeDataReference(value, &type, &shape, &rank));
  return {shape, rank};
}

// Names values by their first appearance, so that all patterns of one form have the same names.
class Names {
 public:
  const char* operator()(const GraphValue* value) {
    if (value == nullptr) return "";
    return names_.try_emplace(value, text('v', names_.size())).first->second.c_str();
  }
  std::vector<const char*> operator()(const std::vector<GraphValue*>& values) {
    std::vector<const char*> all(values.size());
    std::ranges::transform(values, all.begin(), std::ref(*this));
    return all;
  }

 private:
  std::map<const GraphValue*, std::string> names_;
};

class ModelBuilder {
 public:
  explicit ModelBuilder(const Api& api)
      : api_(api), editor_(*api->GetModelEditorApi()), graph_(nullptr, api->ReleaseGraph) {
    OrtGraph* graph = nullptr;
    api.check(editor_.CreateGraph(&graph));
    graph_.reset(graph);
  }

  void add_node(const GraphNode& node) {
    std::vector<OrtOpAttr*> attributes;
    for (const auto& [name, value] : node.attributes) {
      attributes.push_back(make_attribute(name.c_str(), value));
    }
    const std::vector<const char*> inputs = names(node.inputs);
    const std::vector<const char*> outputs = names(node.outputs);
    OrtNode* made = nullptr;
    api_.check(editor_.CreateNode(node.op_type.c_str(), node.domain.c_str(), node.name.c_str(),
                                  inputs.data(), inputs.size(), outputs.data(), outputs.size(),
                                  attributes.data(), attributes.size(), &made));
    api_.check(editor_.AddNodeToGraph(graph_.get(), made));
  }

  // ONNX Runtime reads a large one in place, and wants to own a small one.
  void add_constant(const GraphValue& value, const OrtValue* held) {
    constexpr size_t least_bytes_in_place = 128;
    const Span<const int64_t> shape = shape_of(api_, held);
    const size_t size = ask(api_, api_->GetTensorSizeInBytes, held);
    void* data = const_cast<void*>(ask(api_, api_->GetTensorData, held));
    OrtValue* made = nullptr;
    if (size >= least_bytes_in_place) {
      api_.check(api_->CreateTensorWithDataAsOrtValue(ask(api_, api_->GetTensorMemoryInfo, held),
                                                      data, size, shape.data(), shape.size(),
                                                      value.type, &made));
    } else {
      OrtAllocator* allocator = nullptr;
      void* copy = nullptr;
      api_.check(api_->GetAllocatorWithDefaultOptions(&allocator));
      api_.check(
          api_->CreateTensorAsOrtValue(allocator, shape.data(), shape.size(), value.type, &made));
      api_.check(api_->GetTensorMutableData(made, &copy));
      if (size > 0) std::memcpy(copy, data, size);
    }
    api_.check(editor_.AddInitializerToGraph(graph_.get(), names(&value), made,
                                             size >= least_bytes_in_place));
  }

  // A session holds its inputs to the sizes that they declare, so only ranks are declared.
  OrtValueInfo* declare(const GraphValue& value, int rank) {
    OrtTensorTypeAndShapeInfo* tensor = nullptr;
    api_.check(api_->CreateTensorTypeAndShapeInfo(&tensor));
    const Owned<OrtTensorTypeAndShapeInfo> owned(tensor, api_->ReleaseTensorTypeAndShapeInfo);
    api_.check(api_->SetTensorElementType(tensor, value.type));
    if (rank >= 0) {
      const std::vector<int64_t> dims(rank, -1);
      api_.check(api_->SetDimensions(tensor, dims.data(), dims.size()));
    }
    OrtTypeInfo* type = nullptr;
    api_.check(editor_.CreateTensorTypeInfo(tensor, &type));
    const Owned<OrtTypeInfo> owned_type(type, api_->ReleaseTypeInfo);
    OrtValueInfo* info = nullptr;
    api_.check(editor_.CreateValueInfo(names(&value), type, &info));
    return info;
  }

  Owned<OrtModel> finish(const Graph& source, std::vector<OrtValueInfo*> inputs,
                         std::vector<OrtValueInfo*> outputs) {
    if (!inputs.empty())
      api_.check(editor_.SetGraphInputs(graph_.get(), inputs.data(), inputs.size()));
    api_.check(editor_.SetGraphOutputs(graph_.get(), outputs.data(), outputs.size()));
    std::vector<const char*> domains;
    std::vector<int> versions;
    for (const auto& [domain, version] : source.opsets) {
      domains.push_back(domain.c_str());
      versions.push_back(static_cast<int>(version));
    }
    OrtModel* model = nullptr;
    api_.check(editor_.CreateModel(domains.data(), versions.data(), domains.size(), &model));
    Owned<OrtModel> owned(model, api_->ReleaseModel);
    api_.check(editor_.AddGraphToModel(model, graph_.release()));
    return owned;
  }

  Names names;

 private:
  OrtOpAttr* make_attribute(const char* name, const graph::Attribute& value) const {
    OrtOpAttr* made = nullptr;
    const auto make = [&](const void* data, size_t size, OrtOpAttrType type) {
      api_.check(
          api_->CreateOpAttr(name, size > 0 ? data : "", static_cast<int>(size), type, &made));
    };
    if (const auto* integer = std::get_if<int64_t>(&value)) make(integer, 1, ORT_OP_ATTR_INT);
    if (const auto* real = std::get_if<double>(&value)) {
      const auto narrow = static_cast<float>(*real);
      make(&narrow, 1, ORT_OP_ATTR_FLOAT);
    }
    if (const auto* ints = std::get_if<std::vector<int64_t>>(&value)) {
      make(ints->data(), ints->size(), ORT_OP_ATTR_INTS);
    }
    if (const auto* reals = std::get_if<std::vector<double>>(&value)) {
      const std::vector<float> narrow(reals->begin(), reals->end());
      make(narrow.data(), narrow.size(), ORT_OP_ATTR_FLOATS);
    }
    if (const auto* string = std::get_if<std::string>(&value)) {
      make(string->c_str(), string->size(), ORT_OP_ATTR_STRING);
    }
    return made;
  }

  const Api& api_;
  const OrtModelEditorApi& editor_;
  Owned<OrtGraph> graph_;
};

std::vector<const char*> pointers_to(const std::vector<std::string>& names) {
  std::vector<const char*> pointers(names.size());
  std::ranges::transform(names, pointers.begin(), &std::string::c_str);
  return pointers;
}

template <class Task>
void on_pool(const Api& api, OrtKernelContext* context, size_t count, Task task) {
  const auto call = [](void* user, size_t /*index*/) { (*static_cast<Task*>(user))(); };
  api.check(api->KernelContext_ParallelFor(context, call, count, 0, &task));
}

}  // namespace

EngineSession::EngineSession(const Api& api, const OrtEnv* env, const Graph& graph,
                             const Pattern& pattern, const Feeds& feeds, int32_t threads,
                             bool holds_matrices)
    : api_(api), session_(nullptr, api->ReleaseSession) {
  ModelBuilder builder(api);
  for (const GraphNode* member : pattern.members) builder.add_node(*member);
  std::vector<OrtValueInfo*> inputs;
  for (size_t i = 0; i < feeds.size(); ++i) {
    const auto& [value, held] = feeds[i];
    if (is_built_in(*value, holds_matrices)) {
      builder.add_constant(*value, held);
      continue;
    }
    fed_.push_back(i);
    ranks_.push_back(shape_of(api, held).size());
    input_names_.emplace_back(builder.names(value));
    inputs.push_back(builder.declare(*value, static_cast<int>(ranks_.back())));
  }
  std::vector<OrtValueInfo*> outputs;
  for (const Operand& output : pattern.outputs) {
    if (output.value == nullptr) continue;
    output_names_.emplace_back(builder.names(output.value));
    outputs.push_back(builder.declare(*output.value, OPDOCK_RANK_UNKNOWN));
  }
  const Owned<OrtModel> model = builder.finish(graph, inputs, outputs);

  OrtSessionOptions* options = nullptr;
  api.check(api->CreateSessionOptions(&options));
  const Owned<OrtSessionOptions> owned(options, api->ReleaseSessionOptions);
  api.check(api->SetIntraOpNumThreads(options, threads));
  api.check(api->AddSessionConfigEntry(options, "session.force_spinning_stop", "1"));
  api.check(api->DisableMemPattern(options));
  api.check(api->DisableCpuMemArena(options));
  // An error comes back as a status, which the model's session logs.
  api.check(api->SetSessionLogSeverityLevel(options, ORT_LOGGING_LEVEL_FATAL));
  OrtSession* session = nullptr;
  api.check(api->GetModelEditorApi()->CreateSessionFromModel(env, model.get(), options, &session));
  session_.reset(session);
}

std::string EngineSession::key_of(const Api& api, const Pattern& pattern, const Feeds& feeds,
                                  bool holds_matrices) {
  Names names;
  std::string key;
  for (const GraphNode* member : pattern.members) {
    key += member->type;
    for (const auto* values : {&member->inputs, &member->outputs}) {
      for (const char* name : names(*values)) key += text(' ', name);
      key += ';';
    }
    for (const auto& [name, attribute] : member->attributes) {
      const auto add = [&]<class T>(const T& value) {
        if constexpr (std::is_arithmetic_v<T>) {
          key += std::format("{}={} ", name, value);
        } else {
          for (const auto item : value) key += std::format("{}+={} ", name, item);
        }
      };
      std::visit(add, attribute);
    }
  }
  for (const Operand& output : pattern.outputs) key += text(names(output.value), ',');
  for (const auto& [value, held] : feeds) {
    key += text(' ', names(value), ':', value->dtype, shape_of(api, held).size());
    if (!is_built_in(*value, holds_matrices)) continue;
    key += text(shape_of(api, held));
    if (value->numel() > most_elements_compared) {
      key += std::format("{}", ask(api, api->GetTensorData, held));
    } else {
      key.append(reinterpret_cast<const char*>(value->bytes.data()), value->bytes.size());
    }
  }
  return key;
}

bool EngineSession::takes(const Feeds& feeds) const {
  const auto rank_of = [&](size_t i) { return shape_of(api_, feeds[i].second).size(); };
  return std::ranges::equal(fed_, ranks_, {}, rank_of);
}

std::vector<Owned<OrtValue>> EngineSession::run(const Feeds& feeds) const {
  std::vector<const OrtValue*> inputs(fed_.size());
  std::ranges::transform(fed_, inputs.begin(), [&](size_t i) { return feeds[i].second; });
  std::vector<OrtValue*> outputs(output_names_.size());
  api_.check(api_->Run(session_.get(), nullptr, pointers_to(input_names_).data(), inputs.data(),
                       inputs.size(), pointers_to(output_names_).data(), outputs.size(),
                       outputs.data()));
  std::vector<Owned<OrtValue>> results;
  results.reserve(outputs.size());
  for (OrtValue* output : outputs) results.emplace_back(output, api_->ReleaseValue);
  return results;
}

// Each task waits a little for the others, so that every thread of the pool gets one.
int32_t EngineSessions::threads(OrtKernelContext* context) {
  if (const int32_t known = threads_) return known;
  const std::scoped_lock one_at_a_time(mutex_);
  if (const int32_t known = threads_) return known;
  const auto most = static_cast<size_t>(opdock_usable_cpus());
  const auto deadline = std::chrono::steady_clock::now() + std::chrono::milliseconds(30);
  std::mutex mutex;
  std::condition_variable arrived;
  std::set<std::thread::id> seen;
  on_pool(api_, context, most, [&] {
    std::unique_lock lock(mutex);
    seen.insert(std::this_thread::get_id());
    arrived.notify_all();
    arrived.wait_until(lock, deadline, [&] { return seen.size() == most; });
  });
  return threads_ = static_cast<int32_t>(seen.size());
}

std::shared_ptr<const EngineSession> EngineSessions::find(const Graph& graph,
                                                          const Pattern& pattern,
                                                          const Feeds& feeds, int32_t threads) {
  const auto key = [&](bool holds_matrices) {
    return text(threads, ' ', EngineSession::key_of(api_, pattern, feeds, holds_matrices));
  };
  const std::scoped_lock lock(mutex_);
  std::erase_if(sessions_, [](const auto& entry) { return entry.second.expired(); });
  const bool holds_matrices =
      sessions_.contains(key(true)) || std::ssize(sessions_) * (threads - 1) < most_threads;
  std::weak_ptr<const EngineSession>& place = sessions_[key(holds_matrices)];
  std::shared_ptr<const EngineSession> session = place.lock();
  if (session == nullptr) {
    place = session =
        std::make_shared<EngineSession>(api_, env_, graph, pattern, feeds, threads, holds_matrices);
  }
  return session;
}

// The first task to start does the work, on whichever thread, so that none waits in vain.
void run_with_pool_asleep(const Api& api, OrtKernelContext* context, int32_t threads,
                          const std::function<void()>& work) {
  std::atomic<bool> has_started = false;
  std::atomic<bool> has_ended = false;
  std::exception_ptr error;
  on_pool(api, context, threads, [&] {
    if (has_started.exchange(true)) return has_ended.wait(false);
    try {
      work();
    } catch (...) {
      error = std::current_exception();
    }
    has_ended = true;
    has_ended.notify_all();
  });
  if (error) std::rethrow_exception(error);
}

}  // namespace opdock::onnxruntime
