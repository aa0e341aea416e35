#define ORT_API_MANUAL_INIT
#include <onnxruntime_cxx_api.h>

#include "tests/benchmarks/call_peers/shared.h"

// NOLINTBEGIN(readability-identifier-naming): ONNX Runtime names these.
namespace {

struct Kernel {
  float bias;

  void Compute(OrtKernelContext* raw) const {
    const Ort::KernelContext context(raw);
    const Ort::ConstValue x = context.GetInput(0);
    const Ort::ConstValue w = context.GetInput(1);
    const Ort::TensorTypeAndShapeInfo x_info = x.GetTensorTypeAndShapeInfo();
    const std::vector<int64_t> shape = x_info.GetShape();
    const auto columns = static_cast<int64_t>(w.GetTensorTypeAndShapeInfo().GetElementCount());
    if (shape.empty() || shape.back() != columns) {
      throw Ort::Exception("w must be as long as a row of x", ORT_INVALID_ARGUMENT);
    }
    Ort::UnownedValue out = context.GetOutput(0, shape);
    scale_rows(x.GetTensorData<float>(), w.GetTensorData<float>(), bias,
               out.GetTensorMutableData<float>(), static_cast<int64_t>(x_info.GetElementCount()),
               columns);
  }
};

struct ScaleRows : Ort::CustomOpBase<ScaleRows, Kernel> {
  static void* CreateKernel(const OrtApi& /*api*/, const OrtKernelInfo* info) {
    return new Kernel{Ort::ConstKernelInfo(info).GetAttribute<float>("bias")};
  }
  static const char* GetName() { return "calls.scale_rows"; }
  static size_t GetInputTypeCount() { return 2; }
  static size_t GetOutputTypeCount() { return 1; }
  static auto GetInputType(size_t /*index*/) { return ONNX_TENSOR_ELEMENT_DATA_TYPE_FLOAT; }
  static auto GetOutputType(size_t /*index*/) { return ONNX_TENSOR_ELEMENT_DATA_TYPE_FLOAT; }
  static Ort::Status InferOutputShape(Ort::ShapeInferContext& context) {
    return context.SetOutputShape(0, context.GetInputShape(0));
  }
};

}  // namespace

extern "C" __attribute__((visibility("default"))) OrtStatus* RegisterCustomOps(
    OrtSessionOptions* options, const OrtApiBase* base) {
  Ort::InitApi(base->GetApi(ORT_API_VERSION));
  static const ScaleRows op;
  auto* domain = new Ort::CustomOpDomain("native");  // sessions point to it for good
  domain->Add(&op);
  return Ort::GetApi().AddCustomOpDomain(options, *domain);
}
// NOLINTEND(readability-identifier-naming)
