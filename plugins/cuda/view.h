// Another way to look at memory on the call's GPU, to hand to a loop or to another op.
#pragma once

#include <opdock/cuda.h>

#include <array>

namespace opdock::cuda {

// It starts with no axes.
class View : public TensorView {
 public:
  View(const Context& ctx, DType dtype, const void* data)
      : TensorView(&tensor_),
        tensor_{.data = const_cast<void*>(data),
                .device = ctx.device(),
                .dtype = dtype,
                .shape = shape_.data(),
                .strides = strides_.data(),
                .struct_size = sizeof(OpdockTensor)} {}

  // Row-major scratch memory with the shape and dtype of another tensor.
  View(const Context& ctx, const TensorView& like)
      : View(ctx, like.dtype(), ctx.scratch<char>(like.numel() * like.dtype().size())) {
    int64_t stride = like.numel();
    for (const int64_t size : like.shape()) add_axis(size, stride /= size > 0 ? size : 1);
  }

  View(const View&) = delete;
  View& operator=(const View&) = delete;

  // Inside those that are there.
  void add_axis(int64_t size, int64_t stride) {
    require(rank() < OPDOCK_MAX_RANK, "a kernel can't walk more than ", OPDOCK_MAX_RANK, " axes");
    shape_[tensor_.rank] = size;
    strides_[tensor_.rank++] = stride;
  }

 private:
  std::array<int64_t, OPDOCK_MAX_RANK> shape_{};
  std::array<int64_t, OPDOCK_MAX_RANK> strides_{};
  OpdockTensor tensor_;
};

}  // namespace opdock::cuda
