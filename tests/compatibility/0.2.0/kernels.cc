// Defines the functions that audio.yaml names. The generated header declares them.
#include <algorithm>
#include <cmath>

#include "audio_ops.h"

namespace audio_ops {
namespace {

using opdock::Context;
using opdock::In;
using opdock::Out;
using opdock::Scalar;
using SampleTypes = opdock::Types<float, double>;

template <class T>
void soft_clip(Context& /*ctx*/, In<T> x, Scalar limit, Out<T> out) {
  const T bound = limit.to<T>();
  opdock::require(bound > 0, "limit must be positive, but it is ", bound);
  for (int64_t i = 0; i < x.numel(); ++i) out.data()[i] = bound * std::tanh(x.data()[i] / bound);
}

template <class T>
void soft_clip_grad(Context& /*ctx*/, In<T> out, In<T> out_grad, Scalar limit, Out<T> x_grad) {
  for (int64_t i = 0; i < out.numel(); ++i) {
    const T bent = out.data()[i] / limit.to<T>();
    x_grad.data()[i] = out_grad.data()[i] * (1 - bent * bent);
  }
}

void peaks(Context& /*ctx*/, In<float> x, int frame_length, Out<float> level,
           Out<int64_t> position) {
  const auto is_quieter = [](float a, float b) { return std::abs(a) < std::abs(b); };
  for (int64_t i = 0; i < level.numel(); ++i) {
    const float* frame = x.data() + i * frame_length;
    const float* peak = std::max_element(frame, frame + frame_length, is_quieter);
    level.data()[i] = std::abs(*peak);
    position.data()[i] = peak - x.data();
  }
}

}  // namespace

void soft_clip_kernels(opdock::KernelSet& kernels) {
  kernels.add(SampleTypes{}, [](auto t) { return &soft_clip<decltype(t)>; });
}

void soft_clip_grad_kernels(opdock::KernelSet& kernels) {
  kernels.add(SampleTypes{}, [](auto t) { return &soft_clip_grad<decltype(t)>; });
}

void peaks_infer(opdock::InferContext& /*ctx*/, opdock::Meta x, int frame_length,
                 opdock::MetaOut level, opdock::MetaOut position) {
  opdock::require(frame_length > 0, "frame_length must be positive, but it is ", frame_length);
  level.set_dim(0, x.dim(0) / frame_length);
  position.set_dim(0, level.dim(0));
}

void peaks_kernels(opdock::KernelSet& kernels) { kernels.add(peaks); }

}  // namespace audio_ops
