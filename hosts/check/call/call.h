// The arguments of one call as plain data, which can be changed, printed and read back.
#pragma once

#include <opdock/host.h>

#include <list>
#include <string>
#include <vector>

#include "hosts/check/call/array.h"
#include "hosts/check/call/op_under_test.h"

namespace opdock::checker {

struct Argument {
  Arrays tensors;
  std::string literal;  // an attribute as a schema would write it, or nothing for its default
  bool is_intermediate = false;  // an output that the forward op makes only for this backward op
};

using Call = std::vector<Argument>;   // in the schema's order
using Results = std::vector<Arrays>;  // in the schema's order

// These use the notation of the `example` property. A tensor's values are listed if there are at
// most `most_values`.
Call parse_call(const OpUnderTest& op, std::string_view example);
std::string format_call(const OpUnderTest& op, const Call& call, int64_t most_values = INT64_MAX);

std::string format_literal(const OpdockValue& value);
// The attribute's value in this call, or its default if the call leaves it out. Equal values have
// the same text.
std::string literal_of(const OpUnderTest& op, const Call& call, size_t arg);

// Calls visit(array, index of the argument or output, item) for each tensor.
template <class CallOrResults, class Visitor>
void for_each_array(CallOrResults& all, const Visitor& visit) {
  for (size_t index = 0; index < all.size(); ++index) {
    auto& arrays = [&]() -> auto& {
      if constexpr (requires { all[index].tensors; }) {
        return all[index].tensors;
      } else {
        return all[index];
      }
    }();
    for (size_t item = 0; item < arrays.size(); ++item) visit(arrays[item], index, item);
  }
}

// Whether a tensor has elements that are yet to be chosen.
bool lacks_values(const Call& call);

// How many elements the largest tensor has.
int64_t largest_size(const Call& call);
int64_t largest_size(const Results& results);

// A copy of a tensor on any device.
Array to_array(const Runtime& runtime, const OpdockTensor& tensor);
// A tensor on the CPU borrows the array's memory. On another device it is a copy.
Tensor to_tensor(const Runtime& runtime, const Array& array, Device device = Device::cpu());
Results to_results(const Runtime& runtime, Span<const Value> outputs);

// A call as the C API takes it. It borrows the call.
class BoxedCall {
 public:
  // With tensors on the device, and copies of those that the op may write over.
  BoxedCall(const OpUnderTest& op, const Call& call, const Runtime& runtime, Device device);
  // With a META for each tensor. A size may be OPDOCK_DIM_UNKNOWN.
  BoxedCall(const OpUnderTest& op, const Call& call);

  Span<const Value> values() const { return values_; }

 private:
  template <class BoxTensor>
  void box(const OpUnderTest& op, const Call& call, const BoxTensor& box_tensor);

  core::Arena arena_;
  std::list<Array> copies_;
  std::vector<Tensor> tensors_;
  std::vector<Value> values_;
};

// Outputs without values, and -1 for a size that is not known. Throws if the op refuses the call.
Results infer(const OpUnderTest& op, const Call& call);

}  // namespace opdock::checker
