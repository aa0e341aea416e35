#include "hosts/engines/torch/substitute/aten_call.h"

#include <opdock/value.h>

#include <algorithm>

#include "hosts/engines/torch/native/private_symbols.h"
#include "hosts/engines/torch/native/threads.h"

namespace opdock::torch {
namespace {

using Tag = IValue::Tag;

// None if opdock lacks it. A declined call must not pay for an exception.
DType known_dtype(int64_t dtype) {
  const auto* found = std::ranges::find(shim.dtypes, dtype, &std::pair<DType, int32_t>::second);
  return found != shim.dtypes.end() ? found->first : DType();
}

}  // namespace

AtenCall::AtenCall(const AtenSchema& schema, BoxedKernel original, const Operator& op, KeySet keys,
                   Stack& stack)
    : schema_(schema), original_(original), op_(op), keys_(keys), stack_(stack) {}

std::optional<Refusal> AtenCall::read(const Constants& constants, bool is_composite) {
  constants_ = &constants;
  is_composite_ = is_composite;
  const std::span<const IValue> values = args();
  auto* const all = make<substitution::Argument>(values.size());
  for (size_t i = 0; i < values.size() && !refusal_; ++i) {
    all[i].name = schema_.args[i].name.c_str();
    if (schema_.args[i].is_dtype && values[i].tag == Tag::integer) {
      all[i].value = Value(known_dtype(values[i].integer));
      if (!DType(all[i].value.as.dtype)) refusal_ = Refusal::dtype;
    } else {
      all[i].value = read_value(values[i]);
    }
  }
  arguments = {all, values.size()};
  uint32_t thread_count = 1;
  shim.thread_count(&thread_count);
  threads = static_cast<int32_t>(thread_count);
  settings = backend_switches() << 1 | uint32_t{is_autocasting(device)};
  return refusal_;
}

OpdockValue AtenCall::read_value(const IValue& value) {
  switch (value.tag) {
    case Tag::none:
      return {};
    case Tag::tensor:
      return read_tensor(value);
    case Tag::real:
      return Value(value.real);
    case Tag::integer:
      return Value(value.integer);
    case Tag::boolean:
      return Value(value.boolean);
    case Tag::string:
      return Value(value.string());
    case Tag::list:
      return read_list(value.list());
    default:
      refusal_ = Refusal::argument;
      return {};
  }
}

// A list of bools becomes one of integers.
OpdockValue AtenCall::read_list(std::span<const IValue> items) {
  const auto all_are = [&](Tag one, Tag other) {
    return std::ranges::all_of(items,
                               [&](const IValue& x) { return x.tag == one || x.tag == other; });
  };
  const auto gather = [&]<class T>(T* values, const auto& read_item) {
    std::ranges::transform(items, values, read_item);
    return Span<const T>(values, items.size());
  };
  if (all_are(Tag::integer, Tag::boolean)) {
    return Value(gather(make<int64_t>(items.size()), [](const IValue& item) {
      return item.tag == Tag::boolean ? int64_t{item.boolean} : item.integer;
    }));
  }
  if (all_are(Tag::real, Tag::real)) {
    return Value(gather(make<double>(items.size()), [](const IValue& item) { return item.real; }));
  }
  if (!all_are(Tag::tensor, Tag::none)) {
    refusal_ = Refusal::argument;
    return {};
  }
  return Value::list(
      gather(make<Value>(items.size()), [&](const IValue& item) { return read_value(item); }));
}

OpdockValue AtenCall::read_tensor(const IValue& value) {
  TensorObject* const tensor = value.tensor();
  if (!get(shim.is_defined, tensor)) return {};
  auto& description =
      *new (make<OpdockTensor>()) OpdockTensor{.device = Device::cpu(),
                                               .rank = static_cast<int32_t>(get(shim.rank, tensor)),
                                               .dtype = known_dtype(get(shim.dtype, tensor)),
                                               .struct_size = sizeof(OpdockTensor),
                                               .flags = OPDOCK_TENSOR_READ_ONLY};
  const int32_t device_type = get(shim.device_type, tensor);
  if (!DType(description.dtype)) {
    refusal_ = Refusal::dtype;
  } else if (get(shim.layout, tensor) != shim.strided || description.rank > OPDOCK_MAX_RANK ||
             (device_type != shim.cpu && device_type != shim.cuda) || !is_plain(value)) {
    refusal_ = Refusal::tensor;
  } else if (is_composite_ && needs_autograd(value, shim.is_grad_enabled())) {
    refusal_ = Refusal::autograd;
  }
  if (refusal_) return {};
  description.shape = get(shim.sizes, tensor);
  description.strides = get(shim.strides, tensor);
  description.data = get(shim.data_to_read, tensor);
  if (device_type == shim.cuda) {
    device = description.device = from_torch_device(device_type, get(shim.device_index, tensor));
  }
  // Torch's tensors of zeros may have no memory, and so may one whose storage was freed.
  if (description.data == nullptr && TensorView(&description).numel() > 0) {
    refusal_ = Refusal::tensor;
  }
  constants_->mark(description);
  return Value(TensorView(&description));
}

substitution::EngineCall::EngineRun AtenCall::run_engine() {
  pop(engine_results_, engine_results_.size());
  for (const IValue& arg : args()) engine_results_.push_back(copy_of(arg));
  original_.function(original_.functor, op_, keys_, &engine_results_);
  engine_descriptions_.assign(engine_results_.size(), {});
  for (size_t i = 0; i < engine_results_.size(); ++i) {
    TensorObject* const tensor = engine_results_[i].tensor();
    if (engine_results_[i].tag == Tag::tensor && get(shim.is_defined, tensor) &&
        get(shim.layout, tensor) == shim.strided && known_dtype(get(shim.dtype, tensor))) {
      describe(tensor, false, engine_descriptions_[i]);
    }
  }
  return {engine_descriptions_};
}

void* AtenCall::allocate(size_t index, const OpdockTensor& description) {
  own_results_.resize(schema_.result_count);
  own_results_[index].reset();
  TensorObject* tensor = nullptr;
  require_ok(shim.empty(description.rank, description.shape, description.strides,
                        to_torch_dtype(description.dtype), device.is_cpu() ? shim.cpu : shim.cuda,
                        device.is_cpu() ? -1 : device.index, &tensor));
  own_results_[index].reset(tensor);
  return get(shim.data_to_write, tensor);
}

const OpdockCallOptions& AtenCall::options() {
  if (options_.struct_size != 0) return options_;
  pool_ = thread_pool();
  options_ = {sizeof options_, nullptr, pool_ ? &*pool_ : nullptr};
  if (!device.is_cpu()) {
    options_.allocator = device_memory_.emplace(device, arena_).allocator();
    require_ok(shim.cuda_stream(device.index, &options_.stream));
    if (allows_tf32()) options_.flags = OPDOCK_CALL_ALLOW_TF32;
  }
  return options_;
}

bool AtenCall::can_wait() const {
  if (device.is_cpu()) return true;
  const auto is_capturing =
      reinterpret_cast<int (*)(void*, int*)>(find_function("libcuda.so.1", "cuStreamIsCapturing"));
  void* stream = nullptr;
  int status = 0;
  return is_capturing != nullptr && shim.cuda_stream(device.index, &stream) == 0 &&
         is_capturing(stream, &status) == 0 && status == 0;
}

bool AtenCall::is_engine_imprecise() const {
  bool has_float32 = false;
  substitution::for_each_tensor(arguments, [&](const OpdockTensor& tensor) {
    has_float32 = has_float32 || tensor.dtype == dtype_of<float>();
  });
  return has_float32 &&
         (is_autocasting(device) || (device.is_cpu() ? allows_rounding_on_cpu() : allows_tf32()));
}

void AtenCall::finish(substitution::Source source) {
  pop(stack_, schema_.args.size());
  if (source == substitution::Source::engine) {
    stack_.insert(stack_.end(), engine_results_.begin(), engine_results_.end());
    return engine_results_.clear();
  }
  for (const OwnedTensor& result : own_results_) {
    IValue borrowed{};
    borrowed.object = *reinterpret_cast<void**>(result.get());
    borrowed.tag = Tag::tensor;
    stack_.push_back(copy_of(borrowed));
  }
}

}  // namespace opdock::torch
