// The arguments of a formula's kernel as the inputs and outputs of its pass, on any device.
#pragma once

#include <opdock/detail/formula.h>
#include <opdock/tensor_view.h>
#include <opdock/value.h>

namespace opdock::detail {

// A tensor in the call's shape, or else one number for all elements.
struct FormulaInput {
  const OpdockTensor* tensor = nullptr;
  double number = 0;
};

struct FormulaCall {
  // The op's arguments are its tensors, the pass's other tensors, and then its attributes.
  FormulaCall(FormulaParameters parameters, int tensors, int order, const OpdockValue* args,
              const OpdockValue* results) {
    const int n = parameters.generic;
    const int others = order == 0 ? 0 : order == 1 ? 1 : 1 + tensors;
    for (int i = 0; i < parameters.all; ++i) {
      if (i < tensors) {
        inputs[i].tensor = args[i].as.tensor;
      } else if ((parameters.integers >> i & 1) == 0) {
        (i < n ? inputs[i].number : attributes[i - n].real) = Scalar(args[others + i]).to<double>();
      } else {
        const auto value = Scalar(args[others + i]).to<int64_t>();
        require((parameters.wide_integers >> i & 1) != 0 || value == static_cast<int32_t>(value),
                value, " does not fit an int; let the formula take an int64_t");
        attributes[i - n].integer = value;
      }
    }
    for (int i = 0; i < others; ++i) inputs[n + i].tensor = tensor_in(args[tensors + i]);
    for (int i = 0; i < (order == 0 ? 1 : tensors); ++i) outputs[i] = tensor_in(results[i]);
    if (order == 2) outputs[n] = tensor_in(results[tensors]);
    count = TensorView(inputs[0].tensor).numel();
  }

  static const OpdockTensor* tensor_in(const OpdockValue& value) {
    return value.type == OPDOCK_VALUE_TENSOR ? value.as.tensor : nullptr;
  }

  DType dtype() const { return inputs[0].tensor->dtype; }

  FormulaInput inputs[2 * most_formula_parameters + 1];
  const OpdockTensor* outputs[most_formula_parameters + 1] = {};  // row-major; null if not wanted
  FormulaAttribute attributes[most_formula_parameters] = {};
  int64_t count;
};

// A tensor's axes, the innermost first, with neighbours joined where their strides allow it.
template <int MostRank>
struct JoinedAxes {
  JoinedAxes() = default;
  explicit JoinedAxes(const OpdockTensor& tensor) {
    for (int axis = tensor.rank - 1; axis >= 0; --axis) {
      if (tensor.shape[axis] == 1) continue;
      if (rank > 0 && tensor.strides[axis] == sizes[rank - 1] * strides[rank - 1]) {
        sizes[rank - 1] *= tensor.shape[axis];
      } else {
        if (rank == MostRank) fail(ErrorCode::unimplemented, "an input has too many strided axes");
        sizes[rank] = tensor.shape[axis];
        strides[rank++] = tensor.strides[axis];
      }
    }
    if (rank == 0) sizes[rank] = 1, strides[rank++] = 0;
  }

  // Of the element at that place in row-major order.
  OPDOCK_HOST_DEVICE int64_t offset_of(int64_t index) const {
    int64_t offset = 0;
    for (int axis = 0; axis + 1 < rank; index /= sizes[axis++]) {
      offset += index % sizes[axis] * strides[axis];
    }
    return offset + index * strides[rank - 1];
  }

  int rank = 0;
  int64_t sizes[MostRank];
  int64_t strides[MostRank];
};

}  // namespace opdock::detail
