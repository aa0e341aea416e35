#include "hosts/engines/torch/native/kernel.h"

#include <opdock/tensor.h>
#include <opdock/value.h>

#include <bit>

#include "hosts/engines/torch/native/memory.h"
#include "hosts/engines/torch/native/private_symbols.h"
#include "hosts/engines/torch/native/threads.h"

namespace opdock::torch {
namespace {

using Role = Signature::Role;

template <class T>
T* pointer(Word word) {
  return reinterpret_cast<T*>(word);  // NOLINT(performance-no-int-to-ptr): that is torch's ABI
}

Word item_of(ListObject* list, size_t index) {
  Word item = 0;
  shim.list_item(list, index, &item);
  return item;
}

void release_item(uint32_t type, Word word) {
  if (type == OPDOCK_VALUE_TENSOR) shim.delete_tensor(pointer<TensorObject>(word));
  if (type == OPDOCK_VALUE_STRING) shim.delete_string(pointer<StringObject>(word));
}

void release(const Signature::Arg& arg, Word word) {
  if (arg.is_optional) {
    if (word == 0) return;
    Word* box = pointer<Word>(word);
    word = *box;
    shim.delete_word(box);
  }
  if (!arg.is_list) return release_item(arg.type, word);
  auto* list = pointer<ListObject>(word);
  size_t size = 0;
  shim.list_size(list, &size);
  for (size_t i = 0; i < size; ++i) release_item(arg.type, item_of(list, i));
  shim.delete_list(list);
}

class Call {
 public:
  Call(const Signature& signature, Word* stack, Span<const Value> scalars)
      : signature_(signature), stack_(stack), scalars_(scalars) {}
  Call(const Call&) = delete;
  Call& operator=(const Call&) = delete;

  // Torch expects a kernel to release its arguments, and to leave its results in their place.
  ~Call() {
    Word* word = stack_;
    for (const Signature::Arg& arg : signature_.args) release(arg, *word++);
    for (const Signature::Arg& mask : signature_.masks) release(mask, *word++);
    std::ranges::copy(results_, stack_);
  }

  void run(const OpdockOp* op) {
    if (signature_.copies) copy_written_args();
    const Span<Value> args = read_args();
    Memory memory(device_, arena_);
    if (first_tensor_ != nullptr) memory.expect(*first_tensor_);
    const Requests requests{read_requests()};

    const std::optional<OpdockThreadPool> pool = thread_pool();
    OpdockCallOptions options{sizeof options, nullptr, pool ? &*pool : nullptr, memory.allocator()};
    if (device_.type == OPDOCK_DEVICE_CUDA) {
      require_ok(shim.cuda_stream(device_.index, &options.stream));
      if (allows_tf32()) options.flags = OPDOCK_CALL_ALLOW_TF32;
    }
    check(opdock_op_call(op, args.data(), args.size(), requests.values.data(),
                         requests.values.size(), &options));
    hand_over(requests.values, memory, options.stream);
  }

 private:
  struct Requests {
    Span<Value> values;

    ~Requests() {
      for (Value& value : values) opdock_value_release(&value);
    }
  };

  template <class T>
  Span<T> allocate(size_t count) {
    auto* items = static_cast<T*>(arena_.allocate(count * sizeof(T), alignof(T)));
    std::uninitialized_value_construct_n(items, count);
    return {items, count};
  }

  template <class T, class Read>
  Span<T> read_list(Word word, const Read& read) {
    auto* list = pointer<ListObject>(word);
    const Span<T> items = allocate<T>(list != nullptr ? get(shim.list_size, list) : 0);
    for (size_t i = 0; i < items.size(); ++i) items[i] = read(item_of(list, i));
    return items;
  }

  [[noreturn]] void rethrow_about(const std::string& name, const Error& error) const {
    fail(error.code(), signature_.name, ": ", name, ": ", error.what());
  }

  // The word of an argument that is not None.
  Word& word_of(size_t arg) const {
    return signature_.args[arg].is_optional ? *pointer<Word>(stack_[arg]) : stack_[arg];
  }

