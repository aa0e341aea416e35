#include "hosts/engines/onnxruntime/substitute/claims.h"

#include <opdock/graph/node.h>

#include <algorithm>
#include <set>

#include "hosts/engines/substitution/mapping_context.h"

namespace opdock::onnxruntime {
namespace {

// The ops that the optimiser folds into their neighbours, or moves: a Relu into a Conv, a Mul into
// a MatMul. They do so little work that such a fusion is worth more than a faster kernel.
bool is_often_fused(std::string_view type) {
  static const std::set<std::string_view> types{
      "Add",     "Sub",  "Mul",   "Div",  "Relu",      "Cast",      "Concat",     "Gather",
      "Greater", "Less", "Split", "Tile", "Transpose", "ReduceMax", "ReduceMean", "ReduceSum"};
  return types.contains(type);
}

bool is_random(std::string_view type) {
  return type.starts_with("Random") || type.ends_with("Dropout") || type == "Multinomial" ||
         type == "Bernoulli";
}

// Calls visit(node) for each node that gives one of the members an input, or reads its output.
template <class Visit>
void for_each_neighbour(const Pattern& pattern, const Visit& visit) {
  for (const GraphNode* member : pattern.members) {
    for (const GraphValue* input : member->inputs) {
      if (input != nullptr && input->producer != nullptr) visit(*input->producer);
    }
    for (const GraphValue* output : member->outputs) {
      if (output == nullptr) continue;
      for (const GraphNode* consumer : output->consumers) visit(*consumer);
    }
  }
}

// An operand as far as the graph knows it.
struct Description : OpdockTensor {
  explicit Description(const Operand& operand) : OpdockTensor{} {
    struct_size = sizeof(OpdockTensor);
    device = Device::cpu();
    rank = OPDOCK_RANK_UNKNOWN;
    if (operand.value == nullptr) return;
    dtype = operand.value->dtype;
    const auto axes = operand.axes_for(operand.value->rank());
    if (!axes) return;
    for (const int64_t axis : *axes)
      sizes.push_back(std::max<int64_t>((*operand.value->dims)[axis], -1));
    rank = static_cast<int32_t>(sizes.size());
    shape = sizes.data();
    if (!operand.value->bytes.empty() && rank <= 1) {
      data = const_cast<std::byte*>(operand.value->bytes.data());
      strides = &unit_stride;
    }
  }

  static constexpr int64_t unit_stride = 1;
  std::vector<int64_t> sizes;
};

class Chooser {
 public:
  Chooser(Graph& graph, const substitution::Substitution& substitution)
      : graph_(graph), substitution_(substitution), runtime_(substitution.settings().runtime) {
    const OpdockMappingList* list = nullptr;
    check(opdock_runtime_list_mappings(runtime_, &list));
    for (const OpdockMappingInfo* info : std::span(list->mappings, list->mapping_count)) {
      if (std::string_view(info->dialect) == "onnx") mapped_types_.insert(info->type);
    }
    opdock_mapping_list_release(list);
  }

  Claims choose() {
    for (const Matcher match : matchers()) {
      for (GraphNode& node : graph_.nodes) {
        if (!node.is_taken) take_first_fitting(match(node));
      }
    }
    for (GraphNode& node : graph_.nodes) {
      if (!node.is_taken) take_alone(node);
    }
    if (substitution_.times()) give_back_fusable();
    return std::move(claims_);
  }

 private:
  struct MappedOp {
    std::string plugin;  // of its best kernel for the CPU
    int32_t priority = INT32_MIN;
    bool is_view = false;
  };

  // The name of the op that the pattern is mapped to. Throws if it must stay with the engine.
  std::string map(const Pattern& pattern) const {
    require(mapped_types_.contains(pattern.type), "it has no mapping");
    for (const GraphNode* member : pattern.members) {
      require(!member->has_other_attributes, "an attribute is a tensor, a graph or strings");
      require(!is_random(member->type), "it draws random numbers");
      for (const auto* values : {&member->inputs, &member->outputs}) {
        for (const GraphValue* value : *values) {
          require(value == nullptr || value->dtype, "opdock lacks a dtype of the node");
        }
      }
    }
    std::deque<Description> descriptions;
    std::vector<Value> inputs;
    inputs.reserve(pattern.inputs.size());
    for (const Operand& operand : pattern.inputs) {
      inputs.push_back(operand.value != nullptr ? TensorView(&descriptions.emplace_back(operand))
                                                : Value());
    }
    std::vector<substitution::Argument> arguments = arguments_of(pattern);
    arguments[0].value = Value::list(inputs);
    const substitution::EngineOp op = engine_op_of(pattern);
    return substitution::MappingContext("onnx", op, arguments, true).map(runtime_)->name;
  }

  const MappedOp& describe(const std::string& name) {
    if (const auto found = ops_.find(name); found != ops_.end()) return found->second;
    const Op::Info info = graph::find_op(runtime_, name).describe();
    MappedOp op{.is_view =
                    info->output_count > 0 && (info->outputs[0]->flags & OPDOCK_ARG_VIEW) != 0};
    for (const OpdockKernelInfo* kernel : std::span(info->kernels, info->kernel_count)) {
      if (kernel->device_type != OPDOCK_DEVICE_CPU || *kernel->missing_cpu != 0) continue;
      op.plugin = kernel->plugin;
      op.priority = kernel->priority;
      break;
    }
    return ops_[name] = op;
  }

