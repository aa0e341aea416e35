// opdock as an execution provider of ONNX Runtime's, which claims nodes on the CPU.
#include <opdock/graph/node.h>

#include <algorithm>

#include "hosts/engines/onnxruntime/substitute/claimed_node.h"
#include "hosts/engines/onnxruntime/substitute/substitutions.h"

namespace opdock::onnxruntime {
namespace {

// What is wrong with a node of opdock's own domain, or nothing. Only a provider sees all of a
// node's attributes, and so one whose name is misspelt.
std::optional<std::string> find_mistake(OpdockRuntime* runtime, const GraphNode& node) try {
  if (node.domain != "ai.opdock") return std::nullopt;
  auto saved = std::make_shared<graph::SavedNode>(node.op_type, node.attributes);
  for (const GraphValue* input : node.inputs) saved->is_input_present.push_back(input != nullptr);
  const graph::Node bound(runtime, std::move(saved));
  return std::nullopt;
} catch (const Error& error) {
  return error.what();
}

// A claim is known again by the first output that it has.
const std::string& name_of(const Pattern& pattern) {
  return std::ranges::find_if(pattern.outputs, &Operand::value)->value->name;
}

class Provider : public OrtEp {
 public:
  Provider(const Api& api, std::shared_ptr<NamedSubstitution> named)
      : OrtEp{.ort_version_supported = Api::version}, api_(api), named_(std::move(named)) {
    if (named_ != nullptr) {
      // NOLINTNEXTLINE(modernize-make-shared): clang can't yet make an aggregate with parentheses.
      shared_.reset(new ClaimedNode::Shared{
          api, {named_, &named_->substitution}, EngineSessions(api, environment_of(api))});
    }
    GetName = [](const OrtEp*) noexcept { return provider_name; };
    GetCapability = [](OrtEp* ep, const OrtGraph* graph, OrtEpGraphSupportInfo* info) noexcept {
      return self(ep).api_.catch_errors([&] { self(ep).claim(graph, info); });
    };
    Compile = [](OrtEp* ep, const OrtGraph**, const OrtNode** fused, size_t count,
                 OrtNodeComputeInfo** nodes, OrtNode**) noexcept {
      return self(ep).api_.catch_errors([&] { self(ep).compile({fused, count}, nodes); });
    };
    ReleaseNodeComputeInfos = [](OrtEp*, OrtNodeComputeInfo** nodes, size_t count) noexcept {
      for (size_t i = 0; i < count; ++i) delete static_cast<ClaimedNode*>(nodes[i]);
    };
  }

 private:
  static Provider& self(OrtEp* ep) { return *static_cast<Provider*>(ep); }

  void add_claim(OrtEpGraphSupportInfo* info, const std::vector<GraphNode*>& members) const {
    std::vector<const OrtNode*> nodes(members.size());
    std::ranges::transform(members, nodes.begin(), &GraphNode::raw);
    const OrtNodeFusionOptions options{Api::version, false};
    api_.check(api_->GetEpApi()->EpGraphSupportInfo_AddNodesToFuse(info, nodes.data(), nodes.size(),
                                                                   &options));
  }

  // ONNX Runtime asks about each subgraph, and then compiles what was claimed of it.
  void claim(const OrtGraph* raw, OrtEpGraphSupportInfo* info) {
    if (named_ == nullptr) return;
    graph_ = std::make_shared<Graph>(api_, raw);
    claimed_.clear();
    // An older one gives the claims of two graphs the same names, and then fails to load the model.
    if (!api_.is_from("1.32") && ask(api_, api_->Graph_GetParentNode, raw) != nullptr) {
      for (const GraphNode& node : graph_->nodes) {
        count_left(node, "a node in a subgraph needs ONNX Runtime 1.32");
      }
      return;
    }
    // It only logs an error from here, so a wrong node is claimed, and refused by compile().
    for (GraphNode& node : graph_->nodes) {
      mistake_ = find_mistake(named_->substitution.settings().runtime, node);
      if (mistake_) return add_claim(info, {&node});
    }
    Claims claims = choose_claims(*graph_, named_->substitution);
    for (Pattern& pattern : claims.taken) {
      add_claim(info, pattern.members);
      const std::string name = name_of(pattern);
      claimed_.emplace(name, std::move(pattern));
    }
    for (const auto& [node, reason] : claims.left) count_left(*node, reason);
  }

  // It may ask about one graph twice.
  void count_left(const GraphNode& node, const std::string& reason) {
    const std::string output = node.output() != nullptr ? node.output()->name : "";
    if (!counted_.insert(text(node.name, ' ', output)).second) return;
    if (!reason.empty()) {
      ++named_->substitution.tally({node.type, reason}).nodes;
    } else {
      const std::scoped_lock lock(named_->mutex);
      ++named_->unmapped_nodes[node.type];
    }
  }