  void copy_written_args() {
    const auto copy = [](Word word) {
      if (!get(shim.is_defined, pointer<TensorObject>(word))) return word;
      TensorObject* clone = get(shim.clone, pointer<TensorObject>(word));
      shim.delete_tensor(pointer<TensorObject>(word));
      return reinterpret_cast<Word>(clone);
    };
    for (size_t arg = 0; arg < signature_.args.size(); ++arg) {
      if (!signature_.args[arg].is_written || stack_[arg] == 0) continue;
      if (!signature_.args[arg].is_list) {
        word_of(arg) = copy(word_of(arg));
        continue;
      }
      auto* list = pointer<ListObject>(word_of(arg));
      for (size_t i = 0; i < get(shim.list_size, list); ++i) {
        shim.set_list_item(list, i, copy(item_of(list, i)));
      }
    }
  }

  Span<Value> read_args() {
    const Span<Value> args = allocate<Value>(signature_.args.size());
    for (size_t i = 0; i < args.size(); ++i) {
      try {
        if (signature_.args[i].type == OPDOCK_VALUE_SCALAR) {
          args[i] = scalars_[i];
          continue;
        }
        // In place, as copying a value just after it is written stalls the CPU.
        new (&args[i]) Value(read(signature_.args[i], stack_[i]));
      } catch (const Error& error) {
        rethrow_about(signature_.args[i].name, error);
      }
    }
    return args;
  }

  Value read(const Signature::Arg& arg, Word word) {
    if (arg.is_optional) {
      if (word == 0 && !arg.is_empty_if_none) return {};
      if (word != 0) word = *pointer<Word>(word);
    }
    if (!arg.is_list) return read_item(arg, word);
    if (arg.type == OPDOCK_VALUE_INT) {
      return Span<const int64_t>(
          read_list<int64_t>(word, [](Word item) { return std::bit_cast<int64_t>(item); }));
    }
    if (arg.type == OPDOCK_VALUE_FLOAT) {
      return Span<const double>(
          read_list<double>(word, [](Word item) { return std::bit_cast<double>(item); }));
    }
    return Value::list(read_list<Value>(word, [&](Word item) { return read_item(arg, item); }));
  }

  Value read_item(const Signature::Arg& arg, Word word) {
    switch (arg.type) {
      case OPDOCK_VALUE_TENSOR:
        return read_tensor(pointer<TensorObject>(word), arg.is_written);
      case OPDOCK_VALUE_BOOL:
        return word != 0;
      case OPDOCK_VALUE_INT:
        return std::bit_cast<int64_t>(word);
      case OPDOCK_VALUE_FLOAT:
        return std::bit_cast<double>(word);
      case OPDOCK_VALUE_DTYPE:
        return from_torch_dtype(static_cast<int32_t>(word));
      case OPDOCK_VALUE_DEVICE:
        is_placed_ = true;
        device_ = from_torch_device(static_cast<int32_t>(word >> 32), static_cast<int32_t>(word));
        return device_;
      default:
        auto* string = pointer<StringObject>(word);
        const std::string_view word(get(shim.string_data, string), get(shim.string_size, string));
        if (!arg.is_dtype_name) return word;
        const DType dtype = dtype_named(word);
        require(static_cast<bool>(dtype), "opdock has no dtype '", word, '\'');
        return dtype;
    }
  }

  Value read_tensor(TensorObject* tensor, bool is_written) {
    if (!get(shim.is_defined, tensor)) return {};
    OpdockTensor& description = allocate<OpdockTensor>(1)[0];
    describe(tensor, is_written, description);
    if (first_tensor_ == nullptr) first_tensor_ = &description;
    if (!is_placed_ && description.device.type != OPDOCK_DEVICE_CPU) {
      is_placed_ = true;
      device_ = description.device;
    }
    return TensorView(&description);
  }

  Span<Value> read_requests() {
    const auto request = [](Word is_wanted) { return is_wanted != 0 ? Value() : Value::skip(); };
    const Span<Value> requests = allocate<Value>(signature_.outputs.size());
    const Word* mask = stack_ + signature_.args.size();
    for (size_t i = 0; i < requests.size(); ++i) {
      const Signature::Output& output = signature_.outputs[i];
      if (output.role == Role::skipped) requests[i] = Value::skip();
      if (output.role != Role::masked) continue;
      if (!output.is_list) {
        requests[i] = request(*mask++);
      } else if (const Span<Value> items = read_list<Value>(*mask++, request); !items.empty()) {
        requests[i] = Value::list(items);
      }
    }
    return requests;
  }

