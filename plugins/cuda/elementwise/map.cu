#include "cuda/elementwise/map.h"

#include "cuda/elementwise/map_kernel.cuh"

namespace opdock::cuda {
namespace {

template <class Function>
struct OnWideValues {
  Function formula;

  template <class... Ts>
  __device__ auto operator()(Ts... values) const {
    return formula(static_cast<Wide<Ts>>(values)...);
  }
};

template <class T, class Function, size_t... Input>
void launch_formula(cudaStream_t stream, const Function& formula,
                    const MapOperands<Function::arity + 1>& operands,
                    std::index_sequence<Input...> /*inputs*/) {
  using Result = typename Function::template Result<T>;
  launch_map(stream, OnWideValues<Function>{formula}, operands.loop,
             static_cast<Result*>(operands.data[0]),
             static_cast<const T*>(operands.data[Input + 1])...);
}

}  // namespace

template <class Function>
void queue_map(cudaStream_t stream, const Function& formula,
               const MapOperands<Function::arity + 1>& operands) {
  const bool is_served = Function::Elements::visit(operands.dtype, [&](auto type) {
    launch_formula<decltype(type)>(stream, formula, operands,
                                   std::make_index_sequence<Function::arity>());
  });
  if (!is_served) fail(ErrorCode::unimplemented, "no element-wise kernel takes ", operands.dtype);
}

template void queue_map(cudaStream_t, const Addition&, const MapOperands<3>&);
template void queue_map(cudaStream_t, const Subtraction&, const MapOperands<3>&);
template void queue_map(cudaStream_t, const Multiplication&, const MapOperands<3>&);
template void queue_map(cudaStream_t, const Division&, const MapOperands<3>&);
template void queue_map(cudaStream_t, const DivisorGrad&, const MapOperands<4>&);
template void queue_map(cudaStream_t, const ProductRule&, const MapOperands<5>&);
template void queue_map(cudaStream_t, const Affine&, const MapOperands<2>&);
template void queue_map(cudaStream_t, const Greater&, const MapOperands<3>&);
template void queue_map(cudaStream_t, const GreaterInPlace&, const MapOperands<3>&);
template void queue_map(cudaStream_t, const Relu&, const MapOperands<2>&);
template void queue_map(cudaStream_t, const ReluGrad&, const MapOperands<3>&);
template void queue_map(cudaStream_t, const Gated<NormalGate>&, const MapOperands<2>&);
template void queue_map(cudaStream_t, const Gated<TanhGate>&, const MapOperands<2>&);
template void queue_map(cudaStream_t, const Gated<SigmoidGate>&, const MapOperands<2>&);
template void queue_map(cudaStream_t, const GatedGrad<NormalGate>&, const MapOperands<3>&);
template void queue_map(cudaStream_t, const GatedGrad<TanhGate>&, const MapOperands<3>&);
template void queue_map(cudaStream_t, const GatedGrad<SigmoidGate>&, const MapOperands<3>&);

}  // namespace opdock::cuda
