#include "hosts/engines/onnxruntime/substitute/claimed_node.h"

#include <algorithm>
#include <boost/container/small_vector.hpp>
#include <chrono>
#include <cmath>
#include <cstring>

#include "hosts/engines/onnxruntime/native/resources.h"
#include "hosts/engines/substitution/elements.h"

namespace opdock::onnxruntime {
namespace {

using boost::container::small_vector;
using substitution::Source;

// With fewer elements in its inputs, the engine's kernel runs on the calling thread alone.
constexpr int64_t least_elements_for_threads = 1 << 15;

size_t place_of(const Api& api, const std::vector<const OrtValueInfo*>& all,
                const GraphValue* value) {
  if (value == nullptr) return 0;
  const auto found = std::ranges::find_if(all, [&](const OrtValueInfo* each) {
    return value->name == ask(api, api->GetValueInfoName, each);
  });
  require(found != all.end(), "ONNX Runtime has left ", value->name, " out of a claimed node");
  return found - all.begin();
}

double seconds_since(std::chrono::steady_clock::time_point start) {
  return std::chrono::duration<double>(std::chrono::steady_clock::now() - start).count();
}

}  // namespace

// A tensor of ONNX Runtime's, as an operand's view of it. It must not be moved once it is filled.
struct ClaimedNode::View {
  // Returns whether the tensor has a rank that the operand's view allows.
  bool fill(const Api& api, const OrtValue* value, const Operand& operand) {
    ONNXTensorElementDataType type{};
    const int64_t* shape = nullptr;
    size_t rank = 0;
    api.check(api->GetTensorElementTypeAndShapeDataReference(value, &type, &shape, &rank));
    sizes.assign(shape, shape + rank);
    strides.resize(rank);
    for (int64_t axis = std::ssize(sizes) - 1, stride = 1; axis >= 0; --axis) {
      strides[axis] = std::exchange(stride, stride * std::max<int64_t>(sizes[axis], 1));
    }
    tensor = {.data = const_cast<void*>(ask(api, api->GetTensorData, value)),
              .device = Device::cpu(),
              .rank = static_cast<int32_t>(rank),
              .dtype = operand.value->dtype,
              .shape = sizes.data(),
              .strides = strides.data(),
              .struct_size = sizeof tensor,
              .flags = OPDOCK_TENSOR_READ_ONLY};
    if (operand.perm.empty() && !operand.swaps_last_axes) return rank <= OPDOCK_MAX_RANK;
    const auto axes = operand.axes_for(tensor.rank);
    if (!axes) return false;
    const auto row_major = strides;
    for (size_t i = 0; i < rank; ++i) {
      sizes[i] = shape[(*axes)[i]];
      strides[i] = row_major[(*axes)[i]];
    }
    return true;
  }

  OpdockTensor tensor{};
  small_vector<int64_t, 5> sizes;
  small_vector<int64_t, 5> strides;
};

class ClaimedNode::Call final : public substitution::EngineCall {
 public:
  Call(ClaimedNode& node, OrtKernelContext* context)
      : node_(node),
        pattern_(node.pattern_),
        api_(node.shared_->api),
        context_(context),
        resources_(api_, context, threads = node.shared_->sessions.threads(context)),
        inputs_(pattern_.inputs.size()),
        values_(inputs_.size()),
        arguments_(node.arguments_.begin(), node.arguments_.end()) {
    arguments_[0].value = Value::list({values_.data(), values_.size()});
    arguments = {arguments_.data(), arguments_.size()};
    // To serve a call, the engine's session must also find its memory cold, and have it copied.
    time_allowed = 1.2;
  }

  // Returns whether the pattern's op can be shown these inputs.
  bool read_inputs() {
    for (size_t i = 0; i < inputs_.size(); ++i) {
      if (pattern_.inputs[i].value == nullptr) continue;
      if (!inputs_[i].fill(api_, input(node_.input_places_[i]), pattern_.inputs[i])) return false;
      OpdockTensor& tensor = inputs_[i].tensor;
      if (const Tensor& constant = node_.constants_[i];
          constant && constant.raw()->data == tensor.data) {
        tensor.flags = constant.raw()->flags;
        tensor.owner = constant.raw()->owner;
      }
      values_[i] = TensorView(&tensor);
      element_count_ += TensorView(&tensor).numel();
    }
    return true;
  }