  static Span<const OpdockValue> items_of(const OpdockValue& value) {
    if (value.type != OPDOCK_VALUE_LIST) return {&value, 1};
    return {value.as.list.data, value.as.list.size};
  }

  bool is_returned(size_t index) const { return signature_.outputs[index].role >= Role::returned; }

  // An item of an argument, for the output that is written over it or is a view of it.
  OwnedTensor alias_of(size_t arg, size_t item, const OpdockTensor& output) const {
    Word word = word_of(arg);
    if (signature_.args[arg].is_list) word = item_of(pointer<ListObject>(word), item);
    OwnedTensor tensor(get(shim.new_handle, pointer<TensorObject>(word)));
    if (signature_.args[arg].is_written) return tensor;
    ListObject* shape = nullptr;
    require_ok(shim.new_list(output.rank, &shape));
    for (const int64_t size : TensorView(&output).shape()) shim.list_append(shape, size);
    Word stack[] = {reinterpret_cast<Word>(tensor.release()), reinterpret_cast<Word>(shape)};
    require_ok(shim.call("aten::reshape", "", stack, shim_version));
    return OwnedTensor(pointer<TensorObject>(stack[0]));
  }

  // Every step that can throw comes before pack(), which gives up the ownership of the tensors.
  void hand_over(Span<const Value> outputs, Memory& memory, void* stream) {
    std::pmr::vector<OwnedTensor> tensors(&arena_);
    for (size_t i = 0; i < outputs.size(); ++i) {
      const Span<const OpdockValue> items = items_of(outputs[i]);
      const int32_t alias = signature_.outputs[i].alias;
      for (size_t item = 0; item < items.size(); ++item) {
        if (!is_returned(i) || items[item].type != OPDOCK_VALUE_TENSOR) continue;
        const OpdockTensor& tensor = *items[item].as.tensor;
        try {
          tensors.push_back(alias < 0 ? memory.take(tensor, signature_.runtime, stream)
                                      : alias_of(alias, item, tensor));
        } catch (const Error& error) {
          rethrow_about(signature_.outputs[i].name, error);
        }
      }
    }
    const Span<Word> results = allocate<Word>(outputs.size());
    size_t count = 0;
    OwnedTensor* next = tensors.data();
    for (size_t i = 0; i < outputs.size(); ++i) {
      if (is_returned(i)) results[count++] = pack(outputs[i], signature_.outputs[i].is_list, next);
    }
    results_ = {results.data(), count};
  }

  // An absent tensor is an undefined one, which Python sees as None.
  static Word pack(const OpdockValue& output, bool is_list, OwnedTensor*& next) {
    const auto take_next = [&] { return reinterpret_cast<Word>(next++->release()); };
    if (is_list) {
      ListObject* list = nullptr;
      shim.new_list(items_of(output).size(), &list);
      for (const OpdockValue& item : items_of(output)) {
        if (item.type == OPDOCK_VALUE_TENSOR) shim.list_append(list, take_next());
      }
      return reinterpret_cast<Word>(list);
    }
    if (output.type == OPDOCK_VALUE_TENSOR) return take_next();
    TensorObject* undefined = nullptr;
    shim.undefined(&undefined);
    return reinterpret_cast<Word>(undefined);
  }

  const Signature& signature_;
  Word* stack_;
  Span<const Value> scalars_;
  alignas(std::max_align_t) std::array<std::byte, 4096> buffer_;
  std::pmr::monotonic_buffer_resource arena_{buffer_.data(), buffer_.size()};
  // Where the call runs: at its Place, or else where its first tensor off the CPU is.
  Device device_ = Device::cpu();
  bool is_placed_ = false;
  const OpdockTensor* first_tensor_ = nullptr;
  Span<const Word> results_;
};

}  // namespace

void run_kernel(const OpdockOp* op, const Signature& signature, Word* stack,
                Span<const Value> scalars) {
  Call(signature, stack, scalars).run(op);
}

}  // namespace opdock::torch
