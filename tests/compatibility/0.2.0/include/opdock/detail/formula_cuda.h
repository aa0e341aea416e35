// Runs a formula's pass over tensors on a GPU, an element in each thread.
#pragma once

#include <opdock/cuda.h>
#include <opdock/detail/formula_operands.h>

// nvcc would otherwise only warn of a helper that lacks OPDOCK_HOST_DEVICE, and compute nothing.
#ifdef __NVCC__
#pragma nv_diag_error 20011, 20013, 20014
#endif

namespace opdock::detail {

// A kernel's parameters may take 4 KiB.
inline constexpr int most_cuda_axes = 12;

template <class Stored, class Own>
struct CudaOperands {
  struct Input {
    const Stored* data;
    Wide<Stored> number;
    JoinedAxes<most_cuda_axes> axes;
  };

  Input inputs[Own::inputs];
  Stored* outputs[Own::outputs];
  FormulaAttribute attributes[most_formula_parameters];
  int64_t count;
};

template <class Stored, class Own>
struct CudaElement {
  OPDOCK_INLINE Wide<Stored> read(int k) const {
    const auto& input = operands.inputs[k];
    if (input.data == nullptr) return input.number;
    return input.data[input.axes.offset_of(index)];
  }
  OPDOCK_INLINE void write(int k, Wide<Stored> value) const {
    if (operands.outputs[k] != nullptr) operands.outputs[k][index] = Stored(value);
  }

  const CudaOperands<Stored, Own>& operands;
  int64_t index;
};

// A call from device code is an error if the functor lacks OPDOCK_HOST_DEVICE.
template <class Formula>
struct OnDevice {
  template <class... Args>
  __device__ auto operator()(const Args&... args) const {
    return Formula{}(args...);
  }
};

template <class Formula, int Order, class Stored>
__global__ void formula_kernel(
    const __grid_constant__ CudaOperands<Stored, Pass<Formula, Order>> operands) {
  using Own = Pass<Formula, Order>;
  for (const int64_t i : cuda::grid_stride(operands.count)) {
    Own::template run<Wide<Stored>>(OnDevice<Formula>{}, CudaElement<Stored, Own>{operands, i},
                                    operands.attributes);
  }
}

template <class Formula, int Order, class Stored>
void launch_formula(const cuda::Context& ctx, const FormulaCall& call) {
  using Own = Pass<Formula, Order>;
  CudaOperands<Stored, Own> operands{};
  for (int k = 0; k < Own::inputs; ++k) {
    auto& input = operands.inputs[k];
    input.number = static_cast<Wide<Stored>>(call.inputs[k].number);
    if (call.inputs[k].tensor == nullptr) continue;
    input.data = static_cast<const Stored*>(call.inputs[k].tensor->data);
    input.axes = JoinedAxes<most_cuda_axes>(*call.inputs[k].tensor);
  }
  for (int k = 0; k < Own::outputs; ++k) {
    if (call.outputs[k] != nullptr)
      operands.outputs[k] = static_cast<Stored*>(call.outputs[k]->data);
  }
  std::memcpy(operands.attributes, call.attributes, sizeof operands.attributes);
  operands.count = call.count;
  ctx.launch(formula_kernel<Formula, Order, Stored>, cuda::grid_for(call.count), operands);
}

template <class Formula, int Order>
void run_on_cuda(OpdockContext* context, const FormulaCall& call) {
  const cuda::Context ctx(context);
  FloatTypes::visit(call.dtype(), [&](auto stored) {
    launch_formula<Formula, Order, decltype(stored)>(ctx, call);
  });
}

}  // namespace opdock::detail
