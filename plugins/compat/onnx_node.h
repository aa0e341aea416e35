// What the mappings of the dialect "onnx" ask about a node.
#pragma once

#include <opdock/mapping.h>

namespace compat_ops::onnx_node {

using namespace opdock;

using Node = const ArgumentMappingContext&;
using Ints = std::vector<int64_t>;

inline constexpr const char* inputs = "input";
inline constexpr const char* outputs = "output";

inline ArgumentSource input(int64_t index) { return {inputs, index}; }
inline Dims dims_of(Node node, size_t index) { return node.required_input(inputs, index).dims(); }
inline DType dtype_of_data(Node node) { return node.required_input(inputs).dtype(); }

inline bool is_before(Node node, int64_t opset) {
  return node.version() != 0 && node.version() < opset;
}

inline void require_opset(Node node, int64_t first) {
  if (!is_before(node, first)) return;
  fail(ErrorCode::not_found, "it is not in opset ", node.version(), ", but came with ", first);
}

inline void require_at_most(Node node, size_t count) {
  require(node.input_size(inputs) <= count, "it has ", node.input_size(inputs),
          " inputs, but takes at most ", count, " in this opset");
}

// The standard ops would promote, which ONNX never does.
inline void require_one_dtype(Node node) {
  for (size_t i = 1; i < node.input_size(inputs); ++i) {
    const DType dtype = node.required_input(inputs, i).dtype();
    require(dtype == dtype_of_data(node), "input ", i, " is ", dtype, ", but input 0 is ",
            dtype_of_data(node));
  }
}

}  // namespace compat_ops::onnx_node