  EngineRun run_engine() override {
    Feeds feeds;
    for (const auto& [value, place] : node_.feeds_) feeds.emplace_back(value, input(place));
    const auto start = std::chrono::steady_clock::now();
    if (session_ == nullptr) session_ = node_.kept_sessions_[uses_threads() ? 1 : 0].load();
    if (session_ == nullptr || !session_->takes(feeds)) {
      session_ = node_.shared_->sessions.find(*node_.graph_, pattern_, feeds,
                                              uses_threads() ? threads : 1);
    }
    double seconds = 0;
    const auto run = [&] {
      const auto inner_start = std::chrono::steady_clock::now();
      engine_values_.clear();
      engine_values_ = session_->run(feeds);
      seconds = seconds_since(inner_start);
    };
    uses_threads() ? run_with_pool_asleep(api_, context_, threads, run) : run();
    describe_engine_results();
    return {engine_results_, seconds_since(start) - seconds};
  }

  // The strides are those of the engine's result, since a trial has learnt them from it.
  void* allocate(size_t index, const OpdockTensor& description) override {
    small_vector<int64_t, 5> shape(description.shape, description.shape + description.rank);
    const std::vector<int64_t>& perm = pattern_.outputs[index].perm;
    require(perm.empty() || perm.size() == shape.size(), "the result has another rank");
    for (size_t i = 0; i < perm.size(); ++i) shape[perm[i]] = description.shape[i];
    first_result_ = index == 0 ? description : first_result_;
    void* data = output(index, {shape.data(), shape.size()});
    if (index == 0) first_result_.data = data;
    return data;
  }

  const OpdockCallOptions& options() override { return resources_.options(); }

  // A masked or NaN row of scores shows in every element of its row of the result.
  bool accepts_results() const override {
    if (pattern_.doubt == Pattern::Doubt::none) return true;
    OpdockTensor first_column = first_result_;
    --first_column.rank;
    return substitution::all_elements(first_column, [&](auto element) {
      const auto value = convert<double>(element);
      return pattern_.doubt == Pattern::Doubt::zero_row ? value != 0 : !std::isnan(value);
    });
  }

  void deliver_engine_results() {
    node_.kept_sessions_[uses_threads() ? 1 : 0] = session_;
    auto value = engine_values_.begin();
    for (size_t i = 0; i < pattern_.outputs.size(); ++i) {
      if (pattern_.outputs[i].value == nullptr) continue;
      View whole;
      whole.fill(api_, (value++)->get(), {pattern_.outputs[i].value});
      const TensorView result(&whole.tensor);
      void* data = output(i, result.shape());
      if (result.numel() > 0)
        std::memcpy(data, whole.tensor.data, result.numel() * result.dtype().size());
    }
  }

 private:
  bool uses_threads() const { return threads > 1 && element_count_ >= least_elements_for_threads; }

  const OrtValue* input(size_t place) const {
    const OrtValue* value = nullptr;
    api_.check(api_->KernelContext_GetInput(context_, place, &value));
    return value;
  }

  void* output(size_t index, Span<const int64_t> shape) const {
    OrtValue* value = nullptr;
    void* data = nullptr;
    api_.check(api_->KernelContext_GetOutput(context_, node_.output_places_[index], shape.data(),
                                             shape.size(), &value));
    api_.check(api_->GetTensorMutableData(value, &data));
    return data;
  }

  void describe_engine_results() {
    engine_views_.assign(pattern_.outputs.size(), {});
    engine_results_.assign(pattern_.outputs.size(), {});
    auto value = engine_values_.begin();
    for (size_t i = 0; i < pattern_.outputs.size(); ++i) {
      if (pattern_.outputs[i].value == nullptr) continue;
      engine_views_[i].fill(api_, (value++)->get(), pattern_.outputs[i]);
      engine_results_[i] = engine_views_[i].tensor;
    }
  }