  const Pattern& find_claim(const OrtNode* fused) const {
    for (const auto* output :
         list_of(api_, fused, api_->Node_GetNumOutputs, api_->Node_GetOutputs)) {
      const auto found = claimed_.find(ask(api_, api_->GetValueInfoName, output));
      if (found != claimed_.end()) return found->second;
    }
    fail(ErrorCode::failed, "ONNX Runtime has fused nodes that opdock has not claimed");
  }

  void compile(std::span<const OrtNode* const> fused, OrtNodeComputeInfo** results) const {
    if (mistake_) fail(ErrorCode::invalid_argument, *mistake_);
    std::vector<std::unique_ptr<ClaimedNode>> nodes;
    for (const OrtNode* node : fused) {
      nodes.push_back(std::make_unique<ClaimedNode>(shared_, graph_, find_claim(node), node));
    }
    for (std::unique_ptr<ClaimedNode>& node : nodes) *results++ = node.release();
  }

  Api api_;
  std::shared_ptr<NamedSubstitution> named_;
  std::shared_ptr<ClaimedNode::Shared> shared_;
  std::set<std::string> counted_;
  // Of the graph that it has been asked about last.
  std::shared_ptr<Graph> graph_;
  std::map<std::string, Pattern> claimed_;
  std::optional<std::string> mistake_;
};

class Factory : public OrtEpFactory {
 public:
  explicit Factory(const Api& api)
      : OrtEpFactory{.ort_version_supported = Api::version}, api_(api) {
    GetName = [](const OrtEpFactory*) noexcept { return provider_name; };
    GetVendor = [](const OrtEpFactory*) noexcept { return "opdock"; };
    GetVendorId = [](const OrtEpFactory*) noexcept { return uint32_t{0}; };
    GetVersion = [](const OrtEpFactory*) noexcept { return opdock_version(); };
    IsStreamAware = [](const OrtEpFactory*) noexcept { return false; };
    CreateDataTransfer = [](OrtEpFactory*, OrtDataTransferImpl** transfer) noexcept -> OrtStatus* {
      *transfer = nullptr;
      return nullptr;
    };
    GetSupportedDevices = find_cpu;
    CreateEp = [](OrtEpFactory* factory, const OrtHardwareDevice* const*,
                  const OrtKeyValuePairs* const*, size_t, const OrtSessionOptions* options,
                  const OrtLogger*, OrtEp** ep) noexcept {
      const Api& ort = static_cast<Factory*>(factory)->api_;
      // NOLINTNEXTLINE(bugprone-unhandled-exception-at-new): catch_errors handles it.
      return ort.catch_errors([&] { *ep = new Provider(ort, find_substitution(ort, options)); });
    };
    ReleaseEp = [](OrtEpFactory*, OrtEp* ep) noexcept { delete static_cast<Provider*>(ep); };
  }

 private:
  static OrtStatus* find_cpu(OrtEpFactory* factory, const OrtHardwareDevice* const* devices,
                             size_t count, OrtEpDevice** results, size_t most,
                             size_t* result_count) noexcept {
    const Api& api = static_cast<Factory*>(factory)->api_;
    *result_count = 0;
    for (const OrtHardwareDevice* device : std::span(devices, most > 0 ? count : 0)) {
      if (api->HardwareDevice_Type(device) != OrtHardwareDeviceType_CPU) continue;
      *result_count = 1;
      return api->GetEpApi()->CreateEpDevice(factory, device, nullptr, nullptr, results);
    }
    return nullptr;
  }

  Api api_;
};

}  // namespace
}  // namespace opdock::onnxruntime

using namespace opdock::onnxruntime;

// NOLINTBEGIN(readability-identifier-naming): ONNX Runtime names them.
extern "C" OPDOCK_EXPORT OrtStatus* CreateEpFactories(const char* /*name*/, const OrtApiBase* base,
                                                      const OrtLogger* logger,
                                                      OrtEpFactory** factories, size_t most,
                                                      size_t* count) {
  const Api api(*base);
  *count = 0;
  if (!api || most == 0) return nullptr;
  return api.catch_errors([&] {
    use_logger(api, logger);
    factories[(*count)++] = new Factory(api);
  });
}

extern "C" OPDOCK_EXPORT OrtStatus* ReleaseEpFactory(OrtEpFactory* factory) {
  delete static_cast<Factory*>(factory);
  return nullptr;
}
// NOLINTEND(readability-identifier-naming)