  // Throws the reason if it must stay with the engine.
  void check_claim(const Pattern& pattern, const std::string& op) {
    require(!describe(op).is_view, "it makes a view");
    require(std::ranges::any_of(pattern.outputs, &Operand::value), "nothing reads its output");
    const bool is_named = substitution_.is_named(engine_op_of(pattern), op);
    require(is_named || !substitution_.settings().ops, "it is not among `ops`");
    // A claim would round, and perhaps overflow, in the middle of such a chain.
    const auto is_float16 = [](const Operand& operand) {
      return operand.value != nullptr && operand.value->dtype == dtype_of<Float16>();
    };
    require(is_named || (std::ranges::none_of(pattern.inputs, is_float16) &&
                         std::ranges::none_of(pattern.outputs, is_float16)),
            "ONNX Runtime runs chains of float16 nodes in float32");
    for_each_neighbour(pattern, [](const GraphNode& node) {
      require(node.op_type != "QuantizeLinear" && node.op_type != "DequantizeLinear",
              "ONNX Runtime runs it on quantised tensors");
    });
  }

  // Whether another plugin has a better kernel for a part, which the pattern's op would pass by.
  bool hides_better_kernel(const Pattern& pattern, const MappedOp& whole) {
    const auto is_better = [&](const Pattern& part) {
      try {
        const MappedOp& own = describe(map(part));
        return own.plugin != whole.plugin && own.priority >= whole.priority;
      } catch (const Error&) {
        return false;
      }
    };
    return std::ranges::any_of(pattern.members, [&](GraphNode* member) {
      return is_better(single_node(*member, graph_)) ||
             std::ranges::any_of(matchers().back()(*member), is_better);
    });
  }

  void take(Pattern pattern) {
    for (GraphNode* member : pattern.members) member->is_taken = true;
    claims_.taken.push_back(std::move(pattern));
  }

  void take_first_fitting(std::vector<Pattern> patterns) {
    for (Pattern& pattern : patterns) {
      try {
        const std::string op = map(pattern);
        check_claim(pattern, op);
        if (!hides_better_kernel(pattern, describe(op))) return take(std::move(pattern));
      } catch (const Error&) {
        continue;  // its nodes are tried one by one, and each then gets its own reason
      }
    }
  }

  void take_alone(GraphNode& node) {
    if (node.domain == "ai.opdock") return;
    if (!mapped_types_.contains(node.type)) return claims_.left.push_back({&node, ""});
    Pattern pattern = single_node(node, graph_);
    try {
      const std::string op = map(pattern);
      check_claim(pattern, op);
      if (is_often_fused(node.type) && !substitution_.is_named(engine_op_of(pattern), op)) {
        fusable_.push_back(&node);
      }
      take(std::move(pattern));
    } catch (const Error& error) {
      std::string_view reason = error.what();
      const std::string subject = text("onnx ", node.type, ": ");
      if (reason.starts_with(subject)) reason.remove_prefix(subject.size());
      claims_.left.emplace_back(&node, reason);
    }
  }

  // A node that is often fused stays ours only amid other nodes of ours. And a claimed node costs
  // a microsecond more than one of the engine's, which many small ones can't win back.
  void give_back_fusable() {
    constexpr int64_t small_size = 4096;
    constexpr int64_t many = 8;
    const auto is_small = [](const GraphNode* node) {
      const GraphValue* value = node->output();
      return value != nullptr &&
             (!value->dtype.is_float() || (value->numel() >= 0 && value->numel() < small_size));
    };
    const auto give_back = [&](GraphNode* node, const char* reason) {
      node->is_taken = false;
      claims_.left.emplace_back(node, reason);
    };
    if (std::ranges::count_if(fusable_, is_small) > many) {
      for (GraphNode* node : fusable_) {
        if (is_small(node)) give_back(node, "it does too little work to gain");
      }
    }
    for (size_t count = SIZE_MAX;
         std::exchange(count, claims_.left.size()) != claims_.left.size();) {
      for (GraphNode* node : fusable_) {
        bool is_amid_ours = true;
        for_each_neighbour({.members = {node}}, [&](const GraphNode& other) {
          is_amid_ours = is_amid_ours && other.is_taken;
        });
        if (node->is_taken && !is_amid_ours) {
          give_back(node, "ONNX Runtime may fuse it with a neighbour");
        }
      }
    }
    std::erase_if(claims_.taken, [](const Pattern& each) { return !each.members[0]->is_taken; });
  }

  Graph& graph_;
  const substitution::Substitution& substitution_;
  OpdockRuntime* runtime_;
  std::set<std::string> mapped_types_;
  std::map<std::string, MappedOp> ops_;
  std::vector<GraphNode*> fusable_;  // that are taken alone
  Claims claims_;
};

}  // namespace

Claims choose_claims(Graph& graph, const substitution::Substitution& substitution) {
  return Chooser(graph, substitution).choose();
}

substitution::EngineOp engine_op_of(const Pattern& pattern) {
  substitution::EngineOp op{pattern.type, pattern.version, pattern.title, {pattern.name}};
  for (const Operand& output : pattern.outputs) {
    op.is_output_present.push_back(output.value != nullptr);
    op.variant += text(output.value != nullptr ? " output" : " none", output.perm);
  }
  for (const GraphNode* member : pattern.members) op.variant += text(' ', member->type);
  return op;
}

std::vector<substitution::Argument> arguments_of(const Pattern& pattern) {
  std::vector<substitution::Argument> arguments{{"input"}};
  for (const auto& [name, attribute] : pattern.attributes) {
    const auto to_value = []<class T>(const T& value) {
      if constexpr (requires { value.capacity(); } && !std::is_same_v<T, std::string>) {
        return Value(Span<const typename T::value_type>(value));
      } else {
        return Value(value);
      }
    };
    arguments.push_back({name.c_str(), std::visit(to_value, attribute)});
  }
  return arguments;
}

}  // namespace opdock::onnxruntime
