// The parts of PyTorch's dispatcher that its stable interface lacks: a kernel on its own stack,
// for any op, and the kernel that was there before. The layouts here are those of 2.10 to 2.16, and
// check_layouts() tests those that it can.
#pragma once

#include <opdock/value.h>

#include <functional>
#include <optional>
#include <span>
#include <string>
#include <vector>

#include "hosts/engines/torch/native/shim.h"

namespace opdock::torch {

// c10::IValue, without its destructor. One that holds a tensor is also a TensorObject.
struct IValue {
  enum class Tag : uint32_t {
    none = 0,
    tensor = 1,
    real = 3,
    complex = 4,
    integer = 5,
    boolean = 10,
    string = 12,
    list = 14
  };

  union {
    int64_t integer;
    double real;
    bool boolean;
    void* object;
  };
  Tag tag;

  TensorObject* tensor() const {
    return reinterpret_cast<TensorObject*>(const_cast<IValue*>(this));
  }
  const std::string& string() const { return member<std::string>(); }
  const std::vector<IValue>& list() const { return member<std::vector<IValue>>(); }
  Complex128 complex() const { return member<Complex128>(); }

 private:
  // The first member of an object follows its table of functions and its count of references.
  template <class T>
  const T& member() const {
    return *reinterpret_cast<const T*>(static_cast<const char*>(object) + 16);
  }
};

// A kernel finds its arguments at the end, and leaves its results in their place.
using Stack = std::vector<IValue>;

// These take only the tags above.
IValue copy_of(const IValue& value);
void release(IValue& value);
void pop(Stack& stack, size_t count);

// None if it is no number, or one that int64_t can't hold.
std::optional<Value> to_number(const IValue& value);

// Owns its values.
struct OwnedStack : Stack {
  OwnedStack() = default;
  OwnedStack(const OwnedStack&) = delete;
  OwnedStack& operator=(const OwnedStack&) = delete;
  ~OwnedStack() { pop(*this, size()); }
};

// c10::OperatorHandle, with room to grow. With a destructor, it is returned as the real one is.
struct Operator {
  ~Operator() {}  // NOLINT(modernize-use-equals-default): it must not be trivial

  void* definition;
  std::array<void*, 7> rest;
};

using KeySet = uint64_t;
using BoxedFunction = void (*)(void* functor, const Operator& op, KeySet keys, Stack* stack);

// The start of a c10::KernelFunction.
struct BoxedKernel {
  void* functor = nullptr;
  BoxedFunction function = nullptr;

  bool operator==(const BoxedKernel&) const = default;
};

// Throws if this PyTorch lacks a function.
void find_dispatcher();
// `call_probe` calls the op of that name with (tensor, 0.5, 3, True, "text", [7], None).
void check_layouts(const std::function<void(const std::string& name)>& call_probe);

// See Declaration::is_conservative. The name in `schema` has its namespace.
void define_conservative_op(const std::string& schema);
bool has_operator(const std::string& name);
Operator find_operator(const std::string& name, const std::string& overload);
// The kernel that a call with that dispatch key reaches now, such as "CPU". It stays callable.
BoxedKernel current_kernel(const Operator& op, const std::string& key);
// Puts `function` in its place, and returns what undoes that.
std::function<void()> register_kernel(const std::string& name, const std::string& overload,
                                      const std::string& key, BoxedFunction function);

// A kernel for the key Autograd. A backward pass that reaches the op's results is then an error.
BoxedFunction kernel_without_derivative();

// Whether autograd, in either mode, would record an op on this tensor.
bool needs_autograd(const IValue& tensor, bool is_grad_enabled);
// Whether a conjugation or negation has yet to be applied to its memory.
bool is_lazy(const IValue& tensor);
// False for a tensor that is lazily negated, or whose axes have names.
bool is_plain(const IValue& tensor);
// Whether autocast would cast for the ops that this thread's present op is made of.
bool is_autocasting(Device device);
// Rises when an op writes to the tensor. Tensors of inference mode have none, and give 0.
int64_t version_of(const IValue& tensor);
void increment_version(const IValue& tensor);
// A bit for each of torch.backends' switches that give a result other strides.
uint32_t backend_switches();

}  // namespace opdock::torch
