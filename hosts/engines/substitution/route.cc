#include "hosts/engines/substitution/route.h"

#include <opdock/op.h>

#include <algorithm>
#include <cstring>
#include <set>
#include <thread>

#include "hosts/engines/substitution/kinds.h"

namespace opdock::substitution {
namespace {

// The elements that a route depends on are compared at each call.
constexpr int64_t most_elements_read = 128;

// Notes the kernels that run on this thread while it lives.
class KernelLog {
 public:
  explicit KernelLog(OpdockRuntime* runtime) : runtime_(runtime) {
    const OpdockObserver observer{sizeof observer, this, [](void* user, const OpdockEvent* event) {
                                    static_cast<KernelLog*>(user)->note(*event);
                                  }};
    check(opdock_runtime_add_observer(runtime, &observer));
  }
  KernelLog(const KernelLog&) = delete;
  KernelLog& operator=(const KernelLog&) = delete;
  ~KernelLog() { opdock_runtime_remove_observer(runtime_, this); }

  // All but the outermost, whose call ends last.
  std::string nested() const {
    std::string names;
    for (const std::string& name : earlier_) names += name;
    return names;
  }

 private:
  void note(const OpdockEvent& event) {
    if (event.kind != OPDOCK_EVENT_CALL || std::this_thread::get_id() != thread_) return;
    earlier_.insert(std::exchange(latest_, text(", ", event.op, " (", event.detail, ')')));
  }

