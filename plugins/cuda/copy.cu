#include "cuda/copy.h"

#include <cstring>

#include "cuda/elementwise/map_kernel.cuh"
#include "cuda/moves/number.h"
#include "cuda/moves/transpose_kernel.cuh"

namespace opdock::cuda {
namespace {

// A complex128 is aligned only as its parts are.
struct TwoWords {
  uint64_t words[2];
};

// Calls visitor(T{}) with a type that has the dtype's size.
template <class Visitor>
void visit_size(DType dtype, const Visitor& visitor) {
  Types<uint8_t, uint16_t, uint32_t, uint64_t, TwoWords>::for_each([&](auto word) {
    if (sizeof word == dtype.size()) visitor(word);
  });
}

struct Identity {
  template <class T>
  __device__ T operator()(T value) const {
    return value;
  }
};

struct Widen {
  template <class T>
  __device__ Wide<T> operator()(T value) const {
    return value;
  }
};

template <class T>
struct Constant {
  T value;

  __device__ T operator()() const { return value; }
};

__global__ void convert_kernel(const __grid_constant__ Indexer<2> loop, DType to_dtype, void* to,
                               DType from_dtype, const void* from) {
  for (const int64_t i : grid_stride(loop.size())) {
    const auto at = loop.offsets(i);
    Number(from_dtype, from, at[1]).write(to_dtype, to, at[0]);
  }
}

// Between float32 and the other floats, which is most conversions, whole packs move.
bool convert_packs(cudaStream_t stream, const StridedLoop<2>& loop, const OpdockTensor& to,
                   const OpdockTensor& from) {
  using Others = Types<Float16, BFloat16, double>;
  const auto convert = [&](auto target, auto source) {
    launch_map(stream, Widen(), loop, static_cast<decltype(target)*>(to.data),
               static_cast<const decltype(source)*>(from.data));
  };
  if (DType(to.dtype) == dtype_of<float>()) {
    return Others::visit(from.dtype, [&](auto source) { convert(float{}, source); });
  }
  return DType(from.dtype) == dtype_of<float>() &&
         Others::visit(to.dtype, [&](auto target) { convert(target, float{}); });
}

template <size_t Capacity>
struct Bytes {
  unsigned char at[Capacity];
};

template <size_t Capacity>
__global__ void write_kernel(const __grid_constant__ Bytes<Capacity> bytes, int64_t size,
                             unsigned char* to) {
  for (const int64_t i : grid_stride(size)) to[i] = bytes.at[i];
}

template <size_t Capacity>
void launch_write(cudaStream_t stream, void* to, const void* from, int64_t size) {
  Bytes<Capacity> bytes{};
  std::memcpy(bytes.at, from, size);
  launch(stream, write_kernel<Capacity>, grid_for(size, 32), bytes, size,
         static_cast<unsigned char*>(to));
}

}  // namespace

void copy(cudaStream_t stream, const StridedLoop<2>& loop, DType dtype, void* to,
          const void* from) {
  if (loop.size() == 0) return;
  const StridedLoop<2> sorted = loop.in_memory_order(0);
  if (sorted.rank() == 1 && sorted.inner().strides == StridedLoop<2>::Offsets{1, 1}) {
    const size_t size = sorted.size() * dtype.size();
    check(cudaMemcpyAsync(to, from, size, cudaMemcpyDeviceToDevice, stream), "copying");
    return;
  }
  const std::optional<int> down_axis = axis_to_transpose(sorted);
  visit_size(dtype, [&](auto word) {
    auto* target = static_cast<decltype(word)*>(to);
    const auto* source = static_cast<const decltype(word)*>(from);
    if (down_axis) {
      launch_transpose(stream, sorted, *down_axis, target, source);
    } else {
      launch_map(stream, Identity(), sorted, target, source);
    }
  });
}

void copy(cudaStream_t stream, const TensorView& to, const TensorView& from) {
  const StridedLoop<2> loop = loop_over(to, from);
  void* target = to.raw()->data;
  const void* source = from.raw()->data;
  if (to.dtype() == from.dtype()) return copy(stream, loop, to.dtype(), target, source);
  if (loop.size() == 0 || convert_packs(stream, loop, *to.raw(), *from.raw())) return;
  launch(stream, convert_kernel, grid_for(loop.size()), Indexer<2>(loop.in_memory_order(0)),
         to.dtype(), target, from.dtype(), source);
}

void fill(cudaStream_t stream, int64_t count, DType dtype, void* to, const void* element) {
  StridedLoop<1> loop;
  loop.add_axis(count, {1});
  visit_size(dtype, [&](auto word) {
    std::memcpy(&word, element, sizeof word);
    launch_map(stream, Constant<decltype(word)>{word}, loop, static_cast<decltype(word)*>(to));
  });
}

void write_bytes(cudaStream_t stream, void* to, const void* from, size_t size) {
  // A launch takes longer the more it carries, and most carry one number.
  constexpr size_t number_size = 16;
  const auto write =
      size <= number_size ? launch_write<number_size> : launch_write<largest_written_size>;
  for (size_t done = 0; done < size; done += largest_written_size) {
    write(stream, static_cast<char*>(to) + done, static_cast<const char*>(from) + done,
          static_cast<int64_t>(std::min(size - done, largest_written_size)));
  }
}

}  // namespace opdock::cuda