  ClaimedNode& node_;
  const Pattern& pattern_;
  const Api& api_;
  OrtKernelContext* context_;
  Resources resources_;
  small_vector<View, 4> inputs_;
  small_vector<Value, 4> values_;
  small_vector<substitution::Argument, 6> arguments_;
  int64_t element_count_ = 0;
  OpdockTensor first_result_{};

  std::shared_ptr<const EngineSession> session_;
  std::vector<Owned<OrtValue>> engine_values_;
  std::vector<View> engine_views_;
  std::vector<OpdockTensor> engine_results_;
};

ClaimedNode::ClaimedNode(std::shared_ptr<Shared> shared, std::shared_ptr<const Graph> graph,
                         Pattern pattern, const OrtNode* fused)
    : OrtNodeComputeInfo{.ort_version_supported = Api::version},
      shared_(std::move(shared)),
      graph_(std::move(graph)),
      pattern_(std::move(pattern)),
      site_(engine_op_of(pattern_)),
      arguments_(arguments_of(pattern_)) {
  const Api& api = shared_->api;
  const auto inputs = list_of(api, fused, api->Node_GetNumInputs, api->Node_GetInputs);
  const auto outputs = list_of(api, fused, api->Node_GetNumOutputs, api->Node_GetOutputs);
  for (const Operand& each : pattern_.inputs)
    input_places_.push_back(place_of(api, inputs, each.value));
  for (const Operand& each : pattern_.outputs) {
    output_places_.push_back(place_of(api, outputs, each.value));
  }
  for (const GraphNode* member : pattern_.members) {
    for (const GraphValue* value : member->inputs) {
      if (value == nullptr || std::ranges::count(pattern_.members, value->producer) > 0 ||
          std::ranges::count(feeds_, value, &decltype(feeds_)::value_type::first) > 0) {
        continue;
      }
      feeds_.emplace_back(value, place_of(api, inputs, value));
    }
  }

  CreateState = [](OrtNodeComputeInfo*, OrtNodeComputeContext*, void** state) -> OrtStatus* {
    *state = nullptr;
    return nullptr;
  };
  ReleaseState = [](OrtNodeComputeInfo*, void*) {};
  Compute = [](OrtNodeComputeInfo* info, void* /*state*/, OrtKernelContext* context) {
    auto& self = *static_cast<ClaimedNode*>(info);
    return self.shared_->api.catch_errors([&] { self.compute(context); });
  };
}

// ONNX Runtime keeps a constant initializer in place for as long as the session lives.
void ClaimedNode::find_constants(OrtKernelContext* context) {
  const Api& api = shared_->api;
  constants_.resize(pattern_.inputs.size());
  for (size_t i = 0; i < constants_.size(); ++i) {
    const GraphValue* value = pattern_.inputs[i].value;
    if (value == nullptr || !value->is_constant) continue;
    const OrtValue* held = nullptr;
    api.check(api->KernelContext_GetInput(context, input_places_[i], &held));
    View view;
    view.fill(api, held, {value});
    view.tensor.flags |= OPDOCK_TENSOR_CONSTANT;
    constants_[i] = Tensor::from_description(view.tensor);
  }
}

void ClaimedNode::compute(OrtKernelContext* context) {
  std::call_once(has_constants_, [&] { find_constants(context); });
  substitution::Substitution& substitution = *shared_->substitution;
  Call call(*this, context);
  Source source = Source::none;
  if (call.read_inputs()) {
    source = substitution.serve(site_, call);
  } else {
    ++substitution.tally({site_.title, "an input has another rank than the pattern needs"}).calls;
  }
  if (source == Source::none) call.run_engine();
  if (source != Source::opdock) call.deliver_engine_results();
}

}  // namespace opdock::onnxruntime