  OpdockRuntime* runtime_;
  std::thread::id thread_ = std::this_thread::get_id();
  std::set<std::string> earlier_;
  std::string latest_;
};

}  // namespace

Route::Route(OpdockRuntime* runtime, const char* dialect, const EngineOp& op,
             const EngineCall& call)
    : runtime_(runtime), dialect_(dialect), op_(&op), device_(call.device) {
  std::vector<const OpdockTensor*> tensors;
  for_each_tensor(call.arguments, [&](const OpdockTensor& tensor) {
    require(TensorView(&tensor).numel() > 0, "an input has no elements");
    require(!DType(tensor.dtype).is_complex(), "an input is complex");
    tensors.push_back(&tensor);
  });
  MappingContext context(dialect, op, call.arguments);
  signature_ = context.map(runtime);
  infer_outputs(context);
  choose_kernel(context);

  for (size_t i = 0; i < tensors.size(); ++i) {
    if (tensors[i] == context.first_input(signature_)) first_input = i;
    if (std::ranges::count(context.read, tensors[i]) == 0) continue;
    const TensorView tensor(tensors[i]);
    require(tensor.device().is_cpu() && tensor.numel() <= most_elements_read,
            "its mapping reads the elements of a tensor that is large or not on the CPU");
    read.push_back(i);
  }
  kind = text(kind_of(op, call, context.read), " -> ", kernel_name());
}

void Route::infer_outputs(MappingContext& context) {
  const std::vector<OpdockMetaTensor> metas = context.infer(runtime_, signature_);
  outputs_.resize(metas.size());
  for (size_t i = 0; i < metas.size(); ++i) {
    if (!op_->is_output_present[i]) continue;
    const OpdockMetaTensor& meta = metas[i];
    Output& output = outputs_[i];
    output.dtype = meta.dtype;
    require(static_cast<bool>(output.dtype), "its mapping gives no output ", i);
    require(meta.kind == OPDOCK_KIND_DENSE && meta.rank >= 0 && !output.dtype.is_complex(),
            "an output of ", signature_->name, " is sparse, complex or of unknown rank");
    output.shape.assign(meta.dims, meta.dims + meta.rank);
    output.is_sized_by_kernel = std::ranges::any_of(output.shape, [](int64_t n) { return n < 0; });
  }
}

void Route::choose_kernel(const MappingContext& context) {
  const OpdockOp* op = nullptr;
  check(opdock_runtime_find(runtime_, signature_->name, &op));
  const Op::Info mapped = Op(op).describe();
  require((mapped->flags & OPDOCK_OP_EFFECTFUL) == 0, mapped->name,
          " has effects, so it can't run beside the engine's op");
  for (const OpdockArgInfo* output : std::span(mapped->outputs, mapped->output_count)) {
    require((output->flags & (OPDOCK_ARG_INPLACE | OPDOCK_ARG_VIEW)) == 0, mapped->name,
            " writes in place or makes a view");
  }
  int64_t index = 0;
  check(opdock_kernel_signature_choose(runtime_, signature_.get(), &context, &op, &index));
  const Op::Info info = Op(op).describe();
  require(index >= 0 && index < static_cast<int64_t>(info->kernel_count) &&
              info->kernels[index]->device_type == device_.type,
          info->name, " has no kernel for this call on ", Device(device_.type));
  const OpdockKernelInfo& chosen = *info->kernels[index];
  kernel = text(info->name, " (", chosen.key, *chosen.label != 0 ? " " : "", chosen.label, ')');
  // Kernels of one plugin may have the same key and no label, and differ in their predicates.
  const auto is_namesake = [&](const OpdockKernelInfo* other) {
    return text(other->key, other->label, other->plugin) ==
           text(chosen.key, chosen.label, chosen.plugin);
  };
  if (const auto before = std::count_if(info->kernels, info->kernels + index, is_namesake)) {
    kernel += text(" #", before + 1);
  }
  plugin = chosen.plugin;
}

bool Route::lay_out(const std::vector<AxisOrder>& orders) {
  for (size_t i = 0; i < outputs_.size(); ++i) {
    Output& output = outputs_[i];
    output.order = orders.at(i);
    if (output.order.size() != output.shape.size()) return false;
    output.strides = strides_in(output.order, output.shape);
  }
  return true;
}

std::optional<std::string> Route::find_contradiction(std::span<const OpdockTensor> results) const {
  for (size_t i = 0; i < outputs_.size(); ++i) {
    const Output& output = outputs_[i];
    const TensorView result(&results[i]);
    const bool has_shape = output.is_sized_by_kernel
                               ? output.shape.size() == result.shape().size()
                               : std::ranges::equal(output.shape, result.shape());
    if (!output.dtype || (output.dtype == result.dtype() && has_shape)) continue;
    return text(output.dtype, Span<const int64_t>(output.shape), " where the engine has ",
                result.dtype(), result.shape());
  }
  return std::nullopt;
}

OpdockTensor Route::result(size_t index) const {
  const Output& output = outputs_[index];
  return {.data = output.data,
          .device = device_,
          .rank = static_cast<int32_t>(output.shape.size()),
          .dtype = output.dtype,
          .shape = output.shape.data(),
          .strides = output.strides.data(),
          .struct_size = sizeof(OpdockTensor)};
}

OpdockTensor Route::allocate(EngineCall& call, size_t index) {
  outputs_[index].data = call.allocate(index, result(index));
  return result(index);
}

void Route::run(EngineCall& call, std::span<const OpdockTensor> expected) {
  MappingContext context(dialect_, *op_, call.arguments);
  for (size_t i = 0; i < outputs_.size(); ++i) {
    if (!outputs_[i].dtype || outputs_[i].is_sized_by_kernel) continue;
    const OpdockTensor& tensor = context.outputs[i].destination = allocate(call, i);
    // Memory that is used again may hold a right result, and hide elements that go unwritten.
    if (!expected.empty() && device_.is_cpu() && tensor.data != nullptr) {
      std::memset(tensor.data, 0xff, TensorView(&tensor).numel() * outputs_[i].dtype.size());
    }
  }
  const OpdockCallOptions& options = call.options();
  check(opdock_kernel_signature_call(runtime_, signature_.get(), &context, &options));

  for (size_t i = 0; i < outputs_.size(); ++i) {
    const Tensor& allocated = context.outputs[i].allocated;
    if (!allocated) continue;
    if (!expected.empty() && allocated.shape() != TensorView(&expected[i]).shape()) {
      throw WrongShape{text("shape ", allocated.shape(), " where the engine has ",
                            TensorView(&expected[i]).shape())};
    }
    Output& output = outputs_[i];
    output.shape.assign(allocated.shape().begin(), allocated.shape().end());
    output.strides = strides_in(output.order, output.shape);
    const OpdockTensor destination = allocate(call, i);
    check(opdock_tensor_copy(runtime_, &destination, allocated.raw(), options.stream));
  }
}

std::string Route::run_observed(EngineCall& call, std::span<const OpdockTensor> expected) {
  const KernelLog log(runtime_);
  run(call, expected);
  return log.nested();
}

}  // namespace opdock::substitution
